package read

import (
	"context"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// appendValue appends a value from catalog.DriverValue, such that no two values look alike.
func appendValue(dst []byte, value driver.Value) []byte {
	switch v := value.(type) {
	case int64:
		return binary.AppendVarint(append(dst, 'i'), v)
	case uint64:
		return binary.AppendUvarint(append(dst, 'u'), v)
	case float64:
		return binary.AppendUvarint(append(dst, 'f'), math.Float64bits(v))
	case bool:
		if v {
			return append(dst, '1')
		}
		return append(dst, '0')
	case string:
		return append(binary.AppendUvarint(append(dst, 's'), uint64(len(v))), v...)
	case []byte:
		if v != nil {
			return append(binary.AppendUvarint(append(dst, 'b'), uint64(len(v))), v...)
		}
	case time.Time:
		// Some drivers send the zone, or the wall clock alone.
		return append(v.AppendFormat(append(dst, 't'), time.RFC3339Nano+" MST"), 0)
	}
	return append(dst, 'n')
}

// saysNow reports whether a server that expects a time may take arg for "now" or the like.
func saysNow(arg any) bool {
	value, ok := catalog.DriverValue(arg)
	if !ok {
		elements, _ := catalog.SliceValues(arg)
		return slices.ContainsFunc(elements, saysNow)
	}
	switch v := value.(type) {
	case string:
		return sqltext.IsRelativeTime(v)
	case []byte:
		return sqltext.IsRelativeTime(string(v))
	}
	return false
}

// appendArgument appends an argument that is no value of the index, unless drivers may differ on it.
func appendArgument(dst []byte, arg any) (_ []byte, ok bool) {
	value, ok := catalog.DriverValue(arg)
	if !ok {
		return appendSlice(dst, arg)
	}
	dst = appendValue(dst, value)
	switch arg.(type) {
	case time.Time, *time.Time, driver.Valuer:
	case fmt.Stringer, float32, *float32:
		// Drivers may send these differently from an equal value of a plain type.
		dst = append(append(dst, reflect.TypeOf(arg).String()...), 0)
	}
	return dst, true
}

func appendSlice(dst []byte, arg any) (_ []byte, ok bool) {
	elements, ok := catalog.SliceValues(arg)
	if elements == nil {
		return appendValue(dst, nil), ok
	}
	dst = append(append(append(dst, '['), reflect.TypeOf(arg).String()...), 0)
	for _, element := range elements {
		dst = appendValue(dst, element)
	}
	return append(dst, ']'), true
}

// ask returns the digest of a question with its arguments.
func (p *plan) ask(asked *question, q *Query) (digest guard.Digest, err error) {
	if len(asked.params) == 0 && q.TTL == 0 {
		return asked.digest, nil
	}
	// A query that wants a short life must not get an entry that has had a long one.
	text := binary.AppendVarint(append(make([]byte, 0, 128), asked.digest[:]...), int64(q.TTL))
	for _, param := range asked.params {
		longer, ok := appendArgument(text, q.Args[param])
		if !ok {
			return digest, reason.Argument
		}
		text = longer
	}
	return guard.NewDigest(text), nil
}

// guardOf returns the guard of one tuple that the query fixes, and appends its values to text.
func (r *run) guardOf(ctx context.Context, tuple int, text []byte) (g guard.Guard, _ []byte, ok bool) {
	p, q := r.plan, r.query
	folded := q.scratch[:0]
	for i, column := range p.index.Columns {
		operand := r.fixed.Operand(tuple, i)
		value, ok := column.OperandValue(operand, q.Args)
		if ok {
			folded, ok = column.AppendEqualityKey(ctx, q.Primary, folded, value)
		}
		if !ok {
			return g, text, false
		}
		// "IS NULL" and "= NULL" are different questions.
		if operand.Kind != sqltext.Null {
			text = appendValue(text, column.Canonical(value))
		} else {
			text = append(text, '-')
		}
	}
	return r.grant.Guards.Value(folded), text, true
}
