package sqltext

import "slices"

// callee is what a name before a parenthesis stands for.
type callee uint8

const (
	noFunction callee = iota
	// builtin is a deterministic function or a keyword of the server's, unless the user has defined another.
	builtin
	// otherFunction may be the user's, or volatile.
	otherFunction
)

func (l *lexer) calleeAt(ts tokens, i int) callee {
	t, before, next := ts[i], ts.at(i-1), ts.at(i+1)
	switch {
	case !t.isName() || !next.is("("):
		return noFunction
	case before.is("into"), before.is(".") && ts.at(i-3).is("into"): // a table and its columns
		return noFunction
	case t.kind == quoted, before.is("."):
		return otherFunction
	case l.reserved[t.text], l.clauses[t.text], l.types[t.text] && before.is("::", "as"):
		return noFunction
	case l.infixes[t.text] && l.expectsInfix(before):
		return builtin
	case l.deterministic[t.text] && (t.end == next.start || !l.spaceHidesBuiltin):
		return builtin
	}
	return otherFunction
}

// expectsInfix reports whether a keyword after t goes on with what came before, as in "a LIKE (" and "ORDER BY (".
func (l *lexer) expectsInfix(t token) bool {
	return t.isValue() || t.is("group", "member", "not", "on", "order", "partition", "similar") ||
		l.endsOperand(t) && !t.is("perform", "return")
}

var lockFunctions = wordsOf(`get_lock pg_advisory_lock pg_advisory_lock_shared pg_try_advisory_lock
	pg_try_advisory_lock_shared`)

func (s *Statement) scanCalls(l *lexer, ts tokens) {
	for i, t := range ts {
		switch l.calleeAt(ts, i) {
		case builtin:
			s.Builtins = append(s.Builtins, t.text)
		case otherFunction:
			s.Calls = append(s.Calls, Lower(t.text))
			s.TakesLock = s.TakesLock || lockFunctions.holds(t)
			if t.text == "set_config" {
				arguments, _, _ := ts[i+1:].group()
				s.readSetConfig(l, arguments)
			}
		}
	}
}

func (s *Statement) sortFunctions() {
	s.Calls = slices.Compact(slices.Sorted(slices.Values(s.Calls)))
	s.Builtins = slices.Compact(slices.Sorted(slices.Values(s.Builtins)))
}

// whyUnstable returns why ts may not depend on its own row alone, if it may not.
// What depends on the types of columns is left to [Select.ReadsClock].
func (l *lexer) whyUnstable(ts tokens) Decline {
	for i, t := range ts {
		isQualified := t.kind == word && ts.at(i-1).is(".")
		switch {
		case l.calleeAt(ts, i) == otherFunction:
			return Volatile
		case isQualified:
		case t.is("select", "table"), t.is("in") && l.inTakesTable && !ts.at(i+1).is("("):
			return OtherTables
		case l.volatile.holds(t), l.isUnknownOperator(t), l.castsToUnknownType(ts, i), l.parsesUnknownText(ts, i):
			return Volatile
		}
	}
	return Accepted
}

func (l *lexer) isUnknownOperator(t token) bool {
	return l.operators != nil && t.kind == symbol && !l.operators[t.text] &&
		!t.is("(", ")", "[", "]", ",", ".", ":", "::")
}

// castsToUnknownType reports whether token i begins a cast that may run the user's code, or read the catalog.
func (l *lexer) castsToUnknownType(ts tokens, i int) bool {
	target := ts.from(i + 1)
	if inside, _, ok := target.group(); ok && ts[i].is("cast") {
		_, as := inside.until("as")
		target = as.from(1)
	} else if !ts[i].is("::") {
		return false
	}
	return !l.types.holds(target.at(0)) || target.at(1).is(".")
}
