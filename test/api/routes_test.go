package api_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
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

// blogOneByID has one order, whether it hits or not.
var blogOneByID = somePosts(func(db *gorm.DB, posts *[]m.Post) *gorm.DB {
	return db.Order("id").Find(posts, "blog_id = ?", 1)
})

// hitsSoon checks that a read is right until it hits, which it must before long.
func hitsSoon(a *app, r read) {
	a.T.Helper()
	isHit := func(e kasket.Event) bool { return e.Kind == kasket.EventHit }
	deadline := time.Now().Add(20 * time.Second)
	for !slices.ContainsFunc(a.Same(r), isHit) {
		require.True(a.T, time.Now().Before(deadline), "no hit: %v", a.Same(r))
		time.Sleep(5 * time.Millisecond)
	}
}

// isSeen checks that write changes blog 1, that the next read is right, and that hits return.
func isSeen(a *app, write func() error) {
	a.T.Helper()
	require.NoError(a.T, a.Cache.Flush(a.T.Context())) // an earlier case may have failed
	hitsSoon(a, blogOneByID)
	before := blogOneByID(a.Plain)
	require.NoError(a.T, write())
	require.NotEqual(a.T, before, blogOneByID(a.Plain), "nothing was written")
	a.Same(blogOneByID)
	hitsSoon(a, blogOneByID)
}

// subtest runs one of several cases that share an app.
func subtest(t *testing.T, a *app, name string, test func()) {
	t.Run(name, func(sub *testing.T) {
		a.T = sub
		defer func() { a.T = t }()
		test()
	})
}

// addView is a write to post 1 that can be repeated, and returns a row where the server can.
func addView(d database) string {
	if isMySQL(d) {
		return "UPDATE posts SET views = views + 1 WHERE id = 1"
	}
	return "UPDATE posts SET views = views + 1 WHERE id = 1 RETURNING id"
}

func drainRows(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	for rows.Next() {
		continue
	}
	return errors.Join(rows.Err(), rows.Close())
}

// poolMethods are the ways to run a statement on a pool or transaction.
var poolMethods = map[string]func(ctx context.Context, pool gorm.ConnPool, query string) error{
	"ExecContext": func(ctx context.Context, pool gorm.ConnPool, query string) error {
		_, err := pool.ExecContext(ctx, query)
		return err
	},
	"QueryContext": func(ctx context.Context, pool gorm.ConnPool, query string) error {
		return drainRows(pool.QueryContext(ctx, query))
	},
	"QueryRowContext": func(ctx context.Context, pool gorm.ConnPool, query string) error {
		if err := pool.QueryRowContext(ctx, query).Scan(new(int64)); !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		return nil
	},
	"PrepareContext": func(ctx context.Context, pool gorm.ConnPool, query string) error {
		stmt, err := pool.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		_, err = stmt.ExecContext(ctx)
		return errors.Join(err, stmt.Close())
	},
}

// hookedTag hands its hooks the statement's pool.
type hookedTag struct {
	ID                     int64
	AfterSaved, AfterFound func(gorm.ConnPool) error `gorm:"-"`
}

func (hookedTag) TableName() string              { return "tags" }
func (h *hookedTag) AfterSave(tx *gorm.DB) error { return h.AfterSaved(tx.Statement.ConnPool) }
func (h *hookedTag) AfterFind(tx *gorm.DB) error { return h.AfterFound(tx.Statement.ConnPool) }

// poolsOfAHandle are the places where a handle shows its pool or transaction.
var poolsOfAHandle = map[string]func(db *gorm.DB, use func(gorm.ConnPool) error) error{
	"db.ConnPool":        func(db *gorm.DB, use func(gorm.ConnPool) error) error { return use(db.ConnPool) },
	"Statement.ConnPool": func(db *gorm.DB, use func(gorm.ConnPool) error) error { return use(db.Statement.ConnPool) },
	"a chain": func(db *gorm.DB, use func(gorm.ConnPool) error) error {
		return use(db.WithContext(context.Background()).Model(&m.Post{}).Statement.ConnPool)
	},
	"a transaction": func(db *gorm.DB, use func(gorm.ConnPool) error) error {
		return db.Transaction(func(tx *gorm.DB) error { return use(tx.Statement.ConnPool) })
	},
	"a nested transaction": func(db *gorm.DB, use func(gorm.ConnPool) error) error {
		return db.Transaction(func(tx *gorm.DB) error {
			return tx.Transaction(func(tx *gorm.DB) error { return use(tx.Statement.ConnPool) })
		})
	},
	"AfterSave": func(db *gorm.DB, use func(gorm.ConnPool) error) error {
		return db.Create(&hookedTag{AfterSaved: use}).Error
	},
	"AfterSave without a transaction": func(db *gorm.DB, use func(gorm.ConnPool) error) error {
		return db.Session(&gorm.Session{SkipDefaultTransaction: true}).Create(&hookedTag{AfterSaved: use}).Error
	},
	"AfterFind": func(db *gorm.DB, use func(gorm.ConnPool) error) error {
		return db.Take(&hookedTag{AfterFound: use}).Error
	},
}

