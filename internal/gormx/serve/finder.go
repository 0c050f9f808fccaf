package serve

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"
)

// Finder reads one model by the values of some columns. It is safe for concurrent use.
type Finder struct {
	// db is a copy of the caller's handle, which nothing changes.
	db      *gorm.DB
	model   *schema.Schema
	columns []clause.Column
	// direct is nil if every read must go through GORM's chain.
	direct *direct
}

// NewFinder returns the Finder of a struct type. Without names it goes by the primary key.
func (s *Server) NewFinder(db *gorm.DB, row reflect.Type, names []string) (*Finder, error) {
	if row.Kind() != reflect.Struct {
		return nil, errors.New("the model must be a struct")
	}
	model, err := s.Models.Parse(reflect.New(row).Interface())
	if err != nil {
		return nil, err
	}
	f := &Finder{db: db.WithContext(db.Statement.Context), model: model}
	f.columns, err = columnsOf(model, names)
	if err != nil {
		return nil, err
	}
	f.direct = s.directFor(f)
	return f, nil
}

func columnsOf(model *schema.Schema, names []string) (columns []clause.Column, err error) {
	if len(names) == 0 {
		names = model.PrimaryFieldDBNames
	}
	if len(names) == 0 {
		return nil, errors.New("the model has no primary key, so name the columns to find it by")
	}
	for _, name := range names {
		field := model.LookUpField(name)
		if field == nil || field.DBName == "" {
			return nil, fmt.Errorf("the model has no column %q; it has %q", name, model.DBNames)
		}
		column := clause.Column{Table: clause.CurrentTable, Name: field.DBName}
		if slices.Contains(columns, column) {
			return nil, fmt.Errorf("the column %q is named twice", field.DBName)
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// First returns a pointer to the first row with these values, even after an error. The caller may only copy that row.
func (f *Finder) First(ctx context.Context, values []any) (row any, err error) {
	if ctx != nil && f.direct != nil && f.direct.takes(values) {
		return f.direct.first(ctx, values)
	}
	row = f.newRow()
	if err := f.check(values); err != nil {
		return row, err
	}
	return row, f.first(f.db.WithContext(ctx), row, values).Error
}

func (f *Finder) newRow() any { return reflect.New(f.model.ModelType).Interface() }

func (f *Finder) first(db *gorm.DB, dest any, values []any) *gorm.DB {
	for i, column := range f.columns {
		db = db.Where(clause.Eq{Column: column, Value: values[i]})
	}
	return db.First(dest)
}

// Find reads the rows with any of the values in a list into dest, which points to an empty slice of the model.
func (f *Finder) Find(ctx context.Context, dest, list any) error {
	if !isList(list) {
		return f.misused("Find takes a slice of values, not a %T", list)
	}
	in := clause.IN{Column: f.columns[0], Values: elementsOf(list)}
	switch {
	case len(in.Values) == 0 && ctx != nil:
		return ctx.Err()
	case len(in.Values) == 0:
		return nil
	case len(f.columns) > 1:
		in.Column = f.columns
	}
	for i, value := range in.Values {
		tuple := in.Values[i : i+1]
		if len(f.columns) > 1 && isList(value) {
			tuple = elementsOf(value)
			in.Values[i] = tuple
		}
		if err := f.check(tuple); err != nil {
			return err
		}
	}
	return f.db.WithContext(ctx).Where(in).Find(dest).Error
}

// check fails unless there is one value for each column.
func (f *Finder) check(values []any) error {
	if len(values) != len(f.columns) {
		return f.misused("it takes one value for each of its %d columns, but got %d", len(f.columns), len(values))
	}
	for i, value := range values {
		if isList(value) {
			return f.misused("%s takes one value, not a %s; Find takes a list",
				f.columns[i].Name, reflect.TypeOf(value))
		}
	}
	return nil
}

func (f *Finder) misused(format string, args ...any) error {
	return fmt.Errorf("kasket: the finder of %s: %s", f.model.Name, fmt.Sprintf(format, args...))
}

// isList reports whether GORM would take a value for several.
func isList(value any) bool {
	t := reflect.TypeOf(value)
	if t == nil || t.Kind() != reflect.Slice && t.Kind() != reflect.Array {
		return false
	}
	switch value.(type) {
	case driver.Valuer, gorm.Valuer:
		return false
	}
	return t.Elem() != reflect.TypeFor[byte]()
}

func elementsOf(list any) []any {
	v := reflect.ValueOf(list)
	elements := make([]any, v.Len())
	for i := range elements {
		elements[i] = v.Index(i).Interface()
	}
	return elements
}
