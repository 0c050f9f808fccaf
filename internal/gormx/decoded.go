package gormx

import (
	"bytes"
	"context"
	"database/sql"
	"reflect"
	"slices"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/rowset"
)

// A hot row is decoded once, and then copied. That is done only if decoding it runs none of
// the application's code, and so gives the same each time, and if a copy can be made exactly.

// plainScanners lists the sql.Scanners whose result depends only on the value, and can be assigned.
var plainScanners = []reflect.Type{
	reflect.TypeFor[gorm.DeletedAt](), reflect.TypeFor[sql.NullTime](), reflect.TypeFor[sql.NullString](),
	reflect.TypeFor[sql.NullInt64](), reflect.TypeFor[sql.NullInt32](), reflect.TypeFor[sql.NullInt16](),
	reflect.TypeFor[sql.NullByte](), reflect.TypeFor[sql.NullBool](), reflect.TypeFor[sql.NullFloat64](),
}

// copying is how a scanner copies the rows that it has decoded.
type copying struct {
	// id names the scanner in a [rowset.Memo]. It is zero if its rows cannot be copied.
	id uint64
	// indirect holds the fields that point to memory of their own.
	indirect []*scannedField
}

var lastScannerID atomic.Uint64

func copyingOf(fields []scannedField) (c copying) {
	for i := range fields {
		f := &fields[i]
		if f.gorm == nil {
			continue
		}
		t := f.gorm.IndirectFieldType
		if f.gorm.Serializer != nil || f.kind == rowset.Other && !slices.Contains(plainScanners, t) {
			return copying{}
		}
		if f.pointer || t.Kind() == reflect.Slice {
			c.indirect = append(c.indirect, f)
		}
	}
	c.id = lastScannerID.Add(1)
	return c
}

// copy sets target to a decoded row, with which it then shares only strings.
func (c *copying) copy(target, row reflect.Value) {
	target.Set(row)
	for _, f := range c.indirect {
		field := target.FieldByIndex(f.path)
		if f.pointer && !field.IsNil() {
			own := reflect.New(f.gorm.IndirectFieldType)
			own.Elem().Set(field.Elem())
			field.Set(own)
			field = own.Elem()
		}
		if field.Kind() == reflect.Slice {
			field.SetBytes(bytes.Clone(field.Bytes()))
		}
	}
}

// fill stores a row in target, by a copy if that is zero and the row has been decoded before.
func (s *scanner) fill(ctx context.Context, row rowset.Row, target reflect.Value, isZero bool) (ok bool) {
	c := &s.copying
	if !isZero || c.id == 0 {
		return s.scanRow(ctx, row, target)
	}
	if decoded := row.Memo.Of(c.id); decoded != nil {
		c.copy(target, reflect.ValueOf(decoded).Elem())
		return true
	}
	if ok := s.scanRow(ctx, row, target); !ok {
		return false
	}
	const pointee = 24
	row.Memo.Keep(c.id, int(s.row.Size())+len(row.Data)+pointee*len(c.indirect), func() any {
		decoded := reflect.New(s.row)
		c.copy(decoded.Elem(), target)
		return decoded.Interface()
	})
	return true
}

// decode returns a pointer to a row, which the caller may only copy by assignment. It is nil if decoding fails.
func (s *scanner) decode(ctx context.Context, row rowset.Row) any {
	if c := &s.copying; c.id != 0 && len(c.indirect) == 0 {
		if decoded := row.Memo.Of(c.id); decoded != nil {
			return decoded
		}
	}
	own := reflect.New(s.row)
	if ok := s.fill(ctx, row, own.Elem(), true); !ok {
		return nil
	}
	return own.Interface()
}
