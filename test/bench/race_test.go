package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	rounds    = flag.Int("rounds", 9, "rounds for each contender")
	roundTime = flag.Duration("round", 150*time.Millisecond, "length of a round")
)

// An operation is one unit of work. Each goroutine has its own random source.
type operation func(*rand.Rand) error

type contender struct {
	name string
	do   operation
}

// result is the medians of a contender's rounds.
type result struct {
	time, p99 time.Duration
	allocs    float64
}

// race times the contenders in turn, round after round, and prints a line for
// each. The first is the baseline of the ratios.
func race(b *testing.B, goroutines int, contenders ...contender) []result {
	b.Helper()
	all := make([][]result, len(contenders))
	for round := range *rounds + 1 {
		for i, c := range contenders {
			if r := runRound(b, c.do, goroutines, uint64(round)); round > 0 { // the first warms up
				all[i] = append(all[i], r)
			}
		}
	}
	results := make([]result, len(contenders))
	for i, c := range contenders {
		ratios := make([]float64, *rounds)
		for round := range ratios {
			ratios[round] = float64(all[i][round].time) / float64(all[0][round].time)
		}
		slices.Sort(ratios)
		median := func(of func(result) float64) float64 {
			values := make([]float64, len(all[i]))
			for round, r := range all[i] {
				values[round] = of(r)
			}
			slices.Sort(values)
			return values[len(values)/2]
		}
		results[i] = result{
			time.Duration(median(func(r result) float64 { return float64(r.time) })),
			time.Duration(median(func(r result) float64 { return float64(r.p99) })),
			median(func(r result) float64 { return r.allocs }),
		}
		ratio := ratios[len(ratios)/2]
		fmt.Printf("%-52s %-14s %10.2f µs  p99 %10.1f µs %8.0f allocs  %6.2fx the time  %6.2fx the speed\n",
			b.Name()[len("Benchmark"):], c.name, micros(results[i].time), micros(results[i].p99), results[i].allocs, ratio, 1/ratio)
	}
	return results
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func runRound(b *testing.B, do operation, goroutines int, seed uint64) result {
	// Reading the clock costs a few percent of a hit, so only some operations are timed.
	const timedEvery = 7
	var (
		mu        sync.Mutex
		latencies []time.Duration
		count     int
		failure   error
		workers   sync.WaitGroup
		before    runtime.MemStats
		after     runtime.MemStats
	)
	runtime.ReadMemStats(&before)
	began := time.Now()
	for worker := range goroutines {
		workers.Go(func() {
			random, n, err := rand.New(rand.NewPCG(seed, uint64(worker))), 0, error(nil)
			var own []time.Duration
			for now := began; now.Sub(began) < *roundTime && err == nil; n++ {
				if n%timedEvery != 0 {
					err = do(random)
					continue
				}
				start := time.Now()
				err = do(random)
				now = time.Now()
				own = append(own, now.Sub(start))
			}
			mu.Lock()
			defer mu.Unlock()
			if latencies, count = append(latencies, own...), count+n; err != nil {
				failure = err
			}
		})
	}
	workers.Wait()
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	require.NoError(b, failure)
	slices.Sort(latencies)
	return result{took / time.Duration(count), latencies[len(latencies)*99/100], float64(after.Mallocs-before.Mallocs) / float64(count)}
}
