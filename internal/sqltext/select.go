package sqltext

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
	// Head is the text from SELECT up to WHERE.
	Head  Fragment
	Where []Condition
	// Names lists everything that may be a column.
	Names []Mention
	// Star is set if the select list has a "*", and WholeRows if that is all of it.
	Star, WholeRows bool
	// Columns is the select list, if that is bare columns.
	Columns []string

	// Plain is set if the result is stored rows, or Columns of them, at most
	// sorted by Order and cut by Limit and Offset.
	Plain bool
	Order []SortKey
	// Limit and Offset are nil if there is none.
	Limit, Offset *Operand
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
}

var tailClauses = []string{"group", "having", "order", "limit", "offset"}

// afterWhere returns the keywords that end a WHERE. Only PostgreSQL keeps columns from being called "offset".
func (l *lexer) afterWhere() []string {
	if l.Server == Postgres {
		return tailClauses
	}
	return tailClauses[:len(tailClauses)-1]
}

func (l *lexer) parseSelect(ts tokens) *Select {
	list, rest := ts[1:].until("from")
	from, rest := rest.from(1).until(append([]string{"where", "for", "lock"}, tailClauses...)...)
	s, simple := l.source(from)
	q := &Select{Table: s.table}
	_, locking := rest.until("for", "lock")
	_, compound := ts.until("union", "intersect", "except", "join", "into", "window", "fetch", "procedure")
	switch _, more := from.until(","); {
	case len(locking) > 0:
		q.Decline = Locking
	case len(more) > 0, from.at(0).is("("), compound.at(0).is("union", "intersect", "except", "join"):
		q.Decline = OtherTables
	case !simple, len(compound) > 0, l.odd:
		q.Decline = Unrecognised
	default:
		q.Decline = l.whyUnstable(ts[1:])
	}
	if q.Decline != Accepted {
		return q
	}

	q.Head = l.fragment(ts[:len(ts)-len(rest)])
	aliases, items := map[string]bool{}, list
	if on, after, ok := list.from(2).group(); ok && list[0].is("distinct") && list[1].is("on") {
		q.mention(on, true, aliases)
		items = after
	}
	q.mention(items, true, aliases)
	q.mention(rest, false, aliases)
	if rest.at(0).is("where") {
		var where tokens
		if where, rest = rest[1:].until(l.afterWhere()...); len(where) == 0 {
			q.Decline = Unrecognised
		}
		q.Where = s.conditions(where, 0)
	}
	q.Plain = q.readList(s, list) && q.readTail(s, rest)
	return q
}

// mention records the names in ts, and adds those that it defines to aliases.
func (q *Select) mention(ts tokens, selected bool, aliases map[string]bool) {
	seen := map[Mention]bool{}
	for i, t := range ts {
		before, next := ts.at(i-1), ts.at(i+1)
		switch {
		case t.is("*"):
			q.Star = q.Star || selected && (before.kind == end || before.is(",", ".", "distinct", "all"))
		case !t.isName(), next.is(".", "("), t.kind == word && reserved[t.text] && !before.is("."), before.is("collate"):
		case selected && (before.is("as") || before.endsOperand()) && (next.kind == end || next.is(",")):
			aliases[t.text] = true
		default:
			optional := t.kind == word && keywords[t.text] || !selected && aliases[t.text]
			if m := (Mention{t.text, selected, optional}); !seen[m] {
				seen[m], q.Names = true, append(q.Names, m)
			}
		}
	}
}

// endsOperand reports whether a name that comes next can only be an alias.
func (t token) endsOperand() bool {
	return t.is(")", "end") || t.kind == quoted || t.kind == word && !reserved[t.text] && !keywords[t.text]
}

func (q *Select) readList(s source, list tokens) (plain bool) {
	q.WholeRows = len(list) == 1 && list[0].is("*") || len(list) == 3 && list[1].is(".") && list[2].is("*")
	q.Columns, plain = s.columns(list)
	return plain || q.WholeRows
}

func (q *Select) readTail(s source, ts tokens) (plain bool) {
	if ts.at(0).is("order") && ts.at(1).is("by") {
		var keys tokens
		keys, ts = ts[2:].until("limit", "offset")
		for _, key := range keys.split(",") {
			name, direction := key.until("asc", "desc")
			column, ok := s.column(name)
			if !ok || len(direction) > 1 {
				return false
			}
			q.Order = append(q.Order, SortKey{column, direction.at(0).is("desc")})
		}
	}
	q.Limit, ts = count("limit", ts)
	if q.Limit != nil || s.Server == Postgres {
		q.Offset, ts = count("offset", ts)
	}
	return len(ts) == 0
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
