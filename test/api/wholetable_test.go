package api_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/memstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// withPlans returns an app without the plugin yet, and with n plans in tiers of ten.
func withPlans(t *testing.T, d database, n int) *app {
	a, plans := apptest.Open(t, d, nil).Migrate(&m.Plan{}), make([]m.Plan, n)
	for i := range plans {
		plans[i] = m.Plan{Code: fmt.Sprint("plan", i+1), Tier: int64(i / 10), Price: int64(i)}
	}
	a.Must(a.Plain.Create(&plans))
	return a
}

// awaited returns a configuration that passes on the events of one kind.
func awaited(kind kasket.Kind) (kasket.Config, chan kasket.Event) {
	events := make(chan kasket.Event, 1000)
	return kasket.Config{OnEvent: func(_ context.Context, e kasket.Event) {
		if e.Kind == kind {
			events <- e
		}
	}}, events
}

func plan(id int) read { return apptest.First[m.Plan](id) }

func TestTheFirstLookupInAWholeTableIsAHit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, gate := withPlans(t, d, 1000), apptest.NewGate(t)
		a.Wire.Before(func(_ context.Context, sql string) error {
			if strings.Contains(sql, "GROUP BY") && strings.Contains(sql, "plans") {
				gate.Pass()
			}
			return nil
		})
		cfg, loads := awaited(kasket.EventLoad)
		a.Use(cfg, kasket.Model(&m.Plan{}).WholeTable().ChunkSize(64))
		gate.Await()
		a.Miss(plan(2000)) // the application is at work meanwhile
		require.Equal(t, "loading", tableStatus(a, "plans").Whole)
		gate.Open()
		require.Empty(t, (<-loads).Reason)
		for _, sql := range a.Wire.Queries() {
			require.Less(t, strings.Count(sql, ","), 64)
		}
		for _, id := range []int{1, 64, 65, 500, 1000} {
			a.Hit(plan(id), apptest.First[m.Plan]("code = ?", fmt.Sprint("plan", id)),
				apptest.Find[m.Plan]("tier = ?", (id-1)/10))
		}
		require.Equal(t, kasket.TableStatus{
			Name: "plans", State: "caching", Indexes: []string{"code", "id", "tier", "*"}, Whole: "loaded",
		}, tableStatus(a, "plans"))

		require.NoError(t, a.Cache.Flush(t.Context()))
		<-loads
		a.Hit(plan(7))
	})
}

func tableStatus(a *app, name string) kasket.TableStatus {
	a.T.Helper()
	status, err := a.Cache.Status(a.T.Context())
	require.NoError(a.T, err)
	for _, table := range status.Tables {
		if table.Name == name {
			return table
		}
	}
	return kasket.TableStatus{}
}

func TestWholeTablesOfEachKindOfKey(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Country{}, &m.Membership{}, &m.Account{}, &m.Tag{})
		a.Must(a.Plain.Create([]m.Country{
			{Code: "np", Continent: "asia"}, {Code: "É"}, {Code: "jp", Continent: "asia"},
		}))
		a.Must(a.Plain.Create([]m.Membership{
			{AccountID: 1, UserID: 1}, {AccountID: 1, UserID: 2}, {AccountID: 2, UserID: 1},
		}))
		a.Must(a.Plain.Create(&m.Account{Subdomain: "a"}))
		a.Must(a.Plain.Create(&m.Tag{Name: "a"}))
		cfg, loads := awaited(kasket.EventLoad)
		a.Use(cfg, kasket.Model(&m.Country{}).WholeTable().ChunkSize(2),
			kasket.Model(&m.Membership{}).WholeTable().ChunkSize(2),
			kasket.Model(&m.Account{}).WholeTable(), kasket.Table("tags").WholeTable())
		for range 4 {
			<-loads
		}
		a.Hit(nepal, apptest.First[m.Country]("code = ?", "É"), apptest.Find[m.Country]("continent = ?", "asia"),
			apptest.First[m.Tag](1),
			apptest.First[m.Membership]("user_id = ? AND account_id = ?", 1, 2),
			apptest.First[m.Account]("subdomain = ?", "a"))
	})
}

func TestAnyQueryOnAWholeTableIsCachedUntilItsNextWrite(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		cfg, loads := awaited(kasket.EventLoad)
		a := withPlans(t, d, 300).Use(cfg, kasket.Model(&m.Plan{}).WholeTable())
		<-loads
		sorted := func(order string, conditions ...any) read {
			return apptest.Into(func(db *gorm.DB, plans *[]m.Plan) *gorm.DB {
				return db.Order(order).Find(plans, conditions...)
			})
		}
		reads := []read{sorted("id"), sorted("price desc", "code LIKE ?", "plan1%"),
			sorted("id", "price BETWEEN ? AND ?", 5, 50), apptest.First[m.Plan](),
			apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB { return db.Model(&m.Plan{}).Count(n) })}
		a.Miss(reads...)
		a.Must(a.DB.Delete(&m.Plan{}, 10))
		a.Hit(plan(11))
		a.Miss(reads...)
	})
}

