package sqltext

import (
	"slices"
	"strings"
)

// is reports whether t is one of the given keywords or symbols.
func (t token) is(texts ...string) bool {
	return (t.kind == word || t.kind == symbol) && slices.Contains(texts, t.text)
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

func (t token) isString() bool { return t.kind == text || t.kind == opaque }

// tokens is a run of tokens. Reading past either end gives the zero token.
type tokens []token

func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

func (ts tokens) from(i int) tokens { return ts[min(i, len(ts)):] }

// skip drops each of the keywords that comes next, once and in order: a table may be named like one.
func (ts tokens) skip(words ...string) tokens {
	for _, word := range words {
		if ts.at(0).is(word) && !ts.at(1).is(".") {
			ts = ts[1:]
		}
	}
	return ts
}

// afterObject drops the "TABLE IF EXISTS" and the like before a name.
func (ts tokens) afterObject() tokens {
	if ts.at(0).is("temp", "temporary", "unlogged") && ts.at(1).is("table", "tables", "view") {
		ts = ts[1:]
	}
	if ts.at(0).is("table", "tables", "view") {
		ts = ts[1:]
	}
	if ts.at(0).is("if") && ts.at(1).is("not", "exists") {
		ts = ts[1:].skip("not", "exists")
	}
	return ts
}

// has reports whether one of the keywords appears, at any depth.
func (ts tokens) has(words ...string) bool {
	return slices.ContainsFunc(ts, func(t token) bool { return t.is(words...) })
}

// mentions is like has, but finds quoted names too.
func (ts tokens) mentions(names ...string) bool {
	return slices.ContainsFunc(ts, func(t token) bool { return t.isName() && slices.Contains(names, t.text) })
}

// after returns the position after token i, stepping over a whole group.
func (ts tokens) after(i int) int {
	if ts[i].is("(") {
		i += int(ts[i].n)
	}
	return min(i+1, len(ts))
}

// until splits before the first of the keywords outside parentheses.
func (ts tokens) until(words ...string) (before, rest tokens) {
	for i := 0; i < len(ts); i = ts.after(i) {
		// In "t.order" and "IS DISTINCT FROM" the keyword starts no clause.
		inside := ts[i].kind == word && ts.at(i-1).is(".") || ts[i].is("from") && ts.at(i-1).is("distinct")
		if ts[i].is(words...) && !inside {
			return ts[:i], ts[i:]
		}
	}
	return ts, nil
}

// split cuts at every separator outside parentheses.
func (ts tokens) split(separator string) []tokens {
	var items []tokens
	for {
		item, rest := ts.until(separator)
		if items = append(items, item); len(rest) == 0 {
			return items
		}
		ts = rest[1:]
	}
}

// group splits a leading parenthesised group from what follows it.
func (ts tokens) group() (inside, rest tokens, ok bool) {
	if t := ts.at(0); t.is("(") && t.n > 0 && int(t.n) < len(ts) {
		return ts[1:t.n], ts[t.n+1:], true
	}
	return nil, ts, false
}

// unwrap returns the inside of ts if all of it is one parenthesised group.
func (ts tokens) unwrap() (tokens, bool) {
	inside, rest, ok := ts.group()
	return inside, ok && len(rest) == 0
}

// Name is a table's name as a statement spells it.
type Name struct {
	// Schema is empty unless the name is qualified.
	Schema, Table string
}

// ParseName reads a table name the way GORM quotes one: a dot separates the
// schema, and letter case is kept.
func ParseName(name string) Name {
	name = strings.NewReplacer("`", "", `"`, "").Replace(strings.TrimSpace(name))
	if schema, table, ok := strings.Cut(name, "."); ok {
		return Name{schema, table}
	}
	return Name{Table: name}
}

// String returns the name with its schema, if it has one.
func (n Name) String() string {
	if n.Schema == "" {
		return n.Table
	}
	return n.Schema + "." + n.Table
}

// spelling returns a name as the server looks it up.
func (l *lexer) spelling(t token) string {
	if t.kind == word && l.Server != Postgres {
		return l.sql[t.start:t.end]
	}
	return t.text
}

// name reads a dotted name. Its Table is empty if there is none.
func (l *lexer) name(ts tokens) (Name, tokens) {
	var n Name
	// SQLite takes a string where it expects a name.
	for ts.at(0).isName() || l.Server == SQLite && ts.at(0).kind == text {
		n = Name{Schema: n.Table, Table: l.spelling(ts[0])}
		if !ts.at(1).is(".") || ts.at(2).is("*") {
			return n, ts[1:]
		}
		ts = ts[2:]
	}
	return Name{}, ts
}

// source is the one table of a simple statement.
type source struct {
	*lexer
	table Name
	// alias is what the statement's columns may be qualified with.
	alias string
}

// source reads ts as exactly a table and an optional alias.
func (l *lexer) source(ts tokens) (source, bool) {
	table, rest := l.name(ts)
	s := source{lexer: l, table: table, alias: table.Table}
	if rest = rest.skip("as"); len(rest) == 1 && rest[0].isName() {
		s.alias, rest = l.spelling(rest[0]), nil
	}
	return s, table.Table != "" && len(rest) == 0 && !ts.at(0).is("only")
}

// column reads ts as exactly one column of the source.
func (s source) column(ts tokens) (string, bool) {
	if len(ts) == 5 && ts[1].is(".") && s.spelling(ts[0]) == s.table.Schema && ts[0].isName() {
		ts = ts[2:]
	}
	if len(ts) == 3 && ts[1].is(".") && ts[0].isName() && s.isAlias(s.spelling(ts[0])) {
		ts = ts[2:]
	} else if ts.at(0).kind == word && (reserved[ts[0].text] || s.isVolatile(ts[0])) {
		return "", false
	}
	return ts.at(0).text, len(ts) == 1 && ts[0].isName()
}

func (s source) isAlias(name string) bool {
	return name == s.alias || s.Server == SQLite && Lower(name) == Lower(s.alias)
}

// columns reads ts as exactly a list of the source's columns.
func (s source) columns(ts tokens) ([]string, bool) {
	var names []string
	for _, item := range ts.split(",") {
		name, ok := s.column(item)
		if !ok {
			return nil, false
		}
		names = append(names, name)
	}
	return names, true
}

func (l *lexer) fragment(ts tokens) Fragment {
	var f Fragment
	if len(ts) == 0 {
		return f
	}
	start := ts[0].start
	for _, t := range ts {
		if t.kind == param {
			f.Parts, f.Params = append(f.Parts, l.sql[start:t.start]), append(f.Params, int(t.n))
			start = t.end
		}
	}
	f.Parts = append(f.Parts, l.sql[start:ts[len(ts)-1].end])
	return f
}
