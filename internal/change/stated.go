package change

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"
	"unicode"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// A write is stated if its text and arguments tell all that it changes, as those of
// an update by key or a plain insert do. No SQL is added to learn its rows.

// Stated returns the most that the write changes, or nil unless it is stated. It does not run the write.
func (o *Observer) Stated(ctx context.Context) *Table { return newWrite(o).stated(ctx) }

func (w *write) stated(ctx context.Context) *Table {
	if len(w.followed) > 0 && !w.isUnderstood() {
		return nil
	}
	t := w.wholeTable()
	t.Shape = w.Call.Statement.Shape
	t.Indexes = make(map[string]*Values, len(w.followed))
	for _, index := range w.followed {
		values := w.statedValues(ctx, index)
		if values == nil {
			return nil
		}
		t.Indexes[index.Name] = values
		t.rows = max(t.rows, len(values.Guards))
	}
	return t
}

// statedValues returns nil unless the changed values of an index are stated.
func (w *write) statedValues(ctx context.Context, index Index) *Values {
	switch moves := w.mayMove(index); {
	case w.sql.Op == sqltext.Insert:
		return w.insertedValues(ctx, index)
	case index.Kind == control.List && moves:
		return w.assignedValues(ctx, index)
	case index.Kind == control.List:
		return new(Values)
	case moves:
		return nil
	}
	values, ok := index.pinned(ctx, w.Tx, w.Table, w.Call)
	if !ok {
		return nil
	}
	if w.sql.Op == sqltext.Delete {
		values.Saved = nil
	}
	return values
}

func (w *write) insertedValues(ctx context.Context, index Index) *Values {
	// Even "ON DUPLICATE KEY UPDATE id = id", which assigns nothing, sets off the update triggers.
	mayRewrite := w.sql.OnConflict && w.Session.Dialect.Server == sqltext.MySQL && w.Table.Rewrites
	if len(w.sql.Assigned) > 0 || mayRewrite {
		return nil // an upsert may change any row that it meets
	}
	var operands []sqltext.Operand
	for row := range min(w.insertedRows(), MaxRows+1) {
		for _, c := range index.Columns {
			var operand sqltext.Operand
			if at := w.insertedAt(c); at >= 0 {
				operand = w.sql.Values[row*len(w.sql.Columns)+at]
			}
			operands = append(operands, operand)
		}
	}
	values := w.givenValues(ctx, index, operands)
	if values == nil && index.Kind == control.Rows {
		return &Values{Guards: []guard.Guard{guard.NewIndex(index.Name).NewKeys()}}
	}
	return values
}

func (w *write) assignedValues(ctx context.Context, index Index) *Values {
	operands := make([]sqltext.Operand, len(index.Columns))
	for i, c := range index.Columns {
		isColumn := func(name string) bool { return w.Table.Column(name) == c }
		at := slices.IndexFunc(w.sql.Assigned, isColumn)
		// On MySQL a column may be assigned twice.
		if at >= 0 && !slices.ContainsFunc(w.sql.Assigned[at+1:], isColumn) {
			operands[i] = w.sql.Given[w.sql.Assigned[at]]
		}
	}
	return w.givenValues(ctx, index, operands)
}

// givenValues returns the values that a write gives an index, tuple after
// tuple. It returns nil unless the database will surely store just those.
func (w *write) givenValues(ctx context.Context, index Index, operands []sqltext.Operand) *Values {
	if !w.SeesTriggers || w.sql.Ignore || len(operands) == 0 || len(operands) > MaxRows*len(index.Columns) {
		return nil
	}
	for _, c := range index.Columns {
		if c.Distinguishes() && !w.Session.StoresAsGiven(w.Table, c, w.sql.Op) {
			return nil
		}
	}
	tuples := make([]driver.Value, len(operands))
	for i, operand := range operands {
		c := index.Columns[i%len(index.Columns)]
		value, ok := catalog.DriverValue(operand.Value(w.Call.Args))
		if c.Distinguishes() && (!ok || !operand.IsValue() || w.generates(c, operand) || w.mayCut(value)) {
			return nil
		}
		tuples[i] = value
	}
	guards, ok := index.guards(ctx, w.Tx, tuples)
	if !ok {
		return nil
	}
	return &Values{Guards: guards, Saved: tuples}
}

// mayCut reports whether a value may be stored without its end. Even in strict mode MySQL drops
// white space that does not fit, and only plain spaces make no difference to a guard.
func (w *write) mayCut(value driver.Value) bool {
	if w.Session.Dialect.Server != sqltext.MySQL {
		return false
	}
	text, _ := value.(string)
	if bytes, ok := value.([]byte); ok {
		text = string(bytes)
	}
	return strings.TrimRightFunc(text, unicode.IsSpace) != strings.TrimRight(text, " ")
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
