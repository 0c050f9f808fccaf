package catalog

import (
	"database/sql/driver"
	"reflect"
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Fixed is how a WHERE clause fixes the values of some columns.
type Fixed struct {
	// Conditions holds the positions of the conditions that fix them.
	Conditions []int
	// Count is the number of tuples that they allow, counting repeats.
	// An array counts as one value until WithArrays opens it.
	Count int

	// lists has one item for each of Conditions, and places one for each column.
	lists  []valueList
	places []place
}

// valueList is the alternatives of one condition, with width operands for each.
type valueList struct {
	operands []sqltext.Operand
	width    int
	// stride is the number of tuples in a row that share an alternative.
	stride  int
	isArray bool
}

// place is where one column takes its values from.
type place struct{ list, offset int }

// FixedValues returns how where fixes all of columns, to at most limit tuples.
func (t *Table) FixedValues(where []sqltext.Condition, columns []*Column, limit int) (Fixed, bool) {
	f := Fixed{Count: 1}
	for _, column := range columns {
		best, offset := t.narrowestCondition(where, column)
		if best < 0 {
			return f, false
		}
		if !slices.Contains(f.Conditions, best) {
			c := where[best]
			f.Conditions = append(f.Conditions, best)
			f.add(valueList{operands: c.Values, width: len(c.Columns), isArray: c.Array})
		}
		if f.Count > limit {
			return f, false
		}
		f.places = append(f.places, place{slices.Index(f.Conditions, best), offset})
	}
	return f, true
}

func (f *Fixed) add(list valueList) {
	list.stride = f.Count
	f.Count *= len(list.operands) / list.width
	f.lists = append(f.lists, list)
}

// narrowestCondition returns the condition that leaves a column the fewest
// values, or -1, and the column's position in it.
func (t *Table) narrowestCondition(where []sqltext.Condition, column *Column) (best, offset int) {
	best = -1
	for i, c := range where {
		at := slices.IndexFunc(c.Columns, func(name string) bool { return t.Column(name) == column })
		if at < 0 || c.Values[0].Kind == sqltext.SameRow || !column.suitsCasts(&c, at) {
			continue
		}
		if best < 0 || !c.Array && (where[best].Array || len(c.Values) < len(where[best].Values)) {
			best, offset = i, at
		}
	}
	return best, offset
}

// suitsCasts reports whether the condition's casts leave the column to compare values in its own way.
func (c *Column) suitsCasts(condition *sqltext.Condition, offset int) bool {
	suited := map[sqltext.Cast]equality{sqltext.ToInteger: integer, sqltext.ToText: exact, sqltext.ToUUID: uuid}
	for i := offset; condition.Verbatim && i < len(condition.Values); i += len(condition.Columns) {
		if cast := condition.Values[i].Cast; cast != sqltext.NoCast && suited[cast] != c.equality {
			return false
		}
	}
	return true
}

// Operand returns the value of one column in one of the tuples.
func (f *Fixed) Operand(tuple, column int) *sqltext.Operand {
	at := f.places[column]
	list := &f.lists[at.list]
	alternative := tuple
	if len(f.lists) > 1 { // dividing is slow
		alternative = tuple / list.stride % (len(list.operands) / list.width)
	}
	return &list.operands[alternative*list.width+at.offset]
}

// HasArrays reports whether the tuples are unknown until WithArrays is called. They never are for a write.
func (f *Fixed) HasArrays() bool {
	return slices.ContainsFunc(f.lists, func(list valueList) bool { return list.isArray })
}

// WithArrays returns f with the elements of each array in its place. It fails on
// an argument that is no array, or with a Count above limit.
func (f *Fixed) WithArrays(args []any, limit int) (Fixed, bool) {
	opened := Fixed{Conditions: f.Conditions, Count: 1, places: f.places}
	for _, list := range f.lists {
		if list.isArray {
			elements, ok := elementsOf(&list.operands[0], args)
			if !ok {
				return opened, false
			}
			list = valueList{operands: elements, width: 1}
		}
		opened.add(list)
		if opened.Count > limit {
			return opened, false
		}
	}
	return opened, true
}

func elementsOf(array *sqltext.Operand, args []any) (operands []sqltext.Operand, ok bool) {
	arg := array.Value(args)
	elements, ok := SliceValues(arg)
	if !ok {
		// pq.Array and its like give the array's text.
		value, known := DriverValue(arg)
		ok = known && value == nil
		if text, isText := value.(string); isText {
			elements, ok = sqltext.ArrayElements(text)
		}
	}
	if len(elements) == 0 {
		elements = []any{nil} // it matches no row either
	}
	for _, element := range elements {
		operands = append(operands, sqltext.Operand{Kind: sqltext.Literal, Literal: element, Cast: array.Cast})
	}
	return operands, ok
}

// SliceValues returns the [DriverValue] of each element, if arg is a slice that a driver sends as an array.
func SliceValues(arg any) ([]any, bool) {
	slice := reflect.ValueOf(arg)
	// With methods, a type may choose how it is sent.
	if slice.Kind() != reflect.Slice || slice.NumMethod() > 0 || slice.Type().Elem().Kind() == reflect.Uint8 {
		return nil, false
	}
	if slice.IsNil() {
		return nil, true
	}
	values := make([]any, slice.Len())
	for i := range values {
		value, ok := DriverValue(slice.Index(i).Interface())
		if !ok {
			return nil, false
		}
		values[i] = value
	}
	return values, true
}

// OperandValue returns the [DriverValue] that an operand fixes the column to. It fails if a cast may change that.
func (c *Column) OperandValue(operand *sqltext.Operand, args []any) (driver.Value, bool) {
	value, ok := DriverValue(operand.Value(args))
	if !ok || value == nil || operand.Cast == sqltext.NoCast {
		return value, ok
	}
	if operand.Cast == sqltext.ToInteger {
		n, isInteger := c.Canonical(value).(int64)
		return value, isInteger && n >= 0
	}
	_, isText := value.(string)
	return value, isText
}

// TypeOf returns the name of a column's type in lower case, if there is such a column.
func (t *Table) TypeOf(column string) (string, bool) {
	if c := t.Column(column); c != nil {
		return c.typeName, true
	}
	return "", false
}
