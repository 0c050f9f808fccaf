package sqltext

import (
	"cmp"
	"slices"
)

// Decline is why a read cannot be cached, whatever is declared.
type Decline uint8

// The verdicts on a read.
const (
	Accepted Decline = iota
	Unrecognised
	OtherTables
	Volatile
	Locking
)

// Select is a query on one table.
type Select struct {
	// Decline is set if the query cannot be cached. Only Table is then valid, if known.
	Decline Decline
	Table   Name
	// From is the text from FROM up to WHERE. Hinted is set if that has index hints.
	From   string
	Hinted bool
	Where  []Condition
	// UsesNow is set if the Predicate of a condition has the present time. Nothing else may have it.
	UsesNow bool
	// Names lists everything that may be a column.
	Names []Mention
	// Star is set if the select list has a "*", and WholeRows if that is all of it.
	Star, WholeRows bool
	// Columns is the select list, if that is bare columns.
	Columns []string
	// Counts is set if the select list is COUNT(*).
	Counts bool
	// Labels holds Columns as they are spelled, or the name that the server gives the count.
	Labels []string

	// Plain is set if the result is stored rows, Columns of them or their
	// count, at most sorted by Order and cut by Limit and Offset.
	Plain bool
	Order []SortKey
	// OrderBy is the text of Order.
	OrderBy string
	// Limit and Offset are nil if there is none.
	Limit, Offset *Operand

	clock       *clockRules
	expressions []expression
	aliases     words
}

// IsCut reports whether a Plain query may leave out rows that pass its WHERE.
func (q *Select) IsCut() bool { return q.Limit != nil || q.Offset != nil }

// Mention is a name in a query.
type Mention struct {
	Name string
	// Selected is set in the select list.
	Selected bool
	// Optional is set if the query makes sense when no column has this name.
	Optional bool
}

// SortKey is one column of an ORDER BY.
type SortKey struct {
	Column     string
	Descending bool
	// PlacesNulls is set by NULLS FIRST or NULLS LAST.
	PlacesNulls bool
}

func (l *lexer) parseSelect(ts tokens) *Select {
	if !ts[0].is("select") {
		return &Select{Decline: OtherTables}
	}
	list, rest := ts[1:].until("from")
	from, rest := l.fromClause(rest.from(1))
	fromWithHints := ts[1+len(list) : len(ts)-len(rest)]
	s, simple := l.source(from)
	s.inQuery = true
	q := &Select{Table: s.table, clock: &l.clockRules}
	q.Decline = l.whyNotSimple(list, from, rest)
	if q.Decline == Accepted && (!simple || l.odd) {
		q.Decline = Unrecognised
	}
	if q.Decline != Accepted {
		return q
	}

	q.From = l.textOf(fromWithHints)
	q.Hinted = len(fromWithHints) > 1+len(from)
	q.readNames(l, list, rest)
	q.Decline = l.whyUnstable(list)
	if rest.at(0).is("where") {
		var where tokens
		where, rest = rest[1:].until(l.afterWhere...)
		q.readWhere(s, where)
	}
	q.Decline = cmp.Or(q.Decline, l.whyUnstable(rest))
	for _, item := range slices.Concat(list.split(","), rest.split(",")) {
		q.addExpression(l, item)
	}
	q.Plain = q.readList(s, list) && q.readTail(s, rest)
	return q
}

func (q *Select) readWhere(s source, where tokens) {
	if len(where) == 0 {
		q.Decline = cmp.Or(q.Decline, Unrecognised)
	}
	for _, term := range s.terms(where, 0) {
		c := s.condition(term)
		// An argument that is used twice takes its type from the first use.
		if s.placeholders == s.params {
			c.Predicate = s.predicate(term, 0)
		}
		if c.Predicate.UsesNow() {
			q.UsesNow = true
		} else {
			q.Decline = cmp.Or(q.Decline, s.whyUnstable(term))
		}
		q.Where = append(q.Where, c)
		q.addExpression(s.lexer, term)
	}
}

// fromClause splits what follows FROM into the tables, without index hints, and the clauses after them.
func (l *lexer) fromClause(ts tokens) (from, rest tokens) {
	for len(ts) > 0 {
		endsClause := ts[0].is("where", "for", "lock", "group", "having", "order", "limit", "offset")
		if endsClause && len(from) > 0 && !from[len(from)-1].is(".") {
			break
		}
		n := l.indexHint(ts)
		if n == 0 {
			n = ts.after(0)
			from = append(from, ts[:n]...)
		}
		ts = ts[n:]
	}
	return from, ts
}

