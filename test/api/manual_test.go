package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestRefreshReplacesAnEntry(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		a.Must(retitle(a.Plain, 1, "unseen"))
		require.Equal(t, "Post 1", titleOf(t, a.DB, 1))
		require.Equal(t, "unseen", titleOf(t, a.DB.Clauses(kasket.Refresh), 1))
		a.Hit(post(1))
	})
}

func TestInvalidate(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		after := func(statement string, scope *gorm.DB, kept ...read) {
			t.Helper()
			resetPosts(a)
			stays(a, func() {
				a.Must(a.Plain.Exec(statement))
				require.NoError(t, a.Cache.Invalidate(scope))
			}, blogOne, kept)
		}
		after("UPDATE posts SET slug = 'new', blog_id = 3 WHERE id = 1", a.DB.Model(&m.Post{ID: 1}), post(5))
		after("DELETE FROM posts WHERE id < 3", a.DB.Model([]m.Post{{ID: 1}, {ID: 2}}), post(5))
		after("DELETE FROM posts WHERE id = 2", a.DB.Table("posts").Where("id = ?", 2), post(5))
		after("DELETE FROM posts WHERE id = 2", a.DB.Model(&m.Post{}).Where("blog_id = ?", 1), blog(2))
		after("DELETE FROM posts WHERE views > 35", a.DB.Model(&m.Post{}).Where("views > 35"))
		after("DELETE FROM posts", a.DB.Model(&m.Post{}))

		require.ErrorContains(t, a.Cache.Invalidate(a.DB.Table("nothing")), `no table "nothing"`)
		require.Error(t, a.Cache.Invalidate(a.DB))
		require.Error(t, a.Cache.Invalidate(nil))
	})
}

func TestInvalidatingAUniqueValueKeepsOtherRows(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := withPlans(t, d, 3).Use(kasket.Config{})
		code := func(code string) read { return apptest.First[m.Plan]("code = ?", code) }
		for statement, kept := range map[string][]read{"UPDATE plans SET price = 9": {plan(2), code("plan2")},
			"DELETE FROM plans": {code("plan2")}} {
			a.Must(a.DB.Save(&m.Plan{ID: 1, Code: "plan1"}))
			stays(a, func() {
				a.Must(a.Plain.Exec(statement + " WHERE id = 1"))
				require.NoError(t, a.Cache.Invalidate(a.DB.Model(&m.Plan{}).Where("code = ?", "plan1")))
			}, []read{plan(1), code("plan1")}, kept)
		}
	})
}

func TestInvalidateInATransactionWaitsForItsCommit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		stays(a, func() {
			require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
				_, err := tx.Statement.ConnPool.ExecContext(t.Context(), "UPDATE posts SET title = 'x' WHERE id = 1")
				require.NoError(t, err)
				defer a.Hit(post(1))
				return a.Cache.Invalidate(tx.Model(&m.Post{ID: 1}))
			}))
		}, blogOne, []read{post(5)})
	})
}

func TestDirtyKeepsThePromiseForAWriteOutsideGORM(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}))
		stays(a, func() {
			require.NoError(t, a.Cache.Dirty(a.DB.Model(&m.Post{ID: 1}), func() error {
				a.Same(post(1)) // fills nothing
				a.Must(a.Plain.Exec("UPDATE posts SET slug = 'new', blog_id = 3 WHERE id = 1"))
				a.Same(post(1))
				a.Hit(post(5))
				return nil
			}))
		}, blogOne, []read{post(5)})

		require.ErrorIs(t, a.Cache.Dirty(a.DB.Model(&m.Post{}).Where("slug = 'p2'"), func() error {
			a.Must(a.Plain.Exec("UPDATE posts SET slug = 'p1' WHERE id = 2"))
			return errUndo
		}), errUndo)
		a.Same(slug("p1"))
		a.Same(post(2))
		require.Error(t, a.Cache.Dirty(a.DB.Model(&m.Post{}), nil))
	})
}

func TestFlushPauseAndResume(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Country{}))
		stays(a, func() {
			a.Must(a.Plain.Exec("UPDATE posts SET title = 'x'"))
			require.NoError(t, a.Cache.Flush(t.Context(), "POSTS", "posts"))
		}, blogOne, []read{nepal})
		require.ErrorContains(t, a.Cache.Flush(t.Context(), "postz"), `no table "postz"`)
		require.NoError(t, a.Cache.Flush(t.Context()))
		a.Miss(post(1), nepal)

		require.NoError(t, a.Cache.Pause(t.Context()))
		a.Must(a.Plain.Exec("UPDATE posts SET title = 'y'"))
		a.Must(retitle(a.DB, 2, "z"))
		a.Bypass("paused", post(1), nepal)
		require.Equal(t, "paused", tableStatus(a, "posts").State)
		require.NoError(t, a.Cache.Resume(t.Context()))
		a.Miss(post(1), nepal)
	})
}

func TestDirtyInATransactionThatRollsBack(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		require.ErrorIs(t, a.DB.Transaction(func(tx *gorm.DB) error {
			require.NoError(t, a.Cache.Dirty(tx.Model(&m.Post{ID: 1}), func() error {
				return retitle(a.Plain, 1, "new").Error
			}))
			a.Same(post(1))
			return errUndo
		}), errUndo)
		a.Miss(post(1))
	}, testenv.Postgres)
}
