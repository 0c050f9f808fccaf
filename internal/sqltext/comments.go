package sqltext

import (
	"math"
	"strings"
)

// Comments is what [SplitComments] took out of a text.
type Comments struct {
	// leading came before the first word, and hints right after it. Proxies and optimizers look there.
	leading, hints string
	others         string
}

// SplitComments returns sql without the comments that cannot change its result.
// Texts that differ only in those are the same statement.
func SplitComments(d Dialect, sql string) (bare string, comments Comments) {
	mayHaveAny := strings.Contains(sql, "/*") || strings.Contains(sql, "--") || strings.Contains(sql, "#")
	if !mayHaveAny || len(sql) > math.MaxInt32 {
		return sql, comments
	}
	l := lex(d, sql)
	if l.unreadable || l.odd {
		return sql, comments
	}
	var kept, others strings.Builder
	kept.Grow(len(sql))
	labelled := l.labelledTokens()
	for i := 0; i <= len(l.tokens); i++ {
		gap := l.gapBefore(i)
		switch {
		case strings.TrimSpace(gap) == "", 1 < i && i <= labelled, l.gapMatters(i):
			kept.WriteString(gap)
		case i == 0:
			comments.leading = gap
		case i == len(l.tokens):
			others.WriteString(" " + gap)
		case i == 1:
			comments.hints = gap
			kept.WriteByte(' ')
		default:
			others.WriteString(" " + gap)
			kept.WriteByte(' ')
		}
		t := l.tokens.at(i)
		kept.WriteString(sql[t.start:t.end])
	}
	comments.others = others.String()
	return kept.String(), comments
}

// Restore puts the comments into a query that begins with SELECT. Those from inside it go to its end.
func (c Comments) Restore(query string) string {
	const first = len("SELECT")
	if c == (Comments{}) {
		return query
	}
	return c.leading + query[:first] + c.hints + query[first:] + c.others
}

// gapBefore returns the blanks and comments before token i, which may be one past the last.
func (l *lexer) gapBefore(i int) string {
	start := l.tokens.at(i - 1).end
	if i == len(l.tokens) {
		return l.sql[start:]
	}
	return l.sql[start:l.tokens[i].start]
}

// gapMatters reports whether the text may be read differently with a space for the gap before token i.
func (l *lexer) gapMatters(i int) bool {
	before := l.tokens.at(i - 1)
	return before.is("-", ".", "@") || before.isString() && l.tokens.at(i).isString() ||
		before.is(";")
}

// labelledTokens returns how many tokens come before FROM, if the text of an
// expression among them may name a column of the result. Otherwise it returns 0.
func (l *lexer) labelledTokens() int {
	head, _ := l.tokens.until("from")
	if !l.labelsByText || !head.at(0).is("select") {
		return 0
	}
	for _, item := range head[1:].split(",") {
		if !item.isDottedName() {
			return len(head)
		}
	}
	return 0
}
