package sqltext

import "strings"

type kind uint8

const (
	end    kind = iota // past the last token
	word               // a keyword or bare name, in lower case
	quoted             // a quoted name, unescaped
	text               // a string whose value is known, unescaped
	opaque             // a string with escapes that are not decoded
	number
	param
	symbol
)

type token struct {
	text       string
	start, end int32
	// n is the argument of a param, or the distance from "(" or "[" to its mate.
	n    int32
	kind kind
}

// lexer holds a text and its tokens.
type lexer struct {
	*traits
	dialect Dialect
	sql     string
	at      int
	tokens  tokens
	// params is the number of arguments that the placeholders take.
	params int
	// placeholders is more than params if an argument is used twice.
	placeholders int
	// odd is set by syntax that is fine to scan but not to take apart.
	odd bool
	// unreadable is set when the server may see other tokens than these.
	unreadable bool
}

func lex(d Dialect, sql string) *lexer {
	const usualTokenBytes, mostReserved = 4, 256
	l := &lexer{traits: d.traits(), dialect: d, sql: sql}
	l.tokens = make(tokens, 0, min(len(sql)/usualTokenBytes, mostReserved))
	l.unreadable = l.stopsAtZero && strings.Contains(sql, "\x00")
	for l.skipBlanks(); l.at < len(sql); l.skipBlanks() {
		start := l.at
		t := l.next()
		t.start, t.end = int32(start), int32(l.at)
		if t.kind == param {
			l.placeholders++
		}
		l.tokens = append(l.tokens, t)
	}
	l.matchBrackets()
	return l
}

func (l *lexer) matchBrackets() {
	var open []int
	for i, t := range l.tokens {
		switch {
		case t.is("(", "["):
			open = append(open, i)
		case !t.is(")", "]"):
		case len(open) == 0 || l.tokens[open[len(open)-1]].is("(") != t.is(")"):
			l.unreadable = true
		default:
			mate := open[len(open)-1]
			l.tokens[mate].n = int32(i - mate)
			open = open[:len(open)-1]
		}
	}
	l.unreadable = l.unreadable || len(open) > 0
}

func (l *lexer) skipBlanks() {
	for l.skip(isSpace); l.at < len(l.sql); l.skip(isSpace) {
		n := l.comment(l, l.sql[l.at:])
		if n == 0 {
			return
		}
		l.at += n
	}
}

// lineLength returns the length of rest up to one of the characters that end a line.
func lineLength(rest, ends string) int {
	if n := strings.IndexAny(rest, ends); n >= 0 {
		return n
	}
	return len(rest)
}

// blockComment returns the length of the /* comment */ that rest begins with, or 0. It does not nest.
func (l *lexer) blockComment(rest string) int {
	inside, found := strings.CutPrefix(rest, "/*")
	if !found {
		return 0
	}
	_, after, closed := strings.Cut(inside, "*/")
	l.odd = l.odd || !closed
	return len(rest) - len(after)
}

// noteHint marks the text as odd if the comment is an optimizer hint with a word that changes settings.
func (l *lexer) noteHint(comment, setter string) {
	if strings.HasPrefix(comment, "/*+") && strings.Contains(Lower(strings.Join(strings.Fields(comment), "")), setter) {
		l.odd = true
	}
}

func (l *lexer) skip(while func(byte) bool) string {
	start := l.at
	for l.at < len(l.sql) && while(l.sql[l.at]) {
		l.at++
	}
	return l.sql[start:l.at]
}

func (l *lexer) next() token {
	rest := l.sql[l.at:]
	t, found := l.ownToken(l, rest)
	switch first := rest[0]; {
	case found:
		return t
	case first == '\'':
		return l.quoted(text, first, l.dialect.Backslash)
	case first == '"':
		return l.quoted(quoted, first, false)
	case isDigit(first):
		return l.number()
	case isNamePart(first):
		return token{kind: word, text: Lower(l.skip(isNamePart))}
	}
	return l.symbol(1)
}

func (l *lexer) symbol(length int) token {
	l.at += length
	return token{kind: symbol, text: l.sql[l.at-length : l.at]}
}

func (l *lexer) questionMark() token {
	l.at++
	position := l.skip(isDigit)
	l.odd = l.odd || position != ""
	l.params++
	return token{kind: param, n: int32(l.params - 1)}
}

// number reads digits and a fraction.
func (l *lexer) number() token {
	start := l.at
	l.skip(isDigit)
	if strings.HasPrefix(l.sql[l.at:], ".") {
		l.at++
		l.skip(isDigit)
	}
	return token{kind: number, text: l.sql[start:l.at]}
}

// quoted reads a string or name up to its closing quote.
func (l *lexer) quoted(k kind, quote byte, backslash bool) token {
	start := l.at + 1
	for l.at = start; l.at < len(l.sql); l.at++ {
		switch c := l.sql[l.at]; {
		case c == '\\' && backslash:
			k = opaque
			l.at++
		case c != quote:
		case quote != ']' && l.at+1 < len(l.sql) && l.sql[l.at+1] == quote:
			l.at++
		default:
			l.at++
			one := string(quote)
			return token{kind: k, text: strings.ReplaceAll(l.sql[start:l.at-1], one+one, one)}
		}
	}
	return l.giveUp()
}

// giveUp takes the rest of the text as a string that never ends.
func (l *lexer) giveUp() token {
	l.at = len(l.sql)
	l.unreadable = true
	return token{kind: opaque}
}

func isSpace(c byte) bool { return c == ' ' || '\t' <= c && c <= '\r' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isNamePart(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}

// Lower folds ASCII letters only, as servers do with bare names.
func Lower(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return 'A' <= r && r <= 'Z' }) {
		return name
	}
	lower := []byte(name) // strings.Map would change bytes that are not UTF-8
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] = b | 0x20
		}
	}
	return string(lower)
}
