// Package commit runs the application's writes, and invalidates what they
// changed around the real COMMIT.
package commit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Hooks is what writes need from the rest of the plugin.
type Hooks struct {
	// Declared returns the names of the indexes that this build declares on a table.
	Declared func(t *catalog.Table, model *schema.Schema) []string
	// Invalidated is told how much of a table a write expired.
	Invalidated func(ctx context.Context, table, extent string, took time.Duration)
	// Committed is called when a transaction is over and has given its connection back.
	Committed func(ctx context.Context, changes change.Set)
	// CanReturn is set if the dialector allows RETURNING.
	CanReturn bool
}

// Database runs writes on one source.
type Database struct {
	*source.Source
	Hooks

	mu sync.Mutex
	// open holds the transactions that kasket did not begin, by what they run on.
	open map[gorm.ConnPool]*foreign
	// poolInTransaction is set after a raw BEGIN on the pool itself.
	poolInTransaction atomic.Bool
	// indexes remembers how the index names of a table resolve.
	indexes atomic.Pointer[resolvedIndexes]
	late    lateCommits
}

type resolvedIndexes struct {
	table   *catalog.Table
	names   []string
	indexes []change.Index
}

// New returns the Database of a source.
func New(s *source.Source, hooks Hooks) *Database {
	return &Database{Source: s, Hooks: hooks, open: map[gorm.ConnPool]*foreign{}}
}

// InTransaction reports whether any read through the pool may land in a transaction.
func (d *Database) InTransaction() bool { return d.poolInTransaction.Load() }

// MayWrite reports whether a query that names no write may still write, through a function that it calls.
func (d *Database) MayWrite(ctx context.Context, pool gorm.ConnPool, calls []string) bool {
	switch base := Base(pool).(type) {
	case *Tx:
		base.mu.Lock()
		defer base.mu.Unlock()
		return base.changes.ChangesCascades || base.catalog.MayWrite(calls)
	case gorm.TxCommitter:
	default:
		if d.manual(base, nil) == nil {
			_ = d.Ready(ctx, connectionOf(base), clock.Now(), source.Recent) // the query will meet any error too
		}
	}
	return d.Catalog().MayWrite(calls)
}

// Run runs a statement that may change something on pool, which is what GORM
// would have used: a pool, a connection or a transaction, perhaps with prepared statements.
func (d *Database) Run(ctx context.Context, pool gorm.ConnPool, call *change.Call) (reply change.Reply, err error) {
	switch base := Peel(pool).(type) {
	case *Tx:
		reply, err = base.run(ctx, pool, call)
	case gorm.TxCommitter:
		reply, err = d.runUnseen(ctx, pool, call)
	default:
		reply, err = d.runOutside(ctx, pool, call)
	}
	if err == nil {
		for _, name := range call.Statement.Temporary {
			d.NoteTemporary(name)
		}
	} else if call.Statement.Write != nil && isUndefinedColumn(err) {
		d.CatalogChanged(false)
	}
	return reply, err
}

func isUndefinedColumn(err error) bool {
	var postgres interface{ SQLState() string }
	return errors.As(err, &postgres) && postgres.SQLState() == "42703"
}

// runOutside runs a statement outside any transaction that GORM knows of.
func (d *Database) runOutside(ctx context.Context, pool gorm.ConnPool, call *change.Call) (change.Reply, error) {
	if f := d.manual(Base(pool), call.Statement); f != nil {
		return d.runManual(ctx, f, pool, call)
	}
	if !call.Statement.Atomic || call.Statement.DDL || call.Statement.Session {
		return d.runHeld(ctx, Base(pool), call)
	}
	d.Writers.Add(1)
	defer d.Writers.Add(-1)
	if changes, ok := d.uncached(ctx, Base(pool), call); ok {
		reply, err := call.On(ctx, pool)
		sleepUntil(d.newWriter(changes).finish(context.WithoutCancel(ctx), connectionOf(Base(pool)), true))
		return reply, err
	}
	tx, err := begin(ctx, Wrap(pool, func(context.Context) (*Database, error) { return d, nil }), nil)
	if err != nil {
		return change.Reply{}, err
	}
	committer := tx.(gorm.TxCommitter)
	defer func() { _ = committer.Rollback() }() // after a commit it does nothing
	reply, err := d.Run(ctx, tx, call)
	if err == nil {
		err = committer.Commit()
	}
	return reply, err
}

// uncached returns what a statement changes if nobody caches any of it. It then
// needs no transaction, only a look afterwards for a claim made meanwhile.
func (d *Database) uncached(ctx context.Context, base gorm.ConnPool, call *change.Call) (changes change.Set, ok bool) {
	if d.Diverged() || d.Ready(ctx, connectionOf(base), clock.Now(), source.Current) != nil {
		return changes, false
	}
	reach, err := d.Catalog().AffectedTables(ctx, base, call.Statement)
	changes.AddAffected(reach)
	ok = err == nil && !reach.Anything && len(reach.Missing) == 0
	for _, t := range changes.Tables {
		ok = ok && len(d.indexNames(t.Table, d.Declared(t.Table, call.Model))) == 0
	}
	return changes, ok
}

