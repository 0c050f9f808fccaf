package rowset

import (
	"context"
	"database/sql"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
	"gorm.io/gorm/schema"
)

// Scanner decodes rows straight into a model's structs. It is a shortcut with
// the same outcome as gorm.Scan, and declines whatever it does not cover.
type Scanner struct {
	model  reflect.Type
	fields []field
}

type field struct {
	*schema.Field // nil for a column that the model does not read
	path          []int
	pointer       bool
	set           setter
}

// A setter reads the next value, which starts with code and is not NULL, into dest.
type setter func(r *Reader, code byte, dest reflect.Value) bool

// NewScanner compiles a Scanner. It returns nil if the model or the columns are not covered.
func NewScanner(model *schema.Schema, columns []string) *Scanner {
	// GORM has special rules for a single column, for repeated ones and for joins.
	if model == nil || len(columns) < 2 {
		return nil
	}
	s := &Scanner{model: model.ModelType, fields: make([]field, len(columns))}
	for i, column := range columns {
		f := model.LookUpField(column)
		if slices.Index(columns, column) != i || (f == nil || !f.Readable) && strings.Contains(column, "__") {
			return nil
		}
		if f == nil || !f.Readable {
			continue
		}
		s.fields[i] = field{Field: f, path: f.StructField.Index, pointer: f.FieldType.Kind() == reflect.Pointer}
		if slices.Min(f.StructField.Index) < 0 || s.fields[i].pointer && f.FieldType.Elem() != f.IndirectFieldType {
			return nil
		}
		if f.Serializer == nil && !reflect.PointerTo(f.IndirectFieldType).Implements(reflect.TypeFor[sql.Scanner]()) {
			if s.fields[i].set = setterFor(f.IndirectFieldType); s.fields[i].set == nil {
				return nil
			}
		}
	}
	return s
}

// Scan stores rows in dest, a struct or slice of the model, and returns how
// many it took. If it fails, dest is left for gorm.Scan to fill again.
func (s *Scanner) Scan(ctx context.Context, rows []Row, dest reflect.Value) (n int, ok bool) {
	if s == nil || !dest.CanSet() {
		return 0, false
	}
	r := NewReader("")
	defer r.Release()
	if dest.Type() == s.model {
		return min(len(rows), 1), len(rows) == 0 || s.scanRow(ctx, r, rows[0], dest)
	}
	if dest.Kind() != reflect.Slice {
		return 0, false
	}
	element := dest.Type().Elem()
	pointers := element.Kind() == reflect.Pointer && element.Elem() == s.model
	if !pointers && element != s.model {
		return 0, false
	}
	// Like GORM, reuse the caller's array and never leave the slice nil.
	if dest.Cap() < len(rows) || dest.IsNil() {
		dest.Set(reflect.MakeSlice(dest.Type(), len(rows), len(rows)))
	} else {
		dest.SetLen(len(rows))
		dest.Clear()
	}
	for i, row := range rows {
		target := dest.Index(i)
		if pointers {
			target.Set(reflect.New(s.model))
			target = target.Elem()
		}
		if !s.scanRow(ctx, r, row, target) {
			return 0, false
		}
	}
	return len(rows), true
}

func (s *Scanner) scanRow(ctx context.Context, r *Reader, row Row, target reflect.Value) bool {
	r.source.Reset(row.Data)
	for i := range s.fields {
		f := &s.fields[i]
		if f.Field == nil {
			r.Value()
			continue
		}
		dest, code := target.FieldByIndex(f.path), keep(r, r.PeekCode)
		switch {
		case code == msgpcode.Nil && f.Serializer == nil && dest.IsZero():
			r.Err = r.DecodeNil()
		case code == msgpcode.Nil || f.set == nil:
			if !f.setThroughGORM(ctx, r, target) {
				return false
			}
		case f.pointer:
			value := reflect.New(f.IndirectFieldType)
			if !f.set(r, code, value.Elem()) {
				return false
			}
			dest.Set(value)
		case !f.set(r, code, dest):
			return false
		}
	}
	return r.Err == nil
}

// setThroughGORM handles serializers, sql.Scanners, and NULL over an earlier
// value, which GORM clears for some types and keeps for others.
func (f *field) setThroughGORM(ctx context.Context, r *Reader, target reflect.Value) bool {
	value, holder := r.Value(), f.NewValuePool.Get()
	defer f.NewValuePool.Put(holder)
	if f.Serializer != nil {
		return holder.(sql.Scanner).Scan(value) == nil && f.Set(ctx, target, holder) == nil
	}
	pointer := reflect.ValueOf(holder).Elem()
	pointer.SetZero()
	if value != nil {
		pointer.Set(reflect.New(f.IndirectFieldType))
		if pointer.Interface().(sql.Scanner).Scan(value) != nil {
			return false
		}
	}
	return f.Set(ctx, target, holder) == nil
}

func setterFor(t reflect.Type) setter {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		return setTime
	case t == reflect.TypeFor[[]byte]():
		return setBytes
	case t == reflect.TypeFor[bool]():
		return setBool
	case t.Kind() == reflect.String:
		return setString
	case zero.CanInt():
		return setInt
	case zero.CanUint() && t.Kind() != reflect.Uintptr:
		return setUint
	case zero.CanFloat():
		return setFloat
	}
	return nil
}

func isText(code byte) bool { return msgpcode.IsString(code) || msgpcode.IsBin(code) }

func setTime(r *Reader, code byte, dest reflect.Value) bool {
	if isTime(code) {
		*dest.Addr().Interface().(*time.Time) = r.time()
	}
	return isTime(code)
}

func setBytes(r *Reader, code byte, dest reflect.Value) bool {
	if isText(code) {
		dest.SetBytes(r.bytes())
	}
	return isText(code)
}

func setString(r *Reader, code byte, dest reflect.Value) bool {
	if isText(code) {
		dest.SetString(r.text())
	}
	return isText(code)
}

func setBool(r *Reader, code byte, dest reflect.Value) bool {
	dest.SetBool(code == msgpcode.True || code == 1)
	return (code == msgpcode.True || code == msgpcode.False || code <= 1) && r.Skip() == nil
}

func setInt(r *Reader, code byte, dest reflect.Value) bool {
	n, ok := readInt(r, code)
	if ok = ok && !dest.OverflowInt(n); ok {
		dest.SetInt(n)
	}
	return ok
}

func setUint(r *Reader, code byte, dest reflect.Value) bool {
	n, ok := readInt(r, code)
	if ok = ok && n >= 0 && !dest.OverflowUint(uint64(n)); ok {
		dest.SetUint(uint64(n))
	}
	return ok
}

func readInt(r *Reader, code byte) (int64, bool) {
	if !isInt(code) {
		return 0, false
	}
	return keep(r, r.DecodeInt64), true
}

func setFloat(r *Reader, code byte, dest reflect.Value) bool {
	var (
		f    float64
		err  error
		wide = dest.Kind() == reflect.Float64
	)
	switch {
	case code == msgpcode.Double && wide, code == msgpcode.Float && !wide:
		f, err = r.DecodeFloat64()
	case isText(code):
		f, err = strconv.ParseFloat(r.text(), dest.Type().Bits())
	default:
		return false
	}
	if err == nil {
		dest.SetFloat(f)
	}
	return err == nil
}
