package api_test

import (
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// rawRows is the read of a raw query into maps, which show the names of its columns too.
func rawRows(sql string, args ...any) read {
	return apptest.Into(func(db *gorm.DB, rows *[]map[string]any) *gorm.DB { return db.Raw(sql, args...).Find(rows) })
}

func postsWhere(condition string, args ...any) read {
	return rawRows("SELECT id, title FROM posts WHERE "+condition+" ORDER BY id", args...)
}

// arrayText gives the text of an array, as pq.Array does.
type arrayText []any

func (a arrayText) Value() (driver.Value, error) {
	elements := make([]string, len(a))
	for i, element := range a {
		elements[i] = fmt.Sprintf("%#v", element)
	}
	return "{" + strings.Join(elements, ",") + "}", nil
}

// followPostTwo checks that reads hit, outlast a write to post 6, and see one to post 2.
func followPostTwo(a *app, reads ...read) {
	a.T.Helper()
	a.Warm(reads...)
	a.Must(retitle(a.DB, 6, "elsewhere"))
	a.Hit(reads...)
	a.Must(retitle(a.DB, 2, "changed"))
	for _, r := range reads {
		require.Contains(a.T, fmt.Sprint(r(a.DB).Value), "changed")
	}
	a.Hit(reads...)
}

func TestCastsListsAndIndexHintsHit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		reads := []read{
			postsWhere("id = ? OR id = ?", 1, 2),
			postsWhere("(slug = ? OR slug IN ?) AND views > 0", "p1", []string{"p2", "p3"}),
			postsWhere("slug = ? OR slug IS NULL", "p2"),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Where("id = 3").Or("id = ?", 2).Order("id").Find(p)
			}),
			postsWhere("id = ?", 2.0),
		}
		switch {
		case d.Kind == testenv.Postgres:
			reads = append(reads,
				postsWhere("id = ?::bigint", 2),
				postsWhere("slug IN (CAST(? AS text), ?::varchar)", "p1", "p2"),
				postsWhere("id = ANY(?)", arrayText{1, 2}),
				postsWhere("id = ANY(?)", arrayText{2, 3}),
				postsWhere("slug = ANY(?::text[])", arrayText{"p2", `a "b", c`}),
				postsWhere("id = ANY($1)", []int64{2, 4}),
				postsWhere("id = ANY($1)", []int64{2, 5}),
				postsWhere("blog_id = ANY($1) AND state = ANY($2)", []int{1, 3}, []string{"live", "draft"}),
				postsWhere("blog_id = $1 AND title = ANY($2) IS NOT NULL", 1, []string{"a"}),
				postsWhere("id = ANY(ARRAY[?, ?]::bigint[])", 1, 2),
				postsWhere("id = ANY('{2,3}')"),
			)
		case isMySQL(d):
			reads = append(reads,
				postsWhere("id = CAST(? AS UNSIGNED)", "2"),
				rawRows("SELECT * FROM posts USE INDEX (idx_posts_slug) WHERE slug = ?", "p2"),
				rawRows("SELECT p.* FROM posts p FORCE INDEX FOR ORDER BY (PRIMARY) WHERE id = ? ORDER BY id", 2),
			)
		default:
			reads = append(reads,
				postsWhere("id = CAST(? AS integer)", "2"),
				rawRows("SELECT * FROM posts INDEXED BY idx_posts_slug WHERE slug = ?", "p2"),
			)
		}
		followPostTwo(newBlog(t, d), reads...)
	})
}

func TestAValueThatChangesOnItsWayBypasses(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Bypass("argument type", postsWhere("id = ?", 2.5), postsWhere("id = ?", float64(1<<53)))
		if isMySQL(d) {
			a.Bypass("argument type", postsWhere("id = CAST(? AS UNSIGNED)", -1))
			return
		}
		a.Bypass("no index", postsWhere("slug = ?::varchar(2)", "p2 and more"), postsWhere("id = ?::text", "2"))
		a.Bypass("argument type", postsWhere("id = ANY(?)", "{{1},{2}}"), postsWhere("id = ANY(?)", 2))
		a.Bypass("long list", postsWhere("id = ANY($1)", make([]int, 10_001)))
	}, testenv.Postgres, testenv.MySQL)
}

