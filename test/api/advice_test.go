package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestAdviceLeavesOutTheMigrator(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, kasket.AllTables().Except(&m.Tag{}))
		for range 3 {
			require.NoError(t, a.DB.AutoMigrate(&m.Plan{}, &m.Tag{}))
			a.Must(a.DB.Raw("SELECT 1").Scan(new(int)))
		}
		require.NotEmpty(t, a.Events(kasket.EventBypass))
		require.Empty(t, a.Cache.Advice())
	})
}

func TestAdviceSuggestsNothingUnwise(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for i := range 100 {
			// Whoever pages, counts or searches a table does not take it to be small.
			a.Must(a.DB.Order("id DESC").Limit(20).Find(&[]m.Post{}))
			a.Must(a.DB.Model(&m.Post{}).Count(new(int64)))
			a.Must(a.DB.Find(&[]m.Post{}, "views > ?", i))
			a.Must(a.DB.Find(&[]m.Post{}, "id = 1 AND date(updated_at) < ?", time.Now()))
		}
		require.GreaterOrEqual(t, len(a.Cache.Advice()), 3)
		for _, advice := range a.Cache.Advice() {
			require.Empty(t, advice.Declaration, advice)
			require.NotContains(t, advice.Reason, "round", advice)
		}
	}, testenv.SQLite)
}

func TestStatsCountTheQueriesSaved(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		a.Hit(post(1), post(1))
		stats := a.Cache.Stats()["posts"]
		require.EqualValues(t, 3, stats.Saved)
		require.False(t, stats.NetLoss)
	}, testenv.SQLite)
}
