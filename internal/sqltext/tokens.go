package sqltext

import "slices"

// is reports whether t is one of the given keywords or symbols.
func (t token) is(texts ...string) bool {
	return (t.kind == word || t.kind == symbol) && slices.Contains(texts, t.text)
}

func (t token) isName() bool { return t.kind == word || t.kind == quoted }

func (t token) isString() bool { return t.kind == text || t.kind == opaque }

func (t token) isValue() bool { return t.isString() || t.kind == number || t.kind == param }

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
	if ts[i].is("(", "[") {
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
		items = append(items, item)
		if len(rest) == 0 {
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

// isDottedName reports whether ts is exactly "a", "a.b", "a.*" or the like.
func (ts tokens) isDottedName() bool {
	for len(ts) > 2 && ts[0].isName() && ts[1].is(".") {
		ts = ts[2:]
	}
	return len(ts) == 1 && (ts[0].isName() || ts[0].is("*"))
}

// params returns the positions of the arguments that ts uses.
func (ts tokens) params() []int {
	var params []int
	for _, t := range ts {
		if t.kind == param {
			params = append(params, int(t.n))
		}
	}
	return params
}
