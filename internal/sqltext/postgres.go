package sqltext

import (
	"strconv"
	"strings"
)

const (
	postgresInfixes   = commonInfixes + `conflict filter ilike set to `
	postgresTimeTypes = `date time timestamp timestamptz `
	postgresTypes     = postgresTimeTypes + `bigint bool boolean bpchar bytea char character decimal double float
		float4 float8 int int2 int4 int8 integer interval json jsonb numeric real smallint text uuid varchar `
	postgresTimeFunctions = `date date_bin date_part date_trunc extract isfinite make_date make_timestamp to_char
		to_date to_timestamp `
)

var postgres = traits{
	lexicon: lexicon{
		comment:       postgresComment,
		ownToken:      postgresToken,
		nameQuote:     `"`,
		numbersParams: true,
		foldsNames:    true,
	},
	grammar: grammar{
		startsWrite:    postgresStartsWrite,
		indexHint:      func(tokens) int { return 0 },
		tableModifiers: []string{"only"},
		afterWhere:     []string{"group", "having", "order", "limit", "offset"},
		loose:          []string{"or"},
		exactCasts: map[string]Cast{
			"bigint": ToInteger, "int": ToInteger, "integer": ToInteger, "smallint": ToInteger,
			"int2": ToInteger, "int4": ToInteger, "int8": ToInteger,
			"text": ToText, "varchar": ToText, "uuid": ToUUID,
		},
		arrays:           true,
		intoCreatesTable: true,
		dropCascades:     true,
		endCommits:       true,
		localSettings:    true,
	},
	vocabulary: vocabulary{
		reserved: wordsOf(commonReserved + `array both leading some trailing`),
		keywords: wordsOf(commonKeywords + postgresInfixes + postgresTypes + `day dow doy epoch first hour isnull
			last minute month notnull nulls precision quarter second similar unknown week within year`),
		infixes: wordsOf(postgresInfixes),
		types:   wordsOf(postgresTypes),
		clauses: wordsOf(`except exists intersect lateral only returning union using`),
		operators: wordsOf(`= <> != < > <= >= + - * / % ^ & | # ~ << >> || ~* !~ !~* ~~ ~~* !~~ !~~* ^@ && @> <@
			-> ->> #> #>> #- ? ?| ?& @?`),
		deterministic: wordsOf(commonFunctions + postgresTimeFunctions + `array_agg array_append array_cat
			array_length array_position array_remove array_to_string ascii bit_and bit_length bit_or bool_and bool_or
			btrim cardinality char_length character_length chr decode div encode every greatest initcap
			json_agg json_array_length json_build_array json_build_object json_extract_path json_extract_path_text
			json_object_agg json_typeof jsonb_agg jsonb_array_length jsonb_build_array jsonb_build_object
			jsonb_contains jsonb_exists jsonb_exists_all jsonb_exists_any jsonb_extract_path jsonb_extract_path_text
			jsonb_object_agg jsonb_path_exists jsonb_typeof least left lpad md5 percentile_cont percentile_disc
			position regexp_match regexp_replace repeat reverse right row rpad sha256 split_part starts_with
			stddev stddev_pop stddev_samp string_agg string_to_array strpos to_hex to_json to_jsonb to_number
			translate trunc var_pop var_samp variance`),
		volatile: wordsOf(commonVolatile + `current_catalog current_role current_schema current_user localtime
			localtimestamp session_user system_user user`),
		presents:    wordsOf(`current_timestamp now()`),
		diagnostics: wordsOf(`currval lastval`),
		// The first line is the words that stand for settings in SET TIME ZONE and the like.
		settings: wordsOf(`all authorization names schema time
			array_nulls bytea_output client_encoding datestyle default_transaction_isolation extra_float_digits
			gin_fuzzy_search_limit intervalstyle lc_monetary lc_numeric lc_time pg_trgm.similarity_threshold role
			row_security search_path session_authorization standard_conforming_strings timezone
			timezone_abbreviations transform_null_equals`),
	},
	clockRules: clockRules{
		timeWords:    wordsOf(postgresTimeTypes + postgresTimeFunctions),
		parsedAsTime: postgresParsedAsTime,
		timeKindOf:   postgresTimeKind,
		guessesTimes: true,
	},
}

