package sqltext

import "strings"

const (
	sqliteInfixes       = commonInfixes + `conflict filter glob `
	sqliteTypes         = `bigint blob boolean char decimal double float int integer numeric real text varchar `
	sqliteTimeFunctions = `date datetime julianday strftime time unixepoch `
	byteOrderMark       = "\ufeff"
)

var sqliteCasts = map[string]Cast{"bigint": ToInteger, "int": ToInteger, "integer": ToInteger, "text": ToText}

var sqlite = traits{
	lexicon: lexicon{
		comment:     sqliteComment,
		ownToken:    sqliteToken,
		nameQuote:   "`",
		stopsAtZero: true,
	},
	grammar: grammar{
		startsWrite:        sqliteStartsWrite,
		indexHint:          sqliteIndexHint,
		afterWhere:         []string{"group", "having", "order", "limit"},
		loose:              []string{"or"},
		exactCasts:         sqliteCasts,
		stringsAsNames:     true,
		caselessAliases:    true,
		inTakesTable:       true,
		labelsByText:       true,
		runsTrailingBlanks: true,
		endCommits:         true,
		savepointBegins:    true,
	},
	vocabulary: vocabulary{
		reserved: wordsOf(commonReserved),
		// REGEXP and MATCH are left out: they call functions that the application provides.
		keywords: wordsOf(commonKeywords + sqliteInfixes + sqliteTypes + `first isnull last notnull nulls`),
		infixes:  wordsOf(sqliteInfixes),
		types:    wordsOf(sqliteTypes),
		clauses:  wordsOf(`exists join returning set using`),
		deterministic: wordsOf(commonFunctions + sqliteTimeFunctions + `char format glob group_concat hex ifnull iif
			instr json json_array json_array_length json_extract json_group_array json_group_object json_object
			json_quote json_type json_valid like printf quote string_agg total trunc typeof unhex unicode`),
		volatile:    wordsOf(commonVolatile),
		presents:    wordsOf(`current_timestamp`),
		diagnostics: wordsOf(`changes last_insert_rowid total_changes`),
		settings: wordsOf(`case_sensitive_like full_column_names read_uncommitted reverse_unordered_selects
			short_column_names`),
	},
	clockRules: clockRules{
		timeWords:    wordsOf(sqliteTimeFunctions),
		parsedAsTime: sqliteParsedAsTime,
		timeKindOf:   sqliteTimeKind,
	},
}

func sqliteComment(l *lexer, rest string) int {
	switch {
	case strings.HasPrefix(rest, byteOrderMark):
		return len(byteOrderMark)
	case strings.HasPrefix(rest, "--"):
		return lineLength(rest, "\n")
	}
	return l.blockComment(rest)
}

func sqliteToken(l *lexer, rest string) (token, bool) {
	switch rest[0] {
	case '`':
		return l.quoted(quoted, '`', false), true
	case '[':
		return l.quoted(quoted, ']', false), true
	case '?':
		return l.questionMark(), true
	case ':', '@', '$', '#':
		return sqliteNamedParam(l), true
	}
	return token{}, false
}

// sqliteNamedParam reads :name. A "(" after it starts a suffix, in which quotes mean nothing.
func sqliteNamedParam(l *lexer) token {
	start := l.at
	l.at++
	l.skip(func(c byte) bool { return c == ':' || isNamePart(c) })
	l.odd = true
	l.unreadable = l.unreadable || strings.HasPrefix(l.sql[l.at:], "(")
	return token{kind: symbol, text: l.sql[start:l.at]}
}

// sqliteStartsWrite rules out the other uses of these words. REPLACE and MERGE may be columns.
func sqliteStartsWrite(ts tokens, i int) bool {
	if ts[i].is("merge") || ts.at(i-1).is("for", "on", "or", "do") {
		return false
	}
	return !ts[i].is("replace") || ts.at(i+1).is("into")
}

func sqliteIndexHint(ts tokens) int {
	switch {
	case ts.at(0).is("indexed") && ts.at(1).is("by") && ts.at(2).isName():
		return 3
	case ts.at(0).is("not") && ts.at(1).is("indexed"):
		return 2
	}
	return 0
}

// sqliteParsedAsTime finds the time that a date function is given. Without one, it takes the present.
func sqliteParsedAsTime(ts tokens, i int) (tokens, bool) {
	inside, _, isCall := ts.from(i + 1).group()
	if !isCall || !ts[i].is("date", "datetime", "julianday", "strftime", "time", "unixepoch") {
		return nil, false
	}
	arguments := inside.split(",")
	if ts[i].is("strftime") {
		arguments = arguments[1:]
	}
	if len(arguments) == 0 || !arguments[0].at(0).isName() {
		return nil, true
	}
	for _, modifier := range arguments[1:] {
		// These two go by the time zone of the process.
		name := Lower(modifier.at(0).text)
		if len(modifier) != 1 || modifier[0].kind != text || name == "localtime" || name == "utc" {
			return nil, true
		}
	}
	return arguments[0], true
}

// sqliteTimeKind takes a column that is declared for times or numbers not to hold the word "now".
func sqliteTimeKind(columnType string) timeKind {
	for _, part := range []string{"date", "time", "int", "real"} {
		if strings.Contains(columnType, part) {
			return dated
		}
	}
	return maybeTime
}