// whyNotSimple looks for the clauses that make a query more than a read of one table.
func (l *lexer) whyNotSimple(list, from, rest tokens) Decline {
	has := func(ts tokens, keywords ...string) bool {
		_, found := ts.until(keywords...)
		return len(found) > 0
	}
	switch {
	case has(rest, "for"), has(rest, "lock") && has(rest, "share"):
		return Locking
	case has(from, ",", "join", "union", "intersect", "except"), from.at(0).is("("),
		has(list, "union", "intersect", "except"), has(rest, "union", "intersect", "except"):
		return OtherTables
	case has(list, "into"), has(rest, "into", "window", "fetch", "procedure"):
		return Unrecognised
	}
	return Accepted
}

func (q *Select) readNames(l *lexer, list, rest tokens) {
	q.aliases = words{}
	if on, items, ok := list.from(2).group(); ok && list[0].is("distinct") && list[1].is("on") {
		q.mention(l, on, true)
		list = items
	}
	q.mention(l, list, true)
	q.mention(l, rest, false)
}

// mention records the names in ts, and the aliases that it defines.
func (q *Select) mention(l *lexer, ts tokens, selected bool) {
	seen := map[Mention]bool{}
	for i, t := range ts {
		before, next := ts.at(i-1), ts.at(i+1)
		switch {
		case t.is("*"):
			q.Star = q.Star || selected && (before.kind == end || before.is(",", ".", "distinct", "all"))
		case !l.mayBeColumn(ts, i):
		case selected && (before.is("as") || l.endsOperand(before)) && (next.kind == end || next.is(",")):
			q.aliases[t.text] = true
		default:
			// PostgreSQL reads "t.f" as f(t) if there is no such column.
			optional := !before.is(".") && (l.keywords.holds(t) || !selected && q.aliases[t.text])
			m := Mention{Name: t.text, Selected: selected, Optional: optional}
			if !seen[m] {
				seen[m] = true
				q.Names = append(q.Names, m)
			}
		}
	}
}

func (l *lexer) mayBeColumn(ts tokens, i int) bool {
	t, before := ts[i], ts.at(i-1)
	return t.isName() && !ts.at(i+1).is(".", "(") && !before.is("collate") &&
		(before.is(".") || !l.reserved.holds(t) && !l.volatile.holds(t))
}

// endsOperand reports whether t is surely the last token of an operand.
func (l *lexer) endsOperand(t token) bool {
	return t.is(")", "]", "end") || t.kind == quoted || t.kind == word && !l.reserved[t.text] && !l.keywords[t.text]
}

func (q *Select) readList(s source, list tokens) (plain bool) {
	q.WholeRows = len(list) == 1 && list[0].is("*") || len(list) == 3 && list[1].is(".") && list[2].is("*")
	q.Columns, plain = s.columns(list)
	if plain {
		for _, item := range list.split(",") {
			q.Labels = append(q.Labels, s.spelling(item[len(item)-1]))
		}
	}
	q.Counts = len(list) > 0 && slices.Contains([]string{"count(*)", "count(1)"}, Lower(s.textOf(list)))
	if q.Counts {
		q.Labels = []string{"count"}
		if s.labelsByText {
			q.Labels[0] = s.textOf(list)
		}
	}
	return plain || q.WholeRows || q.Counts
}

func (q *Select) readTail(s source, ts tokens) (plain bool) {
	if ts.at(0).is("order") && ts.at(1).is("by") {
		var keys tokens
		keys, ts = ts[2:].until("limit", "offset")
		for _, item := range keys.split(",") {
			key, ok := s.sortKey(item)
			if !ok || q.Counts {
				return false
			}
			q.Order = append(q.Order, key)
		}
		q.OrderBy = s.textOf(keys)
	}
	q.Limit, ts = count("limit", ts)
	if q.Limit != nil || slices.Contains(s.afterWhere, "offset") {
		q.Offset, ts = count("offset", ts)
	}
	return len(ts) == 0
}

func (s source) sortKey(ts tokens) (key SortKey, ok bool) {
	if n := len(ts) - 2; n > 0 && ts[n].is("nulls") && ts[n+1].is("first", "last") {
		key.PlacesNulls = true
		ts = ts[:n]
	}
	name, direction := ts.until("asc", "desc")
	key.Descending = direction.at(0).is("desc")
	key.Column, ok = s.column(name)
	return key, ok && len(direction) <= 1
}

// count reads the keyword and a number of rows, if they come next.
func count(keyword string, ts tokens) (*Operand, tokens) {
	if len(ts) >= 2 && ts[0].is(keyword) {
		if n := operand(ts[1:2]); n.Kind == Argument || n.Kind == Literal {
			return &n, ts[2:]
		}
	}
	return nil, ts
}
