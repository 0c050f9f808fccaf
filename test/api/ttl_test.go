package api_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestAnEntryLivesForAMinuteByDefault(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		var ttl time.Duration
		s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
			for _, op := range ops {
				if op.Kind == store.Set {
					ttl = op.TTL
				}
			}
			return next(ctx, ops)
		})
		seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{})).Use(kasket.Config{Store: s}).Miss(post(1))
		require.InDelta(t, 57, ttl.Seconds(), 3)
	}, testenv.SQLite)
}

func TestAHotEntryThatExpiresCostsOneQuery(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		const ttl, readers = time.Second, 16
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{})).Use(kasket.Config{TTL: ttl})
		a.Warm(post(1))
		var queries atomic.Int64
		a.Wire.Before(func(_ context.Context, sql string) error {
			if strings.Contains(sql, `FROM "posts"`) {
				queries.Add(1)
				time.Sleep(20 * time.Millisecond) // so that every reader misses meanwhile
			}
			return nil
		})
		began := time.Now()
		var all sync.WaitGroup
		for range readers {
			all.Go(func() {
				for ; queries.Load() < 2; time.Sleep(time.Millisecond) {
					assert.NoError(t, a.DB.First(&m.Post{}, 1).Error)
				}
			})
		}
		all.Wait()
		require.EqualValues(t, 2, queries.Load())
		require.Greater(t, time.Since(began), ttl*9/10, "both queries were for one expiry")
	}, testenv.Postgres)
}

func TestALeadLongerThanTheTTLStillReloadsInTime(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		cfg, loads := awaited(kasket.EventLoad)
		a := withPlans(t, d, 20).Use(cfg, kasket.Model(&m.Plan{}).WholeTable().ExpiresIn(4*time.Second).
			ReloadBefore(10*time.Minute))
		for range 3 {
			<-loads
			a.Hit(plan(20))
		}
	}, testenv.Postgres)
}

func TestAWholeTableThatIsAlwaysLoadingIsLoggedOnce(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withPlans(t, d, 20)
		a.Wire.Before(func(_ context.Context, sql string) error {
			if strings.Contains(sql, "GROUP BY") && strings.Contains(sql, "plans") {
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		cfg, loads := awaited(kasket.EventLoad)
		a.Use(cfg, kasket.Model(&m.Plan{}).WholeTable().ExpiresIn(time.Second))
		<-loads
		<-loads
		a.WarnedOnce("plans spends over a tenth of its time loading")
	}, testenv.Postgres)
}
