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
	// Savepoint is the name that Transaction is about, if any.
	Savepoint string

	// DDL is set if the text may change the catalog, and ChangesCascades if it may
	// make writes to one table change another.
	DDL, ChangesCascades bool
	// Session is set if the text may change what a connection's queries mean.
	Session bool
	// Lasting is set if that may outlast the transaction.
	Lasting bool
	// Sets is set if the text changes any setting of its connection.
	Sets bool
	// Temporary lists the temporary tables that the text creates.
	Temporary []Name
	// Primes is set if the text leaves something on its connection for the very next statement.
	Primes bool
	// Diagnoses is set if the text asks about the previous statement on its connection.
	Diagnoses bool

	merge bool
}

// Transition is how a statement changes the transaction state of its connection.
type Transition uint8

// The transitions.
const (
	Stays Transition = iota
	Begins
	Ends
	// AutocommitOff begins a transaction again after each one that Ends.
	AutocommitOff
	AutocommitOn
)

// harmless statements change no rows of a table.
var harmless = set(`analyze check checkpoint checksum close cluster comment deallocate fetch grant help
	kill listen move notify optimize prepare refresh reindex show unlisten vacuum attach detach flush`)

// Parse recognises sql. It takes time and memory in proportion to its length.
func Parse(d Dialect, sql string) *Statement {
	if len(sql) > math.MaxInt32 {
		return &Statement{Anything: true, DDL: true, Session: true, Lasting: true, Commits: true}
	}
	l := lex(d, sql)
	s := &Statement{Params: l.params, Shape: l.shape()}
	if l.unreadable {
		s.assumeTheWorst(l)
		return s
	}
	parts := slices.DeleteFunc(l.tokens.split(";"), func(ts tokens) bool { return len(ts) == 0 })
	inRoutine := false
	for _, part := range parts {
		// The END of a routine's body is not the END of a transaction.
		if !inRoutine || !part[0].is("end") {
			s.merge = false
			s.read(l, part)
		}
		inRoutine = inRoutine || part[0].is("create") && part.has("begin")
	}
	s.sortFunctions()
	s.scanNeighbours(l, l.tokens)
	if len(parts) != 1 {
		s.Atomic = false
	} else if ts := parts[0]; s.Atomic && len(s.Targets) == 1 {
		s.Write = l.parseWrite(ts)
	} else if s.Atomic && !s.ChangesRows() && !s.DDL {
		s.Select = &Select{Decline: OtherTables}
		if ts[0].is("select") {
			s.Select = l.parseSelect(ts)
		}
		if s.Primes || s.Diagnoses {
			s.Select.Decline = Volatile
		}
	}
	return s
}

// ChangesRows reports whether the text may change rows, leaving Calls aside.
func (s *Statement) ChangesRows() bool { return s.Anything || len(s.Targets) > 0 }

// IsInert reports whether the text changes nothing, leaving Calls aside.
func (s *Statement) IsInert() bool {
	return !s.ChangesRows() && !s.DDL && !s.Session && !s.Commits && s.Transaction == Stays
}

func (s *Statement) read(l *lexer, ts tokens) {
	switch first := ts[0]; {
	case first.is("select", "with", "values", "table", "("):
		s.scan(l, ts)
		s.Atomic = true
		if _, into := ts.until("into"); len(into) > 0 && l.Server == Postgres && !s.ChangesRows() {
			s.DDL = true
			s.readCreate(l, into[1:])
		}
	case first.is("insert", "update", "delete", "replace", "merge"):
		earlier := len(s.Targets)
		s.scan(l, ts)
		s.Anything = s.Anything || len(s.Targets) == earlier
		// SQLite's OR FAIL keeps some rows after an error, unless it is rolled back.
		s.Atomic = !ts.at(1).is("or") || !ts.at(2).is("fail", "rollback")
	case first.is("explain", "describe", "desc", "declare"), first.is("analyze") && l.Server == MySQL:
		if ts.mentions("analyze", "analyse", "declare") {
			s.scan(l, ts)
			if ts.has("execute") {
				s.assumeTheWorst(l)
			}
			s.Commits = s.Commits || first.is("analyze")
		}
	case first.is("set", "reset", "use", "discard"):
		s.readSet(l, ts)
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
	case first.is("pragma"):
		s.readPragma(ts)
	case first.is("get") && ts.has("diagnostics"):
	case s.readTransaction(l, ts):
	case first.kind == word && harmless[first.text]:
		s.Commits = s.Commits || l.Server == MySQL && first.is("check", "optimize", "grant", "flush")
	default:
		s.assumeTheWorst(l)
	}
}

