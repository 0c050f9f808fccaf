package computed

import (
	"bytes"
	"database/sql/driver"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/rowset"
)

// Entry is a stored value.
type Entry struct {
	Dependencies []query.Dependency
	// Expires only shortens the life of enclosing values, so a clock that is off does no harm.
	Expires time.Time
	Value   string
}

func (e *Entry) encode() string {
	var buffer bytes.Buffer
	encoder := msgpack.NewEncoder(&buffer)
	put := func(values ...driver.Value) {
		for _, value := range values {
			_ = rowset.EncodeValue(encoder, value) // it takes all of these types
		}
	}
	put(e.Expires.UnixNano(), e.Value, int64(len(e.Dependencies)))
	for _, d := range e.Dependencies {
		put(d.Table, d.Epoch, d.Local, int64(len(d.Tokens)))
		for _, token := range d.Tokens {
			put(token.Key, token.Value)
		}
	}
	return buffer.String()
}

func decode(body string) (e Entry, ok bool) {
	r := rowset.NewReader(body)
	e.Expires, e.Value = time.Unix(0, r.Int()), r.Span()
	for n := r.Int(); n > 0 && r.Err == nil; n-- {
		d := query.Dependency{Table: r.Span(), Epoch: r.Int(), Local: r.Value() == driver.Value(true)}
		for n := r.Int(); n > 0 && r.Err == nil; n-- {
			d.Tokens = append(d.Tokens, guard.Token{Key: r.Span(), Value: r.Span()})
		}
		e.Dependencies = append(e.Dependencies, d)
	}
	return e, r.Err == nil
}
