package sqltext

import (
	"strconv"
	"strings"
)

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
	// n is the argument of a param, or the distance from "(" to its ")".
	n    int32
	kind kind
}

type lexer struct {
	Dialect
	sql    string
	at     int
	tokens tokens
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
	l := &lexer{Dialect: d, sql: sql}
	// SQLite stops reading at a zero byte.
	l.unreadable = d.Server == SQLite && strings.Contains(sql, "\x00")
	var open []int
	for l.skipBlanks(); l.at < len(sql); l.skipBlanks() {
		start := l.at
		t := l.next()
		t.start, t.end = int32(start), int32(l.at)
		switch {
		case t.kind == param:
			l.placeholders++
		case t.kind == text && d.Server == Postgres && l.tokens.at(len(l.tokens)-1).isString():
			// The continuation of an E'' string has escapes too.
			l.unreadable = l.unreadable || strings.Contains(t.text, `\`)
		case t.is("("):
			open = append(open, len(l.tokens))
		case t.is(")") && len(open) == 0:
			l.unreadable = true
		case t.is(")"):
			mate := open[len(open)-1]
			l.tokens[mate].n, open = int32(len(l.tokens)-mate), open[:len(open)-1]
		}
		l.tokens = append(l.tokens, t)
	}
	l.unreadable = l.unreadable || len(open) > 0
	return l
}

func (l *lexer) skipBlanks() {
	for l.at < len(l.sql) {
		rest := l.sql[l.at:]
		switch {
		case rest[0] == ' ' || '\t' <= rest[0] && rest[0] <= '\r':
			l.at++
		case l.Server == SQLite && strings.HasPrefix(rest, "\ufeff"):
			l.at += len("\ufeff")
		case l.Server == MySQL && rest[0] == '#',
			strings.HasPrefix(rest, "--") && (l.Server != MySQL || len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f):
			l.skip(func(c byte) bool { return c != '\n' && (c != '\r' || l.Server != Postgres) })
		case strings.HasPrefix(rest, "/*"):
			// MySQL runs the inside of these comments, depending on its version.
			if l.Server == MySQL && (strings.HasPrefix(rest, "/*!") || strings.HasPrefix(rest, "/*M!")) {
				l.unreadable = true
			}
			l.skipComment()
		default:
			return
		}
	}
}

func (l *lexer) skipComment() {
	l.at += 2
	for depth := 1; depth > 0 && l.at < len(l.sql); l.at++ {
		switch rest := l.sql[l.at:]; {
		case strings.HasPrefix(rest, "*/"):
			depth--
			l.at++
		case l.Server == Postgres && strings.HasPrefix(rest, "/*"):
			depth++
			l.at++
		}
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
	switch c := rest[0]; {
	case c == '\'', c == '"' && l.Server == MySQL && !l.ANSIQuotes:
		return l.quoted(text, c, l.Backslash)
	case c == '"', c == '`' && l.Server != Postgres:
		return l.quoted(quoted, c, false)
	case c == '[' && l.Server == SQLite:
		return l.quoted(quoted, ']', false)
	case l.Server == Postgres && c|0x20 == 'e' && strings.HasPrefix(rest[1:], "'"):
		l.at++
		return l.quoted(text, '\'', true)
	case l.Server == Postgres && c|0x20 == 'u' && strings.HasPrefix(rest[1:], `&"`):
		l.unreadable = true // a name spelled with Unicode escapes
	case l.Server == Postgres && c == '$':
		return l.dollar()
	case c == '?' && l.Server != Postgres:
		l.at++
		l.odd = l.odd || l.skip(isDigit) != ""
		l.params++
		return token{kind: param, n: int32(l.params - 1)}
	case l.Server == SQLite && (c == ':' || c == '@' || c == '$' || c == '#'):
		return l.namedParam()
	case isDigit(c):
		return l.number()
	}
	if name := l.skip(isNamePart); name != "" {
		return token{kind: word, text: Lower(name)}
	}
	l.at++
	return token{kind: symbol, text: rest[:1]}
}

// namedParam reads SQLite's :name. A "(" after it starts a suffix, in which quotes mean nothing.
func (l *lexer) namedParam() token {
	start := l.at
	l.at++
	l.skip(func(c byte) bool { return c == ':' || isNamePart(c) })
	l.odd, l.unreadable = true, l.unreadable || strings.HasPrefix(l.sql[l.at:], "(")
	return token{kind: symbol, text: l.sql[start:l.at]}
}

// number reads digits and a fraction. Only MySQL lets a name begin with a digit.
func (l *lexer) number() token {
	start := l.at
	if l.skip(isDigit); strings.HasPrefix(l.sql[l.at:], ".") {
		l.at++
		l.skip(isDigit)
	}
	if digits := l.sql[start:l.at]; l.Server != MySQL || l.skip(isNamePart) == "" {
		return token{kind: number, text: digits}
	}
	// "1e0or" is a number and a keyword.
	name := Lower(l.sql[start:l.at])
	l.odd = l.odd || !strings.HasPrefix(name, "0x") && strings.Trim(name, "0123456789.e") != ""
	return token{kind: word, text: name}
}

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
	l.at, l.unreadable = len(l.sql), true
	return token{kind: opaque}
}

// dollar reads a PostgreSQL placeholder or dollar-quoted string.
func (l *lexer) dollar() token {
	start := l.at
	l.at++
	if digits := l.skip(isDigit); digits != "" {
		n, err := strconv.ParseInt(digits, 10, 32)
		l.unreadable = l.unreadable || err != nil || n == 0
		// Callers size things by the number of arguments.
		l.params, l.odd = max(l.params, int(n)), l.odd || int(n) > len(l.sql)
		return token{kind: param, n: int32(n - 1)}
	}
	l.skip(func(c byte) bool { return c != '$' && isNamePart(c) })
	if strings.HasPrefix(l.sql[l.at:], "$") {
		l.at++
		delimiter := l.sql[start:l.at]
		if body, _, ok := strings.Cut(l.sql[l.at:], delimiter); ok {
			l.at += len(body) + len(delimiter)
			return token{kind: text, text: body}
		}
	}
	l.at, l.unreadable = len(l.sql), true
	return token{kind: opaque}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isNamePart(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}

// Lower folds ASCII letters only, as servers do with bare names.
func Lower(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r | 0x20
		}
		return r
	}, name)
}
