package catalog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"
)

// schema holds tables by name. It does not change once a catalog has it.
type schema map[string]*entry

// entry is a table with what it takes to notice that it has changed.
type entry struct {
	// described is the table as its own facts have it, and table adds what other tables' facts say of it.
	described, table *Table
	// listed is the stamp of its name alone, and stamp that of the rest.
	listed, stamp stamp
	// locked is set if the server listed the table, but would not describe it without waiting.
	locked bool
	watch  *watch
}

// link returns the schema with each foreign key known to its parent too. MySQL
// and SQLite tell of a key only when asked about the referring table.
func (s schema) link() schema {
	children := map[string][]child{}
	var exposed []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		t := s[name].described
		for _, r := range t.references {
			if r.parent.Schema == t.Name.Schema {
				children[r.parent.Table] = append(children[r.parent.Table], r.child)
			} else {
				exposed = append(exposed, name)
			}
		}
	}
	// A writer in another database does not learn of a key that refers to it, so
	// it misses the referring table, and all that the change goes on to from there.
	outside := closure(exposed, func(name string) (next []string) {
		for _, c := range children[name] {
			next = append(next, c.name.Table)
		}
		return next
	})

	linked := make(schema, len(s))
	for name, e := range s {
		t := e.described.withLinks(children[name], outside[name])
		if e.table == nil || e.table.Signature != t.Signature || !e.table.hasIndexesOf(t) {
			changed := *e
			changed.table = t
			e = &changed
		}
		linked[name] = e
	}
	return linked
}

func (t *Table) withLinks(children []child, changedFromOutside bool) *Table {
	if len(children) == 0 && !changedFromOutside {
		return t
	}
	linked := *t
	linked.children = children
	links := fmt.Sprint(children, changedFromOutside)
	linked.Signature = xxh3.HashStringSeed(links, t.Signature)
	linked.effects = xxh3.HashStringSeed(links, t.effects)
	if changedFromOutside {
		linked.Uncacheable = "a foreign key into another database changes its rows"
	}
	return &linked
}

// closure returns start and all that next leads to from there.
func closure[T comparable](start []T, next func(T) []T) map[T]bool {
	reached := map[T]bool{}
	for pending := slices.Clone(start); len(pending) > 0; pending = pending[1:] {
		if item := pending[0]; !reached[item] {
			reached[item] = true
			pending = append(pending, next(item)...)
		}
	}
	return reached
}

// views returns the definitions of the views that were described with one.
func (s schema) views() (views []*function) {
	for _, e := range s {
		if e.table.query != nil {
			views = append(views, e.table.query)
		}
	}
	return views
}
