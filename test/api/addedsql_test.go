package api_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// rolledBack returns what work makes of a transaction that is then rolled back.
func rolledBack[T any](a *app, db *gorm.DB, opts *sql.TxOptions, work func(tx *gorm.DB) T) T {
	a.T.Helper()
	tx := a.Must(db.Begin(opts))
	defer tx.Rollback()
	return work(tx)
}

// asPlain checks that work makes the same of a transaction with and without the plugin, and returns that.
func asPlain[T any](a *app, opts *sql.TxOptions, label string, work func(tx *gorm.DB) T) T {
	a.T.Helper()
	want := rolledBack(a, a.Plain, opts, work)
	assert.Equal(a.T, want, rolledBack(a, a.DB, opts, work), label)
	return want
}

// failureOf returns all that an error tells of its statement.
func failureOf(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return fmt.Sprint(err, " at ", failure.Position, " in ", failure.Where)
	}
	return fmt.Sprint(err)
}

func TestWhatFollowsAWriteInItsTextChangesNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for i, tail := range []string{"; -- bump", ";\n", "; /* bump */ ", " -- bump", " ;"} {
			write := fmt.Sprintf("UPDATE posts SET slug = 'new', views = %d WHERE id = 1%s", i, tail)
			asPlain(a, nil, write, func(tx *gorm.DB) int64 { return a.Must(tx.Exec(write)).RowsAffected })
			stays(a, func() { a.Must(a.DB.Exec(write)) }, []read{post(1), slug("p1"), slug("new")}, blogTwo)
		}
	})
}

func TestAFailedWriteGivesItsOwnError(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), slug("p1"))
		for _, write := range []string{
			"UPDATE posts SET slug = 'x' WHERE id =",
			"UPDATE posts SET slug = 'x' WHERE id = 1 AND",
			"UPDATE posts SET title = 'x' WHERE id = 1 AND views >",
			"UPDATE posts SET slug = 'x' WHERE id = 1 AND nonsense = 2",
			"UPDATE posts SET slug = 'é' WHERE views > 1 AND nonsense(id) = 2",
			"UPDATE posts SET nonsense = 1, slug = 'x' WHERE id = 1",
			"UPDATE posts SET id = 2 WHERE id = 1",
			"DELETE FROM posts WHERE views <",
			"DELETE FROM posts WHERE id = 1 RETURNING",
			"INSERT INTO posts (slug) VALUES",
			"INSERT INTO posts (slug) VALUES ('x'",
			"INSERT INTO posts (id) VALUES (1)",
		} {
			exec := func(db *gorm.DB) string { return failureOf(db.Exec(write).Error) }
			want := asPlain(a, nil, write, exec)
			require.NotEqual(t, failureOf(nil), want, write)
			assert.Equal(t, want, exec(a.DB), write)
			asPlain(a, nil, write, func(tx *gorm.DB) string { return failureOf(tx.Raw(write).Scan(&[]int{}).Error) })
		}
	})
}

func TestAWriteInAReadOnlyTransactionGivesItsOwnError(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), slug("p1"))
		for _, where := range []string{"id = 1", "views > 1"} {
			want := asPlain(a, &sql.TxOptions{ReadOnly: true}, where, func(tx *gorm.DB) string {
				return failureOf(tx.Exec("UPDATE posts SET slug = 'x' WHERE " + where).Error)
			})
			require.Regexp(t, "(?i)read.only", want)
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestAWriteWaitsOnceForALock(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += map[bool]string{true: "&innodb_lock_wait_timeout=1", false: "&lock_timeout=200"}[isMySQL(d)]
		a := newBlog(t, d)
		a.Warm(post(1), slug("p1"))
		holder := a.Must(a.Plain.Begin())
		defer holder.Rollback()
		a.Must(retitle(holder, 1, "held"))
		a.Wire.Queries()
		want := asPlain(a, nil, "", func(tx *gorm.DB) string {
			return failureOf(tx.Exec("UPDATE posts SET slug = 'x' WHERE id = 1").Error)
		})
		require.Contains(t, want, "timeout")
		require.Len(t, a.Wire.Queries(), 1)
	}, testenv.Postgres, testenv.MariaDB)
}

