// Package change learns which guards a write touches: those of every index, for
// each changed row's values before and after, as the database stores them.
// Touching too much is safe, so whatever cannot be learnt becomes the guard of
// a whole index, and a rollback to a savepoint needs no bookkeeping.
package change

import (
	"database/sql/driver"
	"slices"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// MaxRows is how many rows of one table a transaction is followed through precisely.
const MaxRows = 1000

// Set is what a transaction has changed.
type Set struct {
	Tables map[sqltext.Name]*Table
	// Anything is set if every table may have changed.
	Anything bool
	// ChangesCascades is set if other processes must read the catalog again.
	ChangesCascades bool
}

// Table is what has changed in one table.
type Table struct {
	Table *catalog.Table
	// Model is the struct that a write went through, if any.
	Model *schema.Schema
	// Indexes holds the changed values of the indexes where all are known.
	Indexes map[string]*Values
	// OnlyNew is set if the rows were inserted under keys that no row has had.
	OnlyNew bool
	rows    int
}

// Values is the changed values of one index.
type Values struct {
	Guards []guard.Guard
	// Saved holds the values that changed rows now have, tuple after tuple.
	Saved []driver.Value
}

// Guards returns what to invalidate for an index, and whether that is less than all of it.
func (t *Table) Guards(index string) (guards []guard.Guard, precise bool) {
	if t != nil && t.Indexes[index] != nil {
		return t.Indexes[index].Guards, true
	}
	return guard.NewIndex(index).AllValues(), false
}

// IsEmpty reports whether nothing has changed.
func (s *Set) IsEmpty() bool { return len(s.Tables) == 0 && !s.Anything && !s.ChangesCascades }

// Add includes the changes to one table. An index stays precise only while every statement keeps it so.
func (s *Set) Add(t *Table) {
	earlier := s.Tables[t.Table.Name]
	if earlier == nil {
		if s.Tables == nil {
			s.Tables = map[sqltext.Name]*Table{}
		}
		s.Tables[t.Table.Name] = t
		return
	}
	earlier.rows, earlier.OnlyNew = earlier.rows+t.rows, earlier.OnlyNew && t.OnlyNew
	for name, values := range earlier.Indexes {
		if more := t.Indexes[name]; more == nil || earlier.rows > MaxRows || earlier.Table.Signature != t.Table.Signature {
			delete(earlier.Indexes, name)
		} else {
			values.Guards, values.Saved = append(values.Guards, more.Guards...), append(values.Saved, more.Saved...)
		}
	}
}

// AddWhole includes every row of the tables.
func (s *Set) AddWhole(tables ...*catalog.Table) {
	for _, t := range tables {
		if t != nil {
			s.Add(&Table{Table: t})
		}
	}
}

// AddAffected includes every row of every table that a statement may change.
func (s *Set) AddAffected(reach catalog.Affected) {
	s.Anything = s.Anything || reach.Anything
	s.AddWhole(append(slices.Clip(reach.Tables), reach.Direct)...)
	for _, family := range reach.Families {
		s.AddWhole(family.Members()...)
	}
}

// Merge includes other, and reports whether s may have grown.
func (s *Set) Merge(other Set) (grown bool) {
	grown = other.Anything && !s.Anything
	s.Anything, s.ChangesCascades = s.Anything || other.Anything, s.ChangesCascades || other.ChangesCascades
	for name, t := range other.Tables {
		grown = grown || s.Tables[name] == nil || len(s.Tables[name].Indexes) > 0
		s.Add(t)
	}
	return grown
}
