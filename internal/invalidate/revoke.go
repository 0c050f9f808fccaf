package invalidate

import (
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
)

// revoke revokes rows on a connection that is in no transaction, and polls.
func (w *writer) revoke(ctx context.Context, conn gorm.ConnPool, view *control.View, rows []string) error {
	w.noteRevokes(view, rows)
	controlTable := w.iv.Member.Table
	if w.revokesAll(view) {
		rows = nil
		if err := controlTable.RevokeAll(ctx, conn); err != nil {
			return err
		}
	}
	for _, row := range rows {
		if _, err := controlTable.Revoke(ctx, conn, row, w.strikes(view, row)); err != nil {
			return err
		}
	}
	return w.iv.Database.Poll(ctx, conn)
}

// revokeInside revokes as part of the transaction, so that a crash cannot part the revoke from the data.
// A view that is aging may lack a claim, so any row that has changed since is revoked too.
func (w *writer) revokeInside(ctx context.Context, view *control.View) error {
	uncovered := w.uncovered(view)
	w.noteRevokes(view, uncovered)
	rows := uncovered
	if view.Aging(clock.Now()) {
		rows = w.allRows()
	}
	for _, row := range rows {
		exceptRev := view.Row(row).Rev
		if _, must := slices.BinarySearch(uncovered, row); must {
			exceptRev = 0
		}
		did, err := w.iv.Member.Table.RevokeIn(ctx, w.commit.Tx, row, w.strikes(view, row), exceptRev)
		if err != nil {
			return err
		}
		if did {
			w.revokedInside = true
			w.tables[row].extent = revoked
		}
	}
	return nil
}

func (w *writer) strikes(view *control.View, row string) int {
	if view.Alone || !w.iv.Shared.InProcess() {
		return 0
	}
	return view.NextStrike(row)
}

// noteRevokes records that rows are being revoked, and says why if that makes the write wait.
func (w *writer) noteRevokes(view *control.View, rows []string) {
	for _, row := range rows {
		t := w.tables[row]
		t.extent = revoked
		// A store that fails is logged by itself, and so is a write that expires everything.
		if view.Alone || t.storeFailed || w.revokesAll(view) {
			continue
		}
		w.iv.Observer.Warn("revoked", fmt.Sprintf("a write to %q waited a second, because other processes cache "+
			"that table in a store which this process cannot reach. Unless the table is declared Local, give every "+
			"process, jobs too, the same Config.Store and Config.Namespace.", control.DisplayName(row)))
	}
}

// safeAt returns when no other process can be reading an epoch that has ended of the changed tables.
func (w *writer) safeAt(view *control.View) (at clock.Instant) {
	for row := range w.tables {
		at = max(at, view.SafeAt(row))
	}
	if at <= clock.Now() {
		return 0
	}
	return at
}
