package sqltext

import "strconv"

// Predicate is a condition that consists of simple tests of single columns.
type Predicate struct {
	Operator Operator
	// Parts is set for And, Or and Not.
	Parts []*Predicate
	// Column is set for the others, and Operands is what it is compared with. Only In may have several.
	Column   string
	Operands []Operand
}

// Operator is what a [Predicate] does.
type Operator uint8

// The operators.
const (
	And Operator = iota
	Or
	Not
	IsNull
	In
	Equal
	Less
	Greater
)

// maxListed bounds the IN lists of a Predicate, which are searched once for each row.
const maxListed = 1000

// comparator is an operator as it is written. "a <= b" is "NOT a > b", for NULL too.
type comparator struct {
	operator Operator
	negated  bool
}

var comparators = map[string]comparator{
	"=": {Equal, false}, "<>": {Equal, true}, "!=": {Equal, true},
	"<": {Less, false}, ">=": {Less, true},
	">": {Greater, false}, "<=": {Greater, true},
}

// comparatorParts are the tokens of comparators. Only PostgreSQL's lexer joins two characters.
var comparatorParts = []string{"=", "<", ">", "!", "<>", "!=", "<=", ">="}

// UsesNow reports whether p, which may be nil, compares a column with the present time.
func (p *Predicate) UsesNow() bool {
	if p == nil {
		return false
	}
	for _, part := range p.Parts {
		if part.UsesNow() {
			return true
		}
	}
	return len(p.Operands) == 1 && p.Operands[0].Kind == Now
}

func negateIf(negated bool, p *Predicate) *Predicate {
	if !negated || p == nil {
		return p
	}
	return &Predicate{Operator: Not, Parts: []*Predicate{p}}
}

// predicate returns nil unless all of ts is understood.
func (s source) predicate(ts tokens, depth int) *Predicate {
	if len(ts) == 0 || depth > maxNesting {
		return nil
	}
	if inside, ok := ts.unwrap(); ok {
		return s.predicate(inside, depth+1)
	}
	if parts := ts.split("or"); len(parts) > 1 {
		return s.junction(Or, parts, depth)
	}
	if parts := ts.split("and"); len(parts) > 1 {
		return s.junction(And, parts, depth)
	}
	if !ts[0].is("not") {
		return s.columnTest(ts)
	}
	if _, isGroup := ts[1:].unwrap(); !isGroup && s.dialect.TightNot {
		return nil
	}
	return negateIf(true, s.predicate(ts[1:], depth+1))
}

func (s source) junction(operator Operator, parts []tokens, depth int) *Predicate {
	p := &Predicate{Operator: operator}
	for _, ts := range parts {
		part := s.predicate(ts, depth+1)
		if part == nil {
			return nil
		}
		p.Parts = append(p.Parts, part)
	}
	return p
}

// columnTest reads a test of one column.
func (s source) columnTest(ts tokens) *Predicate {
	if left, rest := ts.until(comparatorParts...); len(rest) > 0 {
		return s.compared(left, rest)
	}
	left, rest := ts.until("is", "not", "in")
	column, ok := s.column(left)
	switch {
	case !ok:
		return nil
	case len(rest) == 0:
		return isTrue(column)
	case rest[0].is("is"):
		return negateIf(rest.at(1).is("not"), isTest(column, rest[1:].skip("not")))
	}
	return negateIf(rest[0].is("not"), s.inTest(column, rest.skip("not")))
}

// isTrue is a column that stands alone. Where booleans are numbers, any but zero is true.
func isTrue(column string) *Predicate {
	isFalse := &Predicate{Operator: Equal, Column: column, Operands: []Operand{{Kind: Literal, Literal: false}}}
	return negateIf(true, isFalse)
}

// isTest reads the NULL, TRUE or FALSE after IS.
func isTest(column string, ts tokens) *Predicate {
	isNull := &Predicate{Operator: IsNull, Column: column}
	switch {
	case len(ts) != 1 || !ts[0].is("null", "true", "false"):
		return nil
	case ts[0].is("null"):
		return isNull
	}
	matches := negateIf(ts[0].is("false"), isTrue(column))
	return &Predicate{Operator: And, Parts: []*Predicate{negateIf(true, isNull), matches}}
}

func (s source) inTest(column string, ts tokens) *Predicate {
	list, ok := ts.from(1).unwrap()
	if !ok || !ts[0].is("in") || len(list) > 2*maxListed {
		return nil
	}
	p := &Predicate{Operator: In, Column: column}
	for _, item := range list.split(",") {
		value := s.comparand(item)
		if value.Kind != Argument && value.Kind != Literal && value.Kind != Null {
			return nil
		}
		p.Operands = append(p.Operands, value)
	}
	return p
}

// compared reads a comparison, of which rest begins with the operator.
func (s source) compared(left, rest tokens) *Predicate {
	length := 1
	for rest.at(length).is(comparatorParts...) {
		length++
	}
	c, known := comparators[s.textOf(rest[:length])]
	right := rest[length:]
	column, isColumn := s.column(left)
	if !isColumn {
		column, isColumn = s.column(right)
		right = left
		c.operator = map[Operator]Operator{Equal: Equal, Less: Greater, Greater: Less}[c.operator]
	}
	value := s.comparand(right)
	if !known || !isColumn || value.Kind != Argument && value.Kind != Literal && value.Kind != Now {
		return nil
	}
	return negateIf(c.negated, &Predicate{Operator: c.operator, Column: column, Operands: []Operand{value}})
}

// comparand is like operand, but knows negative numbers and the present time too.
func (s source) comparand(ts tokens) Operand {
	const longestPresent = 4 // NOW ( 3 )
	if len(ts) == 2 && ts[0].is("-") && ts[1].kind == number {
		if n, err := strconv.ParseInt("-"+ts[1].text, 10, 64); err == nil {
			return Operand{Kind: Literal, Literal: n}
		}
	}
	if ts.at(0).kind == word && len(ts) <= longestPresent && s.presents[Lower(s.textOf(ts))] {
		return Operand{Kind: Now}
	}
	return operand(ts)
}

// textOf returns some tokens as they are written.
func (l *lexer) textOf(ts tokens) string { return l.sql[ts[0].start:ts[len(ts)-1].end] }
