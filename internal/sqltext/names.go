package sqltext

import "strings"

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
	if t.kind == word && !l.foldsNames {
		return l.sql[t.start:t.end]
	}
	return t.text
}

// name reads a dotted name. Its Table is empty if there is none.
func (l *lexer) name(ts tokens) (Name, tokens) {
	var n Name
	for ts.at(0).isName() || l.stringsAsNames && ts.at(0).kind == text {
		n = Name{Schema: n.Table, Table: l.spelling(ts[0])}
		if !ts.at(1).is(".") || ts.at(2).is("*") {
			return n, ts[1:]
		}
		ts = ts[2:]
	}
	return Name{}, ts
}

// withoutIndexHints returns ts with the index hints outside parentheses taken out.
func (l *lexer) withoutIndexHints(ts tokens) tokens {
	var kept tokens
	for len(ts) > 0 {
		n := l.indexHint(ts)
		if n == 0 {
			n = ts.after(0)
			kept = append(kept, ts[:n]...)
		}
		ts = ts[n:]
	}
	return kept
}

// source is the one table of a simple statement.
type source struct {
	*lexer
	table Name
	// alias is what the statement's columns may be qualified with.
	alias string
	// inQuery is set for the table of a SELECT, whose conditions may be Verbatim.
	inQuery bool
}

// source reads ts as exactly a table and an optional alias.
func (l *lexer) source(ts tokens) (source, bool) {
	table, rest := l.name(ts)
	s := source{lexer: l, table: table, alias: table.Table}
	rest = rest.skip("as")
	if len(rest) == 1 && rest[0].isName() {
		s.alias = l.spelling(rest[0])
		rest = nil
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
	} else if s.reserved.holds(ts.at(0)) || s.volatile.holds(ts.at(0)) {
		return "", false
	}
	return ts.at(0).text, len(ts) == 1 && ts[0].isName()
}

func (s source) isAlias(name string) bool {
	return name == s.alias || s.caselessAliases && Lower(name) == Lower(s.alias)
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
	if len(ts) == 0 {
		return Fragment{}
	}
	f := Fragment{Params: ts.params()}
	start := ts[0].start
	for _, t := range ts {
		if t.kind == param {
			f.Parts = append(f.Parts, l.sql[start:t.start])
			start = t.end
		}
	}
	f.Parts = append(f.Parts, l.sql[start:ts[len(ts)-1].end])
	return f
}