func TestAnArrayHoldsTheRowsThatAreNotThereYet(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		empty := []read{postsWhere("id = ANY($1)", []int{}), postsWhere("id = ANY(?)", nil)}
		missing := postsWhere("slug = ANY(?)", arrayText{`a\"b`, "NULL"})
		a.Warm(append(empty, missing)...)
		a.Must(a.DB.Create(&m.Post{Slug: `a\"b`}))
		a.Miss(missing)
		a.Must(a.DB.Create(&m.Post{Slug: "NULL"}))
		a.Miss(missing)
		a.Warm(empty...)
	}, testenv.Postgres)
}

func TestAWriteToAListJoinedByOrLeavesOtherRowsCached(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), post(2), post(3))
		a.Must(a.DB.Exec("UPDATE posts SET title = 'x' WHERE id = ? OR id = ?", 1, 2))
		a.Miss(post(1), post(2))
		a.Hit(post(3))
	})
}

func TestTheServersOwnFunctionsHit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		var reads []read
		for _, list := range forKind(d, map[string][]string{
			testenv.Postgres: {
				"string_agg(title, ',' ORDER BY id)",
				"array_agg(title ORDER BY id)",
				"title, to_char(updated_at, 'YYYY'), updated_at::date, date_trunc('day', updated_at)",
				"jsonb_build_object('k', title) ->> 'k'",
			},
			testenv.MySQL: {
				"GROUP_CONCAT(title ORDER BY id SEPARATOR '+')",
				"title, DATE_FORMAT(updated_at, '%Y'), TIMESTAMP(updated_at)",
				"JSON_UNQUOTE(JSON_EXTRACT(JSON_OBJECT('k', title), '$.k'))",
			},
			testenv.SQLite: {
				"group_concat(title), total(views)",
				"title, strftime('%Y', updated_at)",
				"json_object('k', title) ->> '$.k'",
			},
		}) {
			sql := "SELECT " + list + " FROM posts WHERE blog_id = 1"
			reads = append(reads, func(db *gorm.DB) apptest.Answer {
				answer := rawRows(sql)(db)
				text, err := json.Marshal(answer.Value) // it follows pointers
				require.NoError(t, err)
				answer.Value = string(text)
				return answer
			})
		}
		followPostTwo(newBlog(t, d), reads...)
	})
}

func TestTheUsersFunctionsBypassWhateverTheirNames(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{})
		definition := "CREATE FUNCTION `%s`(n bigint) RETURNS bigint READS SQL DATA RETURN (SELECT count(*) FROM posts)"
		calls := []string{"total", "first", "sum "}
		switch d.Kind {
		case testenv.Postgres:
			definition = "CREATE FUNCTION %s(n bigint) RETURNS bigint STABLE LANGUAGE sql " +
				"AS 'SELECT count(*) FROM posts'"
			calls = []string{"total", "first", "filter", "date", "length"}
		case testenv.MariaDB:
			calls = append(calls, "bin_to_uuid") // only MySQL has it
		}
		for _, name := range calls {
			a.Must(a.Plain.Exec(fmt.Sprintf(definition, strings.TrimSpace(name))))
		}
		seedPosts(a.Use(kasket.Config{}, &m.Post{}))
		for _, name := range calls {
			a.Bypass("volatile", rawRows("SELECT "+name+"(id) FROM posts WHERE id = 1"))
		}
		a.Warm(rawRows("SELECT upper(title) FROM posts WHERE id = 1"))
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestNowIsTheClockOnlyWhereATimeIsExpected(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Must(a.DB.Create(&m.Post{Slug: "now", Title: "today", BlogID: 1}))
		a.Warm(
			postsWhere("slug = 'now'"),
			postsWhere("blog_id = 1 AND title = 'today' AND updated_at IS NOT NULL"),
			postsWhere("blog_id = ? AND lower(title) LIKE ? AND updated_at > ?", 1, "%today%", "2000-01-01"),
		)
		if d.Kind == testenv.SQLite {
			a.Bypass("volatile", postsWhere("slug = 'now' AND date(slug) > '2000'"))
			return
		}
		a.Bypass("volatile",
			postsWhere("blog_id = 1 AND updated_at < 'now'"),
			postsWhere("blog_id = 1 AND updated_at < ?", " NOW "),
			postsWhere("blog_id = 1 AND updated_at < ANY($1)", []string{"tomorrow"}),
			postsWhere("slug = $1 AND updated_at < $1::timestamptz", "now"),
			postsWhere("slug = 'now' AND slug::date > '2000-01-01'"),
		)
	}, testenv.Postgres, testenv.SQLite)
}

