package change

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
)

// Index is a line of a claim, with its columns in the order of its name.
type Index struct {
	Name    string
	Kind    control.Kind
	Columns []*catalog.Column
}

// Indexes returns those of the named indexes whose columns the table has.
func Indexes(t *catalog.Table, names []string) []Index {
	var indexes []Index
	for _, name := range names {
		kind, spelled, ok := control.ParseLine(name)
		columns, found := t.Lookup(spelled)
		isOtherKey := kind == control.Rows && !sameColumns(columns, t.PrimaryKey)
		if ok && found && len(columns) > 0 && !isOtherKey {
			indexes = append(indexes, Index{Name: name, Kind: kind, Columns: columns})
		}
	}
	return indexes
}

// NeedsOldValues reports whether the value that a row leaves must be known. A list ends with the key of that row.
func (ix Index) NeedsOldValues() bool { return ix.Kind != control.List }

// Rows is some changed rows of one table, as the database stores them.
type Rows struct {
	// Columns says what each row holds, in order.
	Columns []*catalog.Column
	// Before holds the rows as they were, and After as they are. An insert has only
	// After, and a delete only Before. The two lists need not be in the same order.
	Before, After [][]driver.Value
}

// FromRows returns the change that rows make to a table. An index counts as changed whole if
// the rows lack one of its columns, hold a value that cannot be folded, or exceed [MaxRows].
// q is used only to ask the server how a collation compares text, and need not be a transaction.
func FromRows(ctx context.Context, q catalog.Querier, t *catalog.Table, indexes []Index, rows Rows) *Table {
	changed := &Table{Table: t, Indexes: map[string]*Values{}, rows: max(len(rows.Before), len(rows.After))}
	if changed.rows > MaxRows {
		return changed
	}
	for _, index := range indexes {
		needed := rows
		if !index.NeedsOldValues() {
			needed.Before = nil
		}
		tuples, ok := needed.tuples(index)
		if !ok {
			continue
		}
		if guards, ok := index.guards(ctx, q, tuples); ok {
			saved := tuples[len(needed.Before)*len(index.Columns):]
			changed.Indexes[index.Name] = &Values{Guards: guards, Saved: saved}
		}
	}
	return changed
}

// tuples returns an index's values in Before and then in After, unless a column is missing.
func (r Rows) tuples(index Index) ([]driver.Value, bool) {
	positions := make([]int, len(index.Columns))
	for i, c := range index.Columns {
		positions[i] = slices.Index(r.Columns, c)
	}
	if slices.Contains(positions, -1) {
		return nil, false
	}
	tuples := make([]driver.Value, 0, (len(r.Before)+len(r.After))*len(positions))
	for _, row := range slices.Concat(r.Before, r.After) {
		for _, at := range positions {
			tuples = append(tuples, row[at])
		}
	}
	return tuples, true
}

// guards returns the guards of some values, given tuple after tuple, unless one cannot be folded.
func (ix Index) guards(ctx context.Context, q catalog.Querier, tuples []driver.Value) ([]guard.Guard, bool) {
	guards := make([]guard.Guard, 0, len(tuples)/len(ix.Columns))
	index := guard.NewIndex(ix.Name)
	folded := make([]byte, 0, 64)
	for tuple := range slices.Chunk(tuples, len(ix.Columns)) {
		folded = folded[:0]
		for i, column := range ix.Columns {
			var ok bool
			folded, ok = column.AppendEqualityKey(ctx, q, folded, tuple[i])
			if !ok {
				return nil, false
			}
		}
		guards = append(guards, index.Value(folded))
	}
	return guards, true
}

// Spare notes which PostgreSQL transaction was the last to change a row, given its primary key
// as stored. If that transaction has written the row through, its entry is then left in place.
func (t *Table) Spare(ctx context.Context, q catalog.Querier, indexes []Index, key []driver.Value, xid uint32) {
	row := Rows{Columns: t.Table.PrimaryKey, After: [][]driver.Value{key}}
	for _, index := range indexes {
		tuple, known := row.tuples(index)
		if index.Kind != control.Rows || !known {
			continue
		}
		if guards, ok := index.guards(ctx, q, tuple); ok {
			if t.Spared == nil {
				t.Spared = map[guard.Guard]string{}
			}
			t.Spared[guards[0]] = guard.TokenOf(xid)
		}
	}
}
