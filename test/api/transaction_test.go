package api_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

var errUndo = errors.New("undo")

func titleOf(t *testing.T, db *gorm.DB, id int) string {
	t.Helper()
	var p m.Post
	require.NoError(t, db.First(&p, id).Error)
	return p.Title
}

// hitsAgain checks that a read is right until it hits, which it must before long.
func hitsAgain(a *app, r read) {
	a.T.Helper()
	deadline := time.Now().Add(20 * time.Second)
	for ; a.Same(r)[0].Kind != kasket.EventHit; time.Sleep(5 * time.Millisecond) {
		require.True(a.T, time.Now().Before(deadline), "no hit: %v", a.Same(r))
	}
}

func TestAnOutsiderReadsBetweenUpdateAndCommit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(5), feed(2, "gone"))
		tx := a.DB.Begin()
		a.Must(retitle(tx, 1, "new"))
		a.Must(tx.Model(&m.Post{}).Where("views > 35").Update("state", "gone"))
		a.Miss(post(1), feed(1, "gone"))
		require.Equal(t, "new", titleOf(t, tx, 1))
		require.EqualValues(t, 3, tx.Find(&[]m.Post{}, "blog_id = 1 AND state = 'gone'").RowsAffected)
		a.Hit(post(1))
		a.Must(tx.Commit())
		require.ErrorIs(t, tx.Rollback().Error, sql.ErrTxDone)
		a.Hit(post(5))
		a.Miss(post(1), feed(1, "gone"))
	})
}

func TestARollbackLeavesTheOldValueCached(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		require.ErrorIs(t, a.DB.Transaction(func(tx *gorm.DB) error {
			a.Must(retitle(tx, 1, "new"))
			a.Must(retitle(tx, 2, "new"))
			require.Equal(t, "new", titleOf(t, tx, 2))
			return errUndo
		}), errUndo)
		a.Hit(post(1))
		a.Miss(post(2))
	})
}

func TestNestedTransactionsInvalidateAtTheOutermostCommit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		stays(a, func() {
			require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, tx.Transaction(func(tx *gorm.DB) error { return retitle(tx, 1, "kept").Error }))
				require.Error(t, tx.Transaction(func(tx *gorm.DB) error {
					return errors.Join(retitle(tx, 2, "undone").Error, errUndo)
				}))
				a.Hit(post(1), post(2))
				return nil
			}))
		}, blogOne, blogTwo)
		require.Equal(t, "kept", titleOf(t, a.DB, 1))
	})
}

type failingPost struct {
	ID    int64
	Title string
}

func (failingPost) TableName() string         { return "posts" }
func (*failingPost) AfterSave(*gorm.DB) error { return errUndo }

func TestAFailingHookLeavesTheCacheLikeTheDatabase(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for skip, want := range map[bool]string{false: "Post 1", true: "new"} {
			a.Must(retitle(a.DB, 1, "Post 1"))
			stays(a, func() {
				db := a.DB.Session(&gorm.Session{SkipDefaultTransaction: skip})
				require.ErrorIs(t, db.Model(&failingPost{ID: 1}).Update("title", "new").Error, errUndo)
			}, blogOne, blogTwo)
			require.Equal(t, want, titleOf(t, a.DB, 1))
		}
	})
}

func TestAFailedCommitPublishesNothing(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{WriteThrough: true}))
		a.Must(a.DB.Exec("CREATE TABLE likes (post_id bigint REFERENCES posts (id) DEFERRABLE INITIALLY DEFERRED)"))
		stays(a, func() {
			require.Error(t, a.DB.Transaction(func(tx *gorm.DB) error {
				return errors.Join(retitle(tx, 1, "new").Error, tx.Exec("INSERT INTO likes VALUES (99)").Error)
			}))
		}, blogOne, blogTwo)
		require.Equal(t, "Post 1", titleOf(t, a.DB, 1))
		stays(a, func() { a.Must(retitle(a.DB, 1, "later")) }, blogOne, blogTwo)
	}, testenv.SQLite, testenv.Postgres)
}

func TestACancelledTransactionGivesItsConnectionBack(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		a.Pool.SetMaxOpenConns(1)
		ctx, cancel := context.WithCancel(t.Context())
		tx := a.DB.WithContext(ctx).Begin()
		a.Must(retitle(tx, 1, "new"))
		cancel()
		a.Miss(post(2))
		require.Error(t, tx.Commit().Error)
		a.Hit(post(1))
	})
}

