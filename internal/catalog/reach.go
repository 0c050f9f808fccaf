package catalog

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Affected is where a statement's changes may land, through foreign keys, triggers,
// functions and partitions. Its slices may be shared, and must not be changed.
type Affected struct {
	// Tables may change in any row.
	Tables []*Table
	// Families may change in any row of any member but Direct.
	Families []*Family
	// Anything is set if every table may change.
	Anything bool
	// Cause names what made Anything true, and says what to change. It holds no values.
	Cause string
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

// cheapWalk is the most tables that a walk may visit without being remembered.
const cheapWalk = 8

// AffectedTables follows a statement to every table that it may change. With a
// nil q it reads nothing, and returns a [NotLoadedError] if it would have to.
func (c *Catalog) AffectedTables(ctx context.Context, q Querier, s *sqltext.Statement) (Affected, error) {
	used := c.usedBy(s, c.activeIndirect())
	if s.Write != nil && len(s.Calls)+len(used) == 0 && !s.Anything {
		if t, unread := c.find(s.Write.Table); t != nil && unread == "" && t.setsNothingOff() {
			return Affected{Direct: t}, nil
		}
	}
	key := c.walkKey(s)
	c.mu.RLock()
	known, ok := c.walks[key]
	indirect := len(c.indirect)
	c.mu.RUnlock()
	if ok {
		return known, nil
	}
	w, err := c.walk(ctx, q, func(w *walk) { w.statement(s) })
	if err != nil {
		return Affected{}, err
	}
	if len(w.visited) > cheapWalk {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.indirect) == indirect {
			c.walks = remember(c.walks, key, w.Affected)
		}
	}
	return w.Affected, nil
}

// walkKey holds all that a statement's walk depends on.
func (c *Catalog) walkKey(s *sqltext.Statement) string {
	parts := []string{
		c.Path, c.user, s.Shape, strings.Join(s.Calls, "\x01"), strings.Join(s.Builtins, "\x01"),
		strconv.FormatBool(s.Anything), strconv.FormatBool(s.DDL), strconv.FormatBool(s.Write != nil),
	}
	for _, t := range s.Targets {
		parts = append(parts, t.Name.Schema, t.Name.Table, strconv.Itoa(int(t.Ops)), strings.Join(t.Assigned, "\x01"))
	}
	return strings.Join(parts, "\x00")
}

// walk gathers what some changes set off, from what the catalog has read.
type walk struct {
	Affected
	catalog  *Catalog
	indirect []*function
	// path is where the session looks for bare names.
	path []string
	// unread lists the schemas that must be loaded before the result can be trusted.
	unread       []string
	lostRelative bool

	added   map[*Table]bool
	ran     map[run]bool
	visited map[visit]bool
}

type visit struct {
	table    *Table
	ops      sqltext.Ops
	assigned string
	family   bool
}

type run struct {
	function *function
	path     string
}

// walk repeats steps until they need no schema that has not been read.
func (c *Catalog) walk(ctx context.Context, q Querier, steps func(*walk)) (*walk, error) {
	for {
		w := &walk{
			catalog: c, indirect: c.activeIndirect(), path: c.Schemas(),
			added: map[*Table]bool{}, ran: map[run]bool{}, visited: map[visit]bool{},
		}
		steps(w)
		if len(w.unread) == 0 {
			w.Tables = slices.Clip(w.Tables)
			w.Families = slices.Clip(w.Families)
			w.Retouched = slices.Clip(w.Retouched)
			return w, nil
		}
		if q == nil {
			return nil, &NotLoadedError{w.unread[0]}
		}
		if err := c.loadSchemas(ctx, q, slices.Compact(slices.Sorted(slices.Values(w.unread)))); err != nil {
			return nil, err
		}
	}
}

func (w *walk) find(name sqltext.Name) *Table {
	t, unread := w.catalog.find(name)
	if unread != "" {
		w.unread = append(w.unread, unread)
	}
	return t
}

func (w *walk) add(t *Table) {
	if !w.added[t] {
		w.added[t] = true
		w.Tables = append(w.Tables, t)
	}
}

// giveUp records that every table may change.
func (w *walk) giveUp(cause string) {
	w.Anything = true
	w.Cause = cmp.Or(w.Cause, cause)
}

const unknownTable = ", which is not in the catalog: let the database user see that table"

