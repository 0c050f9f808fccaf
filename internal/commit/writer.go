package commit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/source"
)

// How much of a table a write expired, when it is more than the changed rows.
const (
	wholeIndex = "whole index: the old or new values of some rows could not be learnt"
	wholeTable = "whole table: the changed rows could not be learnt, or were too many"
	revoked    = "revoked: this process could not invalidate every store that caches the table"
)

// writer takes one set of changes through the guard and control protocols.
type writer struct {
	*Database
	changes change.Set
	tables  map[string]*progress
}

// progress is how far the invalidation of one table has come.
type progress struct {
	fence  guard.Fence
	client *guard.Client
	// owner is the store that acknowledged every step for indexes, or "".
	owner   string
	indexes []string
	revoked bool
	extent  string
	took    time.Duration
}

// refusal is a store's error under Config.Strict, which stops the write.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

func (d *Database) newWriter(changes change.Set) *writer {
	return &writer{Database: d, changes: changes, tables: map[string]*progress{}}
}

// touched returns the changes by the name of their row. With Anything they are all nil.
func (w *writer) touched(view *control.View) map[string]*change.Table {
	tables := make(map[string]*change.Table, len(w.changes.Tables))
	for name, t := range w.changes.Tables {
		if w.changes.Anything {
			t = nil
		}
		tables[w.RowName(name)] = t
	}
	if w.changes.Anything {
		for name := range view.Tables {
			tables[name] = nil
		}
	}
	return tables
}

func (w *writer) progress(table string) *progress {
	if w.tables[table] == nil {
		w.tables[table] = new(progress)
	}
	return w.tables[table]
}

// fence holds the guards of every listed index, in the tables whose owner may be our store.
func (w *writer) fence(ctx context.Context, view *control.View) error {
	for name, t := range w.touched(view) {
		row, p := view.Row(name), w.progress(name)
		if p.client == nil {
			p.client = w.clientOf(row.Owner)
		}
		began, err := control.Now(), error(nil)
		switch {
		case p.client != nil:
			err = w.hold(ctx, name, t, row, p)
		case w.Strict && w.isCached(row, t):
			_, err = w.Shared.Do(ctx, nil)
		}
		if err != nil {
			w.Report(ctx, name, began, err)
			if w.Strict {
				return refusal{err}
			}
		}
	}
	return nil
}

func (w *writer) isCached(row *control.Row, t *change.Table) bool {
	return row.Rev != 0 || t != nil && len(w.Declared(t.Table, t.Model)) > 0
}

// clientOf returns the store to try for an owner. A remote one may have a new ID, which only asking tells.
func (w *writer) clientOf(owner string) *guard.Client {
	switch {
	case w.IsOwner(owner, w.Local.LastID()):
		return w.Local
	case owner == "" || owner == control.Several || w.Shared.InProcess():
		return nil
	}
	return w.Shared
}

func (w *writer) hold(ctx context.Context, name string, t *change.Table, row *control.Row, p *progress) error {
	began, whole := control.Now(), 0
	for _, index := range row.Indexes {
		guards, precise := t.Guards(index)
		if p.fence.Add(guards); !precise {
			whole, p.extent = whole+1, wholeIndex
		}
	}
	if whole > 0 && whole == len(row.Indexes) {
		p.extent = wholeTable
	}
	id, err := p.fence.Hold(ctx, p.client, w.Space(name))
	if p.owner, p.indexes = "", row.Indexes; err == nil {
		p.owner = w.Owner(id)
	}
	p.took += control.Now().Sub(began)
	return err
}

// uncovered returns the tables where the view lists more than has been invalidated.
func (w *writer) uncovered(view *control.View) (names []string) {
	for name := range w.touched(view) {
		if p := w.progress(name); !p.revoked && !view.Row(name).Covered(p.owner, p.indexes) {
			names = append(names, name)
		}
	}
	return names
}

// prepare does all that comes before COMMIT. After an error tx must be rolled back.
func (w *writer) prepare(ctx context.Context, tx gorm.ConnPool, deadline time.Time) error {
	view, limited := w.Control.View(), ctx
	if !deadline.IsZero() {
		// A hung store must not use up the transaction's time, nor a late commit make a sound store fail.
		const least = 100 * time.Millisecond
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, max(time.Until(deadline), least))
		defer cancel()
	}
	if err := w.fence(limited, view); err != nil {
		return err
	}
	uncovered, aging := w.uncovered(view), view.Aging(control.Now())
	if len(uncovered) == 0 && !aging {
		return nil
	}
	// The revoke commits with the data, so a crash cannot part them. Name order avoids deadlocks.
	for _, name := range slices.Sorted(maps.Keys(w.tables)) {
		exceptRev, err := view.Row(name).Rev, error(nil)
		if slices.Contains(uncovered, name) {
			exceptRev = 0
		} else if !aging {
			continue
		}
		if w.tables[name].revoked, err = w.Control.RevokeIn(ctx, tx, name, exceptRev); err != nil {
			return err
		}
	}
	return nil
}

