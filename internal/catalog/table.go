package catalog

import (
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Table describes a table or view. It does not change once loaded.
type Table struct {
	// Name always has its schema.
	Name    sqltext.Name
	Columns []*Column
	// PrimaryKey is empty if the table has none.
	PrimaryKey []*Column
	// UniqueKeys lists the other unique keys. An expression in one is nil.
	UniqueKeys [][]*Column
	// Signature changes whenever anything in this description does.
	Signature uint64

	// Uncacheable says why the table's rows cannot be cached, if they cannot.
	Uncacheable string
	// Coarse is set if the rows that a write changes cannot be learnt.
	Coarse bool
	// Rewrites is set if an update may change columns that it does not assign.
	Rewrites bool
	// Partitioned is set for the parent of PostgreSQL partitions.
	Partitioned bool

	// opaque is set if a write may land in any table, and replaces if an insert may delete.
	opaque, replaces bool
	caseless         bool
	children         []child
	triggers         []trigger
	relatives        []sqltext.Name
}

// Column describes a column.
type Column struct {
	Name string
	// Derived is set if the database computes the column on updates.
	Derived       bool
	AutoIncrement bool

	equality equality
	session  *Session
	weights  *weights
}

// child is a foreign key whose actions change the referring table.
type child struct {
	name               sqltext.Name
	references         []*Column
	onDelete, onUpdate sqltext.Ops
}

type trigger struct {
	events sqltext.Ops
	body   func() *sqltext.Statement
}

// Column returns the column that the server would find by this name, or nil.
func (t *Table) Column(name string) *Column {
	for _, c := range t.Columns {
		if c.Name == name || t.caseless && strings.EqualFold(c.Name, name) {
			return c
		}
	}
	return nil
}

// Lookup returns the named columns, unless one is missing.
func (t *Table) Lookup(names []string) ([]*Column, bool) {
	columns := make([]*Column, len(names))
	for i, name := range names {
		columns[i] = t.Column(name)
	}
	return columns, !slices.Contains(columns, nil)
}

// MayChange reports whether an update that assigns the named columns can change c.
func (t *Table) MayChange(c *Column, assigned []string) bool {
	return c.Derived || t.Rewrites || t.Includes(assigned, c)
}

// Includes reports whether c is among the named columns.
func (t *Table) Includes(names []string, c *Column) bool {
	return slices.ContainsFunc(names, func(name string) bool { return t.Column(name) == c })
}

// Names returns the names of columns.
func Names(columns []*Column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.Name
	}
	return names
}
