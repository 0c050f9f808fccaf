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

// Scanner decodes rows straight into their destination. It is a shortcut with
// the same outcome as gorm.Scan, and declines whatever it does not cover.
type Scanner struct {
	// row is the type that one row goes into.
	row    reflect.Type
	fields []field
	// scalar is set if that is a number or the like rather than a struct.
	scalar kind
}

type field struct {
	*schema.Field // nil for a column that the model does not read
	path          []int
	pointer       bool
	kind          kind
}

// kind is a type that is set directly.
type kind uint8

const (
	other kind = iota
	intKind
	uintKind
	float32Kind
	float64Kind
	boolKind
	stringKind
	bytesKind
	timeKind
)

// NewScanner compiles a Scanner. It returns nil if the model or the columns are not covered.
func NewScanner(model *schema.Schema, columns []string) *Scanner {
	// GORM has special rules for a single column, for repeated ones and for joins.
	if model == nil || len(columns) < 2 {
		return nil
	}
	s := &Scanner{row: model.ModelType, fields: make([]field, len(columns))}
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
			if s.fields[i].kind = kindOf(f.IndirectFieldType); s.fields[i].kind == other {
				return nil
			}
		}
	}
	return s
}

// NewScalarScanner returns a Scanner of one column into a built-in type, as for Count and Pluck, or nil.
func NewScalarScanner(t reflect.Type) *Scanner {
	if k := kindOf(t); k != other && k < bytesKind && t.PkgPath() == "" && t.Kind() != reflect.Uint8 {
		return &Scanner{row: t, scalar: k}
	}
	return nil
}

// Scan stores rows in dest, which takes one row or is a slice, and returns how
// many it took. If it fails, dest is left for gorm.Scan to fill again.
func (s *Scanner) Scan(ctx context.Context, rows []Row, dest reflect.Value) (n int, ok bool) {
	if s == nil || !dest.CanSet() {
		return 0, false
	}
	if dest.Type() == s.row {
		// A struct takes the first row, but a scalar the last.
		return min(len(rows), 1), len(rows) == 0 || (s.scalar == other || len(rows) == 1) && s.scanRow(ctx, rows[0], dest)
	}
	if dest.Kind() != reflect.Slice {
		return 0, false
	}
	element := dest.Type().Elem()
	pointers := element.Kind() == reflect.Pointer && element.Elem() == s.row
	if !pointers && element != s.row {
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
			target.Set(reflect.New(s.row))
			target = target.Elem()
		}
		if !s.scanRow(ctx, row, target) {
			return 0, false
		}
	}
	return len(rows), true
}

func (s *Scanner) scanRow(ctx context.Context, row Row, target reflect.Value) bool {
	r := NewReader(row.Data)
	if s.scalar != other {
		return r.set(s.scalar, target) && r.Err == nil
	}
	for i := range s.fields {
		f := &s.fields[i]
		if f.Field == nil {
			r.Value()
			continue
		}
		dest, null := target.Field(f.path[0]), r.peek() == msgpcode.Nil
		for _, inner := range f.path[1:] {
			dest = dest.Field(inner)
		}
		switch {
		case null && f.Serializer == nil && dest.IsZero():
			r.at++
		case null || f.kind == other:
			if !f.setThroughGORM(ctx, &r, target) {
				return false
			}
		case f.pointer:
			value := reflect.New(f.IndirectFieldType)
			if !r.set(f.kind, value.Elem()) {
				return false
			}
			dest.Set(value)
		case !r.set(f.kind, dest):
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

func kindOf(t reflect.Type) kind {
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
	return other
}

// set reads the next value into dest. It fails, leaving dest alone, unless the conversion is a plain one.
func (r *Reader) set(k kind, dest reflect.Value) (ok bool) {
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
