package change

import (
	"context"
	"strconv"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// insertThenRead reads the rows of an INSERT after it. Locking an upsert's rows
// first would deadlock, so their old values stay unknown.
func (o *Observer) insertThenRead(ctx context.Context) (Reply, *sighting, error) {
	reply, err := o.Call.On(ctx, o.Pool)
	w, n := o.Call.Statement.Write, reply.affected()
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
	if !o.Call.Statement.Write.OnConflict || len(o.Table.UniqueKeys) == 1 && (o.generatesKey() || len(o.Table.PrimaryKey) == 0) {
		keys = append(keys, o.Table.UniqueKeys...)
	}
	for _, key := range keys {
		if values, ok := o.supplied(key); ok {
			return key, values
		}
	}
	return nil, nil
}
