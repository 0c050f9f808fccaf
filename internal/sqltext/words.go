package sqltext

import "strings"

func set(words string) map[string]bool {
	s := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		s[word] = true
	}
	return s
}

// reserved words are never a bare column name.
var reserved = set(`all and any as asc between by case collate default desc distinct else
	false from group having in is like limit not null on or order select then true values when where`)

// keywords may appear in a deterministic query, and may be column names too.
var keywords = set(`array bigint binary bool boolean char date day decimal div double dow end epoch escape
	filter first float glob hour ilike int integer interval isnull json jsonb last minute mod month
	nocase notnull nulls numeric offset over partition precision real regexp rlike second signed
	similar smallint text time timestamp timestamptz to unknown unsigned uuid varchar week xor year`)

// deterministic functions depend on their arguments alone.
var deterministic = set(`abs ascii avg bit_and bit_or bool_and bool_or btrim cardinality cast ceil
	ceiling char_length character_length coalesce concat concat_ws count dense_rank extract field find_in_set
	floor greatest hex if ifnull iif instr json_contains json_extract json_unquote json_valid
	jsonb_exists least left length locate lower lpad ltrim max md5 min mod nullif octet_length position
	power rank replace reverse right round row row_number rpad rtrim sign split_part sqrt starts_with strpos
	substr substring sum total trim upper`)

// volatile words need no parentheses to read the clock or the session.
var volatile = set(`current_catalog current_date current_role current_schema current_time
	current_timestamp current_user localtime localtimestamp session_user system_user sysdate
	utc_date utc_time utc_timestamp`)

func (l *lexer) isVolatile(t token) bool {
	return t.kind == word && (volatile[t.text] || l.Server == Postgres && t.text == "user")
}

// isCall reports whether token i calls a function that is not known to be deterministic.
func (ts tokens) isCall(i int) bool {
	t := ts[i]
	if !t.isName() || !ts.at(i+1).is("(") {
		return false
	}
	return t.kind == quoted || ts.at(i-1).is(".") || !deterministic[t.text] && !reserved[t.text] && !keywords[t.text]
}

// IsRelativeTime reports whether PostgreSQL could read value as a time that
// depends on the clock, such as 'now' or 'yesterday 10:00'.
func IsRelativeTime(value string) bool {
	const longestTime = 64
	if len(value) > longestTime {
		return false
	}
	for word := range strings.FieldsFuncSeq(Lower(value), func(r rune) bool { return r < 'a' || r > 'z' }) {
		if word == "now" || word == "today" || word == "tomorrow" || word == "yesterday" {
			return true
		}
	}
	return false
}

// whyUnstable returns why ts may not depend on its own row alone, if it may not.
func (l *lexer) whyUnstable(ts tokens) Decline {
	for i, t := range ts {
		switch {
		case t.is("select", "table") && !ts.at(i-1).is("."), t.is("in") && l.Server == SQLite && !ts.at(i+1).is("("):
			return OtherTables
		case ts.isCall(i), l.isVolatile(t) && !ts.at(i-1).is("."), t.is("@") && l.Server == MySQL,
			// date(), date('now') and date(?) read SQLite's clock; date(column) does not.
			l.Server == SQLite && t.is("date", "time") && ts.at(i+1).is("(") && (!ts.at(i+2).isName() || !ts.at(i+3).is(")", ".")),
			l.Server == Postgres && (t.kind == opaque || t.kind == text && IsRelativeTime(t.text)):
			return Volatile
		}
	}
	return Accepted
}

// IsDeterministic reports whether an expression depends on its own row alone.
func IsDeterministic(d Dialect, expression string) bool {
	l := lex(d, expression)
	return !l.unreadable && l.whyUnstable(l.tokens) == Accepted
}
