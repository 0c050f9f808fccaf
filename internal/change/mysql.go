package change

import (
	"context"
	"database/sql"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// mysql reads rows beside the write, since only MariaDB has RETURNING, and not for updates.
// The reads lock: under REPEATABLE READ a plain one would see the transaction's snapshot, or
// fix it early. They lock only what the write does. They come before the write where they can,
// because one after it clears the write's warnings.
type mysql struct{}

const (
	byPrimaryKey = " FORCE INDEX (PRIMARY)"
	exclusive    = " FOR UPDATE"
	shared       = " LOCK IN SHARE MODE"
	unlocked     = ""
)

// countsRows is false for a write that returns rows, of which MariaDB counts none.
func (mysql) countsRows(statement *sqltext.Write) bool { return !statement.Returning }

func (mysql) selector(w *write, c *catalog.Column, _ string) string {
	return w.Session.Dialect.Quote(c.Name)
}

func (mysql) builder(w *write) *sqltext.Builder {
	return &sqltext.Builder{Dialect: w.Session.Dialect, InlineNumbers: true}
}

func (m mysql) follow(ctx context.Context, w *write) (Reply, *sighting, error) {
	switch {
	case w.sql.Returning && !w.Call.Query:
		return w.giveUp(ctx)
	case w.sql.Returning && w.sql.Op != sqltext.Update:
		return m.returning(ctx, w)
	case w.sql.Op == sqltext.Insert:
		return m.insertThenRead(ctx, w)
	case w.Call.Statement.Diagnoses:
		return w.giveUp(ctx) // its ROW_COUNT() would tell of a read before it
	}
	return m.updateOrDelete(ctx, w)
}

// returning adds to the RETURNING of a MariaDB insert or delete.
func (mysql) returning(ctx context.Context, w *write) (Reply, *sighting, error) {
	got, err := w.runReturning(ctx, w.withReturning().Text(w.sql.Tail).SQL(), len(w.columns))
	if catalog.IsRejection(sqltext.MySQL, err) {
		return w.giveUp(ctx)
	}
	mayConflict := !w.generatesKey() || len(w.Table.UniqueKeys) > 0
	return Reply{Rows: got.rows}, &sighting{after: got.added, lacksOldValues: mayConflict}, err
}

func (m mysql) updateOrDelete(ctx context.Context, w *write) (Reply, *sighting, error) {
	key := w.pinnedKey()
	if w.sql.Limited && (key == nil || key.count() > 1) || key == nil && !w.sql.Repeatable {
		return w.giveUp(ctx) // a read would lock other rows than the write does
	}
	if key != nil && (!key.filtered || w.sql.Repeatable) {
		return m.lockThenWrite(ctx, w, key)
	}
	// What is left can be locked first only where the write keeps its lock on every row that it looks at.
	locksGaps, err := m.locksGaps(ctx, w)
	switch {
	case err != nil:
		return Reply{}, nil, err
	case locksGaps:
		return m.lockThenWrite(ctx, w, key)
	case key != nil && w.sql.Op == sqltext.Update && !w.needsOldValues() && !w.mayMove(Index{Columns: key.columns}):
		return m.writeThenRead(ctx, w, key)
	}
	return w.giveUp(ctx)
}

// lockThenWrite reads the rows before the write, and again after it if they may move.
func (m mysql) lockThenWrite(ctx context.Context, w *write, key *keyed) (Reply, *sighting, error) {
	before, complete, err := m.lock(ctx, w, key)
	if err != nil {
		return Reply{}, nil, err
	}
	reply, err := w.Call.On(ctx, w.Pool)
	switch {
	case err != nil || !complete || reply.affected() > len(before):
		return reply, nil, err
	case len(before) == 0 || reply.affected() == 0 || !w.mayMoveAny():
		return reply, &sighting{after: before}, nil
	case len(w.Table.PrimaryKey) == 0:
		return reply, &sighting{after: before, lacksOldValues: true}, nil
	}
	locked := &keyed{columns: w.Table.PrimaryKey}
	for _, r := range before {
		for i, c := range locked.columns {
			locked.values = append(locked.values, c.Argument(r[i]))
		}
	}
	after, ok, err := m.readByKey(ctx, w, locked, shared)
	if !ok || len(after) != len(before) {
		return reply, nil, err
	}
	return reply, &sighting{before: before, after: after}, nil
}

// lock locks and returns the rows that the write will change. They are complete if no
// other row can come to match, or if the write's count would show that one did.
func (m mysql) lock(ctx context.Context, w *write, key *keyed) (rows []row, complete bool, err error) {
	if key == nil {
		// Like the write, need every column: else a scan of some covering index would lock every row.
		b := w.selectors(w.builder().Text("SELECT ")).Text(",0")
		for _, c := range w.Table.Columns {
			b.Text(" AND ").Names(c.Name).Text(" IS NULL")
		}
		b.Text(" FROM ").Fragment(w.sql.From, w.Call.Args).Text(" WHERE ").All(w.sql.Where, w.Call.Args)
		return w.read(ctx, b.Text(limit, exclusive))
	}
	rows, ok, err := m.readByKey(ctx, w, key, exclusive)
	if !ok {
		return nil, false, err
	}
	if len(rows) == key.count() || len(rows) == 0 && !w.Call.Query {
		return rows, true, nil
	}
	complete, err = m.locksGaps(ctx, w)
	return rows, complete, err
}

// writeThenRead follows an update that moves no row, below REPEATABLE READ.
func (m mysql) writeThenRead(ctx context.Context, w *write, key *keyed) (Reply, *sighting, error) {
	reply, err := w.Call.On(ctx, w.Pool)
	if err != nil || reply.affected() == 0 {
		return reply, nil, err
	}
	after, ok, err := m.readByKey(ctx, w, key, unlocked)
	if !ok || reply.affected() > len(after) {
		return reply, nil, err
	}
	return reply, &sighting{after: after}, nil
}

// readByKey reads the rows with the given values of a unique key. Left to itself, MySQL scans
// a small table for a list of values, and so locks every row. Only the primary key's index has
// a known name to force, so any other key gets one query for each value.
func (m mysql) readByKey(ctx context.Context, w *write, key *keyed, lock string) (rows []row, ok bool, err error) {
	b := m.builder(w)
	if slices.Equal(key.columns, w.Table.PrimaryKey) {
		m.whereKey(w.selectFrom(b).Text(byPrimaryKey), w, key, key.values)
		return w.read(ctx, b.Text(limit, lock))
	}
	open := "("
	for tuple := range slices.Chunk(key.values, len(key.columns)) {
		m.whereKey(w.selectFrom(b.Text(open)), w, key, tuple)
		b.Text(lock, ")")
		open = " UNION ALL ("
	}
	if key.count() > 1 {
		b.Text(limit) // in place of the session's sql_select_limit
	}
	rows, ok, err = w.read(ctx, b)
	return distinct(rows), ok, err // two values may find one row
}

// whereKey appends the WHERE clause for some values of a key, and for the write's other conditions if it can.
//
// Under READ COMMITTED a write unlocks a row that fails those conditions, as in optimistic locking.
// A query does so when it scans a range, but not when it looks up one value. So each value
// is spelled as a range, and IF hides the write's own spelling from the planner.
func (mysql) whereKey(b *sqltext.Builder, w *write, key *keyed, values []any) {
	b.Text(" WHERE ")
	if !key.filtered || !w.sql.Repeatable {
		b.In(catalog.Names(key.columns), values)
		return
	}
	b.Text("IF(").All(w.sql.Where, w.Call.Args).Text(",1,0) AND (")
	for i, value := range values {
		column := i % len(key.columns)
		switch {
		case column > 0:
			b.Text(" AND ")
		case i > 0:
			b.Text(" OR ")
		}
		name := key.columns[column].Name
		b.Names(name).Text(">=").Arg(value).Text(" AND ").Names(name).Text("<=").Arg(value)
	}
	b.Text(")")
}

// locksGaps reports whether a locking read keeps other rows from coming to match.
func (mysql) locksGaps(ctx context.Context, w *write) (bool, error) {
	if w.Isolation != sql.LevelDefault {
		return w.Isolation >= sql.LevelRepeatableRead, nil
	}
	variable := "@@transaction_isolation"
	if w.Session.MariaDB {
		variable = "@@tx_isolation"
	}
	rows, _, err := w.read(ctx, w.builder().Text("SELECT 1 FROM DUAL WHERE ", variable, " NOT LIKE 'READ-%' LIMIT 1"))
	return len(rows) > 0, err
}
