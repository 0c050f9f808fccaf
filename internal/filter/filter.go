// Package filter decides which encoded rows pass a WHERE clause, where that is
// certain to be what the database would decide. It has three chances to decline:
// [Compile] for the text and the columns, [Filter.Bind] for the arguments, and
// [Bound.Apply] for the rows. The database must then answer.
package filter

import (
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Column is where the rows have a column, and how its values compare.
type Column struct {
	Position int
	Domain   catalog.Domain
}

// Filter is a compiled condition. It does not change.
type Filter struct {
	server sqltext.Server
	root   node
	// operands holds those of all comparisons.
	operands []operand
	// width is how many of a row's columns must be looked at.
	width int
}

type node struct {
	operator sqltext.Operator
	parts    []node
	column   Column
	// Its operands are those of the Filter from first up to end.
	first, end int
}

type operand struct {
	source   sqltext.Operand
	operator sqltext.Operator
	domain   catalog.Domain
}

// Compile returns the Filter of the rows that pass all predicates, or nil if they cannot be evaluated.
// find returns an Opaque column for one that the rows lack.
func Compile(server sqltext.Server, all []*sqltext.Predicate, find func(name string) Column) *Filter {
	f := &Filter{server: server}
	root, ok := f.compile(&sqltext.Predicate{Operator: sqltext.And, Parts: all}, find)
	if !ok {
		return nil
	}
	f.root = root
	return f
}

func (f *Filter) compile(p *sqltext.Predicate, find func(string) Column) (n node, ok bool) {
	if p == nil {
		return n, false
	}
	n.operator = p.Operator
	for _, part := range p.Parts {
		compiled, ok := f.compile(part, find)
		if !ok {
			return n, false
		}
		n.parts = append(n.parts, compiled)
	}
	if len(p.Parts) > 0 {
		return n, true
	}
	n.column = find(p.Column)
	f.width = max(f.width, n.column.Position+1)
	n.first = len(f.operands)
	for _, source := range p.Operands {
		f.operands = append(f.operands, operand{source, p.Operator, n.column.Domain})
	}
	n.end = len(f.operands)
	return n, supports(n.column.Domain, p.Operator)
}

func supports(domain catalog.Domain, operator sqltext.Operator) bool {
	switch domain {
	case catalog.Opaque:
		return false
	case catalog.Nullable:
		return operator == sqltext.IsNull
	case catalog.Texts:
		return operator != sqltext.Less && operator != sqltext.Greater
	}
	return true
}

// Bound is a Filter with the arguments of one query.
type Bound struct {
	filter *Filter
	values []value
	times  *Times
}

// Bind gives the filter its arguments. It fails on one that the database might refuse or convert.
// It calls present only if it needs the database's clock.
func (f *Filter) Bind(args []any, times *Times, present func() catalog.Present) (Bound, bool) {
	b := Bound{filter: f, values: make([]value, len(f.operands)), times: times}
	for i := range f.operands {
		v, ok := b.valueOf(&f.operands[i], args, present)
		if !ok {
			return b, false
		}
		b.values[i] = v
	}
	return b, true
}

// Apply returns the first rows that pass, up to limit, in the array of rows. It fails if one is in doubt.
func (b *Bound) Apply(rows []rowset.Row, limit int) (passed []rowset.Row, ok bool) {
	const usualWidth = 32
	cells := slices.Grow(make([]rowset.Cell, 0, usualWidth), b.filter.width)[:b.filter.width]
	passed = rows[:0]
	for _, row := range rows {
		if len(passed) == limit {
			break
		}
		if ok := row.Cells(cells); !ok {
			return nil, false
		}
		switch v := b.judge(&b.filter.root, cells); {
		case v.least == yes:
			passed = append(passed, row)
		case v.most == yes:
			return nil, false
		}
	}
	return passed, true
}

func (b *Bound) judge(n *node, cells []rowset.Cell) verdict {
	switch n.operator {
	case sqltext.And:
		all := surely(true)
		for i := range n.parts {
			all = all.and(b.judge(&n.parts[i], cells))
		}
		return all
	case sqltext.Or:
		some := surely(false)
		for i := range n.parts {
			some = some.or(b.judge(&n.parts[i], cells))
		}
		return some
	case sqltext.Not:
		return b.judge(&n.parts[0], cells).not()
	case sqltext.IsNull:
		return b.isNull(cells[n.column.Position])
	}
	some := surely(false)
	for i := n.first; i < n.end; i++ {
		some = some.or(b.compare(n, cells[n.column.Position], &b.values[i]))
	}
	return some
}
