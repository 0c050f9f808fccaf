package kasketprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/kasket-go/kasket"
)

// statsMetrics mirrors [kasket.TableStats].
type statsMetrics struct {
	hits, misses, sharedMisses, fills, invalidations, errors measure
	bypasses, verified, mismatches, evictions, expirations   metric
}

// measure mirrors [kasket.Measure].
type measure struct{ count, seconds metric }

func newStatsMetrics(ds *descriptions) statsMetrics {
	timed := func(plural, singular, what string) measure {
		return measure{
			count:   ds.counter(plural, "Number of "+what+".", "table"),
			seconds: ds.counter(singular+"_seconds", "Time spent in "+what+".", "table"),
		}
	}
	return statsMetrics{
		hits:          timed("hits", "hit", "reads that did not reach the database"),
		misses:        timed("misses", "miss", "cacheable reads that reached the database"),
		sharedMisses:  timed("shared_misses", "shared_miss", "reads that waited for another caller's miss"),
		fills:         timed("fills", "fill", "calls that stored a query's entries"),
		invalidations: timed("invalidations", "invalidation", "invalidations by writes"),
		errors:        timed("errors", "error", "failures of the store, the control table or a declaration"),
		bypasses:      ds.counter("bypasses", "Number of reads that could not use the cache.", "table", "reason"),
		verified:      ds.counter("verified", "Number of hits that were compared with the database.", "table"),
		mismatches:    ds.counter("mismatches", "Number of verified hits that differed from the database.", "table"),
		evictions: ds.counter("evictions",
			"Number of entries that the in-process store dropped to make room.", "table"),
		expirations: ds.counter("expirations",
			"Number of entries that outlived their TTL in the in-process store.", "table"),
	}
}

func (m *statsMetrics) collect(out chan<- prometheus.Metric, cache *kasket.Cache) {
	for table, s := range cache.Stats() {
		m.hits.collect(out, s.Hits, table)
		m.misses.collect(out, s.Misses, table)
		m.sharedMisses.collect(out, s.SharedMisses, table)
		m.fills.collect(out, s.Fills, table)
		m.invalidations.collect(out, s.Invalidations, table)
		m.errors.collect(out, s.Errors, table)
		for reason, count := range s.Bypasses {
			out <- m.bypasses.at(float64(count), table, reason)
		}
		out <- m.verified.at(float64(s.Verified), table)
		out <- m.mismatches.at(float64(s.Mismatches), table)
		out <- m.evictions.at(float64(s.Evictions), table)
		out <- m.expirations.at(float64(s.Expirations), table)
	}
}

func (m measure) collect(out chan<- prometheus.Metric, value kasket.Measure, table string) {
	out <- m.count.at(float64(value.Count), table)
	out <- m.seconds.at(value.Time.Seconds(), table)
}