// withEachPreparation runs a test without PrepareStmt and with it, on an app and the handle to write through.
func withEachPreparation(t *testing.T, test func(t *testing.T, a *app, db *gorm.DB)) {
	t.Parallel()
	for _, name := range []string{"unprepared", "config", "config, before Use", "session", "session, before Use"} {
		t.Run(name, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				a := apptest.Open(t, d, &gorm.Config{PrepareStmt: strings.HasPrefix(name, "config")})
				seedPosts(a.Migrate(&m.Post{}, &m.Tag{})).Must(a.Plain.Create(&m.Tag{Name: "go"}))
				handle := func() *gorm.DB {
					if strings.HasPrefix(name, "session") {
						return a.DB.Session(&gorm.Session{PrepareStmt: true})
					}
					return a.DB
				}
				if strings.HasSuffix(name, "before Use") {
					a.Must(handle().Exec(addView(d))) // GORM keeps the statement
				}
				a.Use(kasket.Config{})
				test(t, a, handle())
			}, testenv.SQLite, testenv.Postgres, testenv.MySQL)
		})
	}
}

func TestAWriteByAnyMethodOfThePoolIsSeen(t *testing.T) {
	withEachPreparation(t, func(t *testing.T, a *app, db *gorm.DB) {
		for place, reach := range poolsOfAHandle {
			for name, method := range poolMethods {
				write := func(pool gorm.ConnPool) error { return method(t.Context(), pool, addView(a.Database)) }
				subtest(t, a, place+", "+name, func() { isSeen(a, func() error { return reach(db, write) }) })
			}
		}
	})
}

// Reads come between the preparation and each run, and would fill the cache.
func TestEachRunOfAPreparedWriteIsSeen(t *testing.T) {
	withEachPreparation(t, func(t *testing.T, a *app, db *gorm.DB) {
		isSeen(a, func() error {
			stmt, err := db.Statement.ConnPool.PrepareContext(t.Context(), addView(a.Database))
			require.NoError(t, err)
			for range 3 {
				a.Same(blogOneByID)
				a.Same(blogOneByID)
				_, err := stmt.ExecContext(t.Context())
				require.NoError(t, err)
				a.Same(blogOneByID)
			}
			return stmt.Close()
		})
	})
}

func TestAWriteThroughStmtContextIsSeen(t *testing.T) {
	withEachPreparation(t, func(t *testing.T, a *app, db *gorm.DB) {
		for name, pool := range map[string]gorm.ConnPool{"the handle's pool": db.ConnPool, "the sql.DB": a.Pool} {
			write := func() error {
				stmt, err := pool.PrepareContext(t.Context(), addView(a.Database))
				if err != nil {
					return err
				}
				defer stmt.Close()
				return db.Transaction(func(tx *gorm.DB) error {
					_, err := tx.Statement.ConnPool.(gorm.Tx).StmtContext(t.Context(), stmt).ExecContext(t.Context())
					blogOneByID(a.DB) // an outsider, before the commit
					return err
				})
			}
			subtest(t, a, "prepared on "+name, func() { isSeen(a, write) })
		}
	})
}

// afterARollbackByTheDatabase checks an update that follows fail in a transaction, and so commits by itself.
func afterARollbackByTheDatabase(a *app, fail func(tx *gorm.DB) *gorm.DB) {
	a.T.Helper()
	isSeen(a, func() error {
		require.ErrorIs(a.T, a.DB.Transaction(func(tx *gorm.DB) error {
			a.Must(retitle(tx, 2, "undone"))
			require.Error(a.T, fail(tx).Error)
			a.Must(tx.Model(&m.Post{ID: 1}).Update("views", gorm.Expr("views + 1")))
			return errUndo
		}), errUndo)
		return nil
	})
	require.Equal(a.T, "Post 2", titleOf(a.T.(*testing.T), a.DB, 2))
}

func TestAWriteAfterSQLiteRolledBackByItselfIsSeen(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		run(a, "CREATE TABLE alarms (id integer)",
			"CREATE TRIGGER ring BEFORE INSERT ON alarms BEGIN SELECT RAISE(ROLLBACK, 'no'); END")
		for name, statement := range map[string]string{
			"RAISE":       "INSERT INTO alarms VALUES (1)",
			"OR ROLLBACK": "INSERT OR ROLLBACK INTO posts (id) VALUES (1)",
		} {
			subtest(t, a, name, func() {
				afterARollbackByTheDatabase(a, func(tx *gorm.DB) *gorm.DB { return tx.Exec(statement) })
			})
		}
	}, testenv.SQLite)
}

func TestAWriteAfterMariaDBRolledBackOnATimeoutIsSeen(t *testing.T) {
	t.Parallel()
	_, d := testenv.StartMySQL(t, testenv.MariaDB, "--innodb-rollback-on-timeout", "--innodb-lock-wait-timeout=1")
	a := newBlog(t, d)
	holder := a.Must(a.Plain.Begin())
	defer holder.Rollback()
	a.Must(retitle(holder, 6, "locked"))
	for name, fail := range map[string]func(*gorm.DB) *gorm.DB{
		"a write": func(tx *gorm.DB) *gorm.DB { return retitle(tx, 6, "late") },
		"a locking read": func(tx *gorm.DB) *gorm.DB {
			return tx.Raw("SELECT id FROM posts WHERE id >= 5 FOR UPDATE").Scan(new([]int64))
		},
	} {
		subtest(t, a, name, func() { afterARollbackByTheDatabase(a, fail) })
	}
}
