// Package query answers reads from the cache. It decides once for each text
// which guards and entries a query needs, and then runs the read protocol.
//
// A lookup asks for the stored rows with some values of an index. It has one
// entry for each value, which First, Find, IN and Preload share. Any other
// query has one exact entry, under the guards of the values that it pins. Either
// way the database computes the rows: no filter is evaluated here.
package query

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/rowset"
)

// Policy is what is declared about a table.
type Policy struct {
	// Indexes lists the columns of each index but the primary key.
	Indexes [][]string
	TTL     time.Duration
	// Columns lists those that may be selected, and Filters those that may
	// only be filtered on. A nil Columns allows all.
	Columns, Filters []string
	Whole, Local     bool
	Vetoes           []Veto
	// Structs describes the models' fields, so that changing one expires the entries.
	Structs string
}

// Veto is a model that decides which of its rows may be cached.
type Veto struct {
	// Columns is what the model reads.
	Columns []string
	Allows  func(ctx context.Context, result rowset.Result, tableColumns []string) bool
}

// indexNames returns the names of the indexes of a table that exist there, the primary key first.
func (p *Policy) indexNames(t *catalog.Table) []string {
	var names []string
	for _, index := range append([][]string{catalog.Names(t.PrimaryKey)}, p.Indexes...) {
		if columns, ok := t.Lookup(index); ok && len(columns) > 0 {
			if name := control.IndexName(catalog.Names(columns)); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	if p.Whole {
		names = append(names, control.IndexName(nil))
	}
	return names
}

// Table is a declared table as the catalog has it.
type Table struct {
	*catalog.Table
	Policy *Policy
	// RowName is the table's name in the control table and in events.
	RowName     string
	ColumnNames []string
	Indexes     []change.Index

	indexNames []string
	space      guard.Space
	client     *guard.Client
	// salt stands for all that makes an entry unusable by another build or after a migration.
	salt string
}

// Bind joins a policy with its table.
func (r *Reader) Bind(cat *catalog.Catalog, t *catalog.Table, policy *Policy) *Table {
	b := &Table{Table: t, Policy: policy, RowName: r.RowName(t.Name), ColumnNames: catalog.Names(t.Columns), client: r.Shared}
	b.indexNames, b.space = policy.indexNames(t), r.Space(b.RowName)
	b.Indexes = change.Indexes(t, b.indexNames)
	if policy.Local {
		b.client = r.Local
	}
	b.salt = fmt.Sprintf("%q", []string{string(r.AppendSalt(nil, cat)), t.Name.Schema, t.Name.Table, policy.Structs,
		fmt.Sprint(t.Signature, policy.TTL, policy.Whole, len(policy.Vetoes), r.MaxRows)})
	return b
}

// Selectable returns the columns that Policy.Columns allows, the primary key first if it is not among them, or nil for all.
func (t *Table) Selectable() []string {
	if t.Policy.Columns == nil {
		return nil
	}
	unlisted := slices.DeleteFunc(slices.Clone(t.PrimaryKey), func(c *catalog.Column) bool { return t.Includes(t.Policy.Columns, c) })
	return append(catalog.Names(unlisted), t.Policy.Columns...)
}

// CanWarm reports whether lookups of several of an index's values fill an entry for each.
func (t *Table) CanWarm(index change.Index) bool {
	selectable := t.Selectable()
	return len(index.Columns) > 0 && !slices.ContainsFunc(index.Columns, func(c *catalog.Column) bool {
		return !c.Distinguishes() || selectable != nil && !t.Includes(selectable, c)
	})
}

// Client returns the store that holds the table's entries.
func (t *Table) Client() *guard.Client { return t.client }

// IndexNames returns the names of the table's indexes. A nil Table has none.
func (t *Table) IndexNames() []string {
	if t == nil || t.Uncacheable != "" {
		return nil
	}
	return t.indexNames
}
