package change

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// MySQL has no RETURNING, so rows are read beside the write. The reads lock: a
// plain one would see the transaction's snapshot, or fix it early. They go by
// key, so that they lock only what the write does.
const (
	byPrimaryKey = " FORCE INDEX (PRIMARY)"
	exclusive    = " FOR UPDATE"
	shared       = " LOCK IN SHARE MODE"
)

// lockThenWrite reads the rows of an UPDATE or DELETE before it, and again after if they may move.
func (o *Observer) lockThenWrite(ctx context.Context) (Reply, *sighting, error) {
	before, complete, err := o.lockAffected(ctx)
	if err != nil {
		return Reply{}, nil, err
	}
	reply, err := o.On(ctx, o.Pool)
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
func (o *Observer) lockAffected(ctx context.Context) (rows []row, complete bool, err error) {
	w := o.Write
	for _, key := range append([][]*catalog.Column{o.Table.PrimaryKey}, o.Table.UniqueKeys...) {
		if len(key) == 0 || slices.Contains(key, nil) {
			continue
		}
		pins, ok := o.Table.Pin(w.Where, key, MaxRows)
		var values []any
		for i := 0; ok && i < pins.Count*len(key); i++ {
			operand := pins.Operand(i/len(key), i%len(key))
			values, ok = append(values, operand.Value(o.Args)), operand.Kind != sqltext.Null
		}
		if !ok {
			continue
		}
		if rows, ok, err = o.readByKey(ctx, key, values, exclusive); !ok || len(rows) == pins.Count {
			return rows, ok, err
		}
		complete, err = o.locksGaps(ctx)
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
	return o.rowsOf(ctx, b.Text(" FROM ").Fragment(w.From, o.Args).Text(" WHERE ").All(w.Where, o.Args).Text(limit, exclusive))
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

// insertThenRead reads the rows of an INSERT after it. Locking an upsert's rows
// first would deadlock, so their old values stay unknown.
func (o *Observer) insertThenRead(ctx context.Context) (Reply, *sighting, error) {
	reply, err := o.On(ctx, o.Pool)
	w, n := o.Write, reply.affected()
	if err != nil || n <= 0 || len(w.Values) == 0 {
		return reply, nil, err
	}
	tuples := len(w.Values) / len(w.Columns)
	firstID, _ := reply.Result.LastInsertId()
	allNew := !w.OnConflict || tuples == 1 && n == 1 && firstID > 0 || len(o.Table.UniqueKeys) == 0
	var (
		after []row
		ok    bool
	)
	if key, values := o.insertedKey(); o.generatesKey() && allNew && n <= MaxRows {
		tuples = n
		after, ok, err = o.read(ctx, byPrimaryKey, func(b *sqltext.Builder) {
			b.Names(o.Table.PrimaryKey[0].Name).Text(" IN (")
			for i := range n {
				b.Comma(i).Text(strconv.FormatUint(uint64(firstID), 10), "+", strconv.Itoa(i), "*@@auto_increment_increment")
			}
			b.Text(")")
		}, shared)
	} else if key != nil {
		after, ok, err = o.readByKey(ctx, key, values, shared)
	}
	if !ok || len(after) != tuples {
		return reply, nil, err
	}
	// An insert counts as one affected row, and an update as two.
	return reply, &sighting{after: after, moves: (tuples > 1 || n > 1) && (!o.generatesKey() || !allNew)}, nil
}

// insertedKey returns a unique key that finds each row that the INSERT touched, and its values.
// An upsert hits a row through the primary key first, and then through any other.
func (o *Observer) insertedKey() ([]*catalog.Column, []any) {
	keys := [][]*catalog.Column{o.Table.PrimaryKey}
	if !o.Write.OnConflict || len(o.Table.UniqueKeys) == 1 && (o.generatesKey() || len(o.Table.PrimaryKey) == 0) {
		keys = append(keys, o.Table.UniqueKeys...)
	}
	for _, key := range keys {
		if values, ok := o.supplied(key); ok {
			return key, values
		}
	}
	return nil, nil
}
