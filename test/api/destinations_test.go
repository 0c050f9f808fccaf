package api_test

import (
	"database/sql"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// readsInto returns reads of whole rows and of single columns into a T and into slices of it.
func readsInto[T any]() (reads []read) {
	lists := []string{"id", "title"}
	if reflect.TypeFor[T]().Kind() == reflect.Struct { // for other types GORM itself panics
		lists = append(lists, "*", "id, title")
	}
	for _, columns := range lists {
		for _, source := range []func(*gorm.DB) *gorm.DB{
			func(db *gorm.DB) *gorm.DB { return db.Model(&m.Post{}) },
			func(db *gorm.DB) *gorm.DB { return db.Table("posts") },
		} {
			query := func(db *gorm.DB) *gorm.DB { return source(db).Select(columns).Where("id = ?", 1) }
			reads = append(reads,
				apptest.Into(func(db *gorm.DB, dest *T) *gorm.DB { return query(db).Take(dest) }),
				apptest.Into(func(db *gorm.DB, dest *[]T) *gorm.DB { return query(db).Find(dest) }),
				apptest.Into(func(db *gorm.DB, dest *[]*T) *gorm.DB { return query(db).Find(dest) }))
		}
	}
	return reads
}

func TestOddDestinationsGetWhatGORMGivesThem(t *testing.T) {
	type title string
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(apptest.Into(func(db *gorm.DB, at *time.Time) *gorm.DB {
			return db.Model(&m.Post{}).Where("id = ?", 1).Take(at)
		}))
		for _, reads := range [][]read{
			readsInto[time.Time](), readsInto[sql.NullString](), readsInto[sql.NullInt64](), readsInto[sql.NullTime](),
			readsInto[sql.Null[int64]](), readsInto[gorm.DeletedAt](), readsInto[string](), readsInto[int8](),
			readsInto[float64](), readsInto[bool](), readsInto[title](), readsInto[struct{ Title string }](),
		} {
			for _, r := range reads {
				a.Same(r)
				a.Same(r)
			}
		}
		require.Greater(t, a.Cache.Stats()["posts"].Hits.Count, int64(300))
	}, testenv.SQLite, testenv.Postgres)
}

func describeColumns(t *testing.T, rows *sql.Rows) (described []string) {
	columns, err := rows.ColumnTypes()
	require.NoError(t, err)
	for _, c := range columns {
		described = append(described, fmt.Sprint(c.Name(), " ", c.DatabaseTypeName(), " ", c.ScanType(), " ",
			fmt.Sprint(c.Length()), " ", fmt.Sprint(c.Nullable()), " ", fmt.Sprint(c.DecimalSize())))
	}
	return described
}

func TestColumnTypesOfAHitAreTheDrivers(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}))
		var seen []string
		for _, db := range []*gorm.DB{a.DB, a.Plain} {
			// Other plugins see the rows after the Row chain's step, and in a step of their own.
			require.NoError(t, db.Callback().Row().After("gorm:row").Register("look", func(db *gorm.DB) {
				if rows, ok := db.Statement.Dest.(*sql.Rows); ok && db.Error == nil {
					seen = describeColumns(t, rows)
				}
			}))
			require.NoError(t, db.Callback().Query().Replace("gorm:query", func(db *gorm.DB) {
				callbacks.BuildQuerySQL(db)
				stmt := db.Statement
				rows, err := stmt.ConnPool.QueryContext(stmt.Context, stmt.SQL.String(), stmt.Vars...)
				require.NoError(t, err)
				defer rows.Close()
				seen = describeColumns(t, rows)
				gorm.Scan(rows, db, 0)
			}))
		}
		a.Use(kasket.Config{}, &m.Post{})
		type row = map[string]any
		for _, r := range []read{
			post(1),
			apptest.Into(func(db *gorm.DB, rows *[]row) *gorm.DB { return db.Table("posts").Find(rows, "id = ?", 2) }),
			apptest.Into(func(db *gorm.DB, rows *[]row) *gorm.DB {
				return db.Raw("SELECT max(views) AS most, count(*) AS n FROM posts WHERE blog_id = ?", 1).Scan(rows)
			}),
		} {
			a.Warm(func(db *gorm.DB) apptest.Answer {
				answer := r(db)
				answer.Value = []any{answer.Value, seen}
				return answer
			})
		}
	})
}

func TestAFailedSelfCheckTurnsItsShortcutOffAndIsLogged(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}))
		// This dialector's SQL depends on more than its clauses, so it must not be remembered.
		limit := 0
		for _, db := range []*gorm.DB{a.DB, a.Plain} {
			db.ClauseBuilders["LIMIT"] = func(_ clause.Clause, b clause.Builder) {
				if b.(*gorm.Statement).Table != "posts" {
					limit++
				}
				_, _ = b.WriteString(fmt.Sprint("LIMIT ", limit))
			}
		}
		a.Use(kasket.Config{})
		for limit = 1; limit <= 3; limit++ {
			a.Warm(somePosts(func(db *gorm.DB, posts *[]m.Post) *gorm.DB {
				return db.Order("id").Limit(9).Find(posts, "blog_id = ?", 1)
			}))
		}
		a.WarnedOnce("the SQL of each hit is built anew")
	}, testenv.SQLite)
}
