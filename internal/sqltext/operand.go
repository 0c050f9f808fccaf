package sqltext

import "strconv"

// Operand is a value that a statement compares with or assigns.
type Operand struct {
	Kind OperandKind
	// Param is the position of an Argument.
	Param int
	// Literal is the int64, string, bool or nil of a Literal.
	Literal any
	// Cast is what the value is converted to, in a Verbatim condition.
	Cast Cast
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
	// Now is the present time, in a [Predicate].
	Now
)

// Value returns the value of an Argument or Literal, or else nil.
func (o Operand) Value(args []any) any {
	if o.Kind == Argument {
		return args[o.Param]
	}
	return o.Literal
}

// IsValue reports whether the operand is an argument, a literal or NULL.
func (o Operand) IsValue() bool { return o.Kind == Argument || o.Kind == Literal || o.Kind == Null }

// Cast is a kind of type to which some values convert unchanged.
type Cast uint8

// The casts. ToInteger keeps the whole numbers from 0 to 2⁶³-1, or fails. ToText and ToUUID keep strings, or fail.
const (
	NoCast Cast = iota
	ToInteger
	ToText
	ToUUID
)

// cutCast splits "x::type" or "CAST(x AS type)" into x and the type. Without a cast, it returns ts and nil.
func cutCast(ts tokens) (value, target tokens) {
	value, target = ts.until("::")
	if inside, ok := ts.from(1).unwrap(); ok && ts[0].is("cast") {
		value, target = inside.until("as")
	}
	if len(target) < 2 {
		return ts, nil
	}
	return value, target[1:]
}

// exactCast returns the Cast to a type, or NoCast if that may change values.
func (l *lexer) exactCast(target tokens) Cast {
	if len(target) == 2 && target[0].is("signed", "unsigned") && target[1].is("int", "integer") {
		target = target[:1]
	}
	if len(target) != 1 || target[0].kind != word {
		return NoCast
	}
	return l.exactCasts[target[0].text]
}

// castOperand reads an operand, which in a query may have a cast.
func (s source) castOperand(ts tokens) Operand {
	value, target := cutCast(ts)
	if target == nil || !s.inQuery {
		return operand(ts)
	}
	o := operand(value)
	o.Cast = s.exactCast(target)
	if o.Cast == NoCast {
		return Operand{}
	}
	return o
}

// tuples reads rows of width operands each.
func (s source) tuples(rows []tokens, width int) ([]Operand, bool) {
	values := make([]Operand, 0, len(rows))
	for _, row := range rows {
		if inside, ok := row.unwrap(); ok {
			row = inside
		} else if width == 1 {
			values = append(values, s.castOperand(row))
			continue
		}
		items := row.split(",")
		if len(items) != width {
			return nil, false
		}
		for _, item := range items {
			values = append(values, s.castOperand(item))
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