// unseenTransactions begin where kasket cannot hook the commit. Each runs write in one.
var unseenTransactions = map[string]func(a *app, early *gorm.DB, write func(*gorm.DB) error) error{
	"on db.Connection": func(a *app, _ *gorm.DB, write func(*gorm.DB) error) error {
		return a.DB.Connection(func(conn *gorm.DB) error { return conn.Transaction(write) })
	},
	"on a handle from before Use": func(_ *app, early *gorm.DB, write func(*gorm.DB) error) error {
		return early.Transaction(write)
	},
	"the user's own": func(a *app, _ *gorm.DB, write func(*gorm.DB) error) error {
		tx, err := a.Pool.Begin()
		require.NoError(a.T, err)
		db := a.DB.WithContext(context.Background())
		db.Statement.ConnPool = tx
		if err := write(db); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	},
	"raw BEGIN": func(a *app, _ *gorm.DB, write func(*gorm.DB) error) error {
		return a.DB.Connection(func(conn *gorm.DB) error {
			conn = conn.Session(&gorm.Session{SkipDefaultTransaction: true})
			a.Must(conn.Exec("BEGIN"))
			if err := write(conn); err != nil {
				return errors.Join(err, conn.Exec("ROLLBACK").Error)
			}
			return conn.Exec("COMMIT").Error
		})
	},
}

func TestATransactionThatKasketDidNotBeginStaysRight(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Country{})
		early := a.DB.WithContext(context.Background())
		seedPosts(a.Use(kasket.Config{}))
		other := apptest.First[m.Country]("code = ?", "np")
		a.Miss(other)
		for _, connections := range []int{20, 1} {
			a.Pool.SetMaxOpenConns(connections)
			for name, transaction := range unseenTransactions {
				for _, outcome := range []error{nil, errUndo} {
					hitsAgain(a, post(1))
					want := map[error]string{nil: name + time.Now().String()[17:],
						errUndo: titleOf(t, a.DB, 1)}[outcome]
					err := transaction(a, early, func(tx *gorm.DB) error {
						a.Must(retitle(tx, 1, map[error]string{nil: want, errUndo: "undone"}[outcome]))
						if connections > 1 {
							a.Same(post(1))
							a.Same(post(1))
							a.Hit(other)
						}
						return outcome
					})
					require.ErrorIs(t, err, outcome, name)
					require.Equal(t, want, titleOf(t, a.DB, 1), name)
				}
			}
		}
		hitsAgain(a, post(1))
	})
}

// pgx drops a connection that comes back to the pool in a transaction.
func TestARawTransactionOnThePoolItself(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Pool.SetMaxOpenConns(1)
		for end, want := range [][2]string{{"ROLLBACK", "Post 1"}, {"COMMIT", "new"}} {
			a.Warm(post(1), post(2))
			a.Must(a.DB.Exec("BEGIN"))
			a.Must(a.DB.Exec("UPDATE posts SET title = 'new' WHERE id = 1"))
			require.Equal(t, "new", titleOf(t, a.DB, 1), end)
			a.Must(a.DB.Exec(want[0]))
			require.Equal(t, want[1], titleOf(t, a.DB, 1))
		}
		a.Hit(post(1))
	}, testenv.SQLite, testenv.MariaDB, testenv.MySQL)
}

func TestMySQLDDLCommitsTheOpenTransaction(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), post(2))
		tx := a.DB.Begin()
		a.Must(retitle(tx, 1, "before"))
		a.Must(tx.Exec("CREATE TABLE notes (id int)"))
		require.Equal(t, "before", titleOf(t, a.DB, 1))
		a.Same(post(2))
		a.Must(retitle(tx, 2, "after"))
		require.Equal(t, "after", titleOf(t, a.DB, 2))
		a.Must(tx.Rollback())
		require.Error(t, a.DB.Exec("LOCK TABLES missing WRITE").Error) // it begins nothing
		a.Miss(post(1), post(2))
	}, testenv.MariaDB, testenv.MySQL)
}

func TestAnUpdateDoesNotDeadlockWithAChildInsert(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Comment{}))
		a.Warm(post(1))
		child := a.DB.Begin()
		a.Must(child.Create(&m.Comment{PostID: 1}))
		// It would wait for the child's lock on the post if it locked more than UPDATE does.
		a.Must(a.DB.Save(&m.Post{ID: 1, Slug: "new"}))
		a.Must(child.Commit())
		a.Warm(post(1))
	}, testenv.Postgres)
}
