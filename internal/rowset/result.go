package rowset

import (
	"bytes"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/zeebo/xxh3"
)

// Result is an encoded result. Its strings never change, so readers share them.
type Result struct {
	Header
	Rows []Row
	// Described is passed on to [Values], but is not encoded.
	Described []*sql.ColumnType
}

// Header describes the columns of a result.
type Header struct {
	// Names holds the column names, each followed by a zero byte. It is empty
	// for the table's own columns in order, which saves storing them in each entry.
	Names string
	// Types holds a position in scanTypes for each column.
	Types string
}

// Row is one encoded row.
type Row struct {
	// Key sorts rows by primary key, where that is needed.
	Key  string
	Data string
	// Memo is set for a hot row.
	Memo *Memo
}

// Layout is the columns of a table, in order.
type Layout struct {
	Columns []string
	// ID is the same for tables with the same columns.
	ID uint64
}

// NewLayout returns the Layout of these columns.
func NewLayout(columns []string) Layout {
	return Layout{Columns: columns, ID: xxh3.HashString(strings.Join(columns, "\x00"))}
}

// scanTypes lists what the supported drivers scan into. Entries store positions in it.
var scanTypes = []reflect.Type{
	nil, reflect.TypeFor[any](), reflect.TypeFor[*any](), reflect.TypeFor[bool](), reflect.TypeFor[string](),
	reflect.TypeFor[[]byte](), reflect.TypeFor[sql.RawBytes](), reflect.TypeFor[time.Time](),
	reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint8](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[float32](), reflect.TypeFor[float64](), reflect.TypeFor[sql.NullInt64](),
	reflect.TypeFor[sql.NullFloat64](), reflect.TypeFor[sql.NullString](), reflect.TypeFor[sql.NullTime](),
	reflect.TypeFor[sql.NullBool](), reflect.TypeFor[sql.Null[uint64]](), reflect.TypeFor[int](),
}

// Encode encodes v, a result from a table with the given columns.
func Encode(v *Values, tableColumns []string) (Result, error) {
	r := Result{Rows: make([]Row, len(v.Rows))}
	r.Names = NamesOf(v.Columns, tableColumns)
	types := make([]byte, len(v.Types))
	for i, t := range v.Types {
		position := slices.Index(scanTypes, t)
		if position < 0 {
			return r, fmt.Errorf("cannot encode a %v", t)
		}
		types[i] = byte(position)
	}
	r.Types = string(types)
	var buffer bytes.Buffer
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(&buffer)
	for i, row := range v.Rows {
		buffer.Reset()
		for _, value := range row {
			if err := EncodeValue(encoder, value); err != nil {
				return r, err
			}
		}
		r.Rows[i].Data = buffer.String()
	}
	return r, nil
}

// Columns returns the names of the columns.
func (h Header) Columns(tableColumns []string) []string {
	if h.Names == "" {
		return tableColumns
	}
	return strings.Split(h.Names[:len(h.Names)-1], "\x00")
}

// Decode is the inverse of [Encode].
func (r Result) Decode(tableColumns []string) (*Values, error) {
	width := len(r.Types)
	v := &Values{
		Columns: r.Columns(tableColumns),
		Types:   make([]reflect.Type, width),
		Rows:    make([][]driver.Value, len(r.Rows)),
		Count:   len(r.Rows),
	}
	if len(v.Columns) != width {
		return nil, ErrCorrupt
	}
	if len(r.Described) == width {
		v.Described = r.Described
	}
	for i := range width {
		if int(r.Types[i]) >= len(scanTypes) {
			return nil, ErrCorrupt
		}
		v.Types[i] = scanTypes[r.Types[i]]
	}
	for i, row := range r.Rows {
		if len(row.Data) < width {
			return nil, ErrCorrupt
		}
		reader := NewReader(row.Data)
		v.Rows[i] = make([]driver.Value, width)
		for column := range width {
			v.Rows[i][column] = reader.Value()
		}
		if reader.Err != nil {
			return nil, reader.Err
		}
	}
	return v, nil
}

// Append appends the result as one string, which [Result.Merge] reads.
func (r Result) Append(dst []byte) []byte {
	dst = appendField(appendField(dst, r.Names), r.Types)
	for _, row := range r.Rows {
		dst = appendField(appendField(dst, row.Key), row.Data)
	}
	return dst
}

// Merge adds the rows of an appended result. It fails, changing nothing, if
// that is malformed or has other columns than r.
func (r *Result) Merge(data string) bool {
	var h Header
	h.Names, data, _ = cutField(data)
	h.Types, data, _ = cutField(data)
	if !r.takes(h) {
		return false
	}
	rows := r.Rows
	for data != "" {
		row, ok := Row{}, false
		row.Key, data, _ = cutField(data)
		if row.Data, data, ok = cutField(data); !ok {
			return false
		}
		rows = append(rows, row)
	}
	r.Header, r.Rows = h, rows
	return true
}

// Add is Merge for a result that is split into its rows already.
func (r *Result) Add(h Header, rows []Row) bool {
	if !r.takes(h) {
		return false
	}
	r.Header = h
	r.Rows = append(r.Rows, rows...)
	return true
}

func (r *Result) takes(h Header) bool {
	return h.Types != "" && (r.Types == "" || r.Names == h.Names && len(r.Types) == len(h.Types))
}

func appendField(dst []byte, field string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func cutField(data string) (field, rest string, ok bool) {
	length, n := binary.Uvarint([]byte(data[:min(len(data), binary.MaxVarintLen64)]))
	if n <= 0 || length > uint64(len(data)-n) {
		return "", "", false
	}
	return data[n : n+int(length)], data[n+int(length):], true
}
