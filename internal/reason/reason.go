// Package reason lists why a read may bypass the cache.
package reason

// Reason is why a read bypasses. A nil *Reason means that it does not. Reasons
// are compared by identity, and none holds a row's values.
type Reason struct {
	label   string
	text    string
	passing bool
}

func lasting(label, advice string) *Reason {
	return &Reason{label: label, text: label + ": " + advice}
}

func passing(label, advice string) *Reason {
	r := lasting(label, advice)
	r.passing = true
	return r
}

// Label returns the reason's short name, which users put in metrics. It never changes.
func (r *Reason) Label() string { return r.label }

// Error returns the label, a colon, and what the user can do. A reason is an
// error so that it can end a read's steps like any other.
func (r *Reason) Error() string { return r.text }

// Lasts reports whether a query will keep bypassing for this reason, though nobody asked it to.
func (r *Reason) Lasts() bool { return !r.passing }

// What the query is.
var (
	Unrecognised = lasting("unrecognised", "only a plain SELECT from one table is cached")
	OtherTables  = lasting("other tables", "replace the join or subquery by Preload or by separate queries")
	Volatile     = lasting("volatile",
		"pass the value as an argument instead of calling a function, the clock or a variable")
	Locking     = lasting("locking", "a locking read must reach the database")
	Streaming   = lasting("streaming", "Rows streams from the database; use Find or Scan")
	UnknownName = lasting("unknown name", "the query names something that is not a column of its table")
	Argument    = lasting("argument type", "pass values of the column's own type")
	LongList    = lasting("long list", "ask for at most 10,000 values at a time")
	Novel       = lasting("arguments never repeat",
		"a filter has a new value each time, so no answer would be used again")
)

// What is declared.
var (
	Undeclared = lasting("not declared", `pass the model to kasket.Plugin, or tag a field with kasket:"index"`)
	NoIndex    = lasting("no index", "fix every column of a declared index by = or IN, or declare one with HasKasketOn")
	NoTable    = lasting("no such table", "the catalog does not list the table yet")
	Columns    = lasting("outside Columns", "select and filter only the columns that Columns lists")
	PartialRow = lasting("partial row", "KasketCacheable needs whole rows, so select all columns")
)

// Unsuitable returns the reason of a table that cannot be cached.
func Unsuitable(cause string) *Reason { return lasting("unsuitable table", cause) }

// What the result is.
var (
	TooMany = lasting("too many rows", "add a Limit, or raise MaxCollectionSize")
	TooBig  = lasting("too big", "a result above 4 MiB is not cached; select fewer columns")
	Vetoed  = lasting("vetoed", "KasketCacheable returned false for a row")
	Exotic  = lasting("exotic value", "the driver returned a type or time zone that cannot be stored")
)

// Where and when it runs.
var (
	Transaction = lasting("transaction",
		"a read in a transaction must see its writes and locks; only those outside one are cached")
	Connection = lasting("connection", "db.Connection may carry session state; read outside it")
	Session    = lasting("session",
		"SET, USE or a temporary table changed a pooled connection; put settings in the DSN")
	UnsuitableSession = lasting("session", "the server or its settings allow no caching; see the log")
	UnknownTenant     = passing("session", "the search path may depend on the caller; set Config.SearchPath")
	UnknownGORM       = lasting("unknown GORM", "this version of GORM does not work as kasket expects; see the log")

	Requested = passing("requested", "the query has kasket.Bypass")
	Writing   = passing("write under way",
		"the table is cached again when a write whose commit cannot be followed has ended")
	Raced     = passing("raced", "a write changed some of the rows while they were read; nothing to change")
	Undecided = passing("undecided", "the cached rows do not settle a comparison of times; nothing to change")
	Paused    = passing("paused", "call Resume, or run kasket resume")
	Settling  = passing("settling", "processes are agreeing on who caches the table, which takes about 10 seconds")

	FollowerBehind = passing("follower behind",
		"the follower has not caught up with the database; see Status, or end following with kasket follow --off")

	HeldBack   = passing("no shared store", "a write revoked the table; give all processes one Config.Store")
	Refreshing = passing("refreshing", "kasket is catching up with the database, and reads do not wait for that")

	Unavailable = passing("unavailable", "the store or the database did not answer; see the cache_error events")
	Refused     = passing("refused", "the database failed the query; see its error")
	Closed      = passing("closed", "the cache has been closed")
)

// What the function of a Fetch did.
var (
	Wrote         = lasting("wrote", "a function that writes is run every time")
	Failed        = lasting("failed", "the function returned an error or panicked")
	Recursive     = lasting("recursive", "the function fetches its own key")
	OtherDatabase = lasting("other database", "a value can depend only on the database of the handle given to Fetch")
)

// Unstorable returns the reason of a value that cannot be encoded.
func Unstorable(cause error) *Reason { return lasting("unstorable value", cause.Error()) }
