package change

import (
	"database/sql/driver"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// write is an Observer at work. This file holds what its statement tells without asking the server.
type write struct {
	*Observer
	server server
	sql    *sqltext.Write
	// followed lists the indexes whose values can be learnt.
	followed []Index
	// columns is what is read of each row: the primary key, then the other columns of followed.
	columns []*catalog.Column
	// added counts the statements that are sent beside the write.
	added int
}

func newWrite(o *Observer) *write {
	w := &write{
		Observer: o,
		server:   servers[o.Session.Dialect.Server],
		sql:      o.Call.Statement.Write,
		followed: o.Indexes,
		columns:  slices.Clone(o.Table.PrimaryKey),
	}
	if len(o.Retouched) > 0 {
		w.followed = slices.DeleteFunc(slices.Clone(o.Indexes), w.isRetouched)
	}
	for _, index := range w.followed {
		for _, c := range index.Columns {
			if !slices.Contains(w.columns, c) {
				w.columns = append(w.columns, c)
			}
		}
	}
	return w
}

// isRetouched reports whether a trigger may change the index after the statement has shown its rows.
func (w *write) isRetouched(index Index) bool {
	return slices.ContainsFunc(index.Columns, func(c *catalog.Column) bool {
		return c.Derived || w.Table.Includes(w.Retouched, c)
	})
}

// isUnderstood reports whether it is possible, and of use, to learn the write's rows.
func (w *write) isUnderstood() bool {
	if len(w.followed) == 0 || w.Table.Coarse || w.Call.Statement.Params != len(w.Call.Args) {
		return false
	}
	return w.sql.Op == sqltext.Insert || w.sql.Where != nil
}

// mayMove reports whether the write can change an existing row's value of the index.
func (w *write) mayMove(index Index) bool {
	return len(w.sql.Assigned) > 0 && slices.ContainsFunc(index.Columns, func(c *catalog.Column) bool {
		// An upsert's rows are told apart by primary key, which triggers leave alone.
		if w.sql.Op == sqltext.Insert && slices.Contains(w.Table.PrimaryKey, c) {
			return w.Table.Includes(w.sql.Assigned, c)
		}
		return w.Table.MayChange(c, w.sql.Assigned)
	})
}

func (w *write) mayMoveAny() bool { return slices.ContainsFunc(w.followed, w.mayMove) }

// leavesValue reports whether a row may leave a value that must be known.
func (w *write) leavesValue(index Index) bool { return index.NeedsOldValues() && w.mayMove(index) }

func (w *write) needsOldValues() bool { return slices.ContainsFunc(w.followed, w.leavesValue) }

// keyed is some values of a unique key, tuple after tuple.
type keyed struct {
	columns []*catalog.Column
	values  []any
	// filtered is set if they come from a WHERE clause that has other conditions too.
	filtered bool
}

func (k *keyed) count() int { return len(k.values) / len(k.columns) }

// uniqueKeys returns the primary key, and then the others. A key may be empty, or hold nil for an expression.
func (w *write) uniqueKeys() [][]*catalog.Column {
	return append([][]*catalog.Column{w.Table.PrimaryKey}, w.Table.UniqueKeys...)
}

// pinnedKey returns the values to which the WHERE clause confines a unique key, or nil.
func (w *write) pinnedKey() *keyed {
	for _, columns := range w.uniqueKeys() {
		if key := w.pinnedValues(columns); key != nil {
			return key
		}
	}
	return nil
}

func (w *write) pinnedValues(columns []*catalog.Column) *keyed {
	if len(columns) == 0 || slices.Contains(columns, nil) {
		return nil
	}
	pins, ok := w.Table.FixedValues(w.sql.Where, columns, MaxRows)
	if !ok {
		return nil
	}
	key := &keyed{columns: columns, filtered: len(pins.Conditions) < len(w.sql.Where)}
	for tuple := range pins.Count {
		for column := range columns {
			operand := pins.Operand(tuple, column)
			if operand.Kind == sqltext.Null {
				return nil // any number of rows may have it
			}
			key.values = append(key.values, operand.Value(w.Call.Args))
		}
	}
	return key
}

// suppliedValues returns an INSERT's values for a key, or nil unless every row is stored under the one that it gives.
func (w *write) suppliedValues(columns []*catalog.Column) *keyed {
	if len(columns) == 0 || len(w.sql.Values) == 0 || w.insertedRows() > MaxRows {
		return nil
	}
	positions := make([]int, len(columns))
	for i, c := range columns {
		positions[i] = w.insertedAt(c)
		if positions[i] < 0 || w.Table.Stamps(c) {
			return nil
		}
	}
	key := &keyed{columns: columns}
	for tuple := range slices.Chunk(w.sql.Values, len(w.sql.Columns)) {
		for i, c := range columns {
			operand := tuple[positions[i]]
			isValue := operand.Kind == sqltext.Argument || operand.Kind == sqltext.Literal
			if !isValue || w.generates(c, operand) {
				return nil
			}
			key.values = append(key.values, operand.Value(w.Call.Args))
		}
	}
	return key
}

// insertedRows returns how many rows an INSERT lists.
func (w *write) insertedRows() int { return len(w.sql.Values) / max(len(w.sql.Columns), 1) }

// insertedAt returns where an INSERT lists a column, or -1.
func (w *write) insertedAt(c *catalog.Column) int {
	return slices.IndexFunc(w.sql.Columns, func(name string) bool { return c != nil && w.Table.Column(name) == c })
}

// generates reports whether inserting the operand makes the database pick the column's value.
func (w *write) generates(c *catalog.Column, operand sqltext.Operand) bool {
	if !c.AutoIncrement || operand.Kind == sqltext.Expression {
		return false
	}
	value, ok := catalog.DriverValue(operand.Value(w.Call.Args))
	if !ok {
		return false
	}
	return value == nil || c.Canonical(value) == driver.Value(int64(0)) && w.zeroGenerates()
}

func (w *write) zeroGenerates() bool {
	return w.Session.Dialect.Server == sqltext.MySQL && !strings.Contains(w.Session.Settings, "NO_AUTO_VALUE_ON_ZERO")
}

// generatesKey reports whether the database picks the primary key of every inserted row.
func (w *write) generatesKey() bool {
	key := w.Table.PrimaryKey
	if len(w.sql.Values) == 0 || len(key) != 1 || !key[0].AutoIncrement || w.Table.Stamps(key[0]) {
		return false
	}
	at := w.insertedAt(key[0])
	if at < 0 {
		return true
	}
	for tuple := range slices.Chunk(w.sql.Values, len(w.sql.Columns)) {
		if !w.generates(key[0], tuple[at]) {
			return false
		}
	}
	return true
}