func (s *Statement) readTransaction(l *lexer, ts tokens) bool {
	first, last := ts[0], ts[len(ts)-1]
	if first.is("xa") {
		if first = ts.at(1); first.is("end", "prepare", "recover") {
			return true
		}
		s.Anything = s.Anything || first.is("commit")
	}
	switch {
	case first.is("begin") && ts.at(1).is("not"):
		return false // MariaDB's compound statement
	case first.is("start") && ts[0].is("start") && !ts.at(1).is("transaction"):
		return false // of replication
	case first.is("begin", "start"), first.is("lock") && l.Server == MySQL:
		s.Transaction, s.Savepoint, s.Commits = Begins, "", s.Commits || l.Server == MySQL
	case first.is("rollback") && ts.has("to"), first.is("lock"):
	case first.is("commit", "end", "rollback", "abort", "unlock"), first.is("prepare") && ts.at(1).is("transaction"):
		s.Transaction, s.Savepoint, s.Commits = Ends, "", true
		s.Anything = s.Anything || ts.at(1).is("prepared")
		if last.is("chain") && !ts.has("no") {
			s.Transaction = Begins
		}
	case first.is("savepoint", "release"):
		// Outside a transaction, SQLite's savepoint is one.
		if l.Server == SQLite && s.Transaction == Stays {
			s.Transaction, s.Savepoint = Begins, Lower(last.text)
			if first.is("release") {
				s.Transaction = Ends
			}
		}
	default:
		return false
	}
	return true
}

func (s *Statement) readDDL(l *lexer, ts tokens) {
	s.DDL, s.Commits = true, s.Commits || l.Server == MySQL
	s.ChangesCascades = s.ChangesCascades || ts.has("trigger", "function", "rule", "inherit", "inherits", "partition") ||
		ts.has("references") && ts.has("delete", "update")
	object := ts[1:].skip("or", "replace", "unique", "online", "ignore")
	names := object.afterObject()
	switch {
	case ts[0].is("create"):
		s.readCreate(l, object)
		if ts.at(2).is("replace") && object.at(0).is("table") {
			s.addTable(l, names, AnyOp)
		}
		s.Anything = s.Anything || ts.at(2).is("replace") && object.at(0).is("database", "schema")
	case ts.at(len(ts)-1).is("cascade") && l.Server == Postgres && !ts[0].is("alter"):
		s.Anything = true
	case ts[0].is("truncate"):
		s.addTables(l, ts[1:].skip("table"), AnyOp)
	case object.at(0).is("index", "trigger", "function", "procedure", "sequence", "view", "materialized"):
	case !object.at(0).is("table", "tables", "temporary"):
		s.Anything = true
	case ts[0].is("alter"):
		s.addTable(l, l.skipOnly(names), AnyOp)
		for i, t := range names {
			// The other table of a rename, an exchange or an attachment.
			if t.is("to", "table", "partition", "inherit") && names.at(i+1).isName() {
				s.addTable(l, names[i+1:], AnyOp)
			}
		}
	default:
		s.addTables(l, names, AnyOp)
	}
}

// readCreate reads what follows CREATE, or the INTO of a SELECT.
func (s *Statement) readCreate(l *lexer, ts tokens) {
	ts = ts.skip("global", "local")
	name, rest := l.name(ts.afterObject())
	if ts.at(0).is("temp", "temporary") && !ts.at(1).is("table", "view", "from") {
		name, rest = l.name(ts[1:]) // SELECT INTO needs no TABLE
	}
	if ts.at(0).is("temp", "temporary") || name.Schema == "temp" || name.Schema == "pg_temp" {
		s.Temporary = append(s.Temporary, Name{Table: name.Table})
	}
	if _, query := rest.until("as", "select"); ts.at(0).is("table", "temp", "temporary", "unlogged", "materialized") {
		s.scan(l, query)
	}
}

// shape returns the text with "?" for each value and for each list of values.
func (l *lexer) shape() string {
	const longest = 1000
	var b strings.Builder
	isValue := func(t token) bool { return t.isString() || t.kind == number || t.kind == param }
	for i := 0; i < len(l.tokens) && b.Len() < longest; i++ {
		t, before := l.tokens[i], l.tokens.at(i-1)
		if i > 0 && t.start > before.end {
			b.WriteByte(' ')
		}
		if !isValue(t) && (t.kind != word || !isDigit(t.text[0])) {
			b.WriteString(l.sql[t.start:min(t.end, t.start+longest)])
			continue
		}
		for b.WriteByte('?'); l.tokens.at(i+1).is(",") && isValue(l.tokens.at(i+2)); {
			i += 2
		}
	}
	return b.String()
}
