package commit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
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
		began, err := clock.Now(), error(nil)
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
	began, whole := clock.Now(), 0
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
	p.took += clock.Now().Sub(began)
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
	uncovered, aging := w.uncovered(view), view.Aging(clock.Now())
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
