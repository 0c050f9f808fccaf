package kasket

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/computed"
	"github.com/kasket-go/kasket/store/memstore"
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
}

// Measure is a number of events and their total time.
type Measure struct {
	Count int64
	Time  time.Duration
}

const (
	maxTallies  = 1000
	otherTables = "(other)"
)

// tally is the running form of TableStats.
type tally struct {
	table                                                    string
	hits, misses, sharedMisses, fills, invalidations, errors measure
	verified, mismatches                                     atomic.Int64

	mu       sync.Mutex
	bypasses map[string]int64
}

type measure struct{ count, time atomic.Int64 }

func (m *measure) add(d time.Duration) {
	m.count.Add(1)
	m.time.Add(int64(d))
}

func (m *measure) read() Measure { return Measure{m.count.Load(), time.Duration(m.time.Load())} }

func (m *monitor) tally(table string) *tally {
	table = computed.DisplayName(table)
	m.mu.RLock()
	t := m.tallies[table]
	m.mu.RUnlock()
	if t != nil {
		return t
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.tallies) >= maxTallies {
		table = otherTables
	}
	if m.tallies[table] == nil {
		table = strings.Clone(table) // it may be cut from a long query
		m.tallies[table] = &tally{table: table, bypasses: map[string]int64{}}
	}
	return m.tallies[table]
}

func (t *tally) add(e *Event) {
	switch e.Kind {
	case EventHit:
		t.hits.add(e.Duration)
	case EventMiss:
		if e.Reason == sharedMiss {
			t.sharedMisses.add(e.Duration)
		} else {
			t.misses.add(e.Duration)
		}
	case EventFill:
		t.fills.add(e.Duration)
	case EventInvalidate:
		t.invalidations.add(e.Duration)
	case EventError:
		t.errors.add(e.Duration)
	case EventMismatch:
		t.mismatches.Add(1)
	case EventBypass:
		t.mu.Lock()
		t.bypasses[e.Label()]++
		t.mu.Unlock()
	}
}

func (t *tally) read() TableStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return TableStats{
		Hits: t.hits.read(), Misses: t.misses.read(), SharedMisses: t.sharedMisses.read(),
		Fills: t.fills.read(), Invalidations: t.invalidations.read(), Errors: t.errors.read(),
		Bypasses: maps.Clone(t.bypasses), Verified: t.verified.Load(), Mismatches: t.mismatches.Load(),
	}
}

// Stats returns a snapshot of the counts. It does no I/O.
func (c *Cache) Stats() Stats {
	c.monitor.mu.RLock()
	defer c.monitor.mu.RUnlock()
	stats := Stats{}
	for table, t := range c.monitor.tallies {
		s, rowName := t.read(), table
		if table == Computed {
			rowName = computed.RowName
		}
		for _, d := range c.all() {
			evictions, expirations := d.Local.Store.(*memstore.Store).Removed(string(d.Space(rowName)))
			s.Evictions, s.Expirations = s.Evictions+evictions, s.Expirations+expirations
		}
		if s.Hits.Count+s.Misses.Count+s.Fills.Count+s.Invalidations.Count+s.Errors.Count > 0 || len(s.Bypasses) > 0 {
			stats[table] = s
		}
	}
	return stats
}
