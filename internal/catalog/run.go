package catalog

import (
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// call runs those of the functions that text, under path, may mean.
func (w *walk) call(used []*function, text string, path []string) {
	for _, f := range used {
		// Tenants have functions of the same name, each for its own tables.
		onPath := func(other *function) bool { return other.isIn(path) }
		shadowed := f.name != "" && !onPath(f) && mentions(text, f.name) && !mayQualify(text, f.name) &&
			slices.ContainsFunc(w.catalog.functions.byName[f.name], onPath)
		if !shadowed {
			w.run(f, nil, path)
		}
	}
}

// run records what a function changes when it is called under path, or fired by a write to owner.
func (w *walk) run(f *function, owner *Table, path []string) {
	if f.path != nil {
		path = w.catalog.searched(f.path)
	}
	key := run{f, strings.Join(path, "\n")}
	if w.ran[key] {
		return
	}
	w.ran[key] = true

	body := f.body()
	w.ChangesSession = w.ChangesSession || body.Session
	if f.unreadable {
		w.giveUp(f.what + " is compiled, in another language or hidden from the database user, " +
			"so it may write anywhere: write it in SQL, or let the user read it")
	} else if body.Anything {
		w.giveUp(f.what + " runs dynamic SQL, DDL or a procedure, so it may write anywhere: use plain writes in it")
	}
	for _, target := range body.Targets {
		w.write(f, target, owner, path)
	}
	// What the server knows by id is never shadowed.
	for _, id := range f.callees {
		for _, callee := range w.catalog.functions.byID[id] {
			w.run(callee, nil, path)
		}
	}
	w.call(w.catalog.functions.calledBy(f, w.indirect), f.text(), path)
}

// write records one of f's writes, in every schema of the path that has the table.
func (w *walk) write(f *function, target sqltext.Target, owner *Table, path []string) {
	if target.Name.Schema != "" {
		path = []string{target.Name.Schema}
	} else if f.body().Session && w.catalog.traits().searchPath {
		w.giveUp(f.what + " changes settings and then writes to " + target.Name.Table + ": name that table's schema")
	}
	found := false
	for _, schema := range path {
		t := w.find(sqltext.Name{Schema: schema, Table: target.Name.Table})
		switch {
		case t == nil:
			continue
		case t == owner && owner == w.Direct && owner.identifies(target.SameRow) && f.name == "":
			w.Retouched = append(w.Retouched, target.Assigned...)
			w.followWithFamily(t, target)
		default:
			w.change(t, target)
		}
		found = true
	}
	if !found {
		w.giveUp(f.what + " writes to " + target.Name.String() + unknownTable + ", or name its schema")
	}
}

// identifies reports whether the named columns pick one row.
func (t *Table) identifies(names []string) bool {
	missing := func(c *Column) bool { return !t.Includes(names, c) }
	return slices.Contains(names, "rowid") || len(t.PrimaryKey) > 0 && !slices.ContainsFunc(t.PrimaryKey, missing)
}
