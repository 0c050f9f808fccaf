// Package reason lists why a read may bypass the cache. Each reason is a short
// label, a colon, and what the user can do about it. None holds a value.
package reason

import "strings"

// What the query is.
const (
	Unrecognised = "unrecognised: only a plain SELECT from one table is cached"
	OtherTables  = "other tables: replace the join or subquery by Preload or by separate queries"
	Volatile     = "volatile: pass the value as an argument instead of calling a function, the clock or a variable"
	Locking      = "locking: a locking read must reach the database"
	Streaming    = "streaming: Rows streams from the database; use Find or Scan"
	UnknownName  = "unknown name: the query names something that is not a column of its table"
	Argument     = "argument type: pass values of the column's own type"
	LongList     = "long list: ask for at most 10,000 values at a time"
	Novel        = "arguments never repeat: round values such as time.Now() so that they do"
)

// What is declared.
const (
	Undeclared = "not declared: pass the model to kasket.Plugin, or tag a field with kasket:\"index\""
	NoIndex    = "no index: fix every column of a declared index by = or IN, or declare one with HasKasketOn"
	NoTable    = "no such table: the catalog does not list the table yet"
	Columns    = "outside Columns: select and filter only the columns that Columns lists"
	PartialRow = "partial row: KasketCacheable needs whole rows, so select all columns"
	// Unsuitable is followed by what is wrong with the table.
	Unsuitable = "unsuitable table: "
)

// What the result is.
const (
	TooMany = "too many rows: add a Limit, or raise MaxCollectionSize"
	TooBig  = "too big: a result above 4 MiB is not cached; select fewer columns"
	Vetoed  = "vetoed: KasketCacheable returned false for a row"
	Exotic  = "exotic value: the driver returned a type or time zone that cannot be stored"
)

// Where and when it runs.
const (
	Requested   = "requested: the query has kasket.Bypass"
	Transaction = "transaction: a read in a transaction must see its writes and locks; only those outside one are cached"
	Connection  = "connection: db.Connection may carry session state; read outside it"
	Session     = "session: SET, USE or a temporary table changed a pooled connection; put settings in the DSN"
	Writing     = "write under way: the table is cached again when a transaction that kasket did not begin has ended"
	Raced       = "raced: a write changed some of the rows while they were read; nothing to change"
	Paused      = "paused: call Resume, or run kasket resume"
	Settling    = "settling: processes are agreeing on who caches the table, which takes about 10 seconds"
	Unavailable = "unavailable: the store or the database did not answer; see the cache_error events"
	Refused     = "refused: the database failed the query; see its error"
	Closed      = "closed: the cache has been closed"
)

// What the function of a Fetch did.
const (
	Wrote         = "wrote: a function that writes is run every time"
	Failed        = "failed: the function returned an error or panicked"
	Recursive     = "recursive: the function fetches its own key"
	OtherDatabase = "other database: a value can depend only on the database of the handle given to Fetch"
	// Unstorable is followed by what is wrong with the value.
	Unstorable = "unstorable value: "
)

// Label returns the part of a reason before its colon.
func Label(reason string) string {
	label, _, _ := strings.Cut(reason, ":")
	return label
}

// Lasts reports whether a query will keep bypassing for this reason, though nobody asked it to.
func Lasts(reason string) bool {
	switch reason {
	case Requested, Writing, Raced, Paused, Settling, Unavailable, Refused, Closed:
		return false
	}
	return true
}
