package sqltext

import "slices"

// primingSettings are used up by MySQL's next insert.
var primingSettings = wordsOf(`identity insert_id last_insert_id`)

// transactionSettings are about MySQL's next transaction alone, if they are set as @@name.
var transactionSettings = wordsOf(`transaction_isolation transaction_read_only tx_isolation tx_read_only`)

func (s *Statement) changeSession(lasting bool) {
	s.Session = true
	s.Lasting = s.Lasting || lasting
}

// assignment is one item of a SET.
type assignment struct {
	// scope is "session", "local", "global" or the like, "@@" for a bare @@name, or empty.
	scope string
	// name is empty for a user variable.
	name  string
	value tokens
}

func isScope(t token) bool { return t.is("session", "local", "global", "persist", "persist_only") }

// assignments reads what follows SET.
func assignments(ts tokens) []assignment {
	var list []assignment
	scope := "" // a scope holds for the items after it too
	for _, item := range ts.split(",") {
		if isScope(item.at(0)) {
			scope = item[0].text
			item = item[1:].skip("session") // SET LOCAL SESSION AUTHORIZATION
		}
		a := assignment{scope: scope}
		if item.at(0).is("@") && item.at(1).is("@") {
			a.scope = "@@"
			item = item[2:]
			if isScope(item.at(0)) && item.at(1).is(".") {
				a.scope = item[0].text
				item = item[2:]
			}
		}
		if item.at(0).isName() {
			a.name = Lower(item[0].text)
		}
		if item.at(1).is(".") {
			a.name += "." + Lower(item.at(2).text)
		}
		_, value := item.until("=")
		a.value = value.from(1)
		list = append(list, a)
	}
	return list
}

// isOneOf reports whether the value is surely one of the given ones.
func (a assignment) isOneOf(values ...string) bool {
	return len(a.value) == 1 && slices.Contains(values, Lower(a.value[0].text))
}

func (a assignment) isGlobal() bool {
	return a.scope == "global" || a.scope == "persist" || a.scope == "persist_only"
}

// readSet reads SET, RESET, USE or DISCARD.
func (s *Statement) readSet(l *lexer, ts tokens) {
	if ts.at(1).is("statement") {
		s.assumeTheWorst(l.traits) // MariaDB's SET STATEMENT … FOR runs any other
		return
	}
	s.Sets = true
	s.scanCalls(l, ts)
	s.readSettings(l, ts)
	if l.commitsImplicitly {
		s.readCommitMode(ts)
	}
}

func (s *Statement) readSettings(l *lexer, ts tokens) {
	if ts[0].is("use") {
		s.changeSession(true)
	}
	for _, a := range assignments(ts[1:]) {
		switch {
		case a.name == "transaction" && (a.scope == "" || l.localSettings):
			s.Primes = true
			// The next transaction may be a single read.
			if l.primesIsolation && ts.has("uncommitted") {
				s.changeSession(true)
			}
		case a.name == "transaction", a.name == "characteristics":
			if ts.has("isolation") {
				s.changeSession(true)
			}
		case l.settings[a.name]:
			s.changeSession(a.scope != "local" || !l.localSettings)
		}
		s.Primes = s.Primes || primingSettings[a.name] || a.scope == "@@" && transactionSettings[a.name]
		if a.name == "transaction" || a.name == "characteristics" {
			return // the other items are about the transaction too
		}
	}
}

// readCommitMode finds the settings with which MySQL begins transactions by itself.
func (s *Statement) readCommitMode(ts tokens) {
	s.Commits = s.Commits || ts[0].is("reset") || ts.at(1).is("password", "default")
	for _, a := range assignments(ts[1:]) {
		switch {
		case a.isGlobal():
		case a.name == "autocommit" && a.isOneOf("1", "on", "true", "default"):
			s.Commits = true
			s.move(AutocommitOn, "")
		case a.name == "autocommit", a.name == "completion_type" && !a.isOneOf("0", "no_chain", "default"):
			s.Commits = true
			s.move(AutocommitOff, "")
		}
	}
}

func (s *Statement) readPragma(l *lexer, ts tokens) {
	name, value := l.name(ts[1:])
	if l.settings[Lower(name.Table)] && len(value) > 0 {
		s.Sets = true
		s.changeSession(true)
	}
}

// readSetConfig reads the arguments of PostgreSQL's set_config(name, value, is_local).
func (s *Statement) readSetConfig(l *lexer, ts tokens) {
	arguments := ts.split(",")
	name, isLocal := arguments[0], arguments[len(arguments)-1]
	if len(name) != 1 || name[0].kind != text || l.settings[Lower(name[0].text)] {
		s.changeSession(len(isLocal) != 1 || !isLocal[0].is("true"))
	}
}

// scanNeighbours finds what ties the text to the statement before or after it.
func (s *Statement) scanNeighbours(l *lexer, ts tokens) {
	for i, t := range ts {
		before := ts.at(i - 1)
		isVariable := before.is("@") && ts.at(i-2).is("@") || before.is(".") && ts.at(i-3).is("@")
		switch {
		case t.is("sql_calc_found_rows"):
			s.Primes = true
		case t.isName() && l.diagnostics[Lower(t.text)] && (isVariable || ts.at(i+1).is("(")),
			t.is("warnings", "errors") && (before.is("show") || ts.at(i-5).is("show")), // SHOW COUNT(*) WARNINGS
			t.is("diagnostics") && before.is("get", "current", "stacked"):
			s.Diagnoses = true
		}
	}
}
