// Package declare turns what the application declares, by tags and by
// declarations, into one policy for each table of the catalog.
package declare

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Spec is one declaration as the application wrote it.
type Spec struct {
	// Model is a struct or a pointer to one. If it is nil, Table names the table.
	Model any
	Table string
	// All stands for every table but those in Except, which have only a Model or a Table.
	All    bool
	Except []Spec

	Indexes      [][]string
	Columns      []string
	TTL          time.Duration
	Whole, Local bool
	ChunkSize    int
	ReloadBefore time.Duration
	// Err holds the mistakes that were made in writing it.
	Err error
}

// String returns how the declaration begins in Go.
func (s *Spec) String() string {
	if s.All {
		return "AllTables()"
	}
	if s.Model != nil || s.Table == "" {
		return fmt.Sprintf("Model(%T)", s.Model)
	}
	return fmt.Sprintf("Table(%q)", s.Table)
}

// Declared is a Spec that has been checked against its struct.
type Declared struct {
	// Spec includes the struct's tags, and names columns instead of fields.
	Spec Spec
	// Schema is nil for a table that is declared by its name.
	Schema *schema.Schema
	Name   sqltext.Name

	// implied is set if the application did not name the table.
	implied bool
	// met is set once it has applied to a table that exists.
	met atomic.Bool
}

// Names reports whether the declaration's own table may be the given one.
func (d *Declared) Names(table sqltext.Name) bool {
	if !strings.EqualFold(d.Name.Table, table.Table) {
		return false
	}
	return d.Name.Schema == "" || table.Schema == "" || strings.EqualFold(d.Name.Schema, table.Schema)
}

func (d *Declared) isOf(model *schema.Schema) bool {
	return model != nil && d.Schema != nil && d.Schema.ModelType == model.ModelType
}

// appliesTo reports whether the declaration holds when a table is used through a model, which may be nil.
func (d *Declared) appliesTo(table sqltext.Name, model *schema.Schema) bool {
	return d.isOf(model) || d.Names(table)
}

// Models is what a Set needs of GORM.
type Models interface {
	// Parse returns the schema of a struct.
	Parse(model any) (*schema.Schema, error)
	// ColumnName returns the column that a field of this name would have.
	ColumnName(field string) string
	// Indexes returns the columns of the indexes in a model's gorm tags. An expression is "".
	Indexes(model *schema.Schema) [][]string
	// Decode returns a result as a slice of the model, without running its hooks.
	Decode(ctx context.Context, model *schema.Schema, result rowset.Result, tableColumns []string) (reflect.Value, bool)
}

// Log is told of the mistakes that nothing can return.
type Log interface {
	Warn(key, message string)
	Misdeclared(table string, err error)
}

// Set is all that the application has declared. It is safe for concurrent use.
type Set struct {
	models Models
	log    Log
	listed []*Declared
	// all is nil unless every table is declared, but for those in excepted.
	all      *Declared
	excepted []*Declared
	learnt   learnt
	// tagged holds a *Declared for each *schema.Schema met, which is nil if it has no tags.
	tagged sync.Map
	// tables holds nil for a table that nothing declares.
	tables *otter.Cache[tableUse, *Table]
	// audited is set once migrations have had their time.
	audited atomic.Bool
}

// NewSet checks the declarations that were given to the plugin.
func NewSet(specs []Spec, models Models, log Log) (*Set, error) {
	s := &Set{models: models, log: log, tables: otter.Must(&otter.Options[tableUse, *Table]{
		MaximumSize: tablesRemembered,
		Executor:    func(task func()) { task() }, // or otter would start goroutines
	})}
	s.learnt.tables = map[string]traits{}
	for _, spec := range specs {
		if err := s.add(spec); err != nil {
			return nil, fmt.Errorf("%s: %w", &spec, err)
		}
	}
	if err := s.checkExceptions(); err != nil {
		return nil, err
	}
	for _, d := range slices.Concat(s.listed, s.excepted) {
		if d.Schema != nil {
			s.learn(d.Schema)
		}
	}
	return s, nil
}

func (s *Set) add(spec Spec) error {
	if spec.All {
		return s.addAll(spec)
	}
	d, err := s.check(spec)
	if err == nil {
		s.listed = append(s.listed, d)
	}
	return err
}