func TestWritesTakeNoOtherPredicateLocks(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		const locks = `SELECT DISTINCT concat_ws(' ', relation::regclass, locktype, page, tuple) FROM pg_locks
			WHERE mode = 'SIReadLock' AND pid = pg_backend_pid() AND relation::regclass::text LIKE 'plans%'
			AND virtualtransaction = (SELECT virtualxid FROM pg_locks WHERE pid = pg_backend_pid() AND virtualxid > '')`
		d.DSN += "&default_transaction_isolation=serializable"
		a := apptest.New(t, d, &m.Plan{})
		a.Must(a.Plain.Create([]m.Plan{{Code: "a", Tier: 1}, {Code: "b", Tier: 2}}))
		tier := func(n int) read { return apptest.Find[m.Plan]("tier = ?", n) }
		reads := []read{apptest.First[m.Plan](1), apptest.First[m.Plan]("code = ?", "a"), tier(1), tier(3), tier(4)}
		for name, write := range map[string]func(*gorm.DB) *gorm.DB{
			"upsert": func(db *gorm.DB) *gorm.DB {
				return db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&m.Plan{ID: 1, Code: "a", Tier: 3})
			},
			"Save":   func(db *gorm.DB) *gorm.DB { return db.Save(&m.Plan{ID: 1, Code: "a", Tier: 4}) },
			"rename": func(db *gorm.DB) *gorm.DB { return db.Exec("UPDATE plans SET code = 'c' WHERE code = 'b'") },
			"move":   func(db *gorm.DB) *gorm.DB { return db.Exec("UPDATE plans SET tier = 1 WHERE code = 'a'") },
		} {
			a.Warm(reads...)
			held := func(tx *gorm.DB) (held []string) {
				a.Must(write(tx))
				a.Must(tx.Raw(locks).Scan(&held))
				return held
			}
			assert.Subset(t, rolledBack(a, a.Plain, nil, held), rolledBack(a, a.DB, nil, held), name)
			stays(a, func() { a.Must(write(a.DB)) }, reads, nil)
		}
	}, testenv.Postgres)
}

func TestARoleThatMayNotReadCanWrite(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		role := "kasket_" + strings.ToLower(rand.Text()[:12])
		a.Must(a.Plain.Exec("CREATE ROLE " + role))
		t.Cleanup(func() { a.Plain.Exec("DROP OWNED BY " + role + "; DROP ROLE " + role) })
		a.Must(a.Plain.Exec("GRANT INSERT, SELECT (id), UPDATE (slug) ON posts TO " + role))
		for _, write := range []string{
			"INSERT INTO posts (id, slug) VALUES (50, 'new')",
			"UPDATE posts SET slug = 'new' WHERE id = 1",
		} {
			stays(a, func() {
				require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
					a.Must(tx.Exec("SET LOCAL ROLE " + role))
					return tx.Exec(write).Error
				}))
			}, blogOne, nil)
		}
	}, testenv.Postgres)
}

func TestTheRowsOfAWriteHaveTheDriversColumnTypes(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil)
		a.Must(a.Plain.Exec("CREATE TABLE wares (id bigint PRIMARY KEY, name varchar(9) NOT NULL, price decimal(7,2))"))
		var writes []string
		if d.Kind != testenv.MySQL {
			writes = append(writes, "INSERT INTO wares VALUES (1, 'a', 2) RETURNING name, price")
		}
		if isMySQL(d) {
			a.Must(a.Plain.Exec("CREATE PROCEDURE list_wares() SELECT name, price FROM wares"))
			writes = append(writes, "CALL list_wares()")
		}
		a.Use(kasket.Config{}, kasket.Table("wares").HasKasketOn("name"))
		for _, write := range writes {
			types := asPlain(a, nil, write, func(tx *gorm.DB) []*sql.ColumnType {
				rows, err := tx.Raw(write).Rows()
				require.NoError(t, err)
				defer func() { require.NoError(t, rows.Close()) }()
				types, err := rows.ColumnTypes()
				require.NoError(t, err)
				require.NoError(t, rows.Err())
				return types
			})
			require.Len(t, types, 2)
		}
	})
}

func TestTheResultOfAWriteIsTheDrivers(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), slug("p1"))
		ask := map[string]string{
			"sqlite": "SELECT changes() * 1000 + last_insert_rowid()", "mysql": "SELECT LAST_INSERT_ID()",
		}[a.DB.Name()]
		asPlain(a, nil, "", func(tx *gorm.DB) (told []string) {
			if isMySQL(d) {
				a.Must(tx.Exec("SELECT LAST_INSERT_ID(7)"))
			}
			for _, write := range []string{
				"INSERT INTO posts (id, slug) VALUES (50, 'a'), (51, 'b')",
				"UPDATE posts SET slug = 'c' WHERE id IN (1, 2, 9)",
				"UPDATE posts SET slug = 'c' WHERE id = 9",
				"DELETE FROM posts WHERE slug = 'c'",
			} {
				result := gorm.WithResult()
				a.Must(tx.Clauses(result).Exec(write))
				id, err := result.Result.LastInsertId()
				var answer int64
				if ask != "" {
					a.Must(tx.Raw(ask).Scan(&answer))
				}
				told = append(told, fmt.Sprint(result.RowsAffected, id, err, answer))
			}
			return told
		})
	})
}

