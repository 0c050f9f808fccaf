package change

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Observer runs one simple write inside a transaction, and learns which rows it changed.
type Observer struct {
	Call    *Call
	Session *catalog.Session
	Table   *catalog.Table
	// Indexes lists those to follow, and Declared the names of those that this build declares.
	Indexes  []Index
	Declared []string
	// Retouched lists the columns that triggers set after the statement.
	Retouched []string
	// Pool runs the write itself, perhaps prepared; Tx runs the reads around it.
	Pool, Tx gorm.ConnPool
	// Isolation is the level that the transaction was begun with, which may be the default.
	// MySQL does not show a level that SET TRANSACTION chose for one transaction: where
	// that may have happened, this must be sql.LevelReadCommitted.
	Isolation sql.IsolationLevel
	// OwnsTransaction is set if the write is alone in a transaction that kasket began for it.
	// That transaction may be rolled back and begun again.
	OwnsTransaction bool
	// OwnSettings is set once a statement in the transaction has changed its session, as SET LOCAL ROLE does.
	// The catalog then no longer tells what may be read, so no SQL is added.
	OwnSettings bool
	// CanReturn is set if the dialector allows RETURNING.
	CanReturn bool
	// SeesTriggers is set unless the user's rights may hide some of the table's.
	SeesTriggers bool
}

// server is how the changed rows are learnt on one family of servers.
type server interface {
	// follow runs the write, and returns its rows. They are nil if they could not be learnt.
	follow(ctx context.Context, w *write) (Reply, *sighting, error)
	// selector returns the expression that reads a column of the row called alias.
	selector(w *write, c *catalog.Column, alias string) string
	// countsRows reports whether the driver's count of zero for the statement means that no row changed.
	countsRows(statement *sqltext.Write) bool
}

var servers = map[sqltext.Server]server{
	sqltext.Postgres: postgres{},
	sqltext.MySQL:    mysql{},
	sqltext.SQLite:   sqlite{},
}

type row = []driver.Value

// sighting is the rows that a write changed, and perhaps others.
type sighting struct {
	// before may be empty if the write moves no row from one value of an index to another.
	before, after []row
	// lacksOldValues is set if a row may have moved from a value that is not in before.
	lacksOldValues bool
}

// Run runs the write. The change is nil if no row changed.
func (o *Observer) Run(ctx context.Context) (Reply, *Table, error) {
	w := newWrite(o)
	reply, changed, err := w.run(ctx)
	if changed != nil {
		changed.Shape = o.Call.Statement.Shape
		changed.Added = w.added
	}
	return reply, changed, err
}

func (w *write) run(ctx context.Context) (Reply, *Table, error) {
	if stated := w.stated(ctx); stated != nil {
		return w.runBlind(ctx, stated)
	}
	if !w.isUnderstood() || w.OwnSettings {
		return w.runBlind(ctx, w.wholeTable())
	}

	reply, seen, err := w.server.follow(ctx, w)
	switch {
	case err != nil:
		return reply, w.wholeTable(), err
	case w.changedNothing(reply):
		return reply, nil, nil
	case seen == nil:
		return reply, w.wholeTable(), nil
	case len(seen.before) == 0 && len(seen.after) == 0:
		return reply, nil, nil
	}
	return reply, w.changeOf(ctx, seen), nil
}

// runBlind runs the write as it is, given what it can change at most.
func (w *write) runBlind(ctx context.Context, most *Table) (Reply, *Table, error) {
	reply, err := w.Call.On(ctx, w.Pool)
	if err == nil && w.changedNothing(reply) && !w.Table.Coarse {
		return reply, nil, nil
	}
	return reply, most, err
}

// giveUp runs the write as it is, for a server that cannot follow it.
func (w *write) giveUp(ctx context.Context) (Reply, *sighting, error) {
	reply, err := w.Call.On(ctx, w.Pool)
	return reply, nil, err
}

func (w *write) changedNothing(reply Reply) bool {
	return reply.affected() == 0 && w.server.countsRows(w.sql)
}

func (w *write) wholeTable() *Table { return &Table{Table: w.Table, Model: w.Call.Model} }

// changeOf returns the change that the rows make.
func (w *write) changeOf(ctx context.Context, seen *sighting) *Table {
	rows := Rows{Columns: w.columns, Before: seen.before, After: seen.after}
	if w.sql.Op == sqltext.Delete {
		rows = Rows{Columns: w.columns, Before: seen.after}
	}
	known := w.followed
	if seen.lacksOldValues {
		known = slices.DeleteFunc(slices.Clone(known), w.leavesValue)
	}
	t := FromRows(ctx, w.Tx, w.Table, known, rows)
	t.Model = w.Call.Model
	return t
}
