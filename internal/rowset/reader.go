package rowset

import (
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// ErrCorrupt means that the bytes are not what this package encodes.
var ErrCorrupt = errors.New("malformed entry")

// Reader decodes what [EncodeValue] wrote, which is a private format made of
// msgpack's codes. It reads a string in place, which is most of a hit's speed:
// msgpack's Decoder goes through an io.Reader byte by byte. After an error,
// which it keeps in Err, it returns zeros.
type Reader struct {
	Err  error
	data string
	at   int
	// private is set if data is a copy, which strings may be cut from.
	private bool
}

// smallRow is the size up to which the strings of a row share one allocation.
const smallRow = 1 << 10

// NewReader returns a Reader whose results share no memory with data.
func NewReader(data string) Reader {
	if len(data) > smallRow {
		return Reader{data: data}
	}
	return Reader{data: strings.Clone(data), private: true}
}

// never is the one code that msgpack does not use.
const never = 0xc1

func (r *Reader) peek() byte {
	if uint(r.at) < uint(len(r.data)) {
		return r.data[r.at]
	}
	return never
}

func (r *Reader) fail() { r.at, r.Err = len(r.data), ErrCorrupt }

func (r *Reader) take(n uint64) string {
	rest := r.data[r.at:]
	if n > uint64(len(rest)) {
		r.fail()
		return ""
	}
	r.at += int(n)
	return rest[:n]
}

// number skips a code, and reads the big-endian number of the given size after it.
func (r *Reader) number(size uint64) uint64 {
	switch part := []byte(r.take(1 + size)); len(part) {
	case 1 + 1:
		return uint64(part[1])
	case 1 + 2:
		return uint64(binary.BigEndian.Uint16(part[1:]))
	case 1 + 4:
		return uint64(binary.BigEndian.Uint32(part[1:]))
	case 1 + 8:
		return binary.BigEndian.Uint64(part[1:])
	}
	return 0
}

func isInt(code byte) bool {
	return msgpcode.IsFixedNum(code) || msgpcode.Uint8 <= code && code <= msgpcode.Int64
}

func isText(code byte) bool { return msgpcode.IsString(code) || msgpcode.IsBin(code) }

func isTime(code byte) bool {
	return msgpcode.FixedArrayLow+utcTime <= code && code <= msgpcode.FixedArrayLow+fixedTime
}

// Int reads an integer.
func (r *Reader) Int() int64 {
	switch code := r.peek(); {
	case msgpcode.IsFixedNum(code):
		r.at++
		return int64(int8(code))
	case msgpcode.Uint8 <= code && code <= msgpcode.Uint64:
		return int64(r.number(1 << (code - msgpcode.Uint8)))
	case msgpcode.Int8 <= code && code <= msgpcode.Int64:
		size := uint64(1) << (code - msgpcode.Int8)
		unused := 64 - 8*size
		return int64(r.number(size)<<unused) >> unused
	}
	r.fail()
	return 0
}

// Span reads a string or byte string without copying it.
func (r *Reader) Span() string {
	switch code := r.peek(); {
	case msgpcode.IsFixedString(code):
		r.at++
		return r.take(uint64(code & msgpcode.FixedStrMask))
	case msgpcode.IsString(code):
		return r.take(r.number(1 << (code - msgpcode.Str8)))
	case msgpcode.IsBin(code):
		return r.take(r.number(1 << (code - msgpcode.Bin8)))
	}
	r.fail()
	return ""
}

func (r *Reader) text() string {
	if r.private {
		return r.Span()
	}
	return strings.Clone(r.Span())
}

func (r *Reader) float32() float32 { return math.Float32frombits(uint32(r.number(4))) }
func (r *Reader) float64() float64 { return math.Float64frombits(r.number(8)) }

// Length reads the length of an array, which is -1 for nil or after an error.
func (r *Reader) Length() int {
	switch code := r.peek(); {
	case code == msgpcode.Nil:
		r.at++
	case msgpcode.IsFixedArray(code):
		r.at++
		return int(code & msgpcode.FixedArrayMask)
	case code == msgpcode.Array16, code == msgpcode.Array32:
		if n := r.number(2 << (code - msgpcode.Array16)); r.Err == nil {
			return int(n)
		}
	default:
		r.fail()
	}
	return -1
}

func (r *Reader) time() time.Time {
	form := r.Length()
	t := time.Unix(r.Int(), r.Int())
	switch form {
	case utcTime:
		return t.UTC()
	case fixedTime:
		return t.In(time.FixedZone(r.text(), int(r.Int())))
	}
	name := r.text()
	if name == "" {
		return t
	}
	location, err := zone(name)
	if err != nil {
		r.fail()
		return time.Time{}
	}
	return t.In(location)
}

// Value returns the next value.
func (r *Reader) Value() driver.Value {
	switch code := r.peek(); {
	case isInt(code):
		return r.Int()
	case msgpcode.IsString(code):
		return r.text()
	case msgpcode.IsBin(code):
		return []byte(r.Span())
	case isTime(code):
		return r.time()
	case code == msgpcode.Double:
		return r.float64()
	case code == msgpcode.Float:
		return r.float32()
	case code == msgpcode.True, code == msgpcode.False:
		r.at++
		return code == msgpcode.True
	}
	switch r.Length() {
	case -1:
	case nilBytes:
		return []byte(nil)
	case unsigned:
		return uint64(r.Int())
	default:
		r.fail()
	}
	return nil
}
