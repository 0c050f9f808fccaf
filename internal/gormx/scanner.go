package gormx

import (
	"context"
	"database/sql"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/rowset"
)

// scanner decodes rows straight into their destination. It is a shortcut with
// the same outcome as gorm.Scan, and declines whatever it does not cover.
type scanner struct {
	// row is the type that one row goes into.
	row    reflect.Type
	fields []scannedField
	// scalar is set if that is a number or the like rather than a struct.
	scalar  rowset.Kind
	copying copying
}

type scannedField struct {
	gorm    *schema.Field // nil for a column that the model does not read
	path    []int
	pointer bool
	kind    rowset.Kind
}

// newScanner compiles a scanner of a struct. It returns nil if the model or the columns are not covered.
func newScanner(model *schema.Schema, columns []string) *scanner {
	// GORM has special rules for a single column, for repeated ones and for joins.
	if model == nil || len(columns) < 2 || takesOneValue(model.ModelType) {
		return nil
	}
	s := &scanner{row: model.ModelType, fields: make([]scannedField, len(columns))}
	for i, column := range columns {
		f := model.LookUpField(column)
		unread := f == nil || !f.Readable
		if slices.Index(columns, column) != i || unread && strings.Contains(column, "__") {
			return nil
		}
		if unread {
			continue
		}
		compiled, covered := compileField(f)
		if !covered {
			return nil
		}
		s.fields[i] = compiled
	}
	s.copying = copyingOf(s.fields)
	return s
}

// takesOneValue reports whether GORM may scan a struct as one column, as it does a time or a sql.NullString.
func takesOneValue(t reflect.Type) bool {
	return t.ConvertibleTo(schema.TimeReflectType) || scansItself(t)
}

func scansItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[sql.Scanner]())
}

func compileField(f *schema.Field) (compiled scannedField, covered bool) {
	compiled = scannedField{gorm: f, path: f.StructField.Index, pointer: f.FieldType.Kind() == reflect.Pointer}
	behindPointer := slices.Min(compiled.path) < 0
	if behindPointer || compiled.pointer && f.FieldType.Elem() != f.IndirectFieldType {
		return compiled, false
	}
	if f.Serializer != nil || scansItself(f.IndirectFieldType) {
		return compiled, true
	}
	compiled.kind = rowset.KindOf(f.IndirectFieldType)
	return compiled, compiled.kind != rowset.Other
}

// newScalarScanner returns a scanner of one column into a built-in type, as for Count and Pluck, or nil.
func newScalarScanner(t reflect.Type) *scanner {
	kind := rowset.KindOf(t)
	// A slice of bytes is one value, not a list of them.
	if kind == rowset.Other || t.PkgPath() != "" || t.Kind() == reflect.Slice || t.Kind() == reflect.Uint8 {
		return nil
	}
	return &scanner{row: t, scalar: kind}
}

// scan stores rows in dest, which takes one row or is a slice, and returns how
// many it took. If it fails, dest is left for gorm.Scan to fill again.
func (s *scanner) scan(ctx context.Context, rows []rowset.Row, dest reflect.Value) (n int, ok bool) {
	if s == nil || !dest.CanSet() {
		return 0, false
	}
	if dest.Type() == s.row {
		switch {
		case len(rows) == 0:
			return 0, true
		case s.scalar != rowset.Other && len(rows) > 1:
			return 0, false // a struct takes the first row, but a scalar the last
		}
		return 1, s.fill(ctx, rows[0], dest, rows[0].Memo != nil && dest.IsZero())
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
		if !s.fill(ctx, row, target, true) {
			return 0, false
		}
	}
	return len(rows), true
}

func (s *scanner) scanRow(ctx context.Context, row rowset.Row, target reflect.Value) bool {
	r := rowset.NewReader(row.Data)
	if s.scalar != rowset.Other {
		return r.Into(s.scalar, target) && r.Err == nil
	}
	for i := range s.fields {
		f := &s.fields[i]
		if f.gorm == nil {
			r.Value()
			continue
		}
		null := r.AtNull()
		dest := target.Field(f.path[0])
		for _, inner := range f.path[1:] {
			dest = dest.Field(inner)
		}
		switch {
		case null && f.gorm.Serializer == nil && dest.IsZero():
			r.SkipNull()
		case null || f.kind == rowset.Other:
			if !setThroughGORM(ctx, f.gorm, &r, target) {
				return false
			}
		case f.pointer:
			value := reflect.New(f.gorm.IndirectFieldType)
			if !r.Into(f.kind, value.Elem()) {
				return false
			}
			dest.Set(value)
		case !r.Into(f.kind, dest):
			return false
		}
	}
	return r.Err == nil
}

// setThroughGORM handles serializers, sql.Scanners, and NULL over an earlier
// value, which GORM clears for some types and keeps for others.
func setThroughGORM(ctx context.Context, f *schema.Field, r *rowset.Reader, target reflect.Value) bool {
	value := r.Value()
	holder := f.NewValuePool.Get()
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
