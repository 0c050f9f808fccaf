package sqltext

import "strings"

// Write is an INSERT, UPDATE or DELETE of one table, simple enough to learn
// which rows it changes.
type Write struct {
	Op    Ops
	Table Name
	// From is the table with its alias, and Alias what qualifies its columns.
	From  Fragment
	Alias string
	// Assigned lists the columns that an UPDATE or an upsert sets.
	Assigned []string

	// Given holds the value of each column that an UPDATE sets to one.
	Given map[string]Operand

	// Columns and Values are an INSERT's rows, if it lists them.
	Columns []string
	Values  []Operand
	// OnConflict is set if an INSERT may skip a row, or update another instead.
	OnConflict bool
	// Ignore is set by MySQL's INSERT IGNORE, which turns errors into warnings.
	Ignore bool
	// ConflictColumns is the unique key that ON CONFLICT names, if any.
	ConflictColumns []string

	// Where is nil if the statement has no WHERE.
	Where []Condition
	// Repeatable is set if Where alone picks the rows, and a SELECT would pick the same.
	Repeatable bool
	// Limited is set by ORDER BY or LIMIT.
	Limited bool

	Returning bool
	// Body is the text up to its last token, and Tail any comment or semicolon after it.
	Body, Tail string
}

// GoesOn reports whether anything follows the write's semicolon, which some drivers take for another statement.
func (w *Write) GoesOn() bool {
	_, next, _ := strings.Cut(w.Tail, ";")
	return strings.TrimSpace(next) != ""
}

var writeClauses = []string{"from", "using", "where", "order", "limit", "returning"}

// parseWrite returns nil if ts is not a simple write.
func (l *lexer) parseWrite(ts tokens) *Write {
	last := ts[len(ts)-1].end
	w := &Write{Body: l.sql[:last], Tail: l.sql[last:]}
	var from, rest tokens
	switch {
	case ts[0].is("insert"):
		w.Op = Insert
		w.Ignore = ts.at(1).is("ignore")
		w.OnConflict = w.Ignore || ts.at(1).is("or") && ts.at(2).is("ignore")
		rest = ts[1:].skip("or", "ignore")
		if !rest.at(0).is("into") {
			return nil
		}
		from, rest = rest[1:].until("(", "values", "value", "default", "select", "set", "with")
	case ts[0].is("update") && !ts.at(1).is("or", "ignore", "low_priority"):
		w.Op = Update
		from, rest = ts[1:].until("set")
	case ts[0].is("delete") && ts.at(1).is("from"):
		w.Op = Delete
		from, rest = ts[2:].until(writeClauses...)
	}
	from = l.withoutIndexHints(from)
	s, ok := l.source(from)
	if !ok || l.odd || from.has("partition") {
		return nil
	}
	w.Table = s.table
	w.From = l.fragment(from)
	w.Alias = s.alias
	rest, returning := rest.until("returning")
	w.Returning = len(returning) > 0
	if l.returningIsName && (returning.has(l.loose...) || returning.has("=", "where")) {
		return nil // it may be a column, in the middle of the statement
	}
	read := w.readChange
	if w.Op == Insert {
		read = w.readInsert
	}
	if understood := read(s, rest); !understood {
		return nil
	}
	return w
}

func (w *Write) readChange(s source, ts tokens) bool {
	if w.Op == Update {
		var assignments tokens
		assignments, ts = ts.from(1).until(writeClauses...)
		if understood := w.readAssignments(s, assignments); !understood {
			return false
		}
	}
	joined, ts := ts.until("where", "order", "limit")
	where, tail := ts.until("order", "limit")
	w.Limited = len(tail) > 0
	if len(joined) > 0 {
		// Bare columns may be another table's, so nothing is pinned.
		w.Where = []Condition{{}}
		return !s.writesJoins
	}
	for _, term := range s.terms(where.from(1), 0) {
		w.Where = append(w.Where, s.condition(term))
	}
	// PostgreSQL may need an argument's other use to tell its type.
	w.Repeatable = s.whyUnstable(where) == Accepted && s.placeholders == s.params
	return !where.at(1).is("current")
}

func (w *Write) readInsert(s source, ts tokens) bool {
	if list, rest, ok := ts.group(); ok && !list.at(0).is("select", "with") {
		w.Columns, _ = s.columns(list)
		ts = rest
	}
	rows, conflict := ts.until("on")
	for len(conflict) > 0 && !conflict.at(1).is("conflict", "duplicate") {
		_, conflict = conflict[1:].until("on")
	}
	if rows.at(0).is("values", "value") && len(w.Columns) > 0 {
		rows, _ = rows[1:].until("as")
		w.Values, _ = s.tuples(rows.split(","), len(w.Columns))
	}
	if len(conflict) == 0 {
		return true
	}
	w.OnConflict = true
	if _, another := conflict[1:].until("on"); another.at(1).is("conflict") {
		return false
	}
	if list, _, ok := conflict.from(2).group(); ok {
		w.ConflictColumns, _ = s.columns(list)
	}
	_, update := conflict.until("update")
	assignments, _ := update.skip("update", "set").until("where")
	return len(update) == 0 || w.readAssignments(s, assignments)
}

func (w *Write) readAssignments(s source, ts tokens) bool {
	w.Given = map[string]Operand{}
	for _, assignment := range ts.split(",") {
		left, right := assignment.until("=")
		if inside, ok := left.unwrap(); ok {
			left = inside
		}
		columns, ok := s.columns(left)
		if !ok || left.has(".") && !s.qualifiedTargets {
			return false
		}
		if value := operand(right.from(1)); w.Op == Update && len(columns) == 1 && value.IsValue() {
			w.Given[columns[0]] = value
		} else {
			delete(w.Given, columns[0])
		}
		given, isColumn := s.column(right.from(1))
		doesNothing := s.selfAssignIsNoOp && w.Op == Insert && isColumn && given == columns[0]
		if !doesNothing {
			w.Assigned = append(w.Assigned, columns...)
		}
	}
	return true
}