// runHeld runs a statement that commits by itself, behind a fence.
func (d *Database) runHeld(ctx context.Context, base gorm.ConnPool, call *change.Call) (reply change.Reply, err error) {
	h := d.newHold(false)
	var safeAt clock.Instant
	defer func() { sleepUntil(safeAt) }()
	conn, release, err := source.Pin(ctx, base)
	if err != nil {
		h.end(ctx, nil, true)
		return reply, err
	}
	defer release()
	defer func() { safeAt = h.end(ctx, conn, answered(ctx, conn, err)) }()
	_ = d.Ready(ctx, conn, clock.Now(), source.Need(!call.Statement.DDL)) // without a view, the end revokes
	if err = h.add(ctx, conn, d.reachOn(ctx, conn, call, d.Diverged())); isRefusal(err) {
		return reply, err
	}
	reply, err = call.On(ctx, conn)
	d.noteSession(ctx, conn, call.Statement.DDL, call.Statement.ChangesCascades, call.Statement.Lasting)
	return reply, err
}

// reachOn returns every row of every table that a statement may change on conn.
func (d *Database) reachOn(ctx context.Context, conn gorm.ConnPool, call *change.Call, ownSession bool) (changes change.Set) {
	cat, err := d.Catalog(), error(nil)
	if ownSession {
		cat, err = cat.On(ctx, conn)
	}
	if err != nil {
		return change.Set{Anything: true}
	}
	reach, err := cat.AffectedTables(ctx, conn, call.Statement)
	changes.AddAffected(reach)
	changes.Anything = changes.Anything || err != nil || d.lacks(reach, call)
	changes.ChangesCascades = call.Statement.ChangesCascades
	return changes
}

// lacks reports whether a statement writes to a real table that the catalog does not have.
func (d *Database) lacks(reach catalog.Affected, call *change.Call) bool {
	return !call.Statement.DDL && slices.ContainsFunc(reach.Missing, func(name sqltext.Name) bool { return !d.IsTemporary(name) })
}

// noteSession records what statements did to the catalog and to their connection.
func (d *Database) noteSession(ctx context.Context, conn gorm.ConnPool, ddl, rewires, lasting bool) {
	if ddl {
		d.CatalogChanged(rewires)
	}
	if lasting {
		d.CheckSession(context.WithoutCancel(ctx), conn)
	}
}

// indexNames returns the indexes that this build declares or that others have listed.
func (d *Database) indexNames(t *catalog.Table, declared []string) []string {
	names := slices.Clip(declared)
	for _, listed := range d.Control.View().Row(d.RowName(t.Name)).Indexes {
		if !slices.Contains(names, listed) {
			names = append(names, listed)
		}
	}
	return names
}

// Indexes returns the indexes that a write to the table must invalidate.
func (d *Database) Indexes(t *catalog.Table, declared []string) []change.Index {
	names := d.indexNames(t, declared)
	last := d.indexes.Load()
	if last == nil || last.table != t || !slices.Equal(last.names, names) {
		last = &resolvedIndexes{t, names, change.Indexes(t, names)}
		d.indexes.Store(last)
	}
	return slices.Clone(last.indexes)
}

// Expire invalidates changes around write, which makes them outside GORM, or is
// nil if they have been made. In a transaction it does so at the commit too.
func (d *Database) Expire(ctx context.Context, pool gorm.ConnPool, changes change.Set, write func() error) (err error) {
	conn := connectionOf(Base(pool))
	switch base := Peel(pool).(type) {
	case *Tx:
		base.mu.Lock()
		base.changes.Merge(changes)
		if write != nil {
			// The write commits by itself, whatever becomes of the transaction.
			err = base.holdChanges(ctx)
		}
		base.mu.Unlock()
		if write == nil || isRefusal(err) {
			return err
		}
		return write()
	case gorm.TxCommitter:
		if err = d.holdUnseen(ctx, Peel(pool), changes); err != nil || write == nil {
			return err
		}
		return write()
	}
	h := d.newHold(false)
	// A write that failed or panicked may have committed, or may yet.
	definite := write == nil
	defer func() { sleepUntil(h.end(ctx, conn, definite)) }()
	if err = h.add(ctx, conn, changes); isRefusal(err) || write == nil {
		return err
	}
	err = write()
	definite = err == nil
	return err
}

func sleepUntil(at clock.Instant) {
	if at != 0 {
		time.Sleep(at.Sub(clock.Now()))
	}
}
