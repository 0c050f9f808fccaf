package catalog

import (
	"maps"
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// missed records the tables whose cached rows may be wrong now that the catalog has changed: those
// that are different, and those that writes have missed while a function, trigger or key was unknown.
func (w *walk) missed(before *Catalog, old, changed map[string]schema) {
	for name, tables := range changed {
		// Whoever wrote to these tables may have had their schema on the path.
		w.path = append(w.catalog.Schemas(), name)
		for table, was := range old[name] {
			if now := tables[table]; now == nil || now.table.Signature != was.table.Signature {
				w.add(was.table)
			}
		}
		for table, now := range tables {
			if was := old[name][table]; was == nil || was.locked {
				w.missedThroughNew(now.table)
			} else if now.table.Signature != was.table.Signature {
				w.missedThroughChanged(was.table, now.table)
			}
		}
	}
	w.missedThroughFunctions(before)
	for _, family := range w.Families {
		for _, t := range family.members {
			w.add(t)
		}
	}
	w.Families = nil
	w.ChangesSession = false
}

func (w *walk) missedThroughNew(t *Table) {
	if t.opaque == "" {
		w.follow(t, sqltext.Target{Ops: sqltext.AnyOp})
	}
}

func (w *walk) missedThroughChanged(was, now *Table) {
	// Its rows are theirs too.
	for ancestor := range w.ancestors([]*Table{now}) {
		w.add(ancestor)
	}
	if now.effects != was.effects || now.opaque != was.opaque || now.replaces != was.replaces {
		w.followWithFamily(now, sqltext.Target{Ops: sqltext.AnyOp})
	}
}

func (w *walk) missedThroughFunctions(before *Catalog) {
	now := w.catalog.functions
	schemas := w.catalog.snapshot()
	// They may have run under any path.
	w.path = slices.Concat(w.catalog.Schemas(), slices.Sorted(maps.Keys(schemas)))

	known := map[string]bool{}
	for _, f := range slices.Concat(before.functions.all, before.activeIndirect()) {
		known[f.identity()] = true
	}
	for _, f := range slices.Concat(now.all, w.indirect) {
		if known[f.identity()] || f.mention != "" && !slices.Contains(w.indirect, f) {
			continue
		}
		// A new trigger function has run only where a new trigger is, which has been followed.
		if f.trigger && !slices.ContainsFunc(f.ids, func(id string) bool { return before.functions.byID[id] != nil }) {
			continue
		}
		if f.concerns(schemas) {
			w.run(f, nil, w.path)
		}
	}
}

// concerns reports whether f may have to do with these schemas. A MySQL server
// lists the functions of all its databases, which may belong to other programs.
func (f *function) concerns(schemas map[string]schema) bool {
	if len(f.ids) > 0 || len(f.callees) > 0 {
		return true
	}
	for name := range schemas {
		if slices.Contains(f.path, name) || mentions(f.text(), sqltext.Lower(name)) {
			return true
		}
	}
	return false
}
