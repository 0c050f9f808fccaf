package read

import (
	"context"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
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

// readsClock reports whether the server may take value for "now" or the like.
func (p *plan) readsClock(value driver.Value) bool {
	text, ok := value.(string)
	return ok && p.dialect.Server == sqltext.Postgres && sqltext.IsRelativeTime(text)
}

// ask returns the digest of a question with its arguments.
func (p *plan) ask(asked *question, q *Query) (digest guard.Digest, err error) {
	if len(asked.params) == 0 && q.TTL == 0 {
		return asked.digest, nil
	}
	// A query that wants a short life must not get an entry that has had a long one.
	text := binary.AppendVarint(append(make([]byte, 0, 128), asked.digest[:]...), int64(q.TTL))
	for _, param := range asked.params {
		arg := q.Args[param]
		value, ok := catalog.DriverValue(arg)
		if !ok {
			return digest, reason.Argument
		}
		if p.readsClock(value) {
			return digest, reason.Volatile
		}
		text = appendValue(text, value)
		switch arg.(type) {
		case time.Time, *time.Time, driver.Valuer:
		case fmt.Stringer, float32, *float32:
			// Drivers may send these differently from an equal value of a plain type.
			text = append(append(text, reflect.TypeOf(arg).String()...), 0)
		}
	}
	return guard.NewDigest(text), nil
}

// guardOf returns the guard of one tuple that the query fixes, and appends its values to text.
func (p *plan) guardOf(ctx context.Context, q *Query, tuple int, text []byte) (g guard.Guard, _ []byte, ok bool) {
	folded := q.scratch[:0]
	for i, column := range p.index.Columns {
		operand := p.fixed.Operand(tuple, i)
		value, ok := catalog.DriverValue(operand.Value(q.Args))
		if ok {
			folded, ok = column.AppendEqualityKey(ctx, q.Primary, folded, value)
		}
		if !ok || !column.Distinguishes() && p.readsClock(value) {
			return g, text, false
		}
		// "IS NULL" and "= NULL" are different questions.
		if operand.Kind != sqltext.Null {
			text = appendValue(text, column.Canonical(value))
		} else {
			text = append(text, '-')
		}
	}
	return p.guards.Value(folded), text, true
}
