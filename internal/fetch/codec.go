package fetch

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/kasket-go/kasket/internal/rowset"
)

// maxDepth stops at values that contain themselves.
const maxDepth = 200

var errTooDeep = errors.New("it contains itself, or is nested too deeply")

// Codec encodes the values of one type so that what is decoded equals what was
// encoded. msgpack's own reflection would silently drop unexported fields, time
// zones and the types inside interfaces.
type Codec struct {
	// Fingerprint changes whenever the type's layout does.
	Fingerprint [sha256.Size]byte
	root        *coder
}

type coder struct {
	encode func(e *encoder, v reflect.Value) error
	// decode fills a zero value. It leaves any error in the reader.
	decode func(r *rowset.Reader, v reflect.Value)
}

type encoder struct {
	*msgpack.Encoder
	depth int
}

// Codecs remembers the Codec of each type.
type Codecs struct{ known sync.Map }

// Of returns the Codec of a type, or an error that names the part that cannot be stored.
func (cs *Codecs) Of(t reflect.Type) (*Codec, error) {
	if known, ok := cs.known.Load(t); ok {
		return known.(*Codec), nil
	}
	c := compiler{coders: map[reflect.Type]*coder{}}
	root, err := c.compile(t, t.String())
	if err != nil {
		return nil, err
	}
	codec := &Codec{Fingerprint: sha256.Sum256([]byte(c.description.String())), root: root}
	cs.known.Store(t, codec)
	return codec, nil
}

// Encode encodes v.
func (c *Codec) Encode(v reflect.Value) (string, error) {
	var buffer bytes.Buffer
	err := c.root.encode(&encoder{Encoder: msgpack.NewEncoder(&buffer)}, v)
	return buffer.String(), err
}

// Decode decodes into v, which must be zero.
func (c *Codec) Decode(data string, v reflect.Value) error {
	r := rowset.NewReader(data)
	c.root.decode(&r, v)
	return r.Err
}

type compiler struct {
	coders      map[reflect.Type]*coder
	description strings.Builder
}

func (c *compiler) compile(t reflect.Type, path string) (_ *coder, err error) {
	fmt.Fprintf(&c.description, "%s %s %s;", path, t.PkgPath(), t)
	if known := c.coders[t]; known != nil {
		return known, nil
	}
	made := new(coder)
	c.coders[t] = made // a type may refer to itself
	if scalar, ok := scalarCoder(t); ok {
		fmt.Fprint(&c.description, t.Kind())
		*made = scalar
		return made, nil
	}
	switch t.Kind() {
	case reflect.Struct:
		*made, err = c.structCoder(t, path)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		var element *coder
		element, err = c.compile(t.Elem(), path)
		*made = listCoder(t, element)
	case reflect.Map:
		key, keyErr := c.compile(t.Key(), path)
		element, elementErr := c.compile(t.Elem(), path)
		*made = mapCoder(t, key, element)
		err = errors.Join(keyErr, elementErr)
	case reflect.Interface:
		*made, err = c.interfaceCoder(t, path)
	default:
		err = fmt.Errorf("%s is a %s", path, t.Kind())
	}
	return made, err
}

func (c *compiler) structCoder(t reflect.Type, path string) (coder, error) {
	fields := make([]*coder, t.NumField())
	for i := range fields {
		// The exported fields of an unexported embedded struct can be set.
		field := t.Field(i)
		if !field.IsExported() && (!field.Anonymous || field.Type.Kind() != reflect.Struct) {
			if marshaled, ok := marshalingCoder(t); ok {
				return marshaled, nil
			}
			return coder{}, fmt.Errorf("%s.%s is unexported", path, field.Name)
		}
		compiled, err := c.compile(field.Type, path+"."+field.Name)
		if err != nil {
			return coder{}, err
		}
		fields[i] = compiled
	}
	return coder{
		func(e *encoder, v reflect.Value) (err error) {
			for i := 0; i < len(fields) && err == nil; i++ {
				err = fields[i].encode(e, v.Field(i))
			}
			return err
		},
		func(r *rowset.Reader, v reflect.Value) {
			for i, field := range fields {
				field.decode(r, v.Field(i))
			}
		},
	}, nil
}

// nested writes a length, or nil if it is negative, and then the contents.
func (e *encoder) nested(length int, contents func() error) error {
	if length < 0 {
		return e.EncodeNil()
	}
	e.depth++
	if e.depth > maxDepth {
		return errTooDeep
	}
	defer func() { e.depth-- }()
	if err := e.EncodeArrayLen(length); err != nil {
		return err
	}
	return contents()
}

// listCoder codes arrays and slices, and a pointer as a list of one.
func listCoder(t reflect.Type, element *coder) coder {
	at := reflect.Value.Index
	if t.Kind() == reflect.Pointer {
		at = func(v reflect.Value, _ int) reflect.Value { return v.Elem() }
	}
	return coder{
		func(e *encoder, v reflect.Value) error {
			n := 1
			if t.Kind() != reflect.Array && v.IsNil() {
				n = -1
			} else if t.Kind() != reflect.Pointer {
				n = v.Len()
			}
			return e.nested(n, func() (err error) {
				for i := 0; i < n && err == nil; i++ {
					err = element.encode(e, at(v, i))
				}
				return err
			})
		},
		func(r *rowset.Reader, v reflect.Value) {
			n := r.Length()
			switch {
			case n < 0:
			case t.Kind() == reflect.Pointer:
				v.Set(reflect.New(t.Elem()))
			case t.Kind() == reflect.Slice:
				v.Set(reflect.MakeSlice(t, n, n))
			}
			for i := range n {
				element.decode(r, at(v, i))
			}
		},
	}
}

func mapCoder(t reflect.Type, key, element *coder) coder {
	return coder{
		func(e *encoder, v reflect.Value) error {
			if v.IsNil() {
				return e.EncodeNil()
			}
			return e.nested(v.Len(), func() (err error) {
				for pairs := v.MapRange(); err == nil && pairs.Next(); {
					if err = key.encode(e, pairs.Key()); err == nil {
						err = element.encode(e, pairs.Value())
					}
				}
				return err
			})
		},
		func(r *rowset.Reader, v reflect.Value) {
			n := r.Length()
			if n >= 0 {
				v.Set(reflect.MakeMapWithSize(t, n))
			}
			for range n {
				k, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
				key.decode(r, k)
				element.decode(r, value)
				v.SetMapIndex(k, value)
			}
		},
	}
}
