package read

import (
	"math"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/filter"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// evaluation is how a lookup's result follows from the members of its values.
// Nothing in this file knows where those come from.
type evaluation struct {
	// filter is nil if the index's values are the only condition.
	filter *filter.Filter
	// descending turns the order of the keys round. With unsortable, that order is not the one asked for.
	descending, unsortable bool
	// positions holds the selected columns. It is nil for all that the members have, and for a count.
	positions []int
	counts    bool
	// names is the Header.Names of a count or of the selected columns.
	names string
}

// looksAtColumns reports whether the members must have the very columns that the plan expects.
func (e *evaluation) looksAtColumns() bool { return e.filter != nil || e.positions != nil }

// compileFilter takes on the conditions other than those that fix the index, unless it cannot.
func (e *evaluation) compileFilter(p *plan) (ok bool) {
	var predicates []*sqltext.Predicate
	for i, c := range p.parsed.Select.Where {
		if !slices.Contains(p.fixed.Conditions, i) {
			predicates = append(predicates, c.Predicate)
		}
	}
	if len(predicates) == 0 {
		return true
	}
	e.filter = filter.Compile(p.dialect.Server, predicates, func(name string) filter.Column {
		c := p.table.declared.Catalog.Column(name)
		if c != nil && c.AutoIncrement && p.table.session.AutoIsNull {
			c = nil
		}
		return p.table.members.find(c)
	})
	return e.filter != nil
}

// compileList takes on the select list, unless it cannot.
func (e *evaluation) compileList(p *plan) (ok bool) {
	q, t, members := p.parsed.Select, p.table.declared, &p.table.members
	labels := q.Labels
	switch {
	case q.Counts:
		e.counts = true
		e.names = rowset.NamesOf(labels, t.Layout.Columns)
		return true
	case q.WholeRows:
		// With a list, "*" would have to leave out MySQL's invisible columns.
		if members.list == "*" || members.names == "" {
			return true
		}
		labels = t.Layout.Columns
	}
	for _, label := range labels {
		// Servers differ on how they label a column that is spelled in another case.
		at := slices.IndexFunc(members.stored, func(c *catalog.Column) bool { return c.Name == label })
		if at < 0 {
			return false
		}
		e.positions = append(e.positions, at)
	}
	e.names = rowset.NamesOf(labels, t.Layout.Columns)
	return true
}

// terms is what one query's arguments make of an evaluation.
type terms struct {
	offset, limit int
	filter        filter.Bound
}

// bind reads the query's arguments. It fails on those that only the database can judge.
func (r *run) bind() (t terms, ok bool) {
	q := r.plan.parsed.Select
	t.offset = r.count(q.Offset, 0)
	t.limit = r.count(q.Limit, math.MaxInt)
	ok = t.offset >= 0 && t.limit >= 0
	if f := r.plan.lookup.evaluation.filter; f != nil && ok {
		t.filter, ok = f.Bind(r.query.Args, &r.reader.times, r.query.Catalog.Present)
	}
	return t, ok
}

// count returns the value of a LIMIT or OFFSET. It is negative if only the database can judge it.
func (r *run) count(operand *sqltext.Operand, otherwise int) int {
	if operand == nil {
		return otherwise
	}
	value, _ := catalog.DriverValue(operand.Value(r.query.Args))
	if n, ok := value.(int64); ok {
		return int(min(n, math.MaxInt))
	}
	return -1
}

// apply turns members, in the order of their entry, into the query's result. It fails if that is in doubt.
func (e *evaluation) apply(result *rowset.Result, t *terms) (ok bool) {
	if e.descending {
		slices.Reverse(result.Rows)
	}
	if e.filter != nil {
		needed := math.MaxInt
		if !e.counts && !e.unsortable {
			needed = t.offset + min(t.limit, math.MaxInt-t.offset)
		}
		passed, ok := t.filter.Apply(result.Rows, needed)
		if !ok {
			return false
		}
		result.Rows = passed
	}
	if e.unsortable && len(result.Rows) > 1 {
		return false
	}
	if e.counts {
		result.Count(e.names)
	}
	// Every page comes from the same entry, so that they agree where SQL leaves the order open.
	result.Rows = slices.Delete(result.Rows, 0, min(t.offset, len(result.Rows)))
	result.Rows = result.Rows[:min(t.limit, len(result.Rows))]
	return e.positions == nil || result.Project(e.positions, e.names)
}
