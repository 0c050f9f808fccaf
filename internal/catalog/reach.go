package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Affected is where a statement's changes may land, through foreign keys,
// triggers, functions and partitions.
type Affected struct {
	// Tables may change in any row.
	Tables []*Table
	// Anything is set if every table may change.
	Anything bool
	// Cause names what made Anything true, and says what to change. It holds no values.
	Cause string
	// Families may change in any row of any member but Direct.
	Families []*Family
	// ChangesSession is set if a function or trigger may change the connection's settings.
	ChangesSession bool
	// Missing lists the tables that the statement names and the catalog lacks.
	Missing []sqltext.Name

	// Direct is the table of a simple write. It is in Tables only if rows other
	// than the statement's own may change.
	Direct *Table
	// ByRow is set if nothing else changes unless a row of Direct does.
	ByRow bool
	// Retouched lists the columns that triggers set afterwards in the statement's own rows.
	Retouched []string
}

// AffectedTables follows a statement to every table that it may change.
func (c *Catalog) AffectedTables(ctx context.Context, q Querier, s *sqltext.Statement) (Affected, error) {
	if s.Write != nil && len(s.Calls) == 0 && !s.Anything {
		// Most writes set nothing off.
		if t, _ := c.Resolve(ctx, q, s.Write.Table); t != nil && !t.opaque && len(t.children)+len(t.triggers)+len(t.relatives) == 0 {
			return Affected{Direct: t}, nil
		}
	}
	w := c.walk(ctx, q)
	w.Anything = s.Anything
	for _, target := range s.Targets {
		t := w.resolve(target.Name)
		if t == nil && s.DDL {
			// Another process may know the table already.
			schema := cmp.Or(append([]string{target.Name.Schema}, c.Schemas()...)...)
			w.add(&Table{Name: sqltext.Name{Schema: c.canonical(schema), Table: c.canonical(target.Name.Table)}})
		}
		if t == nil {
			w.Missing = append(w.Missing, target.Name)
			continue
		}
		if s.Write == nil {
			w.add(t)
		} else {
			w.Direct, w.ByRow = t, len(s.Calls)+len(t.triggers)+len(t.relatives) == 0 && !t.opaque
		}
		w.follow(t, target, true)
	}
	for _, name := range s.Calls {
		w.call(name)
	}
	if w.Anything && w.Cause == "" {
		w.Cause = "a statement, or what it sets off, does not name the tables that it changes"
	}
	return w.Affected, w.err
}

// Family is a set of tables that are related by partitioning or inheritance.
type Family struct {
	members []*Table
	names   map[sqltext.Name]bool
}

// Has reports whether the table of this name, with its schema, is a member.
func (f *Family) Has(name sqltext.Name) bool { return f.names[name] }

// Members returns the tables. The caller must not change the slice.
func (f *Family) Members() []*Table { return f.members }

type walk struct {
	Affected
	resolve   func(sqltext.Name) *Table
	functions map[string]*function
	err       error

	added   map[*Table]bool
	called  map[string]bool
	visited map[visit]bool
}

type visit struct {
	table     *Table
	ops       sqltext.Ops
	assigned  string
	relatives bool
}

func (c *Catalog) walk(ctx context.Context, q Querier) *walk {
	w := &walk{functions: c.functions, added: map[*Table]bool{}, called: map[string]bool{}, visited: map[visit]bool{}}
	w.resolve = func(name sqltext.Name) (t *Table) {
		if w.err == nil {
			t, w.err = c.Resolve(ctx, q, name)
		}
		return t
	}
	return w
}

func (w *walk) add(t *Table) {
	if !w.added[t] {
		w.added[t], w.Tables = true, append(w.Tables, t)
	}
}

// change records that any rows of the named table may change.
func (w *walk) change(target sqltext.Target, relatives bool) {
	if t := w.resolve(target.Name); t == nil {
		w.Anything = true
	} else {
		w.add(t)
		w.follow(t, target, relatives)
	}
}

// follow records what changing t in the given way sets off.
func (w *walk) follow(t *Table, how sqltext.Target, relatives bool) {
	if t.replaces {
		how.Ops |= sqltext.Delete
	}
	v := visit{t, how.Ops, strings.Join(how.Assigned, "\x00"), relatives}
	if w.visited[v] {
		return
	}
	w.visited[v], w.Anything = true, w.Anything || t.opaque
	for _, child := range t.children {
		if ops := child.reaction(t, how); ops != 0 {
			w.change(sqltext.Target{Name: child.name, Ops: ops}, true)
		}
	}
	for _, trigger := range t.triggers {
		// An update that moves a row to another partition deletes and inserts it.
		if trigger.events&how.Ops != 0 || len(t.relatives) > 0 && how.Ops&sqltext.Update != 0 {
			w.run(trigger.body(), t, []string{t.Name.Schema})
		}
	}
	for _, name := range t.relatives {
		if relatives {
			w.change(sqltext.Target{Name: name, Ops: how.Ops, Assigned: how.Assigned}, false)
		}
	}
}

// reaction returns what happens to the referring rows when parent changes.
func (c child) reaction(parent *Table, how sqltext.Target) (ops sqltext.Ops) {
	if how.Ops&sqltext.Delete != 0 {
		ops = c.onDelete
	}
	moves := func(column *Column) bool {
		// A trigger that stamps updated_at must not count as changing the primary key.
		return column == nil || column.Derived || parent.Includes(how.Assigned, column) ||
			parent.Rewrites && !slices.Contains(parent.PrimaryKey, column)
	}
	if how.Ops&sqltext.Update != 0 && (how.Assigned == nil || len(c.references) == 0 || slices.ContainsFunc(c.references, moves)) {
		ops |= c.onUpdate
	}
	return ops
}

// run records what the body of a function, or of a trigger on owner, changes. Its bare names are on path.
func (w *walk) run(body *sqltext.Statement, owner *Table, path []string) {
	w.Anything = w.Anything || body.Anything
	w.ChangesSession = w.ChangesSession || body.Session
	for _, target := range body.Targets {
		found := false
		for _, schema := range path {
			switch t := w.resolve(sqltext.Name{Schema: cmp.Or(target.Name.Schema, schema), Table: target.Name.Table}); {
			case t == nil:
				continue
			case t == owner && owner == w.Direct && owner.identifies(target.SameRow):
				w.Retouched = append(w.Retouched, target.Assigned...)
				w.follow(t, target, true)
			default:
				w.add(t)
				w.follow(t, target, true)
			}
			found = true
		}
		w.Anything = w.Anything || !found
	}
	for _, name := range body.Calls {
		w.call(name)
	}
}

func (w *walk) call(name string) {
	if f := w.functions[name]; f != nil && !w.called[name] {
		w.called[name] = true
		w.run(f.body(), nil, f.path)
	}
}

// identifies reports whether the named columns pick one row.
func (t *Table) identifies(names []string) bool {
	missing := func(c *Column) bool { return !t.Includes(names, c) }
	return slices.Contains(names, "rowid") || len(t.PrimaryKey) > 0 && !slices.ContainsFunc(t.PrimaryKey, missing)
}
