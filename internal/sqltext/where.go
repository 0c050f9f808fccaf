package sqltext

import "slices"

// Condition is one of the terms that a WHERE clause joins with AND.
type Condition struct {
	SQL Fragment
	// Columns is set if the term fixes them by =, IN, IS NULL, = ANY or a list of such joined
	// by OR. Values then holds len(Columns) operands for each alternative.
	Columns []string
	Values  []Operand

	// Verbatim is set if "Columns IN (Values)" is not quite the same, and must not be sent in its
	// place: it has a cast, an array, or IS NULL among its alternatives. Only a query has such conditions.
	Verbatim bool
	// Array is set if the only operand is an array, whose elements are the alternatives.
	Array bool

	// Predicate is the term, if it is a query's and simple enough to be one.
	Predicate *Predicate
}

// maxNesting bounds the parentheses that are looked through for conditions.
const maxNesting = 32

// terms splits a WHERE clause into terms that must all hold.
func (s source) terms(ts tokens, depth int) []tokens {
	if len(ts) == 0 {
		return nil
	}
	outer, ok := s.splitAtAnd(ts)
	if !ok {
		return []tokens{ts}
	}
	var terms []tokens
	for _, term := range outer {
		inside, isGroup := term.unwrap()
		if isGroup && len(inside) > 0 && depth < maxNesting && !inside[0].is("select", "with") {
			terms = append(terms, s.terms(inside, depth+1)...)
		} else {
			terms = append(terms, term)
		}
	}
	return terms
}

// splitAtAnd cuts at each AND that joins terms. It fails if an operator binds more loosely.
func (s source) splitAtAnd(ts tokens) (terms []tokens, ok bool) {
	var start, openBetweens, openCases int
	anyCase := false
	for i := 0; i < len(ts); i = ts.after(i) {
		switch t := ts[i]; {
		case t.is(s.loose...):
			return nil, false
		case ts.at(i - 1).is("."):
		case t.is("case"):
			openCases++
			anyCase = true
		case t.is("end") && openCases > 0:
			openCases--
		case t.is("end") && anyCase:
			return nil, false // one END was a column
		case openCases > 0:
		case t.is("between"):
			openBetweens++
		case t.is("and") && openBetweens > 0:
			openBetweens--
		case t.is("and") && i == start:
			return nil, false
		case t.is("and"):
			terms = append(terms, ts[start:i])
			start = i + 1
		}
	}
	return append(terms, ts[start:]), start < len(ts)
}

func (s source) condition(term tokens) Condition {
	c := s.alternatives(term, 0)
	isNull := func(o Operand) bool { return o.Kind == Null }
	c.Verbatim = c.Verbatim || slices.ContainsFunc(c.Values, func(o Operand) bool { return o.Cast != NoCast }) ||
		len(c.Values) > 1 && slices.ContainsFunc(c.Values, isNull)
	if c.Verbatim && !s.inQuery {
		c = Condition{}
	}
	c.SQL = s.fragment(term)
	return c
}

// alternatives reads comparisons of the same columns, joined by OR.
func (s source) alternatives(term tokens, depth int) Condition {
	if inside, ok := term.unwrap(); ok && depth < maxNesting {
		return s.alternatives(inside, depth+1)
	}
	options := term.split("or")
	if len(options) == 1 {
		return s.comparison(term)
	}
	var all Condition
	for i, option := range options {
		c := s.alternatives(option, depth)
		fixesValues := c.Columns != nil && !c.Array && c.Values[0].Kind != SameRow
		if !fixesValues || i > 0 && !slices.Equal(c.Columns, all.Columns) {
			return Condition{}
		}
		all.Columns = c.Columns
		all.Values = append(all.Values, c.Values...)
		all.Verbatim = all.Verbatim || c.Verbatim
	}
	return all
}

// comparison reads a term that fixes the value of some columns, or returns the zero Condition.
func (s source) comparison(term tokens) Condition {
	left, rest := term.until("=", "in", "is")
	operator, right := rest.at(0), rest.from(1)
	if _, isColumn := s.column(left); !isColumn && operator.is("=") {
		left, right = right, left
	}
	if inside, ok := left.unwrap(); ok {
		left = inside
	}
	columns, ok := s.columns(left)
	if !ok {
		return Condition{}
	}
	c := Condition{Columns: columns}
	isSingle := len(columns) == 1
	list, isList := right.unwrap()
	switch {
	case operator.is("is") && isSingle && len(right) == 1 && right[0].is("null"):
		c.Values = []Operand{{Kind: Null}}
		return c
	case operator.is("in") && isSingle && isList && len(list) == 1 && list[0].is("null"):
		c.Values = []Operand{{Kind: Literal}} // GORM's empty list
		return c
	case operator.is("in") && isList:
		c.Values, _ = s.tuples(list.split(","), len(columns))
	case !operator.is("="):
	case isSingle && s.isTriggerRow(right, columns[0]):
		c.Values = []Operand{{Kind: SameRow}}
		return c
	case isSingle && s.arrays && rest.at(1).is("any", "some"):
		c.Values, c.Array = s.array(rest[2:])
		c.Verbatim = true
	default:
		c.Values, _ = s.tuples([]tokens{right}, len(columns))
	}
	isUnknown := func(o Operand) bool { return o.Kind != Argument && o.Kind != Literal }
	if len(c.Values) == 0 || slices.ContainsFunc(c.Values, isUnknown) {
		return Condition{}
	}
	return c
}

// isTriggerRow reports whether ts is NEW.column or OLD.column.
func (s source) isTriggerRow(ts tokens, column string) bool {
	return len(ts) == 3 && ts[0].is("new", "old") && ts[1].is(".") && ts[2].text == column &&
		ts[0].text != Lower(s.alias)
}
