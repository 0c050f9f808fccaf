package sqltext

import (
	"slices"
	"strings"
)

// A query can read the clock without naming it, in three ways:
//
//   - PostgreSQL takes the string 'now' for the present wherever it expects a time.
//   - PostgreSQL and SQLite do so with stored text that is converted to a time.
//   - A time of day takes today's date when it meets a date.
//
// Each depends on the types of columns, which the text does not tell.

// timeKind is what a column's type has to do with time.
type timeKind uint8

const (
	noValue timeKind = iota // a keyword
	maybeTime
	timeless
	// dated values convert to other times without the clock.
	dated
	timeOfDay
)

// expression is a part of a query whose values meet no others: a selected item, a condition or a sort key.
type expression struct {
	// names may be columns, and parsed are those that are converted to times.
	names, parsed []string
	params        []int
	// saysNow is set by a string that may mean the present, and hasTime by a function or type of time.
	saysNow, hasTime bool
}

func (q *Select) addExpression(l *lexer, ts tokens) {
	e := expression{params: ts.params()}
	for i, t := range ts {
		e.saysNow = e.saysNow || t.kind == opaque || t.kind == text && IsRelativeTime(t.text)
		e.hasTime = e.hasTime || l.timeWords.holds(t)
		if l.mayBeColumn(ts, i) && !ts.at(i-1).is("as") {
			e.names = append(e.names, t.text)
		}
		if operand, found := l.parsedAsTime(ts, i); found && operand.isDottedName() {
			e.parsed = append(e.parsed, operand[len(operand)-1].text)
		}
	}
	q.expressions = append(q.expressions, e)
}

// parsesUnknownText reports whether token i converts to a time something other than a column or a single value.
func (l *lexer) parsesUnknownText(ts tokens, i int) bool {
	operand, found := l.parsedAsTime(ts, i)
	return found && !operand.isDottedName() && (len(operand) != 1 || !operand[0].isValue())
}

// ReadsClock reports whether an accepted query may read the clock after all. If not,
// it still does when one of timeParams is a string for which [IsRelativeTime] holds.
// typeOf returns the type of a column in lower case, as the server's catalog names it.
func (q *Select) ReadsClock(typeOf func(column string) (string, bool)) (reads bool, timeParams []int) {
	kinds := q.timeKinds(typeOf)
	for _, e := range q.expressions {
		var total int
		count := map[timeKind]int{}
		for _, name := range e.names {
			if kind := kinds[name]; kind != noValue {
				count[kind]++
				total++
			}
		}
		guesses := q.clock.guessesTimes && (e.hasTime || count[timeless] < total)
		switch {
		case guesses && e.saysNow,
			slices.ContainsFunc(e.parsed, func(name string) bool { return kinds[name] != dated }),
			count[timeOfDay] > 0 && (e.hasTime || count[timeOfDay] < total):
			return true, nil
		case guesses:
			timeParams = append(timeParams, e.params...)
		}
	}
	return false, timeParams
}

// timeKinds returns the kind of each column and alias that the query names.
func (q *Select) timeKinds(typeOf func(column string) (string, bool)) map[string]timeKind {
	kinds := map[string]timeKind{}
	aliasKind := maybeTime
	for _, m := range q.Names {
		columnType, isColumn := typeOf(m.Name)
		if isColumn {
			kinds[m.Name] = q.clock.timeKindOf(columnType)
		}
		if m.Selected && kinds[m.Name] == timeOfDay {
			aliasKind = timeOfDay
		}
	}
	for alias := range q.aliases {
		if kinds[alias] == noValue || aliasKind == timeOfDay {
			kinds[alias] = aliasKind
		}
	}
	return kinds
}

// IsRelativeTime reports whether PostgreSQL could read value as a time that
// depends on the clock, such as 'now' or 'yesterday 10:00'.
func IsRelativeTime(value string) bool {
	for word := range strings.FieldsFuncSeq(Lower(value), func(r rune) bool { return r < 'a' || r > 'z' }) {
		if word == "now" || word == "today" || word == "tomorrow" || word == "yesterday" {
			return true
		}
	}
	return false
}
