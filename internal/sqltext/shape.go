package sqltext

import "strings"

// shape returns the text with "?" for each value and for each list of values.
func (l *lexer) shape() string {
	const longest = 1000
	var b strings.Builder
	for i := 0; i < len(l.tokens) && b.Len() < longest; i++ {
		t, before := l.tokens[i], l.tokens.at(i-1)
		if i > 0 && t.start > before.end {
			b.WriteByte(' ')
		}
		if !t.isValue() && (t.kind != word || !isDigit(t.text[0])) {
			b.WriteString(l.sql[t.start:min(t.end, t.start+longest)])
			continue
		}
		b.WriteByte('?')
		for l.tokens.at(i+1).is(",") && l.tokens.at(i+2).isValue() {
			i += 2
		}
	}
	return b.String()
}
