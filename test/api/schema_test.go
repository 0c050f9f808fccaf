package api_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func run(a *app, statements ...string) {
	a.T.Helper()
	for _, statement := range statements {
		a.Must(a.DB.Exec(statement))
	}
}

func TestForeignKeyActionsInvalidateChildren(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{}))
		run(a, "CREATE TABLE threads (id bigint PRIMARY KEY, post_id bigint, note text, "+
			"FOREIGN KEY (post_id) REFERENCES posts (id) ON DELETE CASCADE)",
			"CREATE TABLE comments (id bigint PRIMARY KEY, post_id bigint, body text, "+
				"FOREIGN KEY (post_id) REFERENCES threads (id) ON DELETE SET NULL ON UPDATE CASCADE)",
			"INSERT INTO threads VALUES (1, 1, ''), (2, 2, '')", "INSERT INTO comments VALUES (1, 1, ''), (2, 2, '')")
		children := []read{comments(1), comments(2), comments(3), apptest.First[m.Comment](1)}
		stays(a, func() {
			run(a, "UPDATE threads SET note = 'x'", "UPDATE posts SET title = 'x' WHERE id = 1")
		}, blogOne, children)
		stays(a, func() { run(a, "UPDATE threads SET id = 3 WHERE id = 2") }, children, blogOne)
		stays(a, func() { a.Must(a.DB.Delete(&m.Post{}, 1)) }, children, blogTwo)
	})
}

func TestAGeneratedColumnMovesItsRow(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, kasket.Table("squares").HasKasketOn("area"))
		run(a, "CREATE TABLE squares (id bigint PRIMARY KEY, side bigint, "+
			"area bigint GENERATED ALWAYS AS (side * side) STORED)",
			"INSERT INTO squares (id, side) VALUES (1, 2), (2, 5)")
		area := func(n int) read {
			return apptest.Into(func(db *gorm.DB, ids *[]int) *gorm.DB {
				return db.Table("squares").Where("area = ?", n).Pluck("id", ids)
			})
		}
		stays(a, func() {
			a.Must(a.DB.Table("squares").Where("id = 1").Update("side", 3))
		}, []read{area(4), area(9)}, []read{area(25)})
	})
}

// trigger creates a row trigger on posts, given its body in each dialect.
func trigger(a *app, name, when, sqlite, postgres, mysql string) {
	a.T.Helper()
	create := fmt.Sprintf("CREATE TRIGGER %s %s ON posts FOR EACH ROW ", name, when)
	switch a.DB.Name() {
	case "sqlite":
		run(a, strings.Replace(create, "BEFORE", "AFTER", 1)+"BEGIN "+sqlite+"; END")
	case "postgres":
		run(a, "CREATE FUNCTION "+name+"() RETURNS trigger LANGUAGE plpgsql "+
			"AS $$ BEGIN "+postgres+"; RETURN NEW; END $$", create+"EXECUTE FUNCTION "+name+"()")
	default:
		run(a, create+mysql)
	}
}

func TestAnUpdatedAtTriggerLeavesOtherRowsCached(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Comment{}, &m.Country{}))
		trigger(a, "stamp", "BEFORE UPDATE", "UPDATE posts SET updated_at = '2001-02-03 04:05:06' WHERE id = NEW.id",
			"NEW.updated_at = now()", "SET NEW.updated_at = NOW()")
		stays(a, func() { a.Must(retitle(a.DB, 1, "x")) }, blogOne, append([]read{nepal, comments(1)}, blogTwo...))
	})
}

func TestATriggerThatUpdatesARowInsteadOfDeletingIt(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		run(a, "CREATE TRIGGER keep BEFORE DELETE ON posts "+
			"BEGIN UPDATE posts SET title = 'gone' WHERE id = OLD.id; SELECT RAISE(IGNORE); END")
		stays(a, func() { a.Must(a.DB.Delete(&m.Post{ID: 1})) }, blogOne, nil)
	}, testenv.SQLite)
}

func TestTriggersThatChangeIndexedColumnsAndOtherTables(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Comment{}, &m.Country{}))
		trigger(a, "slugify", "BEFORE UPDATE", "UPDATE posts SET slug = NEW.title WHERE id = NEW.id",
			"NEW.slug := NEW.title", "SET NEW.slug = NEW.title")
		const greet = "INSERT INTO comments (post_id) VALUES (NEW.id)"
		trigger(a, "greet", "AFTER INSERT", greet, greet, greet)
		stays(a, func() { a.Must(retitle(a.DB, 1, "new")) }, blogOne, []read{nepal, comments(7), post(5)})
		stays(a, func() {
			a.Must(a.DB.Create(&m.Post{}))
		}, []read{comments(7), post(7)}, append([]read{nepal}, blogTwo...))
	})
}

