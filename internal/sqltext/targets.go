package sqltext

import "slices"

// Ops is a set of ways to change rows.
type Ops uint8

// The ways to change rows.
const (
	Insert Ops = 1 << iota
	Update
	Delete
	AnyOp = Insert | Update | Delete
)

// Target is a table that a statement may change.
type Target struct {
	Name Name
	Ops  Ops
	// Assigned lists the columns that updates set. Nil means any.
	Assigned []string
	// SameRow lists the columns by which a trigger's UPDATE picks the row that fired it.
	SameRow []string
}

// maxWrites bounds the writes in one statement that are read one by one.
const maxWrites = 256

// scan finds the writes and function calls anywhere in ts: in a WITH, behind
// EXPLAIN ANALYZE, or in the body of a trigger.
func (s *Statement) scan(l *lexer, ts tokens) {
	writes := 0
	for i, t := range ts {
		before, next := ts.at(i-1), ts.at(i+1)
		switch {
		case ts.isCall(i) && !before.is("into") && !t.is("conflict", "update"):
			s.Calls = append(s.Calls, Lower(t.text))
			if t.text == "set_config" && (ts.at(i+2).kind != text || settings[Lower(ts[i+2].text)]) {
				s.changeSession(!ts.at(i + int(next.n)).is("true"))
			}
		case t.kind == word && next.is("(") && (deterministic[t.text] || keywords[t.text]):
			s.Builtins = append(s.Builtins, t.text)
		case !t.is("insert", "replace", "update", "delete", "merge") || before.is("."):
		case t.is("merge") && !next.is("into"), t.is("replace") && l.Server == Postgres:
		case before.is("for", "key", "on", "or"), next.is("(") && !t.is("update"), next.is("set"), before.is("then") && s.merge:
			// A lock, a function, or a part of a write that was seen already.
		default:
			if writes++; writes > maxWrites {
				s.Anything = true
				return
			}
			s.merge = t.is("merge")
			s.scanWrite(l, ts[i:])
		}
	}
}

func (s *Statement) scanWrite(l *lexer, ts tokens) {
	ts, _ = ts.until(")", ";")
	if w := l.parseWrite(ts); w != nil {
		s.Targets = append(s.Targets, w.target())
		return
	}
	ops := AnyOp
	if ts[0].is("delete") {
		ops = Delete
	}
	rest := ts[1:]
	if rest.at(0).is("or") {
		rest = rest.from(2)
	}
	if l.Server == MySQL {
		rest = rest.skip("low_priority", "high_priority", "delayed", "ignore")
	}
	switch {
	case l.Server == MySQL && ts[0].is("update"):
		tables, _ := rest.until("set")
		s.addTables(l, tables, ops)
	case l.Server == MySQL && ts[0].is("delete"):
		_, tables := rest.until("from")
		tables, _ = tables.from(1).until("where", "order", "limit", "returning")
		s.addTables(l, tables, ops)
	default:
		s.addTable(l, l.skipOnly(rest.skip("into", "from")), ops)
	}
}

// skipOnly drops PostgreSQL's ONLY, which elsewhere may be a table.
func (l *lexer) skipOnly(ts tokens) tokens {
	if l.Server == Postgres {
		return ts.skip("only")
	}
	return ts
}

func (w *Write) target() Target {
	t := Target{Name: w.Table, Ops: w.Op, Assigned: w.Assigned}
	if len(w.Assigned) > 0 {
		t.Ops |= Update
	}
	for _, c := range w.Where {
		if w.Op == Update && len(c.Values) == 1 && c.Values[0].Kind == SameRow {
			t.SameRow = append(t.SameRow, c.Columns[0])
		}
	}
	return t
}

// addTable adds the table at the start of ts.
func (s *Statement) addTable(l *lexer, ts tokens, ops Ops) {
	if name, _ := l.name(ts); name.Table != "" {
		s.Targets = append(s.Targets, Target{Name: name, Ops: ops})
	} else {
		s.Anything = true
	}
}

// addTables adds every table of a list or join.
func (s *Statement) addTables(l *lexer, ts tokens, ops Ops) {
	s.Anything = s.Anything || ts.has("{") || !ts.at(0).isName() && !ts.at(0).is("(")
	for i, t := range ts {
		if (i == 0 || ts[i-1].is(",", "(", "join", "straight_join", "using", "to")) && t.isName() && !t.is("select") {
			s.addTable(l, l.skipOnly(ts[i:]), ops)
		}
	}
}

// ScanRoutine returns what the body of a trigger or function may change.
func ScanRoutine(d Dialect, body string) *Statement {
	l := lex(d, body)
	s := &Statement{Anything: l.unreadable}
	s.Anything = s.Anything || l.tokens.has("execute", "call", "truncate", "alter", "drop", "copy")
	if l.unreadable || l.tokens.has("execute", "call") {
		s.changeSession(true)
	}
	for _, part := range l.tokens.split(";") {
		s.scanRoutineSession(l, part)
		s.merge = false
		s.scan(l, part)
		s.scanStamps(part)
	}
	s.sortFunctions()
	return s
}

func (s *Statement) sortFunctions() {
	s.Calls = slices.Compact(slices.Sorted(slices.Values(s.Calls)))
	s.Builtins = slices.Compact(slices.Sorted(slices.Values(s.Builtins)))
}

// scanStamps finds the columns in "SET NEW.c = …".
func (s *Statement) scanStamps(ts tokens) {
	for i, t := range ts {
		if t.isName() && Lower(t.text) == "new" && ts.at(i-1).is("set", ",") && ts.at(i+1).is(".") && ts.at(i+3).is("=", ":") {
			s.Stamped = append(s.Stamped, ts[i+2].text)
		}
	}
}

// SplitTrigger returns the events and the body of SQLite's CREATE TRIGGER.
func SplitTrigger(d Dialect, sql string) (Ops, string) {
	head, body := lex(d, sql).tokens.until("begin")
	_, event := head.until("insert", "update", "delete")
	if len(body) == 0 || len(event) == 0 {
		return AnyOp, sql
	}
	return OpNamed(event[0].text), sql[body[0].end:]
}

// OpNamed returns the Op of "INSERT", "UPDATE" or "DELETE", and AnyOp for other words.
func OpNamed(name string) Ops {
	if i := slices.Index([]string{"insert", "update", "delete"}, Lower(name)); i >= 0 {
		return 1 << i
	}
	return AnyOp
}
