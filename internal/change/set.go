// Package change learns which guards a write touches: those of every index, for
// each changed row's values before and after, as the database stores them.
// Touching too much is safe, so whatever cannot be learnt becomes the guard of
// a whole index, and a rollback to a savepoint needs no bookkeeping.
package change

import (
	"cmp"
	"database/sql/driver"
	"iter"
	"maps"
	"slices"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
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
	// Families maps partitions and their parents, which may have changed in any
	// row, to the one member that has not. That is the zero Name if all may have.
	Families map[*catalog.Family]sqltext.Name
	// Shape is that of the last statement, for the tables that have none of their own.
	Shape string
}

// Table is what has changed in one table.
type Table struct {
	Table *catalog.Table
	// Model is the struct that a write went through, if any.
	Model *schema.Schema
	// Indexes holds the changed values of the indexes where all are known.
	Indexes map[string]*Values
	// Spared is that of [guard.Fence].
	Spared map[guard.Guard]string
	// Shape is that of the first statement, and Added counts the statements that kasket has added for them all.
	Shape string
	Added int
	rows  int
}

// Values is the changed values of one index.
type Values struct {
	Guards []guard.Guard
	// Saved holds the values that changed rows now have, tuple after tuple.
	Saved []driver.Value
	// hasOld is set if the guards of a list are those of the values that rows have left too.
	hasOld bool
}

// Guards returns what to invalidate for the lines of a claim, and for how many of them that is everything.
// t may be nil, if any row may have changed.
func (t *Table) Guards(lines []string) (guards []guard.Guard, whole int) {
	isUnknown := func(line string) bool { return t == nil || t.Indexes[line] == nil }
	// A list ends with its members' keys, so without those every list must.
	lacksKeys := slices.ContainsFunc(lines, func(line string) bool {
		return control.KindOf(line) == control.Rows && isUnknown(line)
	})
	for _, line := range lines {
		if isUnknown(line) || lacksKeys && control.KindOf(line) == control.List && !t.Indexes[line].hasOld {
			guards = append(guards, guard.NewIndex(line).AllValues()...)
			whole++
		} else {
			guards = append(guards, t.Indexes[line].Guards...)
		}
	}
	return guards, whole
}

// IsEmpty reports whether nothing has changed.
func (s *Set) IsEmpty() bool { return len(s.Tables) == 0 && !s.Anything && len(s.Families) == 0 }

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
	earlier.rows += t.rows
	earlier.Added += t.Added
	earlier.Spared = nil
	for name, values := range earlier.Indexes {
		more := t.Indexes[name]
		if more == nil || earlier.rows > MaxRows || earlier.Table.Signature != t.Table.Signature {
			delete(earlier.Indexes, name)
			continue
		}
		values.Guards = append(values.Guards, more.Guards...)
		values.hasOld = values.hasOld && more.hasOld
		values.Saved = append(values.Saved, more.Saved...)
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
func (s *Set) AddAffected(affected catalog.Affected) {
	s.AddWhole(affected.Direct)
	s.AddLearnt(nil, affected)
}

// AddLearnt is like AddAffected, but takes from direct which of the statement's own rows have changed, if any.
func (s *Set) AddLearnt(direct *Table, affected catalog.Affected) {
	if direct != nil {
		s.Add(direct)
	}
	s.Anything = s.Anything || affected.Anything
	s.AddWhole(affected.Tables...)
	var except sqltext.Name
	if affected.Direct != nil {
		except = affected.Direct.Name
	}
	for _, family := range affected.Families {
		s.addFamily(family, except)
	}
}

func (s *Set) addFamily(family *catalog.Family, except sqltext.Name) (grown bool) {
	earlier, known := s.Families[family]
	if known && earlier != except {
		except = sqltext.Name{}
	}
	if s.Families == nil {
		s.Families = map[*catalog.Family]sqltext.Name{}
	}
	s.Families[family] = except
	return !known || earlier != except
}

// HasRelative reports whether any row of a table may have changed because a relative's did.
func (s *Set) HasRelative(name sqltext.Name) bool {
	for family, except := range s.Families {
		if name != except && family.Has(name) {
			return true
		}
	}
	return false
}

// Names yields the names of the tables and of their relatives, perhaps more than once.
func (s *Set) Names() iter.Seq[sqltext.Name] {
	names := slices.Collect(maps.Keys(s.Tables))
	for family := range s.Families {
		for _, t := range family.Members() {
			names = append(names, t.Name)
		}
	}
	return slices.Values(names)
}

// Merge includes other, which must not be used afterwards.
func (s *Set) Merge(other Set) {
	for _, t := range other.Tables {
		s.Add(t)
	}
	other.Tables = nil
	s.MergeWhole(&other)
}

// MergeWhole includes every row of the tables in other, and reports whether s has more tables now.
func (s *Set) MergeWhole(other *Set) (grown bool) {
	grown = other.Anything && !s.Anything
	s.Anything = s.Anything || other.Anything
	for name, t := range other.Tables {
		grown = grown || s.Tables[name] == nil
		s.AddWhole(t.Table)
	}
	for family, except := range other.Families {
		grown = s.addFamily(family, except) || grown
	}
	return grown
}

// Clone returns a copy that later changes to either leave alone.
func (s *Set) Clone() Set {
	clone := Set{Anything: s.Anything, Families: maps.Clone(s.Families), Shape: s.Shape}
	for _, t := range s.Tables {
		copied := *t
		copied.Indexes = make(map[string]*Values, len(t.Indexes))
		for line, values := range t.Indexes {
			copied.Indexes[line] = &Values{slices.Clip(values.Guards), slices.Clip(values.Saved), values.hasOld}
		}
		clone.Add(&copied)
	}
	return clone
}

// ValuesOf returns the changed values of an index, whichever line lists it, or nil.
func (t *Table) ValuesOf(index string) *Values {
	return cmp.Or(t.Indexes[index], t.Indexes[control.LateLine(index)])
}
