package invalidate

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/tasks"
)

// revokeTime is what a revoke and its wait may take. A caller with less time waits after the commit instead.
const revokeTime = 2 * control.ViewTTL

// prepare does all that comes before the commit. After an error the commit must not run.
func (w *writer) prepare(ctx context.Context) error {
	deadline, hasDeadline := ctx.Deadline()
	inAHurry := hasDeadline && time.Until(deadline) < revokeTime
	w.noSpare = inAHurry

	// Cancelling a statement closes its connection, and a cancelled hold would look like a failed store.
	detached := context.WithoutCancel(ctx)
	if w.view().Aging(clock.Now()) {
		w.pollBefore(detached)
	}
	fencing, cancel := fencingContext(ctx)
	defer cancel()
	view := w.view()
	if err := w.fence(fencing, view); err != nil {
		return err
	}
	if err := w.revokeBefore(detached, view); err != nil {
		return err
	}
	// The wait comes before the commit, or another write could build on this one and return first:
	//
	//  1. this writer revokes, moves a row from list A to list B, commits, and waits;
	//  2. a writer with an older view changes the row, invalidates list B, and returns;
	//  3. a reader with an older view still finds the row in list A.
	if safeAt := w.safeAt(w.view()); safeAt != 0 && !inAHurry && !w.revokedInside {
		tasks.Sleep(ctx, safeAt.Sub(clock.Now()))
	}
	if w.commit.Run != nil {
		Wait(w.leasesPending())
	}
	return nil
}

// fencingContext keeps a hung store from using up the caller's time, and a late commit from making a sound one fail.
func fencingContext(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, hasDeadline := ctx.Deadline()
	if !hasDeadline {
		return context.WithoutCancel(ctx), func() {}
	}
	const least = 100 * time.Millisecond
	return context.WithTimeout(context.WithoutCancel(ctx), max(time.Until(deadline), least))
}

// pollBefore renews a view that is aging, if there is a connection to do it on.
func (w *writer) pollBefore(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, revokeTime)
	defer cancel()
	conn, release := w.freeConn(ctx, beforeCommit)
	defer release()
	if conn != nil {
		_ = w.iv.Database.Poll(ctx, conn) // the steps that follow make up for it
	}
}

// revokeBefore revokes what the fences do not cover: on a free connection if there is one, else in the transaction.
func (w *writer) revokeBefore(ctx context.Context, view *control.View) error {
	if rows := w.uncovered(view); len(rows) > 0 {
		// A process that is alone would claim them again, and fill at once.
		w.undoBlocks = append(w.undoBlocks, w.iv.Blocks.add(rows))
		if err := w.revokeOutside(ctx, view, rows); err != nil {
			return fmt.Errorf("kasket: nothing was written, because other processes could not be told: %w", err)
		}
	}
	view = w.view()
	if w.commit.Kind == Statement || len(w.uncovered(view)) == 0 && !view.Aging(clock.Now()) {
		return nil
	}
	return w.revokeInside(ctx, view)
}

// revokeOutside returns an error only if the database has refused, as it would after the commit too.
func (w *writer) revokeOutside(ctx context.Context, view *control.View, rows []string) error {
	limit := revokeTime
	if w.commit.Kind == Statement {
		limit = patience // no lock is held meanwhile
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, release := w.freeConn(ctx, beforeCommit)
	defer release()
	if conn == nil {
		return nil
	}
	began := clock.Now()
	err := w.revoke(ctx, conn, view, rows)
	if err == nil {
		return nil
	}
	w.iv.Observer.Failed(ctx, "", began, err)
	if catalog.IsDenied(err) && !w.commit.IsQuery {
		return err
	}
	return nil
}

// RevokeAhead revokes a table that this process has no way to fence, and waits, before a statement
// that commits by itself has taken any lock. conn is the connection that the caller holds, if any.
func (iv *Invalidator) RevokeAhead(ctx context.Context, conn gorm.ConnPool, table *catalog.Table) {
	view, row := iv.Member.View(), iv.Names.Row(table.Name)
	owner := view.Row(row).Owner
	safeAt := view.SafeAt(row)
	if (owner == "" || iv.clientOf(owner) != nil) && (safeAt == 0 || safeAt <= clock.Now()) {
		return
	}
	w := &writer{iv: iv, commit: Commit{Conn: conn}}
	w.commit.Changes.AddWhole(table)
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < revokeTime {
		return
	}
	if rows := w.uncovered(w.view()); len(rows) > 0 && iv.clientOf(owner) == nil {
		_ = w.revokeOutside(context.WithoutCancel(ctx), w.view(), rows) // the commit will meet any error again
	}
	if safeAt := w.safeAt(w.view()); safeAt != 0 {
		tasks.Sleep(ctx, safeAt.Sub(clock.Now()))
	}
}
