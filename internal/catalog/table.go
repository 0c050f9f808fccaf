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
	// OrdinaryIndexes names the columns of the other indexes, partial ones included. An expression is "".
	OrdinaryIndexes [][]string
	// Signature changes whenever anything else in this description does.
	Signature uint64

	// Uncacheable says why the table's rows cannot be cached, if they cannot.
	Uncacheable string
	// Coarse is set if the rows that a write changes cannot be learnt.
	Coarse bool
	// Rewrites is set if an update may change columns that it does not assign.
	Rewrites bool
	// Partitioned is set for the parent of PostgreSQL partitions.
	Partitioned bool

	caseless bool
	// byName holds the columns of a wide table, and in lower case too if it is caseless.
	byName map[string]*Column
	// keyNames holds the names of UniqueKeys.
	keyNames []string

	view bool
	// query is what reading a view runs, where the server does not say what that calls.
	query *function
	// opaque says why a write may land in any table, if it may.
	opaque string
	// replaces is set if an insert may delete.
	replaces   bool
	references []reference
	children   []child
	hooks      []hook
	// parents and heirs are its nearest relatives by partitioning or inheritance.
	parents, heirs []sqltext.Name
	// effects changes whenever children, hooks, parents or heirs do.
	effects uint64
}

// Column describes a column.
type Column struct {
	Name string
	// Derived is set if the database computes the column on updates.
	Derived       bool
	AutoIncrement bool

	typeName string
	equality equality
	domain   Domain
	session  *Session
	weights  *weights
}

// child is a foreign key whose actions change the referring table.
type child struct {
	name sqltext.Name
	// refersTo is a column of the parent, or "key " and the name of one of its keys.
	refersTo           string
	onDelete, onUpdate sqltext.Ops
}

// reference is the same key, as the referring table knows it.
type reference struct {
	parent sqltext.Name
	child  child
}

// hook is what runs code when rows are written: a trigger, a default, a check or an index.
type hook struct {
	events sqltext.Ops
	// what names it for people.
	what string
	// It has either a body of its own, or the id of a function.
	body   *function
	callee string
}

func (h hook) functions(fs *functions) []*function {
	if h.body != nil {
		return []*function{h.body}
	}
	return fs.byID[h.callee]
}

func (t *Table) hasFamily() bool { return len(t.parents)+len(t.heirs) > 0 }

func (t *Table) setsNothingOff() bool {
	return t.opaque == "" && len(t.children)+len(t.hooks) == 0 && !t.hasFamily()
}

// unsettled returns a stand-in for a table whose present description is not known.
func (t *Table) unsettled() *Table {
	standIn := *t
	standIn.Signature++
	standIn.Uncacheable = "it is being changed"
	standIn.Coarse = true
	standIn.opaque = "is being changed, so a write to it may land anywhere until it has been read again"
	return &standIn
}

// referredTo returns the columns that a child refers to, or none if they are not known.
func (t *Table) referredTo(name string) []*Column {
	if column := t.Column(name); column != nil {
		return []*Column{column}
	}
	key := strings.TrimPrefix(name, "key ")
	if key == "PRIMARY" {
		return t.PrimaryKey
	}
	if i := slices.Index(t.keyNames, key); i >= 0 {
		return t.UniqueKeys[i]
	}
	return nil
}

// Stamps reports whether a trigger may give an inserted row another value of c than the statement does.
func (t *Table) Stamps(c *Column) bool {
	return slices.ContainsFunc(t.hooks, func(h hook) bool {
		if h.events&sqltext.Insert == 0 || h.body == nil {
			return false
		}
		return h.body.unreadable || t.Includes(h.body.body().Stamped, c)
	})
}

// narrowTable is the most columns that are quicker to search than to look up.
const narrowTable = 8

func (t *Table) addColumn(column *Column) {
	t.Columns = append(t.Columns, column)
	if len(t.Columns) <= narrowTable {
		return
	}
	unindexed := t.Columns[len(t.Columns)-1:]
	if t.byName == nil {
		t.byName = map[string]*Column{}
		unindexed = t.Columns
	}
	for _, c := range unindexed {
		t.byName[c.Name] = c
		if lower := strings.ToLower(c.Name); t.caseless && t.byName[lower] == nil {
			t.byName[lower] = c
		}
	}
}

// Column returns the column that the server would find by this name, or nil.
func (t *Table) Column(name string) *Column {
	if t.byName != nil {
		c := t.byName[name]
		if c == nil && t.caseless {
			return t.byName[strings.ToLower(name)]
		}
		return c
	}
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
