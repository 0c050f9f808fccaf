package rowset

import (
	"reflect"
	"strconv"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Kind is a type that [Reader.Into] can set.
type Kind uint8

// Other is the Kind of all the types that it cannot.
const (
	Other Kind = iota
	intKind
	uintKind
	float32Kind
	float64Kind
	boolKind
	stringKind
	bytesKind
	timeKind
)

// KindOf returns the Kind of a type.
func KindOf(t reflect.Type) Kind {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		return timeKind
	case t == reflect.TypeFor[[]byte]():
		return bytesKind
	case t == reflect.TypeFor[bool]():
		return boolKind
	case t.Kind() == reflect.String:
		return stringKind
	case t.Kind() == reflect.Float32:
		return float32Kind
	case t.Kind() == reflect.Float64:
		return float64Kind
	case zero.CanInt():
		return intKind
	case zero.CanUint() && t.Kind() != reflect.Uintptr:
		return uintKind
	}
	return Other
}

// Into reads the next value into dest. It fails, leaving dest alone, unless the conversion is a plain one.
func (r *Reader) Into(k Kind, dest reflect.Value) (ok bool) {
	switch code := r.peek(); {
	case k == intKind && isInt(code):
		n := r.Int()
		if dest.OverflowInt(n) {
			return false
		}
		dest.SetInt(n)
	case k == stringKind && isText(code):
		dest.SetString(r.text())
	case k == timeKind && isTime(code):
		t, _ := reflect.TypeAssert[*time.Time](dest.Addr())
		*t = r.time()
	case k == uintKind && isInt(code):
		n := r.Int()
		if n < 0 || dest.OverflowUint(uint64(n)) {
			return false
		}
		dest.SetUint(uint64(n))
	case k == boolKind && (code == msgpcode.True || code == msgpcode.False || code <= 1):
		r.at++
		dest.SetBool(code == msgpcode.True || code == 1)
	case k == bytesKind && isText(code):
		dest.SetBytes([]byte(r.Span()))
	case k == float64Kind && code == msgpcode.Double:
		dest.SetFloat(r.float64())
	case k == float32Kind && code == msgpcode.Float:
		dest.SetFloat(float64(r.float32()))
	case (k == float64Kind || k == float32Kind) && isText(code):
		f, err := strconv.ParseFloat(r.Span(), dest.Type().Bits())
		if err != nil {
			return false
		}
		dest.SetFloat(f)
	default:
		return false
	}
	return true
}

// AtNull reports whether the next value is NULL.
func (r *Reader) AtNull() bool { return r.peek() == msgpcode.Nil }

// SkipNull passes over the NULL that AtNull has found.
func (r *Reader) SkipNull() { r.at++ }
