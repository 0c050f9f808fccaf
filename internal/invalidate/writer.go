package invalidate

import (
	"context"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
)

// writer takes one commit through the guard and control protocols.
type writer struct {
	iv     *Invalidator
	commit Commit

	// tables holds those that are changed, by the name of their row, as of the view seen.
	tables map[string]*table
	seen   *control.View
	// noSpare is set once the pool has had no connection to spare.
	noSpare bool
	// revokedInside is set if the commit carries a revoke.
	revokedInside bool
	// leasesEnd is when no other process can be using copies that the writer has ended.
	leasesEnd  clock.Instant
	undoBlocks []func()
}

// table is how far the invalidation of one table has come.
type table struct {
	// change is nil if any row may have changed.
	change *change.Table
	fence  guard.Fence
	client *guard.Client
	// owner is the store that has acknowledged every step for lines, or "".
	owner  string
	lines  []string
	heldAt clock.Instant
	// delay is that of the copies which the last hold ended. records counts those of the fence that are waited for.
	delay   time.Duration
	records int
	// storeFailed is set if the store's last answer was an error.
	storeFailed bool
	// extent says how much has expired, if that is more than the changed rows.
	extent     string
	storeCalls int
	took       time.Duration
}

// view returns the latest view, and adds to tables the rows in it that the changes reach.
func (w *writer) view() *control.View {
	view, changes := w.iv.Member.View(), &w.commit.Changes
	if w.tables == nil {
		w.tables = make(map[string]*table, len(changes.Tables))
		for name, changed := range changes.Tables {
			w.tables[w.iv.Names.Row(name)] = &table{change: changed}
		}
	}
	if view == w.seen || !changes.Anything && len(changes.Families) == 0 {
		return view
	}
	w.seen = view
	// Going by the rows keeps a write to one of a thousand partitions cheap.
	for row := range view.Tables {
		if !changes.Anything && !w.isRelative(row) {
			continue
		}
		if w.tables[row] == nil {
			w.tables[row] = new(table)
		}
		w.tables[row].change = nil
	}
	return view
}

// isRelative reports whether a row may be that of a partition or parent which the changes reach.
func (w *writer) isRelative(row string) bool {
	for name := range w.iv.Names.Tables(row) {
		if w.commit.Changes.HasRelative(name) {
			return true
		}
	}
	return false
}

// uncovered returns the tables where the view lists more than has been invalidated.
// They are sorted, because writers that revoked in different orders would deadlock.
func (w *writer) uncovered(view *control.View) (rows []string) {
	for row, t := range w.tables {
		if !view.Row(row).Covered(t.owner, t.lines) {
			rows = append(rows, row)
		}
	}
	slices.Sort(rows)
	return rows
}

func (w *writer) allRows() []string { return slices.Sorted(maps.Keys(w.tables)) }

// stage is a side of the commit.
type stage uint8

const (
	beforeCommit stage = iota
	afterCommit
	// duringCommit is while the connection is in use.
	duringCommit
)

// freeConn returns a connection that is in no transaction, or nil if there is none.
func (w *writer) freeConn(ctx context.Context, when stage) (conn gorm.ConnPool, release func()) {
	kind := w.commit.Kind
	ownIsFree := kind == Statement && when != duringCommit || kind == Transaction && when == afterCommit
	switch {
	case w.commit.Conn == nil && when != duringCommit && kind == Statement:
		if conn, release, err := w.iv.Database.TakeConn(ctx); err == nil {
			return conn, release
		}
	case ownIsFree:
		return w.commit.Conn, func() {}
	case !w.noSpare || when == duringCommit:
		if conn, release, ok := w.iv.Database.SpareConn(ctx); ok {
			return conn, release
		}
		w.noSpare = true
	}
	return nil, func() {}
}

func (w *writer) unblock() {
	for _, undo := range w.undoBlocks {
		undo()
	}
}
