package change

import (
	"context"
	"strconv"

	"github.com/kasket-go/kasket/internal/catalog"
)

// insertThenRead reads the rows of an INSERT after it. Locking an upsert's rows
// first would deadlock, so their old values stay unknown.
func (m mysql) insertThenRead(ctx context.Context, w *write) (Reply, *sighting, error) {
	reply, err := w.Call.On(ctx, w.Pool)
	listed, affected := w.insertedRows(), reply.affected()
	if err != nil || affected <= 0 || listed == 0 || listed > MaxRows {
		return reply, nil, err
	}
	firstID, _ := reply.Result.LastInsertId()
	// An insert counts as one affected row, and an update as two.
	oneInsert := listed == 1 && affected == 1
	mayConflict := w.sql.OnConflict && len(w.Table.UniqueKeys) > 0
	if w.generatesKey() && affected == listed && (!mayConflict || oneInsert && firstID > 0) {
		after, ok, err := m.readGenerated(ctx, w, uint64(firstID), listed)
		if !ok || len(after) != listed {
			return reply, nil, err
		}
		return reply, &sighting{after: after}, nil
	}
	key := m.insertedKey(w)
	if key == nil || !m.canLookUp(ctx, w, key) {
		return reply, nil, nil
	}
	after, ok, err := m.readByKey(ctx, w, key, shared)
	if !ok || len(after) != listed {
		return reply, nil, err
	}
	return reply, &sighting{after: after, lacksOldValues: !oneInsert}, nil
}

// readGenerated reads the rows that one statement inserted under keys of the server's choice, which are consecutive.
func (m mysql) readGenerated(ctx context.Context, w *write, firstID uint64, count int) ([]row, bool, error) {
	b := w.selectFrom(m.builder(w)).Text(byPrimaryKey, " WHERE ").Names(w.Table.PrimaryKey[0].Name).Text(" IN (")
	for i := range count {
		b.Comma(i).Text(strconv.FormatUint(firstID, 10), "+", strconv.Itoa(i), "*@@auto_increment_increment")
	}
	return w.read(ctx, b.Text(")", limit, shared))
}

// insertedKey returns values of a unique key that find each row that the INSERT touched, or nil.
// An upsert hits a row through the primary key first, and then through any other.
func (mysql) insertedKey(w *write) *keyed {
	keys := w.uniqueKeys()
	oneWayToConflict := len(w.Table.UniqueKeys) == 1 && (w.generatesKey() || len(w.Table.PrimaryKey) == 0)
	if w.sql.OnConflict && !oneWayToConflict {
		keys = keys[:1]
	}
	for _, columns := range keys {
		if key := w.suppliedValues(columns); key != nil {
			return key
		}
	}
	return nil
}

// canLookUp reports whether the key's index finds the values. To compare a
// text column with a number, MySQL scans the table and locks every row.
func (mysql) canLookUp(ctx context.Context, w *write, key *keyed) bool {
	for i, arg := range key.values {
		value, _ := catalog.DriverValue(arg)
		switch value.(type) {
		case int64, uint64, bool:
			if _, fits := key.columns[i%len(key.columns)].AppendEqualityKey(ctx, w.Tx, nil, value); !fits {
				return false
			}
		}
	}
	return true
}