func (w *walk) statement(s *sqltext.Statement) {
	c := w.catalog
	if s.Anything {
		w.giveUp("a statement such as CALL or DO does not name the tables that it changes: send plain writes instead")
	}
	used := c.usedBy(s, w.indirect)
	for _, target := range s.Targets {
		t := w.find(target.Name)
		if t == nil && s.DDL {
			// Another process may know the table already.
			schema := cmp.Or(append([]string{target.Name.Schema}, w.path...)...)
			w.add(&Table{Name: c.nameOf(schema, target.Name.Table)})
		}
		switch {
		case t == nil:
			w.Missing = append(w.Missing, target.Name)
		case s.Write == nil:
			w.change(t, target)
		default:
			w.Direct = t
			w.ByRow = len(s.Calls)+len(used) == 0 && t.opaque == "" && !t.hasFamily() && !w.hooksWrite(t)
			w.followWithFamily(t, target)
		}
	}
	w.call(used, textOf(s), w.path)
}

func (w *walk) hooksWrite(t *Table) bool {
	var called []*function
	for _, h := range t.hooks {
		called = append(called, h.functions(w.catalog.functions)...)
	}
	return w.catalog.functions.mayWrite(called, w.indirect)
}

// change records that any rows of t may change.
func (w *walk) change(t *Table, how sqltext.Target) {
	w.add(t)
	w.followWithFamily(t, how)
	if t.hasFamily() && w.Direct != nil && w.familyOf(t).Has(w.Direct.Name) {
		w.add(w.Direct)
	}
}

// firstVisit notes a visit, and reports whether it is new.
func (w *walk) firstVisit(t *Table, how sqltext.Target, family bool) bool {
	v := visit{t, how.Ops, strings.Join(how.Assigned, "\x00"), family}
	seen := w.visited[v]
	w.visited[v] = true
	return !seen
}

// followWithFamily is follow for t and for the tables that share its rows.
func (w *walk) followWithFamily(t *Table, how sqltext.Target) {
	w.follow(t, how)
	if !t.hasFamily() {
		return
	}
	if first := w.firstVisit(t, how, true); !first {
		return
	}
	family := w.familyOf(t)
	if !slices.Contains(w.Families, family) {
		w.Families = append(w.Families, family)
	}
	for _, member := range family.members {
		w.follow(member, how)
	}
}

// follow records what changing t in the given way sets off.
func (w *walk) follow(t *Table, how sqltext.Target) {
	if t.replaces {
		how.Ops |= sqltext.Delete
	}
	if first := w.firstVisit(t, how, false); !first {
		return
	}
	if t.opaque != "" {
		w.giveUp(t.Name.String() + " " + t.opaque)
	}
	for _, key := range t.children {
		ops := key.reaction(t, how)
		if ops == 0 {
			continue
		}
		if child := w.find(key.name); child != nil {
			w.change(child, sqltext.Target{Ops: ops})
		} else {
			w.giveUp("a foreign key leads from " + t.Name.String() + " to " + key.name.String() + unknownTable)
		}
	}
	// An update that moves a row to another partition deletes and inserts it.
	mayMove := t.hasFamily() && how.Ops&sqltext.Update != 0
	for _, h := range t.hooks {
		if h.events&how.Ops == 0 && !mayMove {
			continue
		}
		hadCause := w.Anything
		for _, f := range h.functions(w.catalog.functions) {
			w.run(f, t, w.path)
		}
		if w.Anything && !hadCause {
			w.Cause = "through " + h.what + " on " + t.Name.String() + ", " + w.Cause
		}
	}
}

// reaction returns what happens to the referring rows when parent changes.
func (c child) reaction(parent *Table, how sqltext.Target) (ops sqltext.Ops) {
	if how.Ops&sqltext.Delete != 0 {
		ops = c.onDelete
	}
	if how.Ops&sqltext.Update == 0 {
		return ops
	}
	moves := func(column *Column) bool {
		// A trigger that stamps updated_at must not count as changing the primary key.
		return column == nil || column.Derived || parent.Includes(how.Assigned, column) ||
			parent.Rewrites && !slices.Contains(parent.PrimaryKey, column)
	}
	columns := parent.referredTo(c.refersTo)
	if how.Assigned == nil || len(columns) == 0 || slices.ContainsFunc(columns, moves) {
		ops |= c.onUpdate
	}
	return ops
}
