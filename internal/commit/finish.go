package commit

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/source"
)

// release deletes the tokens again and lifts the fences.
func (w *writer) release(ctx context.Context) {
	for name, p := range w.tables {
		if p.client == nil {
			continue
		}
		began := clock.Now()
		id, err := p.fence.Release(ctx, p.client)
		if err != nil && p.owner != "" {
			w.Report(ctx, name, began, err)
		}
		if err != nil || !w.IsOwner(p.owner, id) {
			p.owner = ""
		}
		p.took += clock.Now().Sub(began)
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
func (w *writer) finish(ctx context.Context, conn gorm.ConnPool, definite bool) (safeAt clock.Instant) {
	// A claim that is newer than this view can only lead to reads of the new rows.
	committed, view := clock.Now(), w.Control.View()
	if definite {
		w.catchUp(ctx, view)
		w.release(ctx)
	} else {
		w.blockUnfenced(view)
	}
	outdated := view.Expired(committed) || w.missedRevoke(ctx, conn, view, committed)
	if outdated || len(w.uncovered(view)) > 0 || w.hasRevoked() || w.mustTell() {
		ctx, cancel := context.WithTimeout(ctx, source.Patience)
		defer cancel()
		err := w.With(ctx, conn, func(conn gorm.ConnPool) (err error) {
			if outdated {
				err = w.Control.Poll(ctx, conn, committed)
			}
			if err == nil {
				safeAt, err = w.settle(ctx, conn)
			}
			return err
		})
		if err != nil {
			w.Report(ctx, "", committed, err)
			w.Owe()
			return clock.Now().Add(control.ViewTTL)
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

// missedRevoke reports whether another process may have revoked a table since
// the view. Its write may be the one that this write follows:
//
//  1. a writer without the store moves a row from list A to list B, revokes, and waits;
//  2. this writer changes the row, and invalidates list B;
//  3. if it returned now, readers would still find the older row in list A.
func (w *writer) missedRevoke(ctx context.Context, conn gorm.ConnPool, view *control.View, committed clock.Instant) bool {
	if conn == nil || view.Alone && view.Fresh(committed) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, source.Patience)
	defer cancel()
	for name, t := range w.touched(view) {
		if row, p := view.Row(name), w.progress(name); len(row.Indexes) > 1 && p.owner != "" && t != nil && len(t.Indexes) > 0 && !t.OnlyNew {
			if epoch, err := w.Control.Epoch(ctx, conn, name); err != nil || epoch != row.Epoch {
				return true
			}
		}
	}
	return false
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
	return w.changes.ChangesCascades && !w.Control.View().Alone
}

// settle revokes what the latest view shows to be uncovered, which a claim made during the write may be.
func (w *writer) settle(ctx context.Context, conn gorm.ConnPool) (safeAt clock.Instant, err error) {
	names := w.uncovered(w.Control.View())
	for _, name := range names {
		w.tables[name].revoked = true
	}
	if w.hasRevoked() {
		if _, err := w.Flush(ctx, conn, append([]string{}, names...)); err != nil {
			return 0, err
		}
	}
	if w.changes.ChangesCascades && !w.Control.View().Alone {
		err, safeAt = w.Control.Announce(ctx, conn), clock.Now().Add(control.ViewTTL)
	}
	for name := range w.changes.Tables {
		if other := w.Foreign(name.Schema); other != nil && err == nil {
			var listed bool
			if listed, err = other.RevokeListed(ctx, conn, name.Table); listed {
				safeAt = clock.Now().Add(control.ViewTTL)
			}
		}
	}
	return safeAt, err
}
