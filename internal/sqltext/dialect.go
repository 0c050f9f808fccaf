// Package sqltext recognises SQL. It tells what a statement can change, and
// takes apart the simple reads and writes that kasket handles precisely.
// Whatever it does not understand is declined as a read and assumed to change
// anything as a write.
//
// How one server differs from the others is in its own file, as a table of traits.
package sqltext

import "strings"

// Server is a family of database servers.
type Server uint8

// The supported servers. MariaDB counts as MySQL.
const (
	Postgres Server = iota
	MySQL
	SQLite
)

// Dialect holds the settings that change how a server splits text into tokens.
type Dialect struct {
	Server Server
	// Backslash is set if a backslash escapes inside ordinary strings.
	Backslash bool
	// ANSIQuotes is set if MySQL reads double quotes as a name.
	ANSIQuotes bool
	// TightNot is set if MySQL reads "NOT a = b" as "(NOT a) = b".
	TightNot bool
}

// Quote returns name as a quoted identifier.
func (d Dialect) Quote(name string) string {
	quote := d.traits().nameQuote
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}

func (d Dialect) traits() *traits {
	switch d.Server {
	case MySQL:
		return &mysql
	case SQLite:
		return &sqlite
	}
	return &postgres
}
