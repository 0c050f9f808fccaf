// Package warm fills entries before anyone asks for them: those of rows that
// were just saved, and those of whole tables. It reads them like any miss.
package warm

import (
	"context"
	"database/sql/driver"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Database is what a [Warmer] needs of one database. [read.Database] explains the methods that it has too.
type Database interface {
	// Enter returns the catalog and the pool for a read of a table that begins
	// at the given time, or why such a read cannot use the cache.
	Enter(
		ctx context.Context, table sqltext.Name, began clock.Instant,
	) (*catalog.Catalog, gorm.ConnPool, *reason.Reason)
	// OpenEpoch returns a table's epoch even if nobody has claimed it, or else reason.Paused or reason.Settling.
	OpenEpoch(rowName string) (int64, *reason.Reason)
	// DefaultTTL returns the TTL of a [read.Grant] for the table.
	DefaultTTL(rowName string) time.Duration

	Resolve(ctx context.Context, cat *catalog.Catalog, name sqltext.Name) (*catalog.Table, *reason.Reason)
	RowName(table sqltext.Name) string
	Expire(ctx context.Context, table *catalog.Table) error
}

// Lookup is a query for the rows with some values of an index.
type Lookup struct {
	// Model may be nil, and so may Select, for all columns.
	Model   *schema.Schema
	Table   sqltext.Name
	Select  []string
	Columns []string
	// Tuples holds the arguments of each value.
	Tuples [][]any
}

// Warmer fills the entries of one database.
type Warmer struct {
	Config   *read.Config
	Database Database
	Reader   *read.Reader
	// Spell returns a lookup as GORM would spell it for the application.
	Spell func(ctx context.Context, lookup Lookup) (s *read.Statement, args []any)
}

// Values is some values of an index.
type Values struct {
	Table *declare.Table
	// Model is the one through which they will be read, or nil.
	Model *schema.Schema
	Index declare.Index
	// Stored holds them tuple after tuple, as the database gave them.
	Stored []driver.Value
	// Refresh replaces the entries that are there.
	Refresh bool
}

// Warm fills the entries that plain lookups of the values use. It returns the size
// of what it stored, and why it could not read them, if it could not.
func (w *Warmer) Warm(ctx context.Context, v Values) (bytes int, why *reason.Reason) {
	tuples := arguments(v.Index, v.Stored)
	if len(tuples) == 0 {
		return 0, nil
	}
	began := clock.Now()
	cat, primary, why := w.Database.Enter(ctx, v.Table.Catalog.Name, began)
	if why != nil {
		return 0, why
	}
	statement, args := w.Spell(ctx, Lookup{
		Model: v.Model, Table: w.shortName(ctx, cat, v.Table.Catalog, v.Model),
		Select: v.Table.Selectable(), Columns: catalog.Names(v.Index.Columns), Tuples: tuples,
	})
	if statement.Never != nil {
		return 0, statement.Never
	}
	q := &read.Query{Statement: statement, Args: args, Began: began, Catalog: cat, Primary: primary, Refresh: v.Refresh}
	q.FillOnly = true
	w.Reader.Read(ctx, q)
	q.ReportFill(ctx, w.Config.Monitor)
	switch out := &q.Outcome; {
	case out.State.HasResult():
		return out.Filled.Bytes, nil
	case out.State == read.Failed:
		return 0, reason.Unavailable
	default:
		return 0, out.Reason
	}
}

// arguments leaves out the tuples with a NULL, which no lookup finds.
func arguments(index declare.Index, stored []driver.Value) (tuples [][]any) {
	for tuple := range slices.Chunk(stored, len(index.Columns)) {
		if slices.ContainsFunc(tuple, func(value driver.Value) bool { return value == nil }) {
			continue
		}
		args := make([]any, len(tuple))
		for i, value := range tuple {
			args[i] = index.Columns[i].Argument(value)
		}
		tuples = append(tuples, args)
	}
	return tuples
}

// shortName returns the shortest name that means the table, the model's own if that does.
func (w *Warmer) shortName(
	ctx context.Context, cat *catalog.Catalog, table *catalog.Table, model *schema.Schema,
) sqltext.Name {
	names := []sqltext.Name{{Table: table.Name.Table}}
	if model != nil {
		names = slices.Insert(names, 0, sqltext.ParseName(model.Table))
	}
	for _, name := range names {
		if t, _ := w.Database.Resolve(ctx, cat, name); t != nil && t.Name == table.Name {
			return name
		}
	}
	return table.Name
}
