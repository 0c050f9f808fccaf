package sqltext

import (
	"math"
	"slices"
	"strings"
)

// Statement is the verdict on one SQL text, which may hold several statements.
type Statement struct {
	// Select is set for a query that names no write. It may still have Calls.
	Select *Select
	// Write is set if the text is one simple write. It is in Targets too.
	Write *Write
	// Params is the number of arguments that the text takes.
	Params int
	// Shape is the text without its values, shortened if it is long.
	Shape string

	Targets []Target
	// Calls lists the functions that may be the user's, and so may write.
	Calls []string
	// Builtins lists the functions that were taken for the server's own deterministic
	// ones, sorted and in lower case. The user may have defined others with these names.
	Builtins []string
	// Stamped lists the columns of the new row that a MySQL trigger sets.
	Stamped []string
	// Anything is set if the text may change tables other than Targets.
	Anything bool

	// Atomic is set if the text behaves the same inside a transaction.
	Atomic bool
	// Commits is set if the text may commit an open transaction.
	Commits bool
	// Transaction is what the text leaves behind on a bare connection.
	Transaction Transition
	// Savepoint is the name that Transaction is about, if any. With a name, Ends
	// ends only what Begins began under the same name.
	Savepoint string

	// DDL is set if the text may change the catalog, and ChangesCascades if it may
	// make writes to one table change another.
	DDL, ChangesCascades bool
	// HidesTrigger is set if it creates a trigger that only its own connection has.
	HidesTrigger bool
	// Session is set if the text may change what a connection's queries mean.
	Session bool
	// Lasting is set if that may outlast the transaction.
	Lasting bool
	// Sets is set if the text changes any setting of its connection.
	Sets bool
	// TakesLock is set if it takes a named lock, which only its connection can give back.
	TakesLock bool
	// Temporary lists the temporary tables that the text creates.
	Temporary []Name
	// Primes is set if the text leaves something on its connection for the very next statement.
	Primes bool
	// Diagnoses is set if the text asks about the previous statement on its connection.
	Diagnoses bool
}

// harmless statements change no rows of a table.
var harmless = wordsOf(`analyze attach check checkpoint checksum close cluster comment deallocate detach fetch flush
	grant help kill listen move notify optimize prepare refresh reindex show unlisten vacuum`)

// Parse recognises sql. It takes time and memory in proportion to its length.
func Parse(d Dialect, sql string) *Statement {
	s := &Statement{}
	if len(sql) > math.MaxInt32 {
		s.assumeTheWorst(d.traits())
		return s
	}
	l := lex(d, sql)
	l.odd = l.odd || l.skipsAnArgument()
	s.Params = l.params
	s.Shape = l.shape()
	parts := slices.DeleteFunc(l.tokens.split(";"), func(ts tokens) bool { return len(ts) == 0 })
	s.readAll(l, parts)
	s.sortFunctions()
	s.scanNeighbours(l, l.tokens)
	s.Atomic = s.Atomic && len(parts) == 1 && !l.unreadable
	switch {
	case l.unreadable:
		s.assumeTheWorst(l.traits)
		s.doubtEnding()
	case s.Atomic && len(s.Targets) == 1:
		s.Write = l.parseWrite(parts[0])
	case s.Atomic && !s.ChangesRows() && !s.DDL:
		s.Select = l.parseSelect(parts[0])
		if s.Primes || s.Diagnoses {
			s.Select.Decline = Volatile
		}
		if s.Select.Decline == Accepted && l.hasStraySemicolon() {
			s.Select.Decline = Unrecognised
		}
	}
	return s
}

// skipsAnArgument reports whether one has no placeholder. The server refuses that, which a hit would not.
func (l *lexer) skipsAnArgument() bool {
	used := l.tokens.params()
	slices.Sort(used)
	return len(slices.Compact(used)) < l.params
}

