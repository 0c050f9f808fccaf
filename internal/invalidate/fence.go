package invalidate

import (
	"context"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
)

// How much of a table a write expired, when it is more than the changed rows.
const (
	wholeIndex = "whole index: the old or new values of some rows could not be learnt"
	wholeTable = "whole table: the changed rows could not be learnt, or were too many"
	revoked    = "revoked: this process could not invalidate every store that caches the table"
)

// mostTablesFenced is the most that a write which may change anything fences.
// Beyond it, revoking them all in one statement costs less.
const mostTablesFenced = 32

func (w *writer) revokesAll(view *control.View) bool {
	return w.commit.Changes.Anything && view.Claimed > mostTablesFenced
}

// fence holds the guards of every listed index, in the tables whose owner may be our store.
// It returns the store's error under Strict.
func (w *writer) fence(ctx context.Context, view *control.View) error {
	if w.revokesAll(view) {
		return nil
	}
	strict := w.iv.Strict.Load()
	for name, t := range w.tables {
		row, began := view.Row(name), clock.Now()
		if t.client == nil {
			t.client = w.iv.clientOf(row.Owner)
		}
		var err error
		switch {
		case t.client != nil:
			err = w.hold(ctx, t, row)
		case strict && w.isCached(t, row):
			_, err = w.iv.Shared.Do(ctx, nil)
		}
		if err == nil {
			continue
		}
		w.iv.Observer.Failed(ctx, name, began, err)
		if strict {
			return err
		}
	}
	return nil
}

func (w *writer) isCached(t *table, row *control.Row) bool {
	return row.Rev != 0 || t.change != nil && w.iv.IsDeclared(t.change)
}

// clientOf returns the store to try for an owner. A remote one may have a new ID, which only asking tells.
func (iv *Invalidator) clientOf(owner string) *guard.Client {
	switch {
	case iv.Names.IsOwner(owner, iv.Local.LastID()):
		return iv.Local
	case owner == "" || owner == control.Several || iv.Shared.InProcess():
		return nil
	}
	return iv.Shared
}

func (w *writer) hold(ctx context.Context, t *table, row *control.Row) error {
	began := clock.Now()
	guards, whole := t.change.Guards(row.Lines)
	t.fence.Add(guards)
	switch {
	case whole == 0:
	case whole < len(row.Lines):
		t.extent = wholeIndex
	default:
		t.extent = wholeTable
	}
	t.lines = row.Lines
	delay := w.delayOf(t, row)
	if t.owner != "" && t.delay == delay && !t.fence.HasGrown() && began.Sub(t.heldAt) < renewInterval/2 {
		return nil // it has just been held ahead
	}
	t.delay = delay
	w.configure(t, row.Name)
	id, err := t.fence.Hold(ctx, t.client, w.iv.Names.Space(row.Name))
	t.owner = ""
	if err == nil {
		t.owner = control.NearOwner(w.iv.Names.Owner(id), delay)
	}
	t.heldAt = began
	w.noteRecords(t)
	t.noteCall(began, err)
	return err
}

func (w *writer) configure(t *table, row string) {
	t.fence.Log = nil
	if t.delay > 0 {
		t.fence.Log = w.iv.Log
	}
	if w.commit.MayLinger {
		t.fence.Time = guard.StatementFenceTime
	}
	if refill := w.commit.Refill; refill != nil && refill.Row == row {
		t.fence.Refill = refill.Guard
	}
	if t.change != nil {
		t.fence.Spared = t.change.Spared
	}
}

func (t *table) noteCall(began clock.Instant, err error) {
	t.storeFailed = err != nil
	t.storeCalls++
	t.took += clock.Since(began)
}

// catchUp includes what was claimed for our store during the commit. Revoking
// that instead would keep a table that is always being written from being cached.
func (w *writer) catchUp(ctx context.Context, view *control.View) {
	if w.revokesAll(view) {
		return
	}
	for _, name := range w.uncovered(view) {
		row, t := view.Row(name), w.tables[name]
		if t.client == nil {
			t.client = w.iv.clientOf(row.Owner)
		}
		if t.client != nil && !t.storeFailed {
			_ = w.hold(ctx, t, row) // the table stays uncovered
		}
	}
}

// release deletes the tokens again and lifts the fences.
func (w *writer) release(ctx context.Context) {
	for name, t := range w.tables {
		if t.client == nil {
			continue
		}
		began := clock.Now()
		id, err := t.fence.Release(ctx, t.client)
		if err != nil && !t.storeFailed {
			w.iv.Observer.Failed(ctx, name, began, err)
		}
		if err != nil || !w.iv.Names.IsOwner(t.owner, id) {
			t.owner = ""
		}
		w.noteRecords(t)
		t.noteCall(began, err)
	}
}
