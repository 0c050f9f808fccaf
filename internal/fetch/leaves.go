package fetch

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/rowset"
)

// scalarCoder codes the types that a driver value can stand for.
func scalarCoder(t reflect.Type) (coder, bool) {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		return via(func(v reflect.Value) time.Time { return v.Interface().(time.Time) },
			func(v reflect.Value, at time.Time) { v.Set(reflect.ValueOf(at)) }), true
	case t.Kind() == reflect.Slice && t.Elem() == reflect.TypeFor[byte]():
		return via(reflect.Value.Bytes, reflect.Value.SetBytes), true
	case t.Kind() == reflect.Bool:
		return via(reflect.Value.Bool, reflect.Value.SetBool), true
	case t.Kind() == reflect.String:
		return via(reflect.Value.String, reflect.Value.SetString), true
	case zero.CanInt():
		return via(reflect.Value.Int, reflect.Value.SetInt), true
	case zero.CanUint():
		return via(reflect.Value.Uint, reflect.Value.SetUint), true
	case zero.CanFloat():
		return via(reflect.Value.Float, reflect.Value.SetFloat), true
	}
	return coder{}, false
}

func via[T any](get func(reflect.Value) T, set func(reflect.Value, T)) coder {
	return coder{
		func(e *encoder, v reflect.Value) error { return rowset.EncodeValue(e.Encoder, get(v)) },
		func(r *rowset.Reader, v reflect.Value) {
			if value, ok := r.Value().(T); ok {
				set(v, value)
			} else {
				r.Err = rowset.ErrCorrupt
			}
		},
	}
}

type binaryCoded interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// marshalingCoder codes a type with hidden state, such as a decimal, through
// its own methods. Each value is checked to come back equal.
func marshalingCoder(t reflect.Type) (coder, bool) {
	return coder{
		func(e *encoder, v reflect.Value) error {
			if v.IsZero() {
				return e.EncodeNil()
			}
			original, again := reflect.New(t), reflect.New(t)
			original.Elem().Set(v)
			data, err := original.Interface().(binaryCoded).MarshalBinary()
			if err == nil {
				err = again.Interface().(binaryCoded).UnmarshalBinary(slices.Clone(data))
			}
			if err != nil || !equal(original, again) {
				return fmt.Errorf("a %s does not come back equal from its MarshalBinary", t)
			}
			return e.EncodeString(string(data))
		},
		func(r *rowset.Reader, v reflect.Value) {
			data, ok := r.Value().(string)
			if ok && v.Addr().Interface().(binaryCoded).UnmarshalBinary([]byte(data)) != nil {
				r.Err = rowset.ErrCorrupt
			}
		},
	}, reflect.PointerTo(t).Implements(reflect.TypeFor[binaryCoded]())
}

// equal compares two pointers' values, by their Equal method if they have one.
func equal(a, b reflect.Value) bool {
	signature := reflect.FuncOf([]reflect.Type{a.Type().Elem()}, []reflect.Type{reflect.TypeFor[bool]()}, false)
	if method := a.MethodByName("Equal"); method.IsValid() && method.Type() == signature {
		return method.Call([]reflect.Value{b.Elem()})[0].Bool()
	}
	return reflect.DeepEqual(a.Interface(), b.Interface())
}

// dynamicTypes lists what an "any" may hold: all that GORM and JSON put into maps.
var dynamicTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[string](), reflect.TypeFor[[]byte](), reflect.TypeFor[time.Time](),
	reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[int16](),
	reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint](), reflect.TypeFor[uint8](), reflect.TypeFor[uint16](),
	reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[float32](), reflect.TypeFor[float64](),
	reflect.TypeFor[[]string](), reflect.TypeFor[[]any](), reflect.TypeFor[map[string]any](),
}

func (c *compiler) interfaceCoder(t reflect.Type, path string) (coder, error) {
	if t.NumMethod() > 0 {
		return coder{}, fmt.Errorf("%s is an interface", path)
	}
	coders := make([]*coder, len(dynamicTypes))
	for i, dynamic := range dynamicTypes {
		coders[i], _ = c.compile(dynamic, "") // none of them is refused
	}
	return coder{
		func(e *encoder, v reflect.Value) error {
			if v.IsNil() {
				return e.EncodeNil()
			}
			i := slices.Index(dynamicTypes, v.Elem().Type())
			if i < 0 {
				return fmt.Errorf("%s holds a %s; give it that type", path, v.Elem().Type())
			}
			return e.nested(i, func() error { return coders[i].encode(e, v.Elem()) })
		},
		func(r *rowset.Reader, v reflect.Value) {
			if i := r.Length(); 0 <= i && i < len(coders) {
				held := reflect.New(dynamicTypes[i]).Elem()
				coders[i].decode(r, held)
				v.Set(held)
			}
		},
	}, nil
}
