package change

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// MySQL has no RETURNING, so rows are read beside the write. The reads lock: under
// REPEATABLE READ a plain one would see the transaction's snapshot, or fix it early.
// They go by key, so that they lock only what the write does.
const (
	byPrimaryKey = " FORCE INDEX (PRIMARY)"
	exclusive    = " FOR UPDATE"
	shared       = " LOCK IN SHARE MODE"
	unlocked     = ""
)

// keyed is the values to which a write's WHERE clause confines a unique key.
type keyed struct {
	columns []*catalog.Column
	values  []any
	count   int
	// filtered is set if it has other conditions too.
	filtered bool
}

func (o *Observer) pinnedKey() *keyed {
	for _, key := range append([][]*catalog.Column{o.Table.PrimaryKey}, o.Table.UniqueKeys...) {
		if len(key) == 0 || slices.Contains(key, nil) {
			continue
		}
		pins, ok := o.Table.FixedValues(o.Call.Statement.Write.Where, key, MaxRows)
		var values []any
		for i := 0; ok && i < pins.Count*len(key); i++ {
			operand := pins.Operand(i/len(key), i%len(key))
			values, ok = append(values, operand.Value(o.Call.Args)), operand.Kind != sqltext.Null
		}
		if ok {
			return &keyed{key, values, pins.Count, len(pins.Conditions) < len(o.Call.Statement.Write.Where)}
		}
	}
	return nil
}

// readAround follows an UPDATE or DELETE. Under READ COMMITTED such a write keeps
// no lock on a row that fails its other conditions, as in optimistic locking,
// whereas a locking read by key would.
func (o *Observer) readAround(ctx context.Context) (Reply, *sighting, error) {
	key := o.pinnedKey()
	if key == nil || !key.filtered || !o.likelyReadsCommitted(ctx) {
		return o.lockThenWrite(ctx, key)
	}
	if o.Call.Statement.Write.Op == sqltext.Update && !slices.ContainsFunc(o.Indexes, o.mayMove) && !o.mayMove(Index{Columns: key.columns}) {
		return o.writeThenRead(ctx, key)
	}
	if o.Call.Statement.Write.Repeatable {
		matching, _, err := o.read(ctx, "", o.where(o.Call.Statement.Write.Where), unlocked)
		if err != nil {
			return Reply{}, nil, err
		} else if len(matching) == key.count {
			return o.lockThenWrite(ctx, key)
		}
	}
	reply, err := o.Call.On(ctx, o.Pool)
	return reply, nil, err
}

// writeThenRead follows an UPDATE that moves no row. At any isolation level a
// transaction sees the rows that it has changed.
func (o *Observer) writeThenRead(ctx context.Context, key *keyed) (Reply, *sighting, error) {
	reply, err := o.Call.On(ctx, o.Pool)
	if err != nil || reply.affected() == 0 {
		return reply, nil, err
	}
	after, ok, err := o.readByKey(ctx, key.columns, key.values, unlocked)
	if !ok || reply.affected() > len(after) {
		return reply, nil, err
	}
	return reply, &sighting{after: after}, nil
}

// lockThenWrite reads the rows before the write, and again after it if they may move.
func (o *Observer) lockThenWrite(ctx context.Context, pinned *keyed) (Reply, *sighting, error) {
	before, complete, err := o.lockAffected(ctx, pinned)
	if err != nil {
		return Reply{}, nil, err
	}
	reply, err := o.Call.On(ctx, o.Pool)
	if err != nil || !complete || reply.affected() > len(before) {
		return reply, nil, err
	}
	if len(before) == 0 || reply.affected() == 0 || !slices.ContainsFunc(o.Indexes, o.mayMove) {
		return reply, &sighting{after: before}, nil
	}
	key := o.Table.PrimaryKey
	if len(key) == 0 {
		return reply, &sighting{after: before, moves: true}, nil
	}
	var values []any
	for _, r := range before {
		for i, c := range key {
			values = append(values, c.Argument(r[i]))
		}
	}
	after, ok, err := o.readByKey(ctx, key, values, shared)
	if !ok || len(after) != len(before) {
		return reply, nil, err
	}
	return reply, &sighting{before: before, after: after}, nil
}

// lockAffected returns at least the rows that the write will change, if it can.
func (o *Observer) lockAffected(ctx context.Context, key *keyed) (rows []row, complete bool, err error) {
	w := o.Call.Statement.Write
	if key != nil {
		if rows, complete, err = o.readByKey(ctx, key.columns, key.values, exclusive); complete && len(rows) != key.count {
			complete, err = o.locksGaps(ctx)
		}
		return rows, complete, err
	}
	if !w.Repeatable || w.Limited {
		return nil, false, nil
	}
	if complete, err = o.locksGaps(ctx); !complete {
		return nil, false, err
	}
	// Like the write, need every column: else a scan of some covering index would lock every row.
	b := &sqltext.Builder{Dialect: o.Session.Dialect}
	o.selectors(b.Text("SELECT "), w.Alias).Text(",0")
	for _, c := range o.Table.Columns {
		b.Text(" AND ").Names(c.Name).Text(" IS NULL")
	}
	return o.rowsOf(ctx, b.Text(" FROM ").Fragment(w.From, o.Call.Args).Text(" WHERE ").All(w.Where, o.Call.Args).Text(limit, exclusive))
}

// readByKey reads the rows with the given values of a unique key. Left to itself,
// MySQL scans a small table for a list of values, and so locks every row.
func (o *Observer) readByKey(ctx context.Context, key []*catalog.Column, values []any, lock string) (rows []row, ok bool, err error) {
	names := catalog.Names(key)
	if slices.Equal(key, o.Table.PrimaryKey) {
		return o.read(ctx, byPrimaryKey, func(b *sqltext.Builder) { b.In(names, values) }, lock)
	}
	b, open := &sqltext.Builder{Dialect: o.Session.Dialect}, "("
	for tuple := range slices.Chunk(values, len(key)) {
		o.selectFrom(b.Text(open)).Text(" WHERE ").In(names, tuple).Text(lock, ")")
		open = " UNION ALL ("
	}
	rows, ok, err = o.rowsOf(ctx, b)
	// Two values may find one row.
	seen := make(map[string]bool, len(rows))
	return slices.DeleteFunc(rows, func(r row) (repeated bool) {
		text := fmt.Sprintf("%#v", r)
		repeated, seen[text] = seen[text], true
		return repeated
	}), ok, err
}

// locksGaps reports whether a locking read keeps other rows from coming to match.
func (o *Observer) locksGaps(ctx context.Context) (bool, error) {
	if o.Isolation != sql.LevelDefault {
		return o.Isolation >= sql.LevelRepeatableRead, nil
	}
	variable := "@@transaction_isolation"
	if o.Session.MariaDB {
		variable = "@@tx_isolation"
	}
	var locks bool
	err := o.Tx.QueryRowContext(ctx, "SELECT "+variable+" NOT LIKE 'READ-%'").Scan(&locks)
	return locks, err
}

// likelyReadsCommitted reports whether a write keeps no lock on rows that it passes over.
func (o *Observer) likelyReadsCommitted(ctx context.Context) bool {
	locks, err := o.locksGaps(ctx)
	return err == nil && !locks // the write will meet the error too
}