func TestViewsAreNotCachedAndMayBeWrittenThrough(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		run(a, "CREATE VIEW live AS SELECT * FROM posts WHERE state = 'live'")
		if d.Kind == testenv.SQLite {
			run(a, "CREATE TRIGGER through INSTEAD OF UPDATE ON live "+
				"BEGIN UPDATE posts SET slug = NEW.slug WHERE id = NEW.id; END")
		}
		a.Bypass("unsuitable table", onePost(func(db *gorm.DB, p *m.Post) *gorm.DB {
			return db.Table("live").First(p, 1)
		}))
		stays(a, func() { a.Must(a.DB.Table("live").Where("id = 1").Update("slug", "new")) }, blogOne, nil)
	})
}

func TestRowLevelSecurityBypasses(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		run(a, "ALTER TABLE posts ENABLE ROW LEVEL SECURITY")
		a.Bypass("unsuitable table", post(1))
	}, testenv.Postgres)
}

func TestPartitions(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, &m.Comment{})
		const table = "CREATE TABLE comments (id bigint PRIMARY KEY, post_id bigint, body text) PARTITION BY RANGE (id)"
		run(a, forKind(d, map[string][]string{
			testenv.Postgres: {table, "CREATE TABLE low PARTITION OF comments FOR VALUES FROM (0) TO (10)",
				"CREATE TABLE high PARTITION OF comments DEFAULT"},
			testenv.MySQL: {table + " (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)"},
		})...)
		a.Must(a.DB.Create([]m.Comment{{ID: 1, PostID: 1}, {ID: 11, PostID: 2}}))
		changed := []read{comments(1), comments(3), apptest.First[m.Comment](1)}
		if d.Kind == testenv.Postgres {
			changed = append(changed, apptest.Into(func(db *gorm.DB, c *m.Comment) *gorm.DB {
				return db.Table("low").First(c, 1)
			}))
		}
		stays(a, func() { a.Must(a.DB.Save(&m.Comment{ID: 1, PostID: 3})) }, changed, []read{comments(2)})
		for _, statement := range forKind(d, map[string][]string{
			testenv.Postgres: {"UPDATE low SET post_id = 1", "ALTER TABLE comments DETACH PARTITION low"},
			testenv.MySQL: {"UPDATE comments PARTITION (low) SET post_id = 1",
				"ALTER TABLE comments DROP PARTITION low"},
		}) {
			stays(a, func() { run(a, statement) }, changed, nil)
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestTwoSchemasWithTheSameTableName(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		schema := "tenant"
		if isMySQL(d) {
			testenv.NewDatabase(t, d.Kind).Open(t, nil).Raw("SELECT DATABASE()").Scan(&schema)
		} else {
			run(a, "CREATE SCHEMA tenant")
		}
		table := schema + ".posts"
		run(a, "CREATE TABLE "+table+" AS SELECT * FROM posts", "ALTER TABLE "+table+" ADD PRIMARY KEY (id)")
		theirs := onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Table(table).First(p, 1) })
		stays(a, func() { a.Must(retitle(a.DB.Table(table), 1, "theirs")) }, []read{theirs}, []read{post(1)})
		stays(a, func() { a.Must(retitle(a.DB, 1, "ours")) }, []read{post(1)}, []read{theirs})

		// A process whose default schema is the other one has a control table of its own.
		if isMySQL(d) {
			var name string
			a.Must(a.Plain.Raw("SELECT DATABASE()").Scan(&name))
			d.DSN = strings.Replace(d.DSN, name, schema, 1)
		} else {
			d.DSN += "&search_path=tenant"
		}
		tenant := apptest.Open(t, d, nil).Use(kasket.Config{})
		tenant.Miss(post(1))
		require.NoError(t, a.Cache.Flush(t.Context(), table)) // it reads the catalog again
		stays(tenant, func() { a.Must(retitle(a.DB.Table(table), 1, "from outside")) }, []read{post(1)}, nil)
		a.Bypass("unsuitable table", theirs)
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

var wholeRow = apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB {
	return db.Session(&gorm.Session{}).Table("posts").Take(row, "id = 1")
})

func hasColumn(a *app, column string) bool {
	_, ok := wholeRow(a.DB).Value.(map[string]any)[column]
	return ok
}