func TestAWholeTableIsReloadedWithNoGapInHits(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		cfg, loads := awaited(kasket.EventLoad)
		a := withPlans(t, d, 20).Use(cfg, kasket.Model(&m.Plan{}).WholeTable().ExpiresIn(6*time.Second).
			ReloadBefore(4*time.Second))
		<-loads
		for began := time.Now(); time.Since(began) < 7*time.Second; time.Sleep(10 * time.Millisecond) {
			a.Must(a.DB.First(&m.Plan{}, 20))
		}
		require.GreaterOrEqual(t, len(loads), 2)
		require.Zero(t, a.Cache.Stats()["plans"].Misses.Count)
		require.Positive(t, a.Cache.Stats()["plans"].Hits.Count)
	})
}

func TestReloadOnDemand(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := withPlans(t, d, 20).Use(kasket.Config{}, kasket.Model(&m.Plan{}).WholeTable(), &m.Post{})
		require.NoError(t, a.Cache.Reload(t.Context()))
		a.Must(a.Plain.Model(&m.Plan{ID: 3}).Update("price", 99))
		a.Must(a.Plain.Delete(&m.Plan{}, 4))
		cheap := apptest.Find[m.Plan]("price < 5 AND id > 3")
		cheap(a.DB)
		a.Must(a.Plain.Delete(&m.Plan{}, 5))
		require.NoError(t, a.Cache.Reload(t.Context(), "Plans"))
		a.Hit(plan(3), apptest.Find[m.Plan]("tier = ?", 0))
		a.Miss(plan(4), cheap)
		require.ErrorContains(t, a.Cache.Reload(t.Context(), "posts"), `"posts" is not declared with WholeTable`)
	})
}

func TestATableThatDoesNotFitIsReportedAndCachedOnDemand(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		cfg, loads := awaited(kasket.EventLoad)
		cfg.Store = memstore.New(memstore.Options{MaxBytes: 256 << 10})
		t.Cleanup(func() { _ = cfg.Store.Close() })
		a := withPlans(t, d, 1000).Use(cfg, kasket.Model(&m.Plan{}).WholeTable().ChunkSize(50))
		require.Regexp(t, "^too big: ", (<-loads).Reason)
		require.Equal(t, "too big", tableStatus(a, "plans").Whole)
		a.Miss(plan(900))
		require.ErrorContains(t, a.Cache.Reload(t.Context()), "too big")
	})
}

func TestALocalTableStaysOutOfTheSharedStore(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		s, entries := storedEntries(t)
		a := seedPosts(withPlans(t, d, 3).Migrate(&m.Post{}).
			Use(kasket.Config{Store: s}, kasket.Model(&m.Plan{}).Local()))
		stays(a, func() { a.Must(a.DB.Delete(&m.Plan{}, 1)) }, []read{plan(1)}, []read{plan(2)})
		require.Empty(t, entries)
		a.Miss(post(1))
		require.Len(t, entries, 1)
	})
}

func TestAWholeTableThatIsSeededLateOrDeclaredByName(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		cfg, loads := awaited(kasket.EventLoad)
		a := apptest.Open(t, d, nil).Migrate(&m.Plan{}).Use(cfg, kasket.Table("Plans").WholeTable())
		<-loads
		a.Must(a.DB.Create([]m.Plan{{Code: "a"}, {Code: "b"}}))
		<-loads
		a.Hit(plan(2))
		require.NoError(t, a.Cache.Reload(t.Context(), "plans"))
		a.Hit(plan(1))
	})
}

func TestAWholeTableWithinColumns(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		// The second declaration shortens the TTL to less than the lead.
		cfg, loads := awaited(kasket.EventLoad)
		a := withPlans(t, d, 20).Use(cfg, kasket.Model(&m.Plan{}).WholeTable().Columns("code", "price").
			ReloadBefore(10*time.Minute), kasket.Table("plans").ExpiresIn(5*time.Minute))
		<-loads
		a.Hit(apptest.Into(func(db *gorm.DB, p *m.Plan) *gorm.DB {
			return db.Select("id", "code", "price").First(p, "code = ?", "plan7")
		}))
		require.Empty(t, loads)
	})
}

func TestAWholeTableWithKeysBeyondInt64(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		type big struct{ ID uint64 }
		a := apptest.Open(t, d, nil).Migrate(&big{})
		a.Must(a.Plain.Exec("INSERT INTO bigs VALUES (1), (18446744073709551614)"))
		require.NoError(t, a.Use(kasket.Config{}, kasket.Model(&big{}).WholeTable()).Cache.Reload(t.Context()))
		a.Hit(apptest.First[big](uint64(1<<64 - 2)))
	}, testenv.MariaDB, testenv.MySQL)
}
