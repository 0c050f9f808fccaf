package follow_test

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/testenv"
)

type item struct {
	ID    int64
	Shelf int64 `kasket:"index"`
	Stock int64
}

// withItems runs a benchmark on each server, with Redis, and with a table of so many thousand rows.
func withItems(b *testing.B, thousands int, run func(*testing.B, app)) {
	for _, kind := range servers {
		b.Run(kind, func(b *testing.B) {
			d := testenv.NewDatabase(b, kind)
			if kind == testenv.Postgres {
				d.DSN += "&synchronous_commit=on" // the default, without which commits are streamed later
			}
			a := open(b, d, "CREATE TABLE digits (n int)",
				"INSERT INTO digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9)",
				"CREATE TABLE numbers AS SELECT a.n * 100 + b.n * 10 + c.n AS n FROM digits a, digits b, digits c")
			a.Migrate(&item{})
			a.exec(fmt.Sprint("INSERT INTO items SELECT 1 + a.n * 1000 + b.n, a.n * 100 + b.n % 100, 0 ",
				"FROM numbers a, numbers b WHERE a.n < ", thousands, " ORDER BY 1"))
			a.Cache = kasket.Plugin(kasket.Config{Follow: sourceOf(d), Store: openRedis(b, testenv.StartRedis(b).Addr)})
			require.NoError(b, a.DB.Use(a.Cache))
			b.Cleanup(func() { require.NoError(b, a.Cache.Close()) })
			a.await("an item hits", func() bool {
				a.Must(a.DB.First(&item{}, 1))
				return a.Cache.Stats()["items"].Hits.Count > 0
			})
			a.catchUp()
			b.ResetTimer()
			run(b, a)
		})
	}
}

// untilFresh returns how long it takes until the first item has this stock.
func (a app) untilFresh(stock int64) time.Duration {
	for began := time.Now(); ; time.Sleep(100 * time.Microsecond) {
		var got item
		if a.Must(a.DB.First(&got, 1)); got.Stock == stock {
			return time.Since(began)
		}
	}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkFreshness measures from the return of an outside commit to the first read that shows it.
func BenchmarkFreshness(b *testing.B) {
	withItems(b, 1, func(b *testing.B, a app) {
		const writes = 500
		took := make([]time.Duration, writes)
		for i := range took {
			a.untilFresh(int64(i)) // which fills
			a.exec(fmt.Sprint("UPDATE items SET stock = ", i+1, " WHERE id = 1"))
			took[i] = a.untilFresh(int64(i + 1))
		}
		slices.Sort(took)
		b.ReportMetric(milliseconds(took[writes/2]), "p50-ms")
		b.ReportMetric(milliseconds(took[writes*99/100]), "p99-ms")
	})
}

// BenchmarkThroughput changes rows as fast as one connection can, 500 to a transaction.
func BenchmarkThroughput(b *testing.B) {
	const thousands, step = 200, 500
	withItems(b, thousands, func(b *testing.B, a app) {
		began, lag := time.Now(), time.Duration(0)
		for last := thousands * 1000; last > 0; last -= step {
			a.exec(fmt.Sprint("UPDATE items SET stock = 1 WHERE id BETWEEN ", last-step+1, " AND ", last))
			if last%(20*step) == 0 {
				lag = max(lag, a.status().Follower.Lag)
			}
		}
		a.catchUp()
		b.ReportMetric(thousands*1000/time.Since(began).Seconds(), "rows/s")
		b.ReportMetric(milliseconds(lag), "most-lag-ms")
	})
}

// BenchmarkMillionRows measures from the commit of one transaction until the follower has caught up.
func BenchmarkMillionRows(b *testing.B) {
	withItems(b, 1000, func(b *testing.B, a app) {
		a.exec("UPDATE items SET stock = 1")
		runtime.GC()
		committed, most := time.Now(), uint64(0)
		heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		a.await("the follower has caught up", func() bool {
			metrics.Read(heap)
			most = max(most, heap[0].Value.Uint64())
			elapsed := time.Since(committed)
			lag := a.status().Follower.Lag
			return lag > 0 && lag < elapsed
		})
		b.ReportMetric(1e6/time.Since(committed).Seconds(), "rows/s")
		b.ReportMetric(float64(most>>20), "heap-MiB")
		for _, warning := range a.Warnings() {
			require.NotContains(b, warning, "follows the database again", "the leader has skipped the rest")
		}
	})
}
