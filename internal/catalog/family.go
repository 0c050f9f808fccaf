package catalog

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Family is the tables that share rows with one table, through partitioning or inheritance.
// A catalog gives the same pointer for the same table's.
type Family struct {
	members []*Table
	names   map[sqltext.Name]bool
}

// Has reports whether the table of this name, with its schema, is a member.
func (f *Family) Has(name sqltext.Name) bool { return f.names[name] }

// Members returns the tables. The caller must not change the slice.
func (f *Family) Members() []*Table { return f.members }

// familyOf returns t's descendants, and the ancestors of t and of those.
func (w *walk) familyOf(t *Table) *Family {
	c := w.catalog
	c.mu.RLock()
	known := c.families[t]
	c.mu.RUnlock()
	if known != nil {
		return known
	}
	descendants := closure([]*Table{t}, func(t *Table) []*Table { return w.relatives(t, t.heirs) })
	members := w.ancestors(slices.Collect(maps.Keys(descendants)))
	maps.Copy(members, descendants)
	delete(members, t)

	family := &Family{names: make(map[sqltext.Name]bool, len(members))}
	for member := range members {
		family.members = append(family.members, member)
		family.names[member.Name] = true
	}
	slices.SortFunc(family.members, func(a, b *Table) int {
		return cmp.Or(cmp.Compare(a.Name.Schema, b.Name.Schema), cmp.Compare(a.Name.Table, b.Name.Table))
	})
	// It may lack members otherwise.
	if len(w.unread) == 0 && !w.lostRelative {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.families = remember(c.families, t, family)
	}
	return family
}

func (w *walk) ancestors(tables []*Table) map[*Table]bool {
	parents := func(t *Table) []*Table { return w.relatives(t, t.parents) }
	var start []*Table
	for _, t := range tables {
		start = append(start, parents(t)...)
	}
	return closure(start, parents)
}

func (w *walk) relatives(t *Table, names []sqltext.Name) (tables []*Table) {
	for _, name := range names {
		if relative := w.find(name); relative != nil {
			tables = append(tables, relative)
		} else {
			w.lostRelative = true
			w.giveUp("table " + t.Name.String() + " shares rows with " + name.String() + unknownTable)
		}
	}
	return tables
}
