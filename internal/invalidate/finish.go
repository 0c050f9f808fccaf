package invalidate

import (
	"cmp"
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/monitor"
)

// finish does all that comes after a definite commit, and returns when the write
// may return. It cannot fail: the data is committed.
func (w *writer) finish(ctx context.Context) (safeAt clock.Instant) {
	// A claim that is newer than this view can only lead to reads of the new rows.
	committed, view := clock.Now(), w.view()
	w.catchUp(ctx, view)
	w.release(ctx)
	outdated := view.Expired(committed) || w.revokedInside
	if outdated || len(w.uncovered(view)) > 0 || w.iv.Database.HasTablesElsewhere(&w.commit.Changes) {
		var err error
		safeAt, err = w.revokeAfter(ctx, outdated)
		if err != nil && w.commit.IsQuery && catalog.IsDenied(err) {
			return w.leasesPending()
		}
		if err != nil {
			w.iv.Observer.Failed(ctx, "", committed, err)
			w.iv.Database.FlushLater()
			return clock.Now().Add(control.ViewTTL)
		}
		view = w.view()
	}
	for name, t := range w.tables {
		if view.IsSettling(name) {
			w.iv.Database.Tend(name) // or each process that starts would wait for it again
		}
		w.iv.Observer.Wrote(ctx, w.cost(view.Row(name), name, t))
	}
	return max(safeAt, w.safeAt(view), w.leasesPending())
}

// cost returns what the write has cost one table.
func (w *writer) cost(row *control.Row, name string, t *table) monitor.Write {
	cost := monitor.Write{
		Table: name, Shape: w.commit.Changes.Shape, Extent: t.extent, Took: t.took,
		Uncached: t.extent != revoked && !w.isCached(t, row),
	}
	if t.client != nil && !t.client.InProcess() {
		cost.StoreCalls = t.storeCalls
	}
	if t.change != nil {
		cost.Shape = cmp.Or(t.change.Shape, cost.Shape)
		cost.Statements = t.change.Added
	}
	return cost
}

var errNoConnection = errors.New("there is no connection to revoke on")

// revokeAfter revokes what is still uncovered, which a claim made during the write may be.
func (w *writer) revokeAfter(ctx context.Context, outdated bool) (safeAt clock.Instant, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, release := w.freeConn(ctx, afterCommit)
	defer release()
	switch {
	case conn != nil:
		err = w.revokeByLatestView(ctx, conn, outdated)
	case w.commit.Kind == Uncertain:
		// If the statement has committed, so will this. The caller blocks these tables until it can poll.
		conn = w.commit.Tx
		view := w.view()
		err = w.revokeInside(ctx, view)
		if !view.Alone || !view.Fresh(clock.Now()) && w.revokedInside {
			safeAt = clock.Now().Add(control.ViewTTL)
		}
	default:
		err = errNoConnection
	}
	if err != nil {
		return 0, err
	}
	listed, err := w.iv.Database.RevokeElsewhere(ctx, conn, &w.commit.Changes)
	if listed {
		safeAt = clock.Now().Add(control.ViewTTL)
	}
	return safeAt, err
}

func (w *writer) revokeByLatestView(ctx context.Context, conn gorm.ConnPool, outdated bool) error {
	if outdated {
		if err := w.iv.Database.Poll(ctx, conn); err != nil {
			return err
		}
	}
	view := w.view()
	if rows := w.uncovered(view); len(rows) > 0 {
		return w.revoke(ctx, conn, view, rows)
	}
	return nil
}
