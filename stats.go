package kasket

import (
	"time"

	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/store"
)

// Stats holds what this process has done since db.Use, by table. A table is
// absent until its first event. Events about no one table are under "", and
// tables beyond the first 1,000 under "(other)".
type Stats map[string]TableStats

// TableStats counts the events of one table.
type TableStats struct {
	// Misses reached the database, and SharedMisses waited for one that did.
	Hits, Misses, SharedMisses Measure
	Fills, Invalidations       Measure
	Errors                     Measure
	// Bypasses is keyed by the label of the reason.
	Bypasses map[string]int64
	// Verified counts the hits that were compared with the database, and Mismatches those that differed.
	Verified, Mismatches int64
	// Evictions and Expirations count entries. Only the in-process store tells
	// them by table; [Status] has those of other stores by node.
	Evictions, Expirations int64

	// Saved is the number of queries that the database was spared: the hits and
	// the shared misses, less those that were verified.
	Saved int64
	// AddedStatements counts the statements that were added to writes, and
	// StoreCalls the round trips of writes to a store outside the process.
	AddedStatements, StoreCalls int64
	// NetLoss is set if there have been 500 writes, and their added work exceeds Saved.
	// A round trip to the store counts as a quarter of a query, and each write as a tenth.
	NetLoss bool
	// Writes lists up to 16 shapes of write, those that cause the most misses first.
	Writes []WriteStats
}

// WriteStats counts one shape of write that this process has made to a table.
type WriteStats struct {
	// Query is the SQL, with "?" for each value and each list of values.
	Query string
	Count int64
	// Misses is an estimate. It counts those between such a write and the table's
	// next that found an outdated entry: at most 8 for each, unless more than the changed rows expired.
	Misses                      int64
	AddedStatements, StoreCalls int64
}

// Measure is a number of events and their total time.
type Measure struct {
	Count int64
	Time  time.Duration
}

// Stats returns a snapshot of the counts. It does no I/O.
func (c *Cache) Stats() Stats {
	stats := Stats{}
	for table, n := range c.monitor.Counts() {
		s := TableStats{
			Hits: Measure(n.Hits), Misses: Measure(n.Misses), SharedMisses: Measure(n.SharedMisses),
			Fills: Measure(n.Fills), Invalidations: Measure(n.Invalidations), Errors: Measure(n.Errors),
			Bypasses: n.Bypasses, Verified: n.Verified, Mismatches: n.Mismatches,
			Saved: n.Saved(), AddedStatements: n.AddedStatements, StoreCalls: n.StoreCalls, NetLoss: n.IsNetLoss(),
		}
		for _, w := range n.Writes {
			s.Writes = append(s.Writes, WriteStats(w))
		}
		s.Evictions, s.Expirations = c.removed(table)
		stats[table] = s
	}
	return stats
}

// removed returns how many of a table's entries the in-process store has dropped.
func (c *Cache) removed(table string) (evictions, expirations int64) {
	if c.databases == nil {
		return 0, 0
	}
	if table == Computed {
		table = control.ComputedRow
	}
	for _, d := range c.databases.All() {
		if counter, ok := c.reads.config.Stores.Local.Store.(store.RemovalCounter); ok {
			evicted, expired := counter.Removed(string(d.Space(table)))
			evictions += evicted
			expirations += expired
		}
	}
	return evictions, expirations
}
