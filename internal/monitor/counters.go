package monitor

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/control"
)

const (
	maxTallies  = 1000
	otherTables = "(other)"
)

// Tally counts the events of one table.
type Tally struct {
	table                        string
	hits, misses, sharedMisses   counter
	fills, invalidations, errors counter
	verified, mismatches         atomic.Int64
	// writes includes those made while nobody cached the table.
	writes atomic.Int64
	ledger ledger

	mu       sync.Mutex
	bypasses map[string]int64
}

// Counts is a snapshot of a [Tally].
type Counts struct {
	Hits, Misses, SharedMisses   Measure
	Fills, Invalidations, Errors Measure
	Bypasses                     map[string]int64
	Verified, Mismatches         int64
	AddedStatements, StoreCalls  int64
	// Writes lists the shapes of write, those that cause the most misses first.
	Writes []WriteCounts
}

// Measure is a number of events and their total time.
type Measure struct {
	Count int64
	Time  time.Duration
}

type counter struct{ count, time atomic.Int64 }

func (c *counter) add(d time.Duration) {
	c.count.Add(1)
	c.time.Add(int64(d))
}

func (c *counter) read() Measure { return Measure{c.count.Load(), time.Duration(c.time.Load())} }

// Tally returns that of a table. Tables beyond the first 1,000 share one.
func (m *Monitor) Tally(table string) *Tally {
	table = control.DisplayName(table)
	m.mu.RLock()
	t := m.tallies[table]
	m.mu.RUnlock()
	if t != nil {
		return t
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tallies[table] == nil && len(m.tallies) >= maxTallies {
		table = otherTables
	}
	if m.tallies[table] == nil {
		table = strings.Clone(table) // it may be cut from a long query
		m.tallies[table] = &Tally{table: table, bypasses: map[string]int64{}}
	}
	return m.tallies[table]
}

// Table returns the name that the tally is listed under.
func (t *Tally) Table() string { return t.table }

func isOneTable(name string) bool { return name != "" && name != otherTables }

// saved is [Counts.Saved] without a snapshot.
func (t *Tally) saved() int64 {
	return t.hits.count.Load() + t.sharedMisses.count.Load() - t.verified.Load()
}

// Reads returns the number of hits and misses.
func (t *Tally) Reads() int64 { return t.hits.count.Load() + t.misses.count.Load() }

// Verified counts a hit that was compared with the database.
func (t *Tally) Verified() { t.verified.Add(1) }

func (t *Tally) add(e *Event) {
	switch e.Kind {
	case Hit:
		t.hits.add(e.Duration)
	case Miss:
		if e.Reason == "" {
			t.misses.add(e.Duration)
			if !e.Cold {
				t.ledger.addMiss()
			}
		} else {
			t.sharedMisses.add(e.Duration)
		}
	case Fill:
		t.fills.add(e.Duration)
	case Invalidate:
		t.invalidations.add(e.Duration)
	case Error:
		t.errors.add(e.Duration)
	case Mismatch:
		t.mismatches.Add(1)
	case Bypass:
		t.mu.Lock()
		t.bypasses[Label(e.Reason)]++
		t.mu.Unlock()
	}
}

func (t *Tally) read() Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := Counts{
		Hits: t.hits.read(), Misses: t.misses.read(), SharedMisses: t.sharedMisses.read(),
		Fills: t.fills.read(), Invalidations: t.invalidations.read(), Errors: t.errors.read(),
		Bypasses: maps.Clone(t.bypasses), Verified: t.verified.Load(), Mismatches: t.mismatches.Load(),
	}
	t.ledger.readInto(&c)
	return c
}

// Counts returns those of each table that has had an event.
func (m *Monitor) Counts() map[string]Counts {
	m.mu.RLock()
	defer m.mu.RUnlock()
	all := map[string]Counts{}
	for table, t := range m.tallies {
		c := t.read()
		events := c.Hits.Count + c.Misses.Count + c.Fills.Count + c.Invalidations.Count + c.Errors.Count
		if events > 0 || len(c.Bypasses) > 0 {
			all[table] = c
		}
	}
	return all
}
