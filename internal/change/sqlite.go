package change

import (
	"context"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// sqlite adds RETURNING to the write. It reads the old values of rows that may
// move first, under the lock that keeps every other writer out.
type sqlite struct{}

// countsRows is false where mattn's driver gives the count of another statement: it does
// not run RETURNING to its end, and takes a comment after the semicolon for the last statement.
func (sqlite) countsRows(statement *sqltext.Write) bool {
	return !statement.Returning && !statement.GoesOn()
}

func (sqlite) selector(w *write, c *catalog.Column, _ string) string {
	return w.Session.Dialect.Quote(c.Name)
}

func (s sqlite) follow(ctx context.Context, w *write) (Reply, *sighting, error) {
	// Drivers differ in what they make of rows that nobody asked for.
	if !w.CanReturn || w.sql.Limited || w.sql.Returning && !w.Call.Query || w.Call.Query && w.sql.GoesOn() {
		return w.giveUp(ctx)
	}
	before, complete, err := s.readFirst(ctx, w)
	if err != nil {
		return Reply{}, nil, err
	}
	// The tail is left out, because drivers return the rows of the empty statement after a semicolon.
	got, err := w.runReturning(ctx, w.withReturning().SQL(), len(w.columns))
	reply := Reply{Rows: got.rows}
	switch {
	case catalog.IsRejection(sqltext.SQLite, err):
		return w.giveUp(ctx)
	case err != nil:
		return reply, nil, err
	}
	if !w.Call.Query {
		// Drivers take a result from the connection's counters, which a query leaves as the write set them.
		reply.Result, err = w.Pool.ExecContext(context.WithoutCancel(ctx), "SELECT 0 WHERE 0"+w.sql.Tail)
	}
	if w.sql.Op == sqltext.Update && w.needsOldValues() {
		complete = complete && w.wereAllRead(before, got.added)
	}
	return reply, &sighting{before: before, after: got.added, lacksOldValues: !complete}, err
}

// readFirst returns the rows that the write may move, and whether they are all of them.
func (s sqlite) readFirst(ctx context.Context, w *write) (rows []row, complete bool, err error) {
	if !w.needsOldValues() || s.cannotConflict(w) {
		return nil, true, nil
	}
	query := s.selectChanging(w)
	// Taking the lock resets changes(), which the write may ask for.
	if query == nil || w.Call.Statement.Diagnoses {
		return nil, false, nil
	}
	// SQLite waits for its lock only if a transaction writes before it reads.
	name := w.Session.Dialect.Quote(w.columns[0].Name)
	lock := w.builder().Text("UPDATE ").Fragment(w.sql.From, w.Call.Args).Text(" SET ", name, "=", name, " WHERE 0")
	_, err = w.Tx.ExecContext(ctx, lock.SQL())
	switch {
	case catalog.IsRejection(sqltext.SQLite, err):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	}
	return w.read(ctx, query.Text(limit))
}

// cannotConflict reports whether the write is an upsert on a primary key that the database picks.
func (sqlite) cannotConflict(w *write) bool {
	columns, found := w.Table.Lookup(w.sql.ConflictColumns)
	return found && slices.Equal(columns, w.Table.PrimaryKey) && w.generatesKey()
}

// selectChanging returns a query of the rows that an update or upsert will change, or nil.
func (sqlite) selectChanging(w *write) *sqltext.Builder {
	if w.sql.Op == sqltext.Update {
		if !w.sql.Repeatable || len(w.Table.PrimaryKey) == 0 {
			return nil
		}
		return w.selectMatching(w.builder())
	}
	columns, found := w.Table.Lookup(w.sql.ConflictColumns)
	if !found || slices.ContainsFunc(columns, (*catalog.Column).IgnoresCase) {
		return nil
	}
	key := w.suppliedValues(columns)
	if key == nil {
		return nil
	}
	return w.selectFrom(w.builder()).Text(" WHERE ").In(w.sql.ConflictColumns, key.values)
}
