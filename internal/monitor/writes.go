package monitor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// writeShapesFollowed bounds the shapes of one table. The least harmful makes room for a new one.
	writeShapesFollowed = 16
	// longestShape bounds the memory of one, and a line of the log.
	longestShape = 500
	// missesPerWrite is the most misses that are put down to a write which expired only its own rows.
	missesPerWrite = 8
	// writesForVerdict is how many writes it takes to call a table a net loss.
	writesForVerdict = 500
)

// Write is one committed write to one table.
type Write struct {
	// Table is the name in the control table.
	Table string
	// Shape is the statement without its values. It is empty if it is not known.
	Shape string
	// Extent is set if more than the changed rows expired.
	Extent string
	// Statements counts those that were added to the application's own, and
	// StoreCalls the round trips to a store outside the process.
	Statements, StoreCalls int
	Took                   time.Duration
	// Uncached is set if nobody caches the table. Such a write gives no event.
	// It is only counted, so that Advice knows which tables are often written.
	Uncached bool
}

// WriteCounts is the root package's WriteStats.
type WriteCounts struct {
	Query                       string
	Count, Misses               int64
	AddedStatements, StoreCalls int64
}

// Wrote counts and reports a write. It logs, once, that its table costs more than it saves.
func (m *Monitor) Wrote(ctx context.Context, w Write) {
	t := m.Tally(w.Table)
	t.writes.Add(1)
	if w.Uncached {
		return
	}
	isLoss := t.ledger.addWrite(&w, t.saved())
	m.Report(ctx, Event{Kind: Invalidate, Table: w.Table, Reason: w.Extent, Duration: w.Took})
	if isLoss && isOneTable(t.table) {
		counts := t.read()
		message := fmt.Sprintf("caching %s is a net loss: %s", t.table, counts.describeLoss())
		if len(counts.Writes) > 0 {
			message += ", above all " + counts.Writes[0].Query
		}
		m.Warn("net loss "+t.table, message)
	}
}

// Saved returns the number of reads that did not reach the database.
func (c *Counts) Saved() int64 { return c.Hits.Count + c.SharedMisses.Count - c.Verified }

// IsNetLoss reports whether enough writes have added more work than the reads have saved.
func (c *Counts) IsNetLoss() bool {
	return isNetLoss(c.Invalidations.Count, c.AddedStatements, c.StoreCalls, c.Saved())
}

func isNetLoss(writes, statements, storeCalls, saved int64) bool {
	// About so many of each are as much work as one query.
	const storeCallsPerQuery, writesPerQuery = 4, 10
	return writes >= writesForVerdict && statements+storeCalls/storeCallsPerQuery+writes/writesPerQuery > saved
}

func (c *Counts) describeLoss() string {
	return fmt.Sprintf("it has saved %d queries, and added %d statements and %d store round trips to %d writes; "+
		"stop caching it, or change its writes", c.Saved(), c.AddedStatements, c.StoreCalls, c.Invalidations.Count)
}

// ledger holds what the writes to one table have cost. Hits never touch it.
type ledger struct {
	mu                             sync.Mutex
	writes, statements, storeCalls int64
	shapes                         []*WriteCounts
	// latest is the shape of the last write, which the next few misses are put down to.
	latest     *WriteCounts
	missesLeft int64
	wasLoss    bool
}

// addWrite reports whether this is the write that first makes the table a net loss.
func (l *ledger) addWrite(w *Write, saved int64) (becameLoss bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes++
	l.statements += int64(w.Statements)
	l.storeCalls += int64(w.StoreCalls)
	l.latest = nil
	if w.Shape != "" {
		l.latest = l.shape(w.Shape)
		l.latest.Count++
		l.latest.AddedStatements += int64(w.Statements)
		l.latest.StoreCalls += int64(w.StoreCalls)
	}
	l.missesLeft = missesPerWrite
	if w.Extent != "" {
		l.missesLeft = math.MaxInt64
	}
	becameLoss = !l.wasLoss && isNetLoss(l.writes, l.statements, l.storeCalls, saved)
	l.wasLoss = l.wasLoss || becameLoss
	return becameLoss
}

func (l *ledger) shape(text string) *WriteCounts {
	if len(text) > longestShape {
		text = strings.ToValidUTF8(text[:longestShape], "") + "…"
	}
	if at := slices.IndexFunc(l.shapes, func(s *WriteCounts) bool { return s.Query == text }); at >= 0 {
		return l.shapes[at]
	}
	if len(l.shapes) == writeShapesFollowed {
		slices.SortFunc(l.shapes, worstFirst)
		l.shapes = l.shapes[:len(l.shapes)-1]
	}
	added := &WriteCounts{Query: strings.Clone(text)}
	l.shapes = append(l.shapes, added)
	return added
}

func worstFirst(a, b *WriteCounts) int {
	return cmp.Or(cmp.Compare(b.Misses, a.Misses), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Query, b.Query))
}

// addMiss puts a miss down to the last write. That is an estimate: nothing records which write ended an entry.
func (l *ledger) addMiss() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest != nil && l.missesLeft > 0 {
		l.latest.Misses++
		l.missesLeft--
	}
}

func (l *ledger) readInto(c *Counts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.AddedStatements = l.statements
	c.StoreCalls = l.storeCalls
	slices.SortFunc(l.shapes, worstFirst)
	for _, shape := range l.shapes {
		c.Writes = append(c.Writes, *shape)
	}
}
