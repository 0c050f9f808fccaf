package sqltext

import "strings"

// traits is all that the recogniser knows about one server.
type traits struct {
	lexicon
	grammar
	vocabulary
	clockRules
}

// lexicon is how a server splits text into tokens.
type lexicon struct {
	// comment returns the length of the comment that rest begins with, or 0.
	comment func(l *lexer, rest string) int
	// ownToken reads the token that rest begins with, if it is of a form that not all servers have.
	ownToken  func(l *lexer, rest string) (token, bool)
	nameQuote string
	// numbersParams is set if placeholders are $1, $2 and so on.
	numbersParams bool
	// foldsNames is set if a bare table name is looked up in lower case.
	foldsNames  bool
	stopsAtZero bool
}

// grammar holds the forms of statement that not all servers have.
type grammar struct {
	// startsWrite reports whether token i, which is INSERT or the like, begins a write.
	startsWrite func(ts tokens, i int) bool
	// indexHint returns the length of the index hint that ts begins with, or 0.
	indexHint func(ts tokens) int
	// writeModifiers may stand between a write's first word and its table, in this order.
	writeModifiers []string
	// tableModifiers may stand before a table's name.
	tableModifiers []string
	// afterWhere lists the keywords that end the WHERE of a query.
	afterWhere []string
	// loose lists the operators that bind more loosely than AND, or may.
	loose []string
	// exactCasts holds the types to which a cast can leave a value as it is.
	exactCasts map[string]Cast

	arrays             bool // "= ANY(…)" takes an array
	stringsAsNames     bool
	caselessAliases    bool
	inTakesTable       bool // "x IN t" reads the table t
	labelsByText       bool // a result column is named after its expression, comments included
	runsTrailingBlanks bool // some drivers run even blanks after the last semicolon
	intoCreatesTable   bool // SELECT INTO
	writesJoins        bool // one UPDATE or DELETE may change several tables
	qualifiedTargets   bool // "SET t.c" means the column c, and not a field of the column t
	returningIsName    bool
	selfAssignIsNoOp   bool // "ON DUPLICATE KEY UPDATE id = id" spells DO NOTHING
	dropCascades       bool

	commitsImplicitly bool // on DDL, on BEGIN and so on
	endCommits        bool
	savepointBegins   bool // outside a transaction, a savepoint is one
	locksOutlast      bool // LOCK TABLES holds until UNLOCK TABLES
	localSettings     bool // SET LOCAL ends with the transaction
	primesIsolation   bool // SET TRANSACTION is about the next transaction
}

// vocabulary holds a server's words, in lower case.
type vocabulary struct {
	// reserved words are understood in a query, and are neither columns nor functions.
	reserved words
	// keywords are understood in a query, and may be columns too.
	keywords words
	// infixes are the keywords that a parenthesis may follow, after an operand.
	infixes words
	// types are the keywords that a deterministic query may cast to.
	types words
	// clauses are other words that a parenthesis may follow, and that cannot name a function.
	clauses words
	// operators are the server's own, where users can define more. It is nil elsewhere.
	operators words

	// deterministic functions are built in, and depend on their arguments and on settings alone.
	deterministic words
	// spaceHidesBuiltin is set if "count (x)" may call a stored function.
	spaceHidesBuiltin bool
	// volatile words and symbols need no parentheses to read the clock or the session.
	volatile words
	// presents are the spellings of the present time that a [Predicate] may have.
	presents words
	// diagnostics are the functions and variables that tell about an earlier statement.
	diagnostics words
	// settings change which tables names mean, or which rows and values queries give.
	settings words
}

// clockRules is how a server comes to read the clock with no function that says so.
type clockRules struct {
	// timeWords are the types and functions that take or give times.
	timeWords words
	// parsedAsTime returns the operand that token i turns from text into a time, if it does.
	// The operand is empty if the clock may be read whatever the rows hold.
	parsedAsTime func(ts tokens, i int) (operand tokens, found bool)
	timeKindOf   func(columnType string) timeKind
	// guessesTimes is set if a string or an argument is read as a time wherever one is expected.
	guessesTimes bool
}

// The words that all servers share.
const (
	commonReserved = `all and any as asc between case collate default desc distinct else false from group having
		in limit not null on or order select then true values when where `
	commonInfixes   = `by escape is like offset over `
	commonKeywords  = `end partition `
	commonFunctions = `abs avg cast ceil ceiling coalesce concat concat_ws count cume_dist dense_rank exp first_value
		floor lag last_value lead length ln log lower ltrim max min mod nth_value ntile nullif octet_length
		percent_rank pow power rank replace round row_number rtrim sign sqrt substr substring sum trim upper `
	commonVolatile = `current_date current_time current_timestamp `
)

type words map[string]bool

func wordsOf(list string) words {
	set := words{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
}

// holds reports whether t is a bare word or a symbol of the set.
func (w words) holds(t token) bool { return (t.kind == word || t.kind == symbol) && w[t.text] }