func TestATimeOfDayThatMeetsADateBypasses(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{})
		a.Must(a.Plain.Exec("ALTER TABLE posts ADD opens time DEFAULT '10:00'"))
		seedPosts(a.Use(kasket.Config{}, &m.Post{}))
		a.Warm(postsWhere("id = 1 AND opens < ?", "11:00"), rawRows("SELECT opens FROM posts WHERE id = 1"))
		a.Bypass("volatile",
			postsWhere("id = 1 AND TIMESTAMP(opens) > '2000-01-01'"),
			postsWhere("id = 1 AND CAST(opens AS DATETIME) > '2000-01-01'"),
			postsWhere("id = 1 AND opens <> updated_at"),
		)
	}, testenv.MariaDB, testenv.MySQL)
}

func TestColumnsNamedLikeWritesExpireNothing(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		names := []string{"replace", "merge"}
		if d.Kind == testenv.Postgres {
			names = append(names, "delete", "update", "insert")
		}
		a := apptest.Open(t, d, nil).Migrate(&m.Post{})
		for _, name := range names {
			a.Must(a.Plain.Exec("ALTER TABLE posts ADD " + name + " integer DEFAULT 1"))
		}
		seedPosts(a.Use(kasket.Config{}, &m.Post{})).Warm(post(2))
		for _, name := range names {
			a.Warm(postsWhere("id = ? AND "+name+" = ?", 1, 1), rawRows("SELECT "+name+" FROM posts WHERE id = 1"))
		}
		a.Hit(post(2))
	}, testenv.Postgres, testenv.SQLite)
}

func TestCommentsReachTheDatabaseAndStayOutOfTheKey(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		const head = "/*FORCE_MASTER %[1]d*/ SELECT /*+ hint%[1]d */ "
		for _, form := range []string{
			head + "* FROM posts WHERE /* in %[1]d */ id IN (?, 1) -- end %[1]d",
			head + "max(id) FROM posts /* in %[1]d */ WHERE id = ? -- end %[1]d",
		} {
			a.Wire.Queries()
			a.Same(rawRows(fmt.Sprintf(form, 1), 2))
			sent := strings.Join(a.Wire.Queries(), "\n")
			require.Regexp(t, `(?m)^/\*FORCE_MASTER 1\*/ SELECT /\*\+ hint1 \*/ .*/\* in 1 \*/.*-- end 1$`, sent)
			a.Hit(rawRows(fmt.Sprintf(form, 2), 2), rawRows(fmt.Sprintf(form, 3), 2))
		}
		a.Hit(rawRows("SELECT max(id) FROM posts WHERE id = ?", 2))

		// A comment may be a part of a column's name.
		a.Warm(rawRows("SELECT max(/*a*/id) FROM posts WHERE id = 1"))
		a.Warm(rawRows("SELECT max(/*b*/id) FROM posts WHERE id = 1"))

		a.Warm(post(1), post(3))
		for _, comment := range []string{"/* first */", "/* second */"} {
			a.Wire.Queries()
			a.Must(a.DB.Exec(comment+" UPDATE posts SET slug = ? WHERE id = 1", comment))
			require.Contains(t, strings.Join(a.Wire.Queries(), "\n"), comment+" UPDATE")
			a.Warm(post(1))
		}
		a.Hit(post(3))
	})
}

// cents is a number whose text is another number.
type cents int64

func (c cents) String() string { return fmt.Sprint(int64(c) / 100) }

func TestArgumentsThatADriverSendsInItsOwnWayStayFresh(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += "&default_query_exec_mode=simple_protocol"
		a := newBlog(t, d)
		for _, value := range []any{[]byte("bytes"), net.IPv4(10, 0, 0, 1), json.RawMessage("[1]")} {
			// With its own placeholder, GORM passes the argument on as it is.
			found := postsWhere("slug = $1", value)
			a.Same(found)
			a.Same(found)
			a.Must(a.DB.Exec("INSERT INTO posts (slug, title) VALUES ($1, 'new')", value))
			require.Len(t, found(a.DB).Value, 1, "%T", value)

			var stored string
			a.Must(a.Plain.Raw("SELECT slug FROM posts WHERE slug = $1", value).Scan(&stored))
			a.Warm(slug(stored))
			a.Must(a.DB.Exec("UPDATE posts SET title = 'newer' WHERE slug = $1", value))
			a.Miss(slug(stored))
		}
		a.Same(postsWhere("id = ?", cents(200)))
		a.Same(postsWhere("id = ?", 200))
	}, testenv.Postgres)
}