// release deletes the tokens again and lifts the fences.
func (w *writer) release(ctx context.Context) {
	for name, p := range w.tables {
		if p.client == nil {
			continue
		}
		began := control.Now()
		id, err := p.fence.Release(ctx, p.client)
		if err != nil && p.owner != "" {
			w.Report(ctx, name, began, err)
		}
		if err != nil || !w.IsOwner(p.owner, id) {
			p.owner = ""
		}
		p.took += control.Now().Sub(began)
	}
}

// catchUp includes what was claimed for our store during the commit. Revoking
// that instead would keep a table that is always being written from being cached.
func (w *writer) catchUp(ctx context.Context, view *control.View) {
	for _, name := range w.uncovered(view) {
		row, p := view.Row(name), w.tables[name]
		if p.client == nil {
			p.client = w.clientOf(row.Owner)
		} else if p.owner == "" {
			continue // the store has just failed
		}
		if p.client != nil {
			_ = w.hold(ctx, name, w.touched(view)[name], row, p) // the table stays uncovered
		}
	}
}

// finish does all that comes after COMMIT, on the same connection if there is
// one, and returns when the write may return. It cannot fail: the data is committed.
//
// If the outcome is not definite the commit may still be on its way, so the
// fences are left to lapse.
func (w *writer) finish(ctx context.Context, conn gorm.ConnPool, definite bool) (safeAt control.Instant) {
	// A claim that is newer than this view can only lead to reads of the new rows.
	committed, view := control.Now(), w.Control.View()
	if definite {
		w.catchUp(ctx, view)
		w.release(ctx)
	} else {
		w.blockUnfenced(view)
	}
	if view.Expired(committed) || len(w.uncovered(view)) > 0 || w.hasRevoked() || w.mustTell() {
		ctx, cancel := context.WithTimeout(ctx, source.Patience)
		defer cancel()
		err := w.With(ctx, conn, func(conn gorm.ConnPool) (err error) {
			safeAt, err = w.settle(ctx, conn, committed)
			return err
		})
		if err != nil {
			w.Report(ctx, "", committed, err)
			w.Owe()
			return control.Now().Add(control.Lease)
		}
		view = w.Control.View()
	}
	for name, t := range w.touched(view) {
		safeAt = max(safeAt, view.SafeAt(name))
		if p := w.progress(name); p.revoked {
			w.Invalidated(ctx, name, revoked, p.took)
		} else if w.isCached(view.Row(name), t) {
			w.Invalidated(ctx, name, p.extent, p.took)
		}
	}
	return safeAt
}

// blockUnfenced stands in for the fences that a commit on its way does not have.
// A process that is alone would claim such a table, and fill it at once.
func (w *writer) blockUnfenced(view *control.View) {
	if w.changes.Anything {
		time.AfterFunc(guard.FenceTime, w.Block(source.AllTables))
	}
	for name := range w.touched(view) {
		if w.progress(name).owner == "" {
			time.AfterFunc(guard.FenceTime, w.Block(name))
		}
	}
}

func (w *writer) hasRevoked() bool {
	for _, p := range w.tables {
		if p.revoked {
			return true
		}
	}
	return false
}

// mustTell reports whether processes beyond the control table's claims must hear of the write.
func (w *writer) mustTell() bool {
	for name := range w.changes.Tables {
		if w.Foreign(name.Schema) != nil {
			return true
		}
	}
	return w.changes.Rewires && !w.Control.View().Alone
}

// settle revokes what the latest view shows to be uncovered, which a claim made during the write may be.
func (w *writer) settle(ctx context.Context, conn gorm.ConnPool, committed control.Instant) (safeAt control.Instant, err error) {
	if w.Control.View().Expired(committed) {
		if err := w.Control.Poll(ctx, conn, committed); err != nil {
			return 0, err
		}
	}
	names := w.uncovered(w.Control.View())
	for _, name := range names {
		w.tables[name].revoked = true
	}
	if w.hasRevoked() {
		if _, err := w.Flush(ctx, conn, append([]string{}, names...)); err != nil {
			return 0, err
		}
	}
	if w.changes.Rewires && !w.Control.View().Alone {
		err, safeAt = w.Control.Announce(ctx, conn), control.Now().Add(control.Lease)
	}
	for name := range w.changes.Tables {
		if other := w.Foreign(name.Schema); other != nil && err == nil {
			var listed bool
			if listed, err = other.RevokeListed(ctx, conn, name.Table); listed {
				safeAt = control.Now().Add(control.Lease)
			}
		}
	}
	return safeAt, err
}
