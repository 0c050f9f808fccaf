package api_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func within(t *testing.T, limit time.Duration, db *gorm.DB) *gorm.DB {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return db.WithContext(ctx)
}

func TestAHungStoreLeavesCallersHalfOfTheirTime(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}))
		a.Use(kasket.Config{Store: s, Timeout: 20 * time.Second})
		a.Miss(post(1))
		s.Around(func(ctx context.Context, _ []store.Op, _ apptest.Do) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		})
		for range 2 {
			require.Equal(t, "Post 1", titleOf(t, within(t, 6*time.Second, a.DB), 1))
		}
		require.NotEmpty(t, a.Events(kasket.EventError))
		a.Must(retitle(within(t, 6*time.Second, a.DB), 1, "new"))
		require.Equal(t, "new", titleOf(t, a.DB, 1))
	}, testenv.Postgres)
}

func TestAnSQLiteReadDoesNotWaitForAnotherProcessToClaim(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		tx := a.Plain.Begin()
		a.Must(retitle(tx, 2, "x"))
		require.Equal(t, "Post 1", titleOf(t, within(t, 1900*time.Millisecond, a.DB), 1))
		a.Must(tx.Commit())
		hitsAgain(a, post(2))
	}, testenv.SQLite)
}