func (s *Set) check(spec Spec) (*Declared, error) {
	switch {
	case spec.Err != nil:
		return nil, spec.Err
	case len(spec.Except) > 0:
		return nil, errors.New("only AllTables takes Except")
	case !spec.Whole && (spec.ChunkSize != 0 || spec.ReloadBefore != 0):
		return nil, errors.New("ChunkSize and ReloadBefore need WholeTable")
	case spec.Model == nil && spec.Table == "":
		return nil, errors.New("a Declaration must come from kasket.Model, kasket.Table or kasket.AllTables")
	case spec.Model == nil:
		return &Declared{Spec: spec, Name: sqltext.ParseName(spec.Table)}, nil
	case !isStruct(spec.Model):
		return nil, errors.New(`a model must be a struct or a pointer to one; for a table's name use kasket.Table`)
	}
	model, err := s.models.Parse(spec.Model)
	if err != nil {
		return nil, err
	}
	return ofStruct(spec, model)
}

func isStruct(model any) bool { return pointee(reflect.TypeOf(model)).Kind() == reflect.Struct }

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// ofStruct adds what the struct's tags declare, and turns field names into column names.
func ofStruct(spec Spec, model *schema.Schema) (*Declared, error) {
	tagged, err := taggedIndexes(model)
	if err != nil {
		return nil, err
	}
	spec.Indexes = slices.Concat(tagged, spec.Indexes)
	for i, index := range spec.Indexes {
		spec.Indexes[i], err = columnsOf(model, index)
		if err != nil {
			return nil, err
		}
	}
	spec.Columns, err = columnsOf(model, spec.Columns)
	if err != nil {
		return nil, err
	}
	return &Declared{Spec: spec, Schema: model, Name: sqltext.ParseName(model.Table)}, nil
}

// Listed returns the declarations that were given to the plugin.
func (s *Set) Listed() []*Declared { return s.listed }

// Declares reports whether a table is cached when it is used through a model, which may be nil.
func (s *Set) Declares(table sqltext.Name, model *schema.Schema) bool {
	s.meet(model)
	return len(s.applying(table, model)) > 0
}

// ReaderOf returns the model through which a table is likely to be read, or nil. The writer may be nil.
func (s *Set) ReaderOf(table sqltext.Name, writer *schema.Schema) *schema.Schema {
	for _, d := range s.applying(table, writer) {
		if d.Schema != nil {
			return d.Schema
		}
	}
	return nil
}

// applying returns the declarations that hold when a table is used through a model, which may be nil.
// Those that are listed come first, and that of its tags last.
func (s *Set) applying(table sqltext.Name, model *schema.Schema) (all []*Declared) {
	if strings.EqualFold(table.Table, control.TableName) {
		return nil
	}
	for _, d := range s.listed {
		if d.appliesTo(table, model) {
			all = append(all, d)
		}
	}
	if s.isExcepted(table, model) {
		return all
	}
	if s.all != nil && !isServers(table) {
		all = append(all, s.all)
	} else if join := s.learnt.joinNaming(table); join != nil {
		all = append(all, join)
	}
	if model == nil || slices.ContainsFunc(all, func(d *Declared) bool { return d.isOf(model) }) {
		return all
	}
	if d := s.byTags(model); d != nil {
		all = append(all, d)
	}
	return all
}

// byTags returns what a model's tags declare, or nil.
func (s *Set) byTags(model *schema.Schema) *Declared {
	if known, ok := s.tagged.Load(model); ok {
		return known.(*Declared)
	}
	d, err := ofStruct(Spec{Model: reflect.New(model.ModelType).Interface()}, model)
	if err != nil {
		// db.Use never saw this model, and its queries must still work.
		outcome := "%s is not cached: %w"
		if s.all != nil {
			outcome = "the kasket tags of %s are ignored: %w"
		}
		s.log.Misdeclared(model.Table, fmt.Errorf(outcome, model.ModelType, err))
	} else if len(d.Spec.Indexes) == 0 {
		d = nil
	}
	s.tagged.Store(model, d)
	return d
}
