package sqltext

import "strings"

const (
	mysqlInfixes = commonInfixes + `div mod of regexp rlike xor `
	// TIME is left out, with the functions that give one: it takes today's date wherever a date is expected.
	mysqlTypes         = `binary char date datetime decimal double float int integer json real signed unsigned `
	mysqlTimeFunctions = `adddate convert_tz date date_add date_format date_sub datediff day dayname dayofmonth
		dayofweek dayofyear extract from_unixtime hour last_day minute month monthname quarter second subdate
		timestamp timestampadd timestampdiff to_days unix_timestamp week weekday year yearweek `
)

// mysql is MariaDB too. A function that only one of them has is listed, and the catalog tells whose it is.
var mysql = traits{
	lexicon: lexicon{
		comment:   mysqlComment,
		ownToken:  mysqlToken,
		nameQuote: "`",
	},
	grammar: grammar{
		startsWrite:       mysqlStartsWrite,
		indexHint:         mysqlIndexHint,
		writeModifiers:    []string{"low_priority", "high_priority", "delayed", "ignore"},
		afterWhere:        []string{"group", "having", "order", "limit"},
		loose:             []string{"or", "xor", "|", ":"},
		exactCasts:        map[string]Cast{"signed": ToInteger, "unsigned": ToInteger, "integer": ToInteger},
		labelsByText:      true,
		writesJoins:       true,
		qualifiedTargets:  true,
		returningIsName:   true,
		selfAssignIsNoOp:  true,
		commitsImplicitly: true,
		locksOutlast:      true,
		primesIsolation:   true,
	},
	vocabulary: vocabulary{
		reserved: wordsOf(commonReserved + `both leading separator trailing`),
		keywords: wordsOf(commonKeywords + mysqlInfixes + mysqlTypes + `day hour interval member microsecond minute
			month quarter second timestamp unknown week year`),
		infixes: wordsOf(mysqlInfixes),
		types:   wordsOf(mysqlTypes),
		clauses: wordsOf(`elseif exists index join key return union update using while`),
		deterministic: wordsOf(commonFunctions + mysqlTimeFunctions + `ascii bin_to_uuid bit_and bit_count bit_length
			bit_or bit_xor char_length character_length conv crc32 elt field find_in_set format from_base64 greatest
			group_concat hex if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr isnull json_array
			json_arrayagg json_contains json_contains_path json_extract json_keys json_length json_object
			json_objectagg json_overlaps json_quote json_search json_type json_unquote json_valid json_value lcase
			least left locate lpad md5 mid position regexp_instr regexp_like regexp_replace regexp_substr repeat
			reverse right row rpad sha1 sha2 std stddev stddev_pop stddev_samp strcmp substring_index to_base64
			truncate ucase unhex uuid_to_bin var_pop var_samp variance`),
		spaceHidesBuiltin: true,
		volatile: wordsOf(commonVolatile + `@ { current_role current_user localtime localtimestamp sysdate utc_date
			utc_time utc_timestamp`),
		presents: wordsOf(`current_timestamp current_timestamp() current_timestamp(3) current_timestamp(6)
			now() now(3) now(6)`),
		diagnostics: wordsOf(`error_count found_rows identity last_insert_id row_count warning_count`),
		// The first line is the words that stand for settings in SET NAMES and the like.
		settings: wordsOf(`char character charset names role
			character_set_client character_set_connection character_set_results collation_connection
			default_week_format div_precision_increment group_concat_max_len lc_time_names max_sort_length old_mode
			sql_auto_is_null sql_mode sql_select_limit system_versioning_asof time_zone transaction_isolation
			tx_isolation`),
	},
	clockRules: clockRules{
		timeWords:    wordsOf(mysqlTimeFunctions + `datetime interval`),
		parsedAsTime: mysqlParsedAsTime,
		timeKindOf:   mysqlTimeKind,
	},
}

func mysqlComment(l *lexer, rest string) int {
	switch {
	case rest[0] == '#', strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f):
		return lineLength(rest, "\n")
	case strings.HasPrefix(rest, "/*!"), strings.HasPrefix(rest, "/*M!"):
		// The server runs the inside or not, depending on its version. Only the marks are skipped.
		l.unreadable = true
		_, inside, _ := strings.Cut(rest, "!")
		return len(rest) - len(strings.TrimLeft(inside, "0123456789"))
	case strings.HasPrefix(rest, "*/") && l.unreadable:
		return len("*/")
	}
	n := l.blockComment(rest)
	l.noteHint(rest[:n], "set_var")
	return n
}

func mysqlToken(l *lexer, rest string) (token, bool) {
	switch first := rest[0]; {
	case first == '"' && !l.dialect.ANSIQuotes:
		return l.quoted(text, '"', l.dialect.Backslash), true
	case first == '`':
		return l.quoted(quoted, '`', false), true
	case first == '?':
		return l.questionMark(), true
	case isDigit(first):
		return mysqlNumber(l), true
	}
	return token{}, false
}

// mysqlNumber reads a number, or a name that begins with a digit.
func mysqlNumber(l *lexer) token {
	start := l.at
	digits := l.number()
	letters := l.skip(isNamePart)
	if letters == "" {
		return digits
	}
	// "1e0or" is a number and a keyword.
	name := Lower(l.sql[start:l.at])
	l.odd = l.odd || !strings.HasPrefix(name, "0x") && strings.Trim(name, "0123456789.e") != ""
	return token{kind: word, text: name}
}

// mysqlStartsWrite rules out the other uses of these words, which cannot be columns.
func mysqlStartsWrite(ts tokens, i int) bool {
	isFunction := ts[i].is("insert", "replace") && ts.at(i+1).is("(")
	return !ts[i].is("merge") && !isFunction && !ts.at(i-1).is("for", "key", "on", "or")
}

// mysqlIndexHint measures "USE INDEX FOR ORDER BY (a, b)" and the like.
func mysqlIndexHint(ts tokens) int {
	if !ts.at(0).is("use", "force", "ignore") || !ts.at(1).is("index", "key") {
		return 0
	}
	_, rest, ok := ts[2:].skip("for", "join", "order", "group", "by").group()
	if !ok {
		return 0
	}
	return len(ts) - len(rest)
}

// mysqlParsedAsTime finds the literals of type TIME, and UNIX_TIMESTAMP(). No text means "now" to MySQL.
func mysqlParsedAsTime(ts tokens, i int) (tokens, bool) {
	return nil, ts[i].is("time") && ts.at(i+1).isString() || ts[i].is("unix_timestamp") && ts.at(i+2).is(")")
}

func mysqlTimeKind(columnType string) timeKind {
	if columnType == "time" {
		return timeOfDay
	}
	return maybeTime
}