// hasStraySemicolon reports whether a semicolon does not end the text. Servers and
// drivers differ on empty statements: some refuse them, and some give their empty result.
func (l *lexer) hasStraySemicolon() bool {
	_, rest := l.tokens.until(";")
	if len(rest) == 0 {
		return false
	}
	after := l.sql[rest[0].end:]
	return after != "" && (l.runsTrailingBlanks || strings.Trim(after, " \t\r\n") != "")
}

// ChangesRows reports whether the text may change rows, leaving Calls aside.
func (s *Statement) ChangesRows() bool { return s.Anything || len(s.Targets) > 0 }

// IsInert reports whether the text changes nothing, leaving Calls aside.
func (s *Statement) IsInert() bool {
	return !s.ChangesRows() && !s.DDL && !s.Session && !s.Commits && s.Transaction == Stays
}

// assumeTheWorst is the verdict on a statement whose effect is unknown.
func (s *Statement) assumeTheWorst(server *traits) {
	s.Anything = true
	s.DDL = true
	s.Commits = s.Commits || server.commitsImplicitly
	s.changeSession(true)
}

func (s *Statement) readAll(l *lexer, parts []tokens) {
	var inRoutine, hasRoutine bool
	for _, part := range parts {
		// The END of a routine's body is not the END of a transaction.
		if part[0].is("end") && (inRoutine || !l.endCommits) {
			inRoutine = false
			continue
		}
		before, beforeSavepoint := s.Transaction, s.Savepoint
		s.read(l, part)
		// Where END commits nothing, a body's last one cannot be told from those of its blocks.
		if hasRoutine && !l.endCommits {
			s.Transaction = before
			s.Savepoint = beforeSavepoint
		}
		if part[0].is("create") && part.has("begin") && part.has("trigger", "function", "procedure", "event") {
			inRoutine = true
			hasRoutine = true
		}
	}
}

func (s *Statement) read(l *lexer, ts tokens) {
	switch first := ts[0]; {
	case first.is("select", "with", "values", "table", "("):
		s.readQuery(l, ts)
	case first.is(writeWords...):
		earlier := len(s.Targets)
		s.scan(l, ts)
		s.Anything = s.Anything || len(s.Targets) == earlier
		// SQLite's OR FAIL keeps some rows after an error, unless it is rolled back.
		s.Atomic = !ts.at(1).is("or") || !ts.at(2).is("fail", "rollback")
	case first.is("explain", "describe", "desc", "declare"):
		s.readExplain(l, ts)
	case first.is("analyze") && l.commitsImplicitly:
		s.readExplain(l, ts) // MariaDB runs the statement after it
		s.Commits = true
	case first.is("set", "reset", "use", "discard"):
		s.readSet(l, ts)
	case first.is("pragma"):
		s.readPragma(l, ts)
	case first.is("create", "alter", "drop", "rename", "truncate"):
		s.readDDL(l, ts)
	case first.is("copy"):
		if _, from := ts.until("from"); len(from) > 0 {
			s.addTable(l, ts[1:].skip("binary"), Insert)
		}
		s.scan(l, ts)
	case first.is("load") && ts.at(1).is("data", "xml"):
		_, table := ts.until("table")
		s.addTable(l, table.from(1), AnyOp)
		s.scanCalls(l, ts)
	case isAboutTransaction(ts):
		s.readTransaction(l, ts)
	case harmless.holds(first), first.is("get") && ts.has("diagnostics"):
		s.Commits = s.Commits || l.commitsImplicitly && first.is("check", "optimize", "grant", "flush")
	default:
		s.assumeTheWorst(l.traits)
	}
}

func (s *Statement) readQuery(l *lexer, ts tokens) {
	s.scan(l, ts)
	s.Atomic = true
	_, into := ts.until("into")
	if len(into) > 0 && l.intoCreatesTable && !s.ChangesRows() {
		s.DDL = true
		s.noteTemporary(l, into[1:])
	}
}

// readExplain reads a statement that holds another, and may run it.
func (s *Statement) readExplain(l *lexer, ts tokens) {
	switch {
	case !ts.mentions("analyze", "analyse", "declare"):
	case ts.has("execute", "create"):
		s.assumeTheWorst(l.traits)
	default:
		s.scan(l, ts)
	}
}
