package api_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestEventsAndStats(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{Store: s}))
		feed(1, "live")(a.DB)
		feed(1, "live")(a.DB)
		a.Must(retitle(a.DB, 1, "a secret"))
		a.Must(a.DB.Find(&[]m.Post{}, "title = ?", "a secret"))
		s.Around(func(context.Context, []store.Op, apptest.Do) (string, error) { return "", errUndo })
		slug("a secret")(a.DB)

		var got []string
		for _, e := range a.Events() {
			got = append(got, fmt.Sprintf("%s %s %s %.11s %v", e.Kind, e.Table, e.Index, e.Reason, e.Err))
			require.NotContains(t, fmt.Sprint(e), "secret")
		}
		require.Equal(t, []string{
			"cache_miss posts blog_id,state  <nil>", "cache_fill posts blog_id,state  <nil>",
			"cache_hit posts blog_id,state  <nil>",
			"cache_invalidate posts   <nil>", "cache_bypass posts  no index: f <nil>",
			"cache_error posts   kasket: store: undo", "cache_bypass posts slug unavailable <nil>",
		}, got)

		stats := a.Cache.Stats()["posts"]
		for _, measure := range []kasket.Measure{
			stats.Hits, stats.Misses, stats.Fills, stats.Invalidations, stats.Errors,
		} {
			require.EqualValues(t, 1, measure.Count)
			require.Positive(t, measure.Time)
		}
		require.Equal(t, map[string]int64{"no index": 1, "unavailable": 1}, stats.Bypasses)
		status, err := a.Cache.Status(t.Context())
		require.NoError(t, err)
		require.True(t, status.Alone)
		require.ErrorIs(t, status.Nodes[0].Err, errUndo)
	})
}

func TestAPanicInOnEventCostsNothing(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{OnEvent: func(context.Context, kasket.Event) {
			panic("oops")
		}})
		exercise(seedPosts(a), a.DB)
	}, testenv.SQLite)
}

func TestVerifyRateReportsAndRepairsAnOutsideWrite(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		cfg, mismatches := awaited(kasket.EventMismatch)
		cfg.VerifyRate = 1
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(cfg))
		slug("p1")(a.DB)
		blog(1)(a.DB)
		a.Must(retitle(a.Plain, 1, "from psql"))
		slug("p1")(a.DB)
		e := <-mismatches
		require.Equal(t, []string{"posts", "slug"}, []string{e.Table, e.Index})
		a.Same(slug("p1"))
		a.Same(blog(1))
		require.EqualValues(t, 1, a.Cache.Stats()["posts"].Mismatches)
	})
}

func TestVerifyRateRaisesNoFalseAlarmUnderWrites(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{VerifyRate: 1}))
		a.Same(post(1))
		var writer sync.WaitGroup
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		writer.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				assert.NoError(t, a.DB.Save(&m.Post{ID: int64(1 + i%3), BlogID: int64(1 + i%2), Views: int64(i)}).Error)
				time.Sleep(time.Millisecond) // leaves time for hits
			}
		})
		for ctx.Err() == nil && a.Cache.Stats()["posts"].Verified < 300 {
			for _, r := range []read{post(1), blog(1), posts(1, 2, 3),
				apptest.Into(func(db *gorm.DB, views *[]int) *gorm.DB {
					return db.Model(&m.Post{}).Where("blog_id = 2").Pluck("views", views)
				})} {
				r(a.DB)
			}
			a.Events()
		}
		require.NoError(t, ctx.Err())
		stop()
		writer.Wait()
		require.NoError(t, a.Cache.Close())
		require.Zero(t, a.Cache.Stats()["posts"].Mismatches)
	})
}

func TestAdviceSaysWhatToDeclare(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Tag{}, &m.Blog{}).Use(kasket.Config{}, &m.Post{}))
		for i := range 4 {
			a.Must(a.DB.Find(&[]m.Post{}, fmt.Sprintf("title = 'secret %d' AND views IN ?", i), make([]int, i+1)))
		}
		for range 3 {
			a.Must(a.DB.Find(&[]m.Tag{}, 1))
			a.Must(a.DB.Clauses(kasket.Bypass).Find(&[]m.Post{}, 1))
		}
		for range 2 {
			a.Must(a.DB.Table("tags").Find(&[]map[string]any{}))
		}
		for range 5 {
			a.Must(a.DB.Joins("Blog").Find(&[]m.Post{}, "1 = 0"))
		}
		a.Must(a.DB.Find(&[]m.Post{}, "title = ?", "seen once"))

		advice := a.Cache.Advice()
		var got []string
		for _, item := range advice {
			got = append(got, fmt.Sprintf("%d %s %.8s %s", item.Count, item.Table, item.Reason, item.Declaration))
		}
		require.Equal(t, []string{
			`5 posts other ta `,
			`4 posts no index kasket.Model(&Post{}).HasKasketOn("title", "views")`,
			`3 tags not decl kasket.Model(&Tag{})`,
			`2 tags not decl kasket.Table("tags").WholeTable() // if the table is small and rarely written`,
		}, got)
		require.Regexp(t, `^SELECT \* FROM .posts. WHERE title = \? AND views IN \(\?\)$`, advice[1].Query)

		for i := range 1200 {
			a.DB.Raw(fmt.Sprintf("SELECT 1 AS c%d FROM tags", i/2)).Scan(new(int))
		}
		require.LessOrEqual(t, len(a.Cache.Advice()), 256)
	})
}
