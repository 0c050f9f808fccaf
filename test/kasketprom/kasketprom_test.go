package kasketprom_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/kasketprom"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// scrape lints the metrics, and returns them by their short name and label values.
func scrape(t *testing.T, cache *kasket.Cache) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(kasketprom.NewCollector(cache)))
	families, err := registry.Gather()
	require.NoError(t, err)
	problems, err := promlint.NewWithMetricFamilies(families).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)

	series := map[string]float64{}
	for _, family := range families {
		name, ok := strings.CutPrefix(family.GetName(), "gorm_kasket_")
		require.True(t, ok, name)
		for _, metric := range family.GetMetric() {
			key := name
			for _, label := range metric.GetLabel() {
				key += " " + label.GetValue()
			}
			series[key] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
		}
	}
	return series
}

func open(t *testing.T) *apptest.App {
	t.Parallel()
	return apptest.Open(t, testenv.NewDatabase(t, testenv.SQLite), nil).Migrate(&m.Post{})
}

func TestTrafficIsCountedWithoutItsValues(t *testing.T) {
	a := open(t).Use(kasket.Config{}, &m.Post{})
	a.Must(a.DB.Create(&m.Post{Slug: "secret", Title: "secret"}))
	read := apptest.First[m.Post]("slug = ?", "secret")
	a.Miss(read)
	a.Hit(read, read)
	a.Same(apptest.First[m.Post]("title = 'secret'"))

	got := scrape(t, a.Cache)
	stats := a.Cache.Stats()["posts"]
	require.Subset(t, got, map[string]float64{
		"hits_total posts":          3,
		"hit_seconds_total posts":   stats.Hits.Time.Seconds(),
		"misses_total posts":        1,
		"miss_seconds_total posts":  stats.Misses.Time.Seconds(),
		"fills_total posts":         1,
		"invalidations_total posts": 1,
		"errors_total posts":        0,
		"table_state caching posts": 1,
		"node_up in-process":        1,
		"node_max_bytes in-process": 256 << 20,
		"status_up":                 1,
		"alone":                     1,
		"paused":                    0,
	})
	require.Positive(t, got["node_bytes in-process"])
	require.Len(t, stats.Bypasses, 1)
	for reason := range stats.Bypasses {
		require.EqualValues(t, 1, got["bypasses_total "+reason+" posts"])
	}
	require.NotContains(t, fmt.Sprint(got), "secret")

	require.NoError(t, a.Cache.Pause(t.Context()))
	got = scrape(t, a.Cache)
	require.Subset(t, got, map[string]float64{"paused": 1, "table_state paused posts": 1})
	require.NotContains(t, got, "table_state caching posts")
}

func TestMismatchesAreCounted(t *testing.T) {
	a := open(t).Use(kasket.Config{VerifyRate: 1}, &m.Post{})
	a.Must(a.DB.Create(&m.Post{ID: 1}))
	a.Must(a.DB.First(&m.Post{}, 1))
	a.Must(a.Plain.Exec("UPDATE posts SET title = 'outside'"))
	a.Must(a.DB.First(&m.Post{}, 1))
	counted := func() bool { return a.Cache.Stats()["posts"].Mismatches > 0 }
	require.Eventually(t, counted, 20*time.Second, 10*time.Millisecond)
	require.Subset(t, scrape(t, a.Cache), map[string]float64{"verified_total posts": 1, "mismatches_total posts": 1})
}

func TestWholeTablesShowTheirState(t *testing.T) {
	a := open(t).Use(kasket.Config{}, kasket.Model(&m.Post{}).WholeTable())
	require.NoError(t, a.Cache.Reload(t.Context()))
	require.Subset(t, scrape(t, a.Cache), map[string]float64{"whole_table_state loaded posts": 1})
}

func TestAnyTableNameIsASafeLabel(t *testing.T) {
	a := open(t).Use(kasket.Config{}, &m.Post{}, kasket.Table("bad\xff"), kasket.Table("bad\xfe"))
	for _, name := range []string{"bad\xff", "bad\xfe", "a \"b\"\n\\{é}"} {
		a.Must(a.DB.Exec("CREATE TABLE `" + name + "` (id INTEGER PRIMARY KEY)"))
		a.Must(a.DB.Raw("SELECT id FROM `" + name + "` WHERE id = 1").Find(new([]int64)))
	}
	got := scrape(t, a.Cache)
	require.Regexp(t, `table_state caching bad[?\x{FFFD}]`, fmt.Sprint(got))
	require.Contains(t, got, "hits_total a \"b\"\n\\{é}")
}

func TestADeadStoreIsDown(t *testing.T) {
	dead := apptest.NewStore(t)
	dead.Around(func(context.Context, []store.Op, apptest.Do) (string, error) { return "", errors.New("down") })
	a := open(t).Use(kasket.Config{Store: dead}, &m.Post{})
	a.Same(apptest.First[m.Post](1))

	got := scrape(t, a.Cache)
	require.Subset(t, got, map[string]float64{"node_up *apptest.Store": 0, "status_up": 1})
	require.NotContains(t, got, "node_evictions_total *apptest.Store")
	require.Positive(t, got["errors_total posts"])
}

func TestAStalledDatabaseDoesNotStallTheScrape(t *testing.T) {
	a := open(t).Use(kasket.Config{}, &m.Post{})
	a.Miss(apptest.First[m.Post](1))
	a.Wire.Before(func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return ctx.Err()
	})
	defer a.Wire.Before(nil)

	began := time.Now()
	got := scrape(t, a.Cache)
	require.Less(t, time.Since(began), 8*time.Second)
	require.Subset(t, got, map[string]float64{"status_up": 0, "hits_total posts": 1, "node_up in-process": 1})
	require.NotContains(t, got, "paused")
}

func TestACacheThatIsNotInUseCanBeScraped(t *testing.T) {
	require.Equal(t, map[string]float64{"status_up": 0}, scrape(t, kasket.Plugin(kasket.Config{})))
}
