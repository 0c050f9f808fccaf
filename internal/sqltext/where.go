package sqltext

import "strconv"

// Condition is one of the terms that a WHERE clause joins with AND.
type Condition struct {
	SQL Fragment
	// Columns is set if the term pins them by =, IN or IS NULL. Values then
	// holds len(Columns) operands for each alternative.
	Columns []string
	Values  []Operand
}

// Operand is a value that a statement compares with or assigns.
type Operand struct {
	Kind OperandKind
	// Param is the position of an Argument.
	Param int
	// Literal is the int64, string, bool or nil of a Literal.
	Literal any
}

// OperandKind tells where an operand's value comes from.
type OperandKind uint8

// The kinds of operand.
const (
	Expression OperandKind = iota // anything else
	Argument
	Literal
	Null
	Default
	// SameRow is NEW.c or OLD.c compared with the column c, in a trigger.
	SameRow
)

// Value returns the value of an Argument or Literal, or else nil.
func (o Operand) Value(args []any) any {
	if o.Kind == Argument {
		return args[o.Param]
	}
	return o.Literal
}

// maxNesting bounds the parentheses that are looked through for conditions.
const maxNesting = 32

// conditions splits a WHERE clause into terms that must all hold.
func (s source) conditions(ts tokens, depth int) []Condition {
	if len(ts) == 0 {
		return nil
	}
	terms, ok := s.terms(ts)
	if !ok {
		return []Condition{{SQL: s.fragment(ts)}}
	}
	var conditions []Condition
	for _, term := range terms {
		if inside, ok := term.unwrap(); ok && len(inside) > 0 && depth < maxNesting && !inside[0].is("select", "with") {
			conditions = append(conditions, s.conditions(inside, depth+1)...)
			continue
		}
		c := Condition{SQL: s.fragment(term)}
		c.Columns, c.Values = s.pin(term)
		conditions = append(conditions, c)
	}
	return conditions
}

// terms cuts at each AND that joins terms. It fails if an operator binds more loosely.
func (s source) terms(ts tokens) (terms []tokens, ok bool) {
	start, betweens, cases, anyCase := 0, 0, 0, false
	for i := 0; i < len(ts); i = ts.after(i) {
		switch t := ts[i]; {
		case t.is("or", "xor"), t.is("|") && s.Server == MySQL, t.is("["):
			return nil, false
		case ts.at(i - 1).is("."):
		case t.is("case"):
			cases, anyCase = cases+1, true
		case t.is("end") && cases > 0:
			cases--
		case t.is("end") && anyCase:
			return nil, false // one END was a column
		case cases > 0:
		case t.is("between"):
			betweens++
		case t.is("and") && betweens > 0:
			betweens--
		case t.is("and"):
			if i == start {
				return nil, false
			}
			terms, start = append(terms, ts[start:i]), i+1
		}
	}
	return append(terms, ts[start:]), start < len(ts)
}

// pin reads a term that fixes the value of some columns.
func (s source) pin(term tokens) ([]string, []Operand) {
	left, rest := term.until("=", "in", "is")
	right := rest.from(1)
	if _, isColumn := s.column(left); !isColumn && rest.at(0).is("=") {
		left, right = right, left
	}
	if inside, ok := left.unwrap(); ok {
		left = inside
	}
	columns, ok := s.columns(left)
	if !ok {
		return nil, nil
	}
	alternatives := []tokens{right}
	switch list, isList := right.unwrap(); {
	case rest.at(0).is("is") && len(columns) == 1 && len(right) == 1 && right[0].is("null"):
		return columns, []Operand{{Kind: Null}}
	case rest.at(0).is("in") && len(columns) == 1 && len(list) == 1 && list[0].is("null"):
		return columns, []Operand{{Kind: Literal}} // GORM's empty list
	case rest.at(0).is("in") && isList:
		alternatives = list.split(",")
	case !rest.at(0).is("="):
		return nil, nil
	case len(right) == 3 && right[0].is("new", "old") && right[1].is(".") && len(columns) == 1 && right[2].text == columns[0]:
		return columns, []Operand{{Kind: SameRow}}
	}
	values, ok := tuples(alternatives, len(columns))
	for _, value := range values {
		ok = ok && (value.Kind == Argument || value.Kind == Literal)
	}
	if !ok {
		return nil, nil
	}
	return columns, values
}

// tuples reads rows of width operands each.
func tuples(rows []tokens, width int) ([]Operand, bool) {
	values := make([]Operand, 0, len(rows))
	for _, row := range rows {
		if inside, ok := row.unwrap(); ok {
			row = inside
		} else if width == 1 {
			values = append(values, operand(row))
			continue
		}
		items := row.split(",")
		if len(items) != width {
			return nil, false
		}
		for _, item := range items {
			values = append(values, operand(item))
		}
	}
	return values, true
}

func operand(ts tokens) Operand {
	switch t := ts.at(0); {
	case len(ts) != 1:
	case t.kind == param:
		return Operand{Kind: Argument, Param: int(t.n)}
	case t.kind == text:
		return Operand{Kind: Literal, Literal: t.text}
	case t.is("true", "false"):
		return Operand{Kind: Literal, Literal: t.is("true")}
	case t.is("null"):
		return Operand{Kind: Null}
	case t.is("default"):
		return Operand{Kind: Default}
	case t.kind == number:
		if n, err := strconv.ParseInt(t.text, 10, 64); err == nil {
			return Operand{Kind: Literal, Literal: n}
		}
	}
	return Operand{}
}
