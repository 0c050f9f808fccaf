package change

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// postgres adds RETURNING to the write. For the old values of a row that may move, it
// locks and reads the row first. Where that would miss rows or add deadlocks, RETURNING
// looks up the row's earlier version instead, which fails only after a concurrent write to it.
type postgres struct{}

// earlier is the name of the rows as they were before the write.
const earlier = "kasket_earlier"

func (postgres) countsRows(*sqltext.Write) bool { return true }

func (postgres) selector(w *write, c *catalog.Column, alias string) string {
	return c.Selector(alias, w.mayBeGone(c))
}

// mayBeGone reports whether only other builds index the column. They may have
// left, and a migration may have dropped it a moment ago.
func (w *write) mayBeGone(c *catalog.Column) bool {
	model := w.Call.Model
	if slices.Contains(w.Table.PrimaryKey, c) || model != nil && model.FieldsByDBName[c.Name] != nil {
		return false
	}
	return !slices.ContainsFunc(w.followed, func(index Index) bool {
		return slices.Contains(index.Columns, c) && slices.Contains(w.Declared, index.Name)
	})
}

func (p postgres) follow(ctx context.Context, w *write) (Reply, *sighting, error) {
	switch {
	case !w.CanReturn || w.sql.Limited:
		return w.giveUp(ctx)
	case !w.needsOldValues():
		return p.run(ctx, w, w.withReturning(), len(w.columns))
	case p.canLockFirst(w):
		return p.lockThenWrite(ctx, w)
	case w.Session.SystemColumns && !w.Table.Partitioned && len(w.Table.PrimaryKey) > 0:
		return p.returnEarlier(ctx, w)
	}
	reply, seen, err := p.run(ctx, w, w.withReturning(), len(w.columns))
	if seen != nil {
		seen.lacksOldValues = true
	}
	return reply, seen, err
}

// run runs b in place of the write. The rows hold its added columns.
func (p postgres) run(ctx context.Context, w *write, b *sqltext.Builder, added int) (Reply, *sighting, error) {
	got, err := w.runReturning(ctx, b.Text(w.sql.Tail).SQL(), added)
	switch {
	case err != nil && got.rows != nil:
		return Reply{Rows: got.rows}, nil, err
	case err != nil:
		return p.fail(ctx, w, err)
	case w.Call.Query:
		return Reply{Rows: got.rows}, &sighting{after: got.added}, nil
	}
	return Reply{Result: driver.RowsAffected(got.count)}, &sighting{after: got.added}, nil
}

// fail returns the outcome of the application's own statement, after an error has aborted the transaction.
func (postgres) fail(ctx context.Context, w *write, err error) (Reply, *sighting, error) {
	if w.OwnsTransaction && IsRefusal(err) {
		if started := StartAgain(ctx, w.Tx); started {
			return w.giveUp(ctx)
		}
	}
	if catalog.SQLState(err) == syntaxError {
		// The server parses a statement before it notices that the transaction is aborted.
		reply, own := w.Call.On(ctx, w.Pool)
		if catalog.SQLState(own) != transactionAborted {
			return reply, nil, own
		}
	}
	return Reply{}, nil, err
}

// canLockFirst reports whether a locking read finds an update's rows, and takes the very locks that it would.
func (postgres) canLockFirst(w *write) bool {
	if w.sql.Op != sqltext.Update || !w.sql.Repeatable || len(w.Table.PrimaryKey) == 0 {
		return false
	}
	// A change to a unique column needs a stronger lock. To take the weak one first could deadlock.
	for _, c := range slices.Concat(w.uniqueKeys()...) {
		if c != nil && w.Table.Includes(w.sql.Assigned, c) {
			return false
		}
	}
	// Servers without system columns are distributed, and may refuse to lock rows of several shards.
	return w.Session.SystemColumns || w.isByOneKey()
}

func (w *write) isByOneKey() bool {
	key := w.pinnedKey()
	return key != nil && key.count() == 1
}

func (p postgres) lockThenWrite(ctx context.Context, w *write) (Reply, *sighting, error) {
	const lock = " FOR NO KEY UPDATE" // FOR UPDATE would deadlock with inserts of child rows
	b := w.builder()
	if w.pinnedKey() != nil {
		w.selectMatching(b).Text(lock)
	} else {
		// A LIMIT inside could change the plan, and with it the order of row locks and the predicate locks.
		w.selectMatching(b.Text("WITH ", earlier, " AS (")).Text(lock, ") SELECT * FROM ", earlier, limit)
	}
	before, ok, err := w.read(ctx, b)
	if err != nil {
		reword(err, b.SQL(), w.Call.SQL)
		return p.fail(ctx, w, err)
	}
	reply, seen, err := p.run(ctx, w, w.withReturning(), len(w.columns))
	if seen != nil {
		seen.before = before
		seen.lacksOldValues = !ok || !w.wereAllRead(before, seen.after)
	}
	return reply, seen, err
}

// returnEarlier has the write return three things for each row: its columns; whether its
// earlier version was found, or NULL if it is new; and that version's columns.
//
// A subquery still sees the earlier version, and its xmax tells whether it is the one that this
// transaction replaced. Under SERIALIZABLE the subqueries are not run: they would take
// predicate locks, and so fail transactions that have nothing in common.
func (p postgres) returnEarlier(ctx context.Context, w *write) (Reply, *sighting, error) {
	now := w.Session.Dialect.Quote(w.sql.Alias)
	from := w.builder().Text(" FROM ").Names(w.Table.Name.Schema).Text(".").Names(w.Table.Name.Table)
	from.Text(" ", earlier, " WHERE ", earlier, ".xmax = ", now, ".xmin")
	for _, c := range w.Table.PrimaryKey {
		from.Text(" AND ", earlier, ".").Names(c.Name).Text(" = ", now, ".").Names(c.Name)
	}
	updated := "true"
	if w.sql.Op == sqltext.Insert {
		updated = "NOT " + now + ".xmax = '0'::xid"
	}
	mayLook := updated + " AND pg_catalog.current_setting('transaction_isolation') <> 'serializable'"

	b := w.withReturning()
	b.Text(",CASE WHEN ", mayLook, " THEN EXISTS (SELECT", from.SQL(), ") WHEN ", updated, " THEN false END")
	for _, c := range w.columns {
		b.Text(",CASE WHEN ", mayLook, " THEN (SELECT ", p.selector(w, c, earlier), from.SQL(), ") END")
	}
	width := len(w.columns)
	reply, seen, err := p.run(ctx, w, b, 2*width+1)
	if seen != nil {
		seen = splitEarlier(seen.after, width)
	}
	return reply, seen, err
}

// splitEarlier takes apart the rows of returnEarlier, given how many columns are read of each version.
func splitEarlier(rows []row, width int) *sighting {
	seen := new(sighting)
	for _, r := range rows {
		seen.after = append(seen.after, r[:width])
		found, wasUpdated := r[width].(bool)
		switch {
		case found:
			seen.before = append(seen.before, r[width+1:])
		case wasUpdated:
			seen.lacksOldValues = true
		}
	}
	return seen
}
