package database

import (
	"context"
	"slices"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// This file is the database as packages txn and invalidate see it.

// DeclaredIndexes returns the names of the indexes that this build declares on a table.
func (d *Database) DeclaredIndexes(t *catalog.Table, model *schema.Schema) []string {
	return d.config.Reads.Declarations.IndexNames(t, model)
}

func (d *Database) isDeclared(t *change.Table) bool {
	return len(d.DeclaredIndexes(t.Table, t.Model)) > 0
}

// indexMemo remembers how the lines of the tables that were last written resolve.
type indexMemo [64]atomic.Pointer[resolvedLines]

type resolvedLines struct {
	table   *catalog.Table
	lines   []string
	indexes []change.Index
}

// Indexes returns the indexes whose values a write must learn. One that nobody has claimed costs nothing.
func (d *Database) Indexes(t *catalog.Table, declared []string) []change.Index {
	row := d.Member.View().Row(d.Names.Row(t.Name))
	lines := slices.Clip(row.Lines)
	for _, index := range declared {
		if d.config.WriteThrough && row.Line(index) == "" {
			lines = append(lines, index)
		}
	}
	slot := &d.indexes[t.Signature%uint64(len(d.indexes))]
	last := slot.Load()
	if last == nil || last.table != t || !slices.Equal(last.lines, lines) {
		last = &resolvedLines{t, lines, change.Indexes(t, lines)}
		slot.Store(last)
	}
	return slices.Clone(last.indexes)
}

// IsWorthLearning reports whether anything is gained by learning which rows a statement changes.
func (d *Database) IsWorthLearning(affected *catalog.Affected, model *schema.Schema) bool {
	view := d.Member.View()
	isClaimed := func(t *catalog.Table) bool { return t != nil && view.Row(d.Names.Row(t.Name)).Owner != "" }
	switch {
	case isClaimed(affected.Direct), slices.ContainsFunc(affected.Tables, isClaimed):
		return true
	case affected.Anything || len(affected.Families) > 0:
		return view.Claimed > 0
	}
	return d.config.WriteThrough && affected.Direct != nil && len(d.DeclaredIndexes(affected.Direct, model)) > 0
}

// CanRunBeside reports whether housekeeping can run while the caller holds a connection.
func (d *Database) CanRunBeside() bool {
	return d.Conns.place(Writer.Holding()) == tasks.Background && !d.Conns.starves(Writer.Holding())
}

// NoteTemporary remembers the temporary tables and triggers that a statement has created.
func (d *Database) NoteTemporary(verdict *sqltext.Statement) {
	if verdict.HidesTrigger {
		d.Sessions.HasTrigger.Store(true)
	}
	for _, name := range verdict.Temporary {
		d.Sessions.NoteTemporary(d.Catalogs.Latest(), name)
	}
}

// WarnOfAnything logs, once for each cause, why a write expires every table.
func (d *Database) WarnOfAnything(cause string) {
	if d.Member.View().Claimed > 0 {
		d.config.Monitor.Warn(cause, "a write has expired every table, and each like it will: "+cause)
	}
}

// TakeConn implements [invalidate.Database].
func (d *Database) TakeConn(ctx context.Context) (gorm.ConnPool, func(), error) {
	return TakeConn(ctx, d.Conns.Pool)
}

// SpareConn implements [invalidate.Database].
func (d *Database) SpareConn(ctx context.Context) (gorm.ConnPool, func(), bool) {
	return d.Conns.Spare(ctx)
}

// Tend implements [invalidate.Database].
func (d *Database) Tend(row string) { d.claims.tend(row) }

// OpenTransactions implements [invalidate.Database].
func (d *Database) OpenTransactions(ctx context.Context) ([]string, error) {
	if d.config.Server == sqltext.SQLite {
		return nil, nil // a transaction would only take its lock
	}
	tx, err := d.Conns.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	return catalog.OpenTransactions(ctx, tx, d.config.Server)
}