func postgresComment(l *lexer, rest string) int {
	if strings.HasPrefix(rest, "--") {
		return lineLength(rest, "\r\n")
	}
	if !strings.HasPrefix(rest, "/*") {
		return 0
	}
	depth := 0
	for i := 0; i+1 < len(rest); i++ {
		switch rest[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
		}
		if depth == 0 {
			// The extension pg_hint_plan can change a setting for one statement.
			l.noteHint(rest[:i+1], "set(")
			return i + 1
		}
	}
	l.odd = true
	return len(rest)
}

func postgresToken(l *lexer, rest string) (token, bool) {
	switch first := rest[0]; {
	case first == '\'':
		t := l.quoted(text, '\'', l.dialect.Backslash)
		if l.tokens.at(len(l.tokens) - 1).isString() {
			// It continues the string before, which may be one with escapes.
			l.unreadable = l.unreadable || strings.Contains(t.text, `\`)
			t.kind = opaque
		}
		return t, true
	case first|0x20 == 'e' && strings.HasPrefix(rest[1:], "'"):
		l.at++
		return l.quoted(text, '\'', true), true
	case first|0x20 == 'u' && strings.HasPrefix(rest[1:], "&'"):
		l.at += 2
		return l.quoted(opaque, '\'', false), true
	case first|0x20 == 'u' && strings.HasPrefix(rest[1:], `&"`):
		l.unreadable = true // a name spelled with Unicode escapes
	case first == '$':
		return postgresDollar(l), true
	case strings.HasPrefix(rest, "::"):
		return l.symbol(2), true
	case strings.IndexByte(postgresOperatorParts, first) >= 0:
		return l.symbol(postgresOperatorLength(rest)), true
	}
	return token{}, false
}

const postgresOperatorParts = "+-*/<>=~!@#%^&|`?"

func postgresOperatorLength(rest string) int {
	const longest = 63
	n := 1
	for n < min(len(rest), longest) && strings.IndexByte(postgresOperatorParts, rest[n]) >= 0 &&
		!strings.HasPrefix(rest[n:], "--") && !strings.HasPrefix(rest[n:], "/*") {
		n++
	}
	if strings.ContainsAny(rest[:n], "~!@#%^&|`?") {
		return n
	}
	// In "a=-1" the sign belongs to the number.
	return max(1, len(strings.TrimRight(rest[:n], "+-")))
}

// postgresDollar reads a placeholder or a dollar-quoted string.
func postgresDollar(l *lexer) token {
	start := l.at
	l.at++
	if digits := l.skip(isDigit); digits != "" {
		n, err := strconv.ParseInt(digits, 10, 32)
		l.unreadable = l.unreadable || err != nil || n == 0
		// Callers size things by the number of arguments.
		l.odd = l.odd || int(n) > len(l.sql)
		l.params = max(l.params, int(n))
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
	return l.giveUp()
}

// postgresStartsWrite goes by the words that follow, as each of these words may be a column.
func postgresStartsWrite(ts tokens, i int) bool {
	next := ts.at(i + 1)
	switch ts[i].text {
	case "insert", "merge":
		return next.is("into")
	case "delete":
		return next.is("from")
	case "update":
		const longestTarget = 12 // ONLY (database.schema.table) AS alias SET
		target, set := ts[:min(i+longestTarget, len(ts))].from(i + 2).until("set")
		return next.isName() && len(set) > 0 && !target.has("=")
	}
	return false
}

// postgresParsedAsTime finds x::date, CAST(x AS date) and date(x).
func postgresParsedAsTime(ts tokens, i int) (tokens, bool) {
	isTime := func(t token) bool { return t.is("date", "time", "timestamp", "timestamptz") }
	inside, _, isCall := ts.from(i + 1).group()
	switch t := ts[i]; {
	case t.is("::") && isTime(ts.at(i+1)):
		return ts[max(i-1, 0):i], true
	case t.is("date") && isCall:
		return inside, true
	case t.is("cast") && isCall:
		operand, as := inside.until("as")
		return operand, isTime(as.at(1))
	}
	return nil, false
}

var postgresTimelessTypes = wordsOf(`bool bpchar bytea citext float4 float8 int2 int4 int8 json jsonb name numeric
	text uuid varchar`)

func postgresTimeKind(columnType string) timeKind {
	switch columnType {
	case "date", "time", "timestamp", "timestamptz":
		return dated
	case "timetz":
		return timeOfDay
	}
	// The name of an array type is that of its elements after an underscore.
	if postgresTimelessTypes[strings.TrimPrefix(columnType, "_")] {
		return timeless
	}
	return maybeTime
}
