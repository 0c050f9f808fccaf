package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	rounds    = flag.Int("rounds", 21, "rounds for each contender")
	roundTime = flag.Duration("round", 60*time.Millisecond, "length of a round")
)

// An operation is one unit of work. Each goroutine has its own random source.
type operation func(*rand.Rand) error

type contender struct {
	name string
	do   operation
}

// round is what one contender measured in one round. Time and allocations are for one operation.
type round struct {
	micros, p99Micros, allocs float64
}

// race times the contenders in turn, round after round, and prints a line of
// medians for each. The first is the baseline of the ratios.
func race(b *testing.B, goroutines int, contenders ...contender) {
	b.Helper()
	for _, c := range contenders {
		runRound(b, c.do, goroutines, 0) // to warm up
	}
	all := make([][]round, len(contenders))
	for n := range *rounds {
		for i, c := range contenders {
			all[i] = append(all[i], runRound(b, c.do, goroutines, uint64(n+1)))
		}
	}
	names := make([]string, len(contenders))
	for i, c := range contenders {
		names[i] = c.name
	}
	reportRounds(b, names, all)
}

// reportRounds prints a line of medians for the rounds of each name.
func reportRounds(b *testing.B, names []string, all [][]round) {
	for i, name := range names {
		var times, p99s, allocs, ratios []float64
		for n, r := range all[i] {
			times = append(times, r.micros)
			p99s = append(p99s, r.p99Micros)
			allocs = append(allocs, r.allocs)
			ratios = append(ratios, r.micros/all[0][n].micros)
		}
		ratio := median(ratios)
		report(b, name, "%10.2f µs  p99 %10.1f µs %8.0f allocs  %6.2fx the time  %6.2fx the speed",
			median(times), median(p99s), median(allocs), ratio, 1/ratio)
	}
}

// report prints a line about one contender.
func report(b *testing.B, name, format string, args ...any) {
	fmt.Printf("%-52s %-14s %s\n", strings.TrimPrefix(b.Name(), "Benchmark"), name, fmt.Sprintf(format, args...))
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func runRound(b *testing.B, do operation, goroutines int, seed uint64) round {
	var (
		tallies       = make([]tally, goroutines)
		workers       sync.WaitGroup
		before, after runtime.MemStats
	)
	runtime.ReadMemStats(&before)
	began := time.Now()
	for worker := range goroutines {
		workers.Go(func() {
			tallies[worker] = repeat(do, rand.New(rand.NewPCG(seed, uint64(worker))), began.Add(*roundTime))
		})
	}
	workers.Wait()
	took := time.Since(began)
	runtime.ReadMemStats(&after)

	var latencies []time.Duration
	count := 0
	for _, t := range tallies {
		require.NoError(b, t.err)
		latencies = append(latencies, t.latencies...)
		count += t.count
	}
	slices.Sort(latencies)
	return round{
		micros:    micros(took) / float64(count),
		p99Micros: micros(latencies[len(latencies)*99/100]),
		allocs:    float64(after.Mallocs-before.Mallocs) / float64(count),
	}
}

// tally is what one goroutine did in a round.
type tally struct {
	count     int
	latencies []time.Duration
	err       error
}

// repeat runs an operation until the end has passed or it fails.
func repeat(do operation, random *rand.Rand, end time.Time) (t tally) {
	// Reading the clock costs a few percent of a hit, so only some operations are timed.
	const timedEvery = 7
	for t.err == nil {
		timed := t.count%timedEvery == 0
		t.count++
		if !timed {
			t.err = do(random)
			continue
		}
		start := time.Now()
		t.err = do(random)
		now := time.Now()
		t.latencies = append(t.latencies, now.Sub(start))
		if now.After(end) {
			break
		}
	}
	return t
}