func TestAMigrationExpiresTheTable(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, unprepared(d), nil).Migrate(&m.Post{}, &m.Country{})
		seedPosts(a.Use(kasket.Config{}, &m.Post{}))
		a.Miss(wholeRow, nepal)
		run(a, "ALTER TABLE posts ADD COLUMN ours integer DEFAULT 1")
		require.True(t, hasColumn(a, "ours"))
		a.Hit(wholeRow, nepal)

		a.Must(a.Plain.Exec("ALTER TABLE posts ADD COLUMN theirs integer DEFAULT 2"))
		require.Eventually(t, func() bool { return hasColumn(a, "theirs") }, time.Minute, 20*time.Millisecond)
		a.Warm(wholeRow)
		a.Hit(nepal)

		require.NoError(t, a.DB.Migrator().DropTable(&m.Post{}))
		require.Error(t, a.DB.First(&m.Post{}, 1).Error)
		require.NoError(t, a.DB.AutoMigrate(&m.Post{}))
		a.Miss(post(1))
	})
}

func TestDDLAndWritesInOneTransaction(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Comment{}))
		stays(a, func() {
			require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
				const greet = "INSERT INTO comments (post_id) VALUES (NEW.id)"
				trigger(&app{T: t, DB: tx}, "greet", "AFTER UPDATE", greet, greet, greet)
				a.Must(tx.Exec("ALTER TABLE posts RENAME COLUMN slug TO handle"))
				a.Must(retitle(tx, 1, "new"))
				return tx.Exec("ALTER TABLE posts RENAME COLUMN handle TO slug").Error
			}))
		}, []read{post(1), comments(1)}, nil)
	}, testenv.SQLite, testenv.Postgres)
}

func TestRestatingAKeyOrDeletingNothingSetsOffNoCascade(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{}))
		run(a, "CREATE TABLE comments (id bigint PRIMARY KEY, post_id bigint, body text, "+
			"FOREIGN KEY (post_id) REFERENCES posts (id) ON UPDATE CASCADE ON DELETE CASCADE)",
			"INSERT INTO comments VALUES (1, 1, '')")
		stays(a, func() {
			a.Must(a.DB.Model(&m.Post{ID: 1}).Updates(m.Post{ID: 1, Slug: "new"}))
			a.Must(a.DB.Delete(&m.Post{}, 99))
		}, blogOne, append([]read{comments(1)}, blogTwo...))
		stays(a, func() {
			a.Must(a.DB.Model(&m.Post{ID: 1}).Updates(m.Post{ID: 50, Slug: "p1"}))
		}, append([]read{comments(1)}, blogOne...), nil)
	})
}

// Under MySQL's collations the stored key may be spelled differently, and so change.
func TestRestatingATextKeySetsOffNoCascade(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, kasket.Table("towns"))
		run(a, "CREATE TABLE regions (code text PRIMARY KEY, name text)", "INSERT INTO regions VALUES ('a', '')",
			"CREATE TABLE towns (id bigint PRIMARY KEY, code text REFERENCES regions ON UPDATE CASCADE)",
			"INSERT INTO towns VALUES (1, 'a')")
		town := []read{apptest.Into(func(db *gorm.DB, code *string) *gorm.DB {
			return db.Raw("SELECT code FROM towns WHERE id = 1").Scan(code)
		})}
		recode := func(code string) func() {
			return func() { a.Must(a.DB.Exec("UPDATE regions SET code = ?, name = 'A' WHERE code = ?", code, "a")) }
		}
		stays(a, recode("a"), nil, town)
		stays(a, recode("b"), town, nil)
	}, testenv.Postgres, testenv.SQLite)
}

func TestFunctionsThatWriteBehindADefaultOrOnTheirOwnPath(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		run(a, "CREATE SCHEMA tenant", "CREATE TABLE tenant.posts (LIKE posts INCLUDING ALL)",
			"INSERT INTO tenant.posts SELECT * FROM posts",
			"CREATE FUNCTION bump() RETURNS bigint LANGUAGE sql SET search_path = tenant, pg_temp "+
				"AS 'UPDATE posts SET views = views + 1 WHERE id = 1 RETURNING views'",
			"CREATE TABLE invoices (id bigint, number bigint DEFAULT bump())")
		theirs := onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Table("tenant.posts").First(p, 1) })
		stays(a, func() { run(a, "INSERT INTO invoices (id) VALUES (1)") }, []read{theirs}, []read{post(1)})

		// A rollback to a savepoint undoes SET.
		stays(a, func() {
			require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
				require.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
					a.Must(tx.Exec("SET LOCAL search_path = tenant"))
					a.Must(retitle(tx, 1, "theirs"))
					return errUndo
				}), errUndo)
				return retitle(tx, 1, "ours").Error
			}))
		}, []read{theirs, post(1)}, nil)
	}, testenv.Postgres)
}
