// Package follow joins kasket to a database's log of changes, so that it sees writes
// which bypass the plugin. Applications need only one of its two sources:
//
//	kasket.Config{Follow: pgfollow.New(dsn)} // or mysqlfollow.New(dsn)
//
// The types here are the contract between kasket and those two, and may grow with them.
package follow

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// Source is a way to read the changes of one database.
type Source interface {
	// Dialect returns the name of the database's GORM dialector.
	Dialect() string
	// Open returns a Stream that has not connected yet. control is kasket's own
	// table. kasket writes beats to it, and must see them come back.
	Open(control Table) (Stream, error)
}

// Stream is one unbroken reading of the log. After an error it is closed, and never resumed.
type Stream interface {
	// DB returns a pool to the same database, which closes with the Stream.
	DB() *sql.DB
	// User returns the database user, as GRANT spells it.
	User(ctx context.Context) (string, error)
	// Setup returns the SQL that prepares the database for following the tables.
	Setup(ctx context.Context, tables []Table) (string, error)
	// Teardown removes what following has created in the database.
	Teardown(ctx context.Context) error
	// Check fails, with the SQL to run, if a setting or a right is missing.
	Check(ctx context.Context) error

	// Lead starts the stream, which has all that commits from then on. It returns
	// [ErrTaken] if another process leads. The tables are those that Cover will be asked for.
	Lead(ctx context.Context, tables []Table) error
	// Read passes changes on, in the order of their commits, until the stream fails or ctx ends.
	Read(ctx context.Context, sink Sink) error
	// Cover has the stream show the tables where it can, and reports on each that exists.
	// It fails if this process no longer leads. It is called before every beat, beside Read.
	Cover(ctx context.Context, tables []Table) (map[Table]Coverage, error)
	// AwaitVisible returns once queries see the changes that had these XIDs.
	AwaitVisible(ctx context.Context, xids []uint32) error
	// Close gives up the lead. No other method may be running.
	Close()
}

// ErrTaken says that another process leads.
var ErrTaken = errors.New("another process follows the database")

// Table names a table. In the result of Cover, one with no Name stands for all of its schema.
type Table struct{ Schema, Name string }

// Coverage is whether a stream shows all changes of a table.
type Coverage struct {
	// WhyNot is empty if it does, and otherwise says what to change.
	WhyNot string
	// Version changes whenever the stream may have missed some.
	Version string
}

// Sink takes the changes of a stream. Its methods do not block.
type Sink interface {
	// Row takes one changed row, and keeps its slices.
	Row(Row)
	// Table takes a table in which any row may have changed. The XID is as in a [Row].
	Table(table Table, xid uint32)
	// Statement takes SQL that was logged in place of its rows, and the schema of its bare names.
	Statement(schema, sql string)
	// Anything says that every table may have changed.
	Anything()
}

// Row is one changed row.
type Row struct {
	Table   Table
	Columns []string
	// Old is nil for an insert, and New for a delete. Each has one value for each
	// column: as a driver would give it, or [Unknown].
	Old, New []driver.Value
	// Changed lists the columns that an update has changed, where the log leaves out what foreign keys make of that.
	Changed []string
	// XID is the transaction's, where the database can say when that is visible. Otherwise it is zero.
	XID uint32
}

// Unknown stands for a value that the log does not have, or that a source cannot spell.
type Unknown struct{}

// MaxValueSize is the most bytes of one value that a source passes on. It bounds the memory of a batch.
const MaxValueSize = 4096
