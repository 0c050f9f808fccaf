package sqltext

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

// tableLocks is the Savepoint of LOCK TABLES, as UNLOCK TABLES does not end what BEGIN began.
const tableLocks = "lock tables"

func isAboutTransaction(ts tokens) bool {
	switch next := ts.at(1); {
	case ts[0].is("begin"):
		return !next.is("not") // MariaDB's compound statement
	case ts[0].is("start"):
		return next.is("transaction") // and not replication
	case ts[0].is("prepare"):
		return next.is("transaction") && ts.at(2).isString()
	}
	return ts[0].is("commit", "end", "rollback", "abort", "savepoint", "release", "lock", "unlock", "xa")
}

func (s *Statement) readTransaction(l *lexer, ts tokens) {
	verb := ts[0]
	if verb.is("xa") {
		verb = ts.at(1)
		if !verb.is("begin", "start", "commit", "rollback") {
			return
		}
	}
	switch {
	case verb.is("begin", "start"):
		s.move(Begins, "")
		s.Commits = s.Commits || l.commitsImplicitly
	case verb.is("lock", "unlock"):
		s.readTableLock(l, verb)
	case verb.is("savepoint", "release"):
		s.readSavepoint(l, verb, Lower(ts[len(ts)-1].text))
	case verb.is("rollback") && ts.has("to"):
	default:
		s.Commits = true
		s.move(Ends, "")
		// A prepared transaction may be anyone's.
		s.Anything = s.Anything || ts.at(1).is("prepared") || ts[0].is("xa") && verb.is("commit")
		if _, chain := ts.until("and"); chain.at(1).is("chain") {
			s.move(Begins, "")
		}
	}
}

func (s *Statement) readTableLock(l *lexer, verb token) {
	if !l.locksOutlast {
		return
	}
	s.Commits = true
	if verb.is("lock") {
		s.move(Begins, tableLocks)
	} else {
		s.endNamed(tableLocks)
	}
}

func (s *Statement) readSavepoint(l *lexer, verb token, name string) {
	switch {
	case !l.savepointBegins:
	case verb.is("release"):
		s.endNamed(name)
	case s.Transaction != Begins:
		s.move(Begins, name)
	}
}

// endNamed ends what has this name, unless the text has begun or ended something else.
func (s *Statement) endNamed(name string) {
	if s.Transaction == Stays || s.Savepoint == name {
		s.move(Ends, name)
	}
}

// move adds a transition to those of the text's earlier statements.
func (s *Statement) move(next Transition, savepoint string) {
	switch {
	case s.Transaction == AutocommitOff && next != AutocommitOn:
		// Whatever ends, another transaction follows.
	case s.Transaction == AutocommitOn && next == Ends:
	case s.Transaction == Begins && next == AutocommitOn:
		// That commits nothing if autocommit was on already.
	default:
		s.Transaction, s.Savepoint = next, savepoint
	}
}

// doubtEnding keeps a transaction open, for a text that the server may read differently.
func (s *Statement) doubtEnding() {
	if s.Transaction == Ends || s.Transaction == AutocommitOn {
		s.Transaction, s.Savepoint = Stays, ""
	}
}
