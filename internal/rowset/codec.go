package rowset

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// msgpack alone would lose time zones, nil byte slices and the sign of an
// integer's type, so these values are arrays, told apart by their length.
const (
	nilBytes  = iota // []
	unsigned         // [n]
	utcTime          // [seconds, nanoseconds]
	zonedTime        // [seconds, nanoseconds, zone name]; "" is Local
	fixedTime        // [seconds, nanoseconds, zone name, offset]
)

// ErrCorrupt means that the bytes are not what this package encodes.
var ErrCorrupt = errors.New("malformed entry")

// EncodeValue writes a driver value so that [Reader.Value] returns its equal.
func EncodeValue(e *msgpack.Encoder, value driver.Value) error {
	switch v := value.(type) {
	case int64:
		return e.EncodeInt(v)
	case uint64:
		return errors.Join(e.EncodeArrayLen(unsigned), e.EncodeUint(v))
	case []byte:
		if v == nil {
			return e.EncodeArrayLen(nilBytes)
		}
		return e.EncodeBytes(v)
	case time.Time:
		return encodeTime(e, v)
	case nil, bool, string, float32, float64:
		return e.Encode(v)
	}
	return fmt.Errorf("cannot encode a %T", value)
}

func encodeTime(e *msgpack.Encoder, t time.Time) error {
	instant := func(form int) error {
		return errors.Join(e.EncodeArrayLen(form), e.EncodeInt(t.Unix()), e.EncodeInt(int64(t.Nanosecond())))
	}
	switch t.Location() {
	case time.UTC:
		return instant(utcTime)
	case time.Local:
		return errors.Join(instant(zonedTime), e.EncodeString(""))
	}
	abbreviation, offset := t.Zone()
	start, end := t.ZoneBounds()
	name := t.Location().String()
	if name == abbreviation && start.IsZero() && end.IsZero() {
		return errors.Join(instant(fixedTime), e.EncodeString(name), e.EncodeInt(int64(offset)))
	}
	if _, err := zone(name); err != nil {
		return err
	}
	return errors.Join(instant(zonedTime), e.EncodeString(name))
}

// zones remembers time.LoadLocation, which reads a file each time.
var zones sync.Map

func zone(name string) (*time.Location, error) {
	if name == "" {
		return time.Local, nil
	}
	if known, ok := zones.Load(name); ok {
		return known.(*time.Location), nil
	}
	location, err := time.LoadLocation(name)
	if err == nil {
		zones.Store(name, location)
	}
	return location, err
}

// Reader decodes encoded values. After an error, which it keeps in Err, it returns zeros.
type Reader struct {
	*msgpack.Decoder
	Err    error
	source strings.Reader
}

var readers = sync.Pool{New: func() any {
	r := new(Reader)
	r.Decoder = msgpack.NewDecoder(&r.source)
	return r
}}

// NewReader returns a Reader of data, to be given back with Release.
func NewReader(data string) *Reader {
	r := readers.Get().(*Reader)
	r.Err = nil
	r.source.Reset(data)
	return r
}

// Release gives the Reader back.
func (r *Reader) Release() {
	r.source.Reset("")
	readers.Put(r)
}

// Remaining returns the number of bytes left.
func (r *Reader) Remaining() int { return r.source.Len() }

func keep[T any](r *Reader, decode func() (T, error)) T {
	value, err := decode()
	if err != nil {
		r.Err = err
	}
	return value
}

func isInt(code byte) bool {
	return msgpcode.IsFixedNum(code) || msgpcode.Uint8 <= code && code <= msgpcode.Int64
}

func isTime(code byte) bool {
	return msgpcode.FixedArrayLow+utcTime <= code && code <= msgpcode.FixedArrayLow+fixedTime
}

// Value returns the next value. It shares no memory with the encoded data.
func (r *Reader) Value() driver.Value {
	switch code := keep(r, r.PeekCode); {
	case r.Err != nil:
	case isInt(code):
		return keep(r, r.DecodeInt64)
	case isTime(code):
		return r.time()
	case msgpcode.IsBin(code):
		return r.bytes()
	case code == msgpcode.FixedArrayLow+nilBytes:
		keep(r, r.DecodeArrayLen)
		return []byte(nil)
	case code == msgpcode.FixedArrayLow+unsigned:
		keep(r, r.DecodeArrayLen)
		return keep(r, r.DecodeUint64)
	case msgpcode.IsString(code):
		return r.text()
	case code == msgpcode.Nil, code == msgpcode.True, code == msgpcode.False, code == msgpcode.Float, code == msgpcode.Double:
		return keep(r, r.DecodeInterface)
	default:
		r.Err = ErrCorrupt
	}
	return nil
}

// bytes reads a string or byte string, never allocating more than the data holds.
func (r *Reader) bytes() []byte {
	n := keep(r, r.DecodeBytesLen)
	if n < 0 || n > r.Remaining() {
		r.Err = ErrCorrupt
		return nil
	}
	b := make([]byte, n)
	_, _ = r.source.Read(b)
	return b
}

func (r *Reader) text() string { return keep(r, r.DecodeString) }

func (r *Reader) time() time.Time {
	form := keep(r, r.DecodeArrayLen)
	t := time.Unix(keep(r, r.DecodeInt64), keep(r, r.DecodeInt64))
	switch form {
	case utcTime:
		return t.UTC()
	case fixedTime:
		return t.In(time.FixedZone(r.text(), keep(r, r.DecodeInt)))
	}
	location, err := zone(r.text())
	if err != nil {
		r.Err = err
		return time.Time{}
	}
	return t.In(location)
}
