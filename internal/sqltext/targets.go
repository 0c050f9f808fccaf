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

var writeWords = []string{"insert", "update", "delete", "replace", "merge"}

// scan finds the writes and function calls anywhere in ts: in a WITH, behind
// EXPLAIN ANALYZE, or in the body of a trigger.
func (s *Statement) scan(l *lexer, ts tokens) {
	s.scanCalls(l, ts)
	writes := 0
	for i := 0; i < len(ts); i++ {
		switch t := ts[i]; {
		case ts.at(i - 1).is("."):
		case t.is("select") && !l.unreadable:
			// A query holds no write, though its columns may be named like one. LOOP ends it in a routine.
			query, _ := ts[i:].until(")", "loop", "do")
			i += len(query) - 1
		case !t.is(writeWords...) || !l.startsWrite(ts, i):
		case writes == maxWrites:
			s.Anything = true
			return
		default:
			writes++
			s.scanWrite(l, ts[i:])
		}
	}
}

func (s *Statement) scanWrite(l *lexer, ts tokens) {
	ts, _ = ts.until(")", ";")
	if w := l.parseWrite(ts); w != nil {
		s.Targets = append(s.Targets, w.target())
		// PostgreSQL takes an update of this view for a SET.
		if w.Table.Table == "pg_settings" {
			s.changeSession(true)
		}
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
	rest = l.withoutIndexHints(rest.skip(l.writeModifiers...))
	switch {
	case l.writesJoins && ts[0].is("update"):
		tables, _ := rest.until("set")
		s.addTables(l, tables, ops)
	case l.writesJoins && ts[0].is("delete"):
		_, tables := rest.until("from")
		tables, _ = tables.from(1).until("where", "order", "limit")
		s.addTables(l, tables, ops)
	default:
		s.addTable(l, rest.skip("into", "from").skip(l.tableModifiers...), ops)
	}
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
		mayBeTable := i == 0 || ts[i-1].is(",", "(", "join", "straight_join", "using", "to")
		if mayBeTable && t.isName() && !t.is("select") {
			s.addTable(l, ts[i:].skip(l.tableModifiers...), ops)
		}
	}
}

// OpNamed returns the Op of "INSERT", "UPDATE" or "DELETE", and AnyOp for other words.
func OpNamed(name string) Ops {
	if i := slices.Index([]string{"insert", "update", "delete"}, Lower(name)); i >= 0 {
		return 1 << i
	}
	return AnyOp
}
