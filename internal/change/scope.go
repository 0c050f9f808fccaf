package change

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Scope is some rows that change outside GORM, where their values cannot be watched.
type Scope struct {
	// Call is a DELETE of the rows, which is never run.
	Call    *Call
	Dialect sqltext.Dialect
	Table   *catalog.Table
	Indexes []Index
}

func (s *Scope) isPrimary(index Index) bool { return sameColumns(index.Columns, s.Table.PrimaryKey) }

func (s *Scope) isUnique(index Index) bool {
	return slices.ContainsFunc(s.Table.UniqueKeys, func(key []*catalog.Column) bool {
		return sameColumns(key, index.Columns)
	})
}

func sameColumns(a, b []*catalog.Column) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(c *catalog.Column) bool { return !slices.Contains(b, c) })
}

// ByKey returns the change to rows named by primary key. Their other values are unknown.
func (s *Scope) ByKey(ctx context.Context, q catalog.Querier) *Table {
	return s.pinned(ctx, q, s.isPrimary)
}

func (s *Scope) pinned(ctx context.Context, q catalog.Querier, wanted func(Index) bool) *Table {
	t := &Table{Table: s.Table, Model: s.Call.Model, Indexes: map[string]*Values{}}
	for _, index := range s.Indexes {
		if !wanted(index) {
			continue
		}
		if values, ok := index.pinned(ctx, q, s.Table, s.Call); ok {
			t.Indexes[index.Name] = &Values{Guards: values.Guards, hasOld: true}
		}
	}
	return t
}

// Changed returns the change to rows named by primary key, or else to the
// values that the scope pins and to the rows that have them.
func (s *Scope) Changed(ctx context.Context, pool gorm.ConnPool) *Table {
	if t := s.ByKey(ctx, pool); len(t.Indexes) > 0 {
		return t
	}
	t := s.pinned(ctx, pool, func(Index) bool { return true })
	primary := slices.IndexFunc(s.Indexes, s.isPrimary)
	for _, index := range s.Indexes {
		if values := t.Indexes[index.Name]; values != nil && s.isUnique(index) && primary >= 0 {
			// A row that is gone has left no key to find.
			if keys := s.keys(ctx, pool, s.Indexes[primary]); len(keys.Guards) == len(values.Guards) {
				t.Indexes[s.Indexes[primary].Name] = keys
			}
			break
		}
	}
	return t
}

// keys returns the primary keys of the scope's rows, as far as they can be read.
func (s *Scope) keys(ctx context.Context, pool gorm.ConnPool, primary Index) *Values {
	b := &sqltext.Builder{Dialect: s.Dialect}
	b.Text("SELECT ").Names(catalog.Names(primary.Columns)...)
	b.Text(" FROM ").Fragment(s.Call.Statement.Write.From, s.Call.Args)
	b.Text(" WHERE ").All(s.Call.Statement.Write.Where, s.Call.Args)
	keys := new(Values)
	if found, err := skim(ctx, pool, b.SQL(), b.Args); err == nil {
		keys.Guards, _ = primary.guards(ctx, pool, slices.Concat(found.Rows...))
	}
	return keys
}
