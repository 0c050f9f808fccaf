package rowset

import (
	"encoding/binary"
	"reflect"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Cell is one encoded value of a row. Its methods allocate nothing, and fail for a value of another type.
type Cell string

// Cells fills cells with the row's first values. It fails if the row has fewer.
func (row Row) Cells(cells []Cell) (ok bool) {
	r := Reader{data: row.Data}
	for i := range cells {
		start := r.at
		r.skip()
		cells[i] = Cell(row.Data[start:r.at])
	}
	return r.Err == nil
}

func (r *Reader) skip() {
	switch code := r.peek(); {
	case isInt(code):
		r.Int()
	case isText(code):
		r.Span()
	case code == msgpcode.True, code == msgpcode.False:
		r.at++
	case code == msgpcode.Double:
		r.number(8)
	case code == msgpcode.Float:
		r.number(4)
	default:
		for n := r.Length(); n > 0 && r.Err == nil; n-- {
			r.skip()
		}
	}
}

func (c Cell) reader() Reader { return Reader{data: string(c)} }

// IsNull reports whether the value is NULL.
func (c Cell) IsNull() bool { return c[0] == msgpcode.Nil }

// Bool returns a bool.
func (c Cell) Bool() (value, ok bool) {
	return c[0] == msgpcode.True, c[0] == msgpcode.True || c[0] == msgpcode.False
}

// Int returns an int64.
func (c Cell) Int() (int64, bool) {
	r := c.reader()
	n := r.Int()
	return n, r.Err == nil
}

// Uint returns a uint64.
func (c Cell) Uint() (uint64, bool) {
	if c[0] != msgpcode.FixedArrayLow+unsigned {
		return 0, false
	}
	n, ok := c[1:].Int()
	return uint64(n), ok
}

// Text returns a string, or the contents of a byte slice that is not nil.
func (c Cell) Text() (string, bool) {
	r := c.reader()
	text := r.Span()
	return text, r.Err == nil
}

// IsBytes reports whether the value is a byte slice that is not nil.
func (c Cell) IsBytes() bool { return msgpcode.IsBin(c[0]) }

// Unix returns a time as whole seconds since 1970.
func (c Cell) Unix() (int64, bool) {
	if !isTime(c[0]) {
		return 0, false
	}
	return c[1:].Int()
}

// NamesOf returns the [Header.Names] of a result with these columns.
func NamesOf(columns, tableColumns []string) string {
	if slices.Equal(columns, tableColumns) {
		return ""
	}
	return strings.Join(columns, "\x00") + "\x00"
}

// Project keeps only the columns at some positions, which then have the given [Header.Names].
// It fails if a row is malformed.
func (r *Result) Project(positions []int, names string) (ok bool) {
	const usualWidth = 32
	width := slices.Max(positions) + 1
	if width > len(r.Types) {
		return false
	}
	cells := slices.Grow(make([]Cell, 0, usualWidth), width)[:width]
	// All rows share one buffer. What has been cut from it stays valid when it grows.
	var buffer strings.Builder
	for i, row := range r.Rows {
		if ok := row.Cells(cells); !ok {
			return false
		}
		r.Rows[i].Memo = nil // it is of the whole row
		if len(positions) == 1 {
			r.Rows[i].Data = string(cells[positions[0]])
			continue
		}
		start := buffer.Len()
		for _, at := range positions {
			buffer.WriteString(string(cells[at]))
		}
		r.Rows[i].Data = buffer.String()[start:]
	}
	types := make([]byte, 0, usualWidth)
	for _, at := range positions {
		types = append(types, r.Types[at])
	}
	r.Header = Header{Names: names, Types: string(types)}
	return true
}

var countTypes = string([]byte{byte(slices.Index(scanTypes, reflect.TypeFor[int64]()))})

// Count replaces the rows by one that holds their number, under the given [Header.Names].
func (r *Result) Count(names string) {
	count := binary.BigEndian.AppendUint64([]byte{msgpcode.Int64}, uint64(len(r.Rows)))
	r.Header = Header{Names: names, Types: countTypes}
	r.Rows = append(r.Rows[:0], Row{Data: string(count)})
}
