package kasket

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/gormx/serve"
)

// Finder reads rows of the model T by the values of some columns. It is for the
// hottest paths: make it once, and share it between goroutines.
type Finder[T any] struct{ finder *serve.Finder }

var errNoFinder = errors.New("kasket: a Finder must come from NewFinder")

// NewFinder returns a Finder by the given columns or fields, or by the primary
// key if there are none. It keeps db as it is now, with its conditions, clauses,
// logger and transaction. db must have the plugin. As with any query, rows are
// cached only if the columns cover an index that kasket knows.
func NewFinder[T any](db *gorm.DB, columns ...string) (*Finder[T], error) {
	if db == nil || db.Config == nil || db.Statement == nil {
		return nil, errors.New("kasket: NewFinder needs a handle from gorm.Open")
	}
	if db.Error != nil {
		return nil, db.Error
	}
	c, ok := db.Plugins[pluginName].(*Cache)
	if !ok {
		return nil, errors.New("kasket: NewFinder needs a handle with the plugin; call db.Use first")
	}
	finder, err := c.reads.server.NewFinder(db, reflect.TypeFor[T](), columns)
	if err != nil {
		return nil, fmt.Errorf("kasket: NewFinder[%s]: %w", reflect.TypeFor[T](), err)
	}
	return &Finder[T]{finder}, nil
}

// First takes one value for each column, and gives what db.WithContext(ctx).First
// gives for them, gorm.ErrRecordNotFound included. A nil value finds NULL.
//
// A hit skips GORM's chain of callbacks unless that has work to do: an AfterFind
// hook, another plugin's query callback, or conditions, scopes or preloads on db.
func (f *Finder[T]) First(ctx context.Context, values ...any) (T, error) {
	if f == nil || f.finder == nil {
		return *new(T), errNoFinder
	}
	row, err := f.finder.First(ctx, values)
	return *row.(*T), err
}

// Find takes a slice of values, such as []int64, and gives what db.WithContext(ctx).Find
// gives for IN. For several columns each element is a slice with one value for each.
// Values without a row are left out, and the rows are not in the order of the values.
func (f *Finder[T]) Find(ctx context.Context, values any) ([]T, error) {
	if f == nil || f.finder == nil {
		return nil, errNoFinder
	}
	rows := []T{}
	err := f.finder.Find(ctx, &rows, values)
	return rows, err
}
