package database

import (
	"context"
	"database/sql/driver"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// WriteThrough is one update's way to store the row that it returns. A nil WriteThrough never does.
type WriteThrough struct {
	Dialect sqltext.Dialect

	storer *read.Storer
	grant  read.Grant
	key    []driver.Value
	refill *invalidate.Refill
}

// WriteThrough returns nil unless a stated write is an update of one row, on a server
// that can return it, and this process has lately read the table.
func (d *Database) WriteThrough(write *sqltext.Write, stated *change.Table) *WriteThrough {
	cat := d.Catalogs.Latest()
	if cat.Dialect.Server != sqltext.Postgres || write.Op != sqltext.Update || !d.MayFill() {
		return nil
	}
	storer := d.Reader.StorerOf(stated.Table)
	if storer == nil || !storer.IsWorthwhile() {
		return nil
	}
	name := d.Names.Row(stated.Table.Name)
	view := d.Member.View()
	row := view.Row(name)
	line := row.Line(storer.Line())
	keys := stated.Indexes[line]
	if view.Paused || keys == nil || len(keys.Guards) != 1 || !row.Settled(line) || row.Owner == control.Several {
		return nil
	}
	grant, why := d.terms(view, name)
	if why != nil {
		return nil
	}
	refill := &guard.Refill{
		Guard: keys.Guards[0], Index: guard.NewIndex(line), Epoch: grant.Epoch, TokenTTL: storer.TokenTTL(&grant),
	}
	return &WriteThrough{
		Dialect: cat.Dialect, storer: storer, grant: grant, key: keys.Saved,
		refill: &invalidate.Refill{Row: name, Guard: refill},
	}
}

// Refill returns what the write's hold needs.
func (w *WriteThrough) Refill() *invalidate.Refill {
	if w == nil {
		return nil
	}
	return w.refill
}

// IsAllowed reports whether the hold has found the write to be alone on its row.
func (w *WriteThrough) IsAllowed() bool { return w != nil && w.refill.Guard.IsAllowed() }

// Cancel keeps the row from being stored.
func (w *WriteThrough) Cancel() {
	if w != nil {
		w.refill.Guard.Cancel()
	}
}

// Columns returns those that the update must return.
func (w *WriteThrough) Columns() []string { return w.storer.Columns() }

// Put has the row stored after the commit, unless it is vetoed or too large.
func (w *WriteThrough) Put(ctx context.Context, updated *change.Updated) {
	if row, ok := w.storer.Row(ctx, &w.grant, w.key, updated.Values); ok {
		row.Token = guard.TokenOf(updated.Transaction)
		w.refill.Guard.Put(row)
	}
}

// Refused notes that the server ran the update only without the added SQL, so that the next need not try.
func (w *WriteThrough) Refused() { w.storer.Suspend() }