func TestAWriteCanAskAboutTheOneBefore(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), slug("p1"))
		count := map[string]string{"sqlite": "changes()", "mysql": "ROW_COUNT()"}[a.DB.Name()]
		want := asPlain(a, nil, "", func(tx *gorm.DB) (id int64) {
			a.Must(tx.Exec("DELETE FROM posts WHERE id IN (4, 5, 6)"))
			a.Must(tx.Exec("UPDATE posts SET blog_id = " + count + " WHERE id = 1"))
			a.Must(tx.Raw("SELECT blog_id FROM posts WHERE id = 1").Scan(&id))
			return id
		})
		require.EqualValues(t, 3, want)
	}, testenv.SQLite, testenv.MariaDB, testenv.MySQL)
}

func TestWarningsOutliveAWrite(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += "&sql_mode=%27%27"
		a := newBlog(t, d)
		a.Warm(blogOne...)
		for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted} {
			for _, write := range []string{
				"INSERT IGNORE INTO posts (id) VALUES (1)",
				"UPDATE posts SET views = '7 or so' WHERE id = 1",
				"UPDATE posts SET views = '7 or so' WHERE id = 1 AND views > 0",
				"UPDATE posts SET blog_id = '1 or so' WHERE id = 1",
			} {
				warnings := asPlain(a, &sql.TxOptions{Isolation: level}, write, func(tx *gorm.DB) []map[string]any {
					var warnings []map[string]any
					a.Must(a.Must(tx.Exec(write)).Raw("SHOW WARNINGS").Scan(&warnings))
					return warnings
				})
				require.Len(t, warnings, 1, write)
			}
		}
	}, testenv.MariaDB, testenv.MySQL)
}

// A range in place of a key's value must lock no neighbour and no gap, and cost no further statement.
func TestAFilteredUpdateByKeyReadsOnceAndLocksOnlyItsRow(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += "&innodb_lock_wait_timeout=1"
		a := apptest.New(t, d, &m.Plan{})
		a.Must(a.Plain.Create([]m.Plan{{ID: 10, Code: "b"}, {ID: 20, Code: "d"}, {ID: 30, Code: "f"}}))
		a.Warm(apptest.First[m.Plan](20), apptest.Find[m.Plan]("tier = ?", 0))
		for _, key := range []string{"id = 20", "code = 'd'"} {
			asPlain(a, nil, key, func(tx *gorm.DB) (failures []string) {
				a.Wire.Queries()
				a.Must(tx.Exec("UPDATE plans SET price = 5 WHERE tier < 1 AND " + key))
				require.LessOrEqual(t, len(a.Wire.Queries()), 2)
				for _, other := range []string{
					"INSERT INTO plans (id, code) VALUES (25, 'e')",
					"INSERT INTO plans (id, code) VALUES (15, 'c')",
					"DELETE FROM plans WHERE id = 30",
				} {
					exec := func(tx *gorm.DB) string { return failureOf(tx.Exec(other).Error) }
					failures = append(failures, rolledBack(a, a.Plain, nil, exec))
				}
				return failures
			})
		}
	}, testenv.MariaDB, testenv.MySQL)
}

func TestWritesAreFollowedWhenMatchedRowsAreCounted(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += "&clientFoundRows=true"
		a := newBlog(t, d)
		for name, write := range preciseWrites {
			t.Log(name)
			resetPosts(a)
			stays(a, func() { a.Must(write(a.DB)) }, blogOne, blogTwo)
		}
	}, testenv.MySQL)
}

func TestAFailureOfTheAddedReadDoesNotFailTheWrite(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Wire.Before(func(_ context.Context, sql string) error {
			if strings.HasSuffix(sql, "FOR UPDATE") && strings.Contains(sql, "posts") {
				return errors.New("Error 3024 (HY000): maximum statement execution time exceeded")
			}
			return nil
		})
		stays(a, func() { a.Must(retitle(a.DB, 1, "x")) }, blogOne, nil)
	}, testenv.MySQL)
}
