package change

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
)

// Index is an index with its columns, in the order of its name.
type Index struct {
	Name    string
	Columns []*catalog.Column
}

// Indexes returns those of the named indexes whose columns the table has.
func Indexes(t *catalog.Table, names []string) []Index {
	var indexes []Index
	for _, name := range names {
		spelled, ok := control.IndexColumns(name)
		columns, found := t.Lookup(spelled)
		if ok && found && len(columns) > 0 {
			indexes = append(indexes, Index{Name: name, Columns: columns})
		}
	}
	return indexes
}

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
		tuples, ok := rows.tuples(index)
		if !ok {
			continue
		}
		if guards, ok := index.guards(ctx, q, tuples); ok {
			saved := tuples[len(rows.Before)*len(index.Columns):]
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

// pinned returns the values to which a write's WHERE clause confines the index, if it does.
func (ix Index) pinned(ctx context.Context, q catalog.Querier, t *catalog.Table, call *Call) (*Values, bool) {
	pins, ok := t.FixedValues(call.Statement.Write.Where, ix.Columns, MaxRows)
	if !ok {
		return nil, false
	}
	tuples := make([]driver.Value, 0, pins.Count*len(ix.Columns))
	for tuple := range pins.Count {
		for column := range ix.Columns {
			value, ok := catalog.DriverValue(pins.Operand(tuple, column).Value(call.Args))
			if !ok {
				return nil, false
			}
			tuples = append(tuples, value)
		}
	}
	guards, ok := ix.guards(ctx, q, tuples)
	return &Values{Guards: guards, Saved: tuples}, ok
}
