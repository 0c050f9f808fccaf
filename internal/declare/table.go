package declare

import (
	"fmt"
	"slices"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/rowset"
)

const tablesRemembered = 10_000

// Table is a table of the catalog with its policy. It does not change.
type Table struct {
	Catalog *catalog.Table
	Policy  Policy
	Layout  rowset.Layout
	// Indexes lists those whose columns exist: the primary key, the declared ones, and the implied ones.
	Indexes []Index

	// indexNames has the name of each of Indexes, and declaredNames of those that are not implied.
	indexNames, declaredNames []string
}

// Index is an index of a [Table]. One without columns stands for any query on a whole table.
type Index struct {
	// Name is how the control table spells it, and Columns is in the order of that name.
	Name    string
	Columns []*catalog.Column
	// Implied is set if only the database or a model's gorm tags and associations call for it.
	// It must cost writes nothing until somebody reads by it.
	Implied bool
}

type tableUse struct {
	table   *catalog.Table
	model   *schema.Schema
	version int64
}

// Bind returns how a table is cached when it is used through a model, which may be nil.
// It returns nil if nothing declares the table.
func (s *Set) Bind(t *catalog.Table, model *schema.Schema) *Table {
	s.meet(model)
	use := tableUse{t, model, s.Version()}
	bound, ok := s.tables.GetIfPresent(use)
	if !ok {
		bound, _ = s.tables.SetIfAbsent(use, s.bind(t, model))
	}
	return bound
}

func (s *Set) bind(t *catalog.Table, model *schema.Schema) *Table {
	all := s.applying(t.Name, model)
	if len(all) == 0 {
		return nil
	}
	for _, d := range all {
		d.met.Store(true)
		if s.audited.Load() {
			s.warnOfMissingColumns(d, t)
		}
	}
	if t.Uncacheable != "" && slices.ContainsFunc(all, func(d *Declared) bool { return !d.implied }) {
		// The key has no schema, so that a thousand tenants make one line.
		s.log.Warn("unsuitable "+t.Name.Table+t.Uncacheable,
			fmt.Sprintf("%s is declared, but cannot be cached: %s", t.Name, t.Uncacheable))
	}
	known := s.learnt.about(t.Name, model)
	bound := &Table{
		Catalog: t, Policy: s.merge(t, model, all, known), Layout: rowset.NewLayout(catalog.Names(t.Columns)),
	}
	for _, names := range slices.Concat([][]string{catalog.Names(t.PrimaryKey)}, bound.Policy.Indexes) {
		if columns, exist := t.Lookup(names); exist && len(columns) > 0 {
			bound.addIndex(columns, false)
		}
	}
	bound.addImplied(known)
	if bound.Policy.Whole {
		bound.addIndex(nil, false)
	}
	return bound
}

func (t *Table) addIndex(columns []*catalog.Column, implied bool) {
	name := control.IndexName(catalog.Names(columns))
	if slices.Contains(t.indexNames, name) {
		return
	}
	_, inOrder, _ := control.ParseLine(name)
	columns, _ = t.Catalog.Lookup(inOrder)
	t.indexNames = append(t.indexNames, name)
	t.Indexes = append(t.Indexes, Index{Name: name, Columns: columns, Implied: implied})
	if !implied {
		t.declaredNames = append(t.declaredNames, name)
	}
}

// IndexNames returns the names of the indexes that are declared on a table, when
// it is used through a model, which may be nil. It leaves out the implied ones. The caller must not change them.
func (s *Set) IndexNames(t *catalog.Table, model *schema.Schema) []string {
	bound := s.Bind(t, model)
	if bound == nil || t.Uncacheable != "" {
		return nil
	}
	return slices.Clip(bound.declaredNames)
}

// IndexNames returns the names of all the table's indexes. A nil Table has none.
func (t *Table) IndexNames() []string {
	if t == nil || t.Catalog.Uncacheable != "" {
		return nil
	}
	return slices.Clip(t.indexNames)
}

// MaySelect reports whether a column may reach the store.
func (t *Table) MaySelect(c *catalog.Column) bool {
	allowed := t.Policy.Columns
	return allowed == nil || t.Catalog.Includes(allowed, c) || slices.Contains(t.Catalog.PrimaryKey, c)
}

// MayFilter reports whether a query that is cached may name a column outside its select list.
func (t *Table) MayFilter(c *catalog.Column) bool {
	return t.MaySelect(c) || t.Catalog.Includes(append(slices.Concat(t.Policy.Indexes...), t.Policy.Filters...), c)
}

// Selectable returns the columns that may reach the store, or nil for all.
// The primary key comes first if Policy.Columns does not list it.
func (t *Table) Selectable() (names []string) {
	if t.Policy.Columns == nil {
		return nil
	}
	for _, c := range t.Catalog.PrimaryKey {
		if !t.Catalog.Includes(t.Policy.Columns, c) {
			names = append(names, c.Name)
		}
	}
	for _, name := range t.Policy.Columns {
		if t.Catalog.Column(name) != nil {
			names = append(names, name)
		}
	}
	return names
}

// CanWarm reports whether a lookup of several of an index's values fills an entry for each.
func (t *Table) CanWarm(index Index) bool {
	unfit := func(c *catalog.Column) bool { return !c.Distinguishes() || !t.MaySelect(c) }
	return len(index.Columns) > 0 && !slices.ContainsFunc(index.Columns, unfit)
}
