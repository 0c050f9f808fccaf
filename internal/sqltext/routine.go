package sqltext

// ScanRoutine returns what the body of a trigger or function may change.
func ScanRoutine(d Dialect, body string) *Statement {
	l := lex(d, body)
	s := &Statement{}
	if l.unreadable {
		s.Anything = true
		s.changeSession(true)
	}
	for _, part := range l.tokens.split(";") {
		s.scan(l, part)
		s.scanCommands(l, part)
		s.scanStamps(part)
	}
	s.sortFunctions()
	return s
}

// scanCommands finds what one statement of a routine does besides simple writes.
func (s *Statement) scanCommands(l *lexer, ts tokens) {
	// Before the first word of a write, a SET cannot be a part of one.
	beforeWrite, _ := ts.until(writeWords...)
	settingsRead := false
	for i, t := range ts {
		before, next := ts.at(i-1), ts.at(i+1)
		opensStatement := i == 0 || before.is("begin", "atomic", "then", "else", "loop")
		switch {
		case before.is(".") || next.is("=", ",", ")", "."): // a column or a variable
		case t.is("execute", "call"), t.is("do") && (next.isString() || next.is("language")):
			s.Anything = true
			s.changeSession(true)
		case t.is("truncate") && !next.is("("), t.is("alter", "copy"), t.is("drop") && !before.is("commit"):
			s.Anything = true
		case t.is("set", "reset", "discard") && !settingsRead && (opensStatement || i < len(beforeWrite)):
			settingsRead = true
			s.readSettings(l, ts[i:])
		case t.is("create"):
			s.noteTemporary(l, ts[i+1:].skip("or", "replace"))
		case t.is("into") && next.is("temp", "temporary") && l.intoCreatesTable && i < len(beforeWrite):
			s.noteTemporary(l, ts[i+1:])
		}
	}
}

// scanStamps finds the columns in "SET NEW.c = …".
func (s *Statement) scanStamps(ts tokens) {
	for i, t := range ts {
		isNewRow := t.isName() && Lower(t.text) == "new" && ts.at(i+1).is(".")
		if isNewRow && ts.at(i-1).is("set", ",") && ts.at(i+3).is("=", ":") {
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
