package change

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// returning has the write itself return the rows that it leaves.
func (o *Observer) returning(ctx context.Context) (Reply, *sighting, error) {
	w, seen := o.Call.Statement.Write, &sighting{moves: slices.ContainsFunc(o.Indexes, o.mayMove)}
	b := (&sqltext.Builder{Dialect: o.Session.Dialect}).Text(w.Body)
	if w.Returning {
		b.Text(",")
	} else {
		b.Text(" RETURNING ")
	}
	o.selectors(b, w.Alias)
	added, lookedAhead := len(o.columns), false
	var err error
	switch {
	case !seen.moves:
	case w.Op == sqltext.Insert && o.Session.Server == sqltext.MySQL:
		seen.moves = !o.generatesKey() || len(o.Table.UniqueKeys) > 0
	case o.Session.Server == sqltext.Postgres && (w.Op == sqltext.Insert || o.cannotLockAhead()):
		added += o.returnReplaced(b)
	default:
		if seen.before, lookedAhead, err = o.lookAhead(ctx); err != nil {
			return Reply{}, nil, err
		}
	}

	query := skim
	if o.Call.Query {
		query = rowset.Query
	}
	values, err := query(ctx, o.Pool, b.Text(w.Tail).SQL(), o.Call.Args)
	if err != nil && o.Session.Survives(err) {
		reply, err := o.Call.On(ctx, o.Pool)
		return reply, nil, err
	} else if values == nil {
		return Reply{}, nil, err
	} else if len(values.Columns) < added {
		// MariaDB sends no columns if it sees at once that no row can match.
		return Reply{Rows: values}, new(sighting), err
	}
	seen.after = values.CutColumns(added)
	switch {
	case err != nil:
		return Reply{Rows: values}, nil, err // those that came before the error
	case added > len(o.columns):
		seen.readReplaced(len(o.columns))
	case lookedAhead:
		seen.moves = w.Op == sqltext.Update && !o.sameRows(seen.before, seen.after)
	}
	reply, err := o.reply(ctx, values)
	return reply, seen, err
}

// reply is what the caller would have got without the added columns.
func (o *Observer) reply(ctx context.Context, values *rowset.Values) (Reply, error) {
	switch {
	case o.Call.Query && !o.Call.Statement.Write.Returning:
		return Reply{Rows: new(rowset.Values)}, nil
	case o.Call.Query:
		return Reply{Rows: values}, nil
	case o.Session.Server == sqltext.Postgres:
		return Reply{Result: driver.RowsAffected(values.Count)}, nil
	}
	result := inserted{rows: int64(values.Count)}
	var err error
	if o.Call.Statement.Write.Op == sqltext.Insert && o.Session.Server == sqltext.SQLite {
		err = o.Tx.QueryRowContext(ctx, "SELECT last_insert_rowid()").Scan(&result.lastID)
	}
	return Reply{Result: result}, err
}

// lookAhead locks and reads the rows that the write is about to change.
func (o *Observer) lookAhead(ctx context.Context) (rows []row, ok bool, err error) {
	w := o.Call.Statement.Write
	where := o.where(w.Where)
	if w.Op == sqltext.Insert {
		key, found := o.Table.Lookup(w.ConflictColumns)
		if found && slices.Equal(key, o.Table.PrimaryKey) && o.generatesKey() {
			return nil, true, nil
		}
		values, given := o.supplied(key)
		if !found || !given || slices.ContainsFunc(key, (*catalog.Column).IgnoresCase) {
			return nil, false, nil
		}
		where = func(b *sqltext.Builder) { b.In(w.ConflictColumns, values) }
	} else if !w.Repeatable || len(o.Table.PrimaryKey) == 0 {
		return nil, false, nil
	}
	if o.Session.Server == sqltext.Postgres {
		// FOR UPDATE would deadlock with inserts of child rows.
		return o.read(ctx, "", where, " FOR NO KEY UPDATE")
	}
	// SQLite waits for its lock only if a transaction writes before it reads.
	name := o.Session.Quote(o.columns[0].Name)
	b := (&sqltext.Builder{Dialect: o.Session.Dialect}).Text("UPDATE ").Fragment(w.From, o.Call.Args).Text(" SET ", name, "=", name, " WHERE 0")
	if _, err := o.Tx.ExecContext(ctx, b.SQL()); err != nil && !o.Session.Survives(err) {
		return nil, false, err
	}
	return o.read(ctx, "", where, "")
}

// sameRows reports whether every row of after was in before. Equal counts would
// not show it: under READ COMMITTED an update can meet a row that the lock missed.
func (o *Observer) sameRows(before, after []row) bool {
	key := func(r row) string { return fmt.Sprintf("%#v", r[:len(o.Table.PrimaryKey)]) }
	locked := make(map[string]bool, len(before))
	for _, r := range before {
		locked[key(r)] = true
	}
	return !slices.ContainsFunc(after, func(r row) bool { return !locked[key(r)] })
}

// cannotLockAhead reports whether a lock before a PostgreSQL update would miss its
// rows, or could deadlock: a change to a unique column needs a stronger one later.
func (o *Observer) cannotLockAhead() bool {
	return !o.Call.Statement.Write.Repeatable || slices.ContainsFunc(append(slices.Concat(o.Table.UniqueKeys...), o.Table.PrimaryKey...), func(c *catalog.Column) bool {
		return c != nil && o.Table.Includes(o.Call.Statement.Write.Assigned, c)
	})
}

// returnReplaced has a PostgreSQL write return each row's earlier version too,
// where locking ahead would add deadlocks. A subquery still sees that version,
// and its xmax tells whether it is the one that this transaction replaced. A row
// whose primary key has changed is not found, which is noticed. It returns the number
// of columns added.
func (o *Observer) returnReplaced(b *sqltext.Builder) int {
	if o.Table.Partitioned || len(o.Table.PrimaryKey) == 0 {
		return 0
	}
	const earlier = "kasket_earlier"
	now := o.Session.Quote(o.Call.Statement.Write.Alias)
	from := &sqltext.Builder{Dialect: o.Session.Dialect}
	from.Text(" FROM ").Names(o.Table.Name.Schema).Text(".").Names(o.Table.Name.Table).Text(" ", earlier, " WHERE ", earlier, ".xmax = ", now, ".xmin")
	for _, c := range o.Table.PrimaryKey {
		from.Text(" AND ", earlier, ".").Names(c.Name).Text(" = ", now, ".").Names(c.Name)
	}
	ifUpdated := ",CASE WHEN NOT " + now + ".xmax = '0'::xid THEN "
	if o.Call.Statement.Write.Op == sqltext.Update {
		ifUpdated = ",CASE WHEN true THEN "
	}
	b.Text(ifUpdated, "EXISTS (SELECT", from.SQL(), ") END")
	for _, c := range o.columns {
		b.Text(ifUpdated, "(SELECT ", c.Selector(earlier, o.mayBeGone(c)), from.SQL(), ") END")
	}
	return 1 + len(o.columns)
}

// readReplaced splits off what returnReplaced added to rows of the given width.
func (s *sighting) readReplaced(width int) {
	s.moves = false
	for i, r := range s.after {
		if found, updated := r[width].(bool); found {
			s.before = append(s.before, r[width+1:])
		} else if updated {
			s.moves = true
		}
		s.after[i] = r[:width]
	}
}
