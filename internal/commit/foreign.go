package commit

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// probeInterval is how soon caching resumes after an unseen commit.
const probeInterval = 5 * time.Millisecond

// foreign is a transaction that kasket did not begin. An unseen one is the
// user's *sql.Tx, or one on db.Connection or on a handle from before db.Use. A
// manual one began with a raw BEGIN. Either is held from its first write to its end.
type foreign struct {
	*hold
	ddl, rewires, ownSession bool
	// savepoint is the one that stands for a manual transaction.
	savepoint string
	// again is set while autocommit is off.
	again bool
	// used is set after the first statement.
	used bool
}

func (f *foreign) note(s *sqltext.Statement) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ddl, f.rewires, f.ownSession = f.ddl || s.DDL, f.rewires || s.ChangesCascades, f.ownSession || s.Session
}

// reach returns what a statement in the transaction may change.
func (f *foreign) reach(ctx context.Context, tx gorm.ConnPool, call *change.Call) change.Set {
	f.mu.Lock()
	defer f.mu.Unlock()
	changes := f.reachOn(ctx, tx, call, f.ownSession || f.Diverged())
	// The catalog lacks the triggers and keys that the transaction has made.
	changes.Anything = changes.Anything || f.rewires && len(call.Statement.Targets) > 0
	return changes
}

func (d *Database) runUnseen(ctx context.Context, pool gorm.ConnPool, call *change.Call) (change.Reply, error) {
	tx := Peel(pool)
	f, err := d.unseen(ctx, tx)
	if err == nil {
		err = f.holdBeforeWriting(ctx, tx, f.reach(ctx, tx, call))
	}
	if err != nil {
		return change.Reply{}, err
	}
	reply, err := call.On(ctx, pool)
	f.note(call.Statement)
	d.noteSession(ctx, tx, false, false, call.Statement.Lasting)
	return reply, err
}

func (d *Database) holdUnseen(ctx context.Context, tx gorm.ConnPool, changes change.Set) error {
	f, err := d.unseen(ctx, tx)
	if err != nil {
		return err
	}
	return f.holdBeforeWriting(ctx, tx, changes)
}

func (f *foreign) holdBeforeWriting(ctx context.Context, tx gorm.ConnPool, changes change.Set) error {
	err := f.addSeeing(ctx, nil, tx, changes)
	if err == nil || isRefusal(err) {
		return err
	}
	return fmt.Errorf("kasket: nothing was written, because kasket cannot see this transaction commit and could not "+
		"tell other processes beforehand (%w); begin it with db.Begin or db.Transaction on a handle made after db.Use, "+
		"or leave a spare connection in the pool", err)
}

// unseen returns the state of a transaction, and watches for its end.
func (d *Database) unseen(ctx context.Context, tx gorm.ConnPool) (*foreign, error) {
	if !reflect.ValueOf(tx).Comparable() {
		return nil, fmt.Errorf("kasket: nothing was written, because kasket cannot follow a transaction of type %T; use a pointer to it", tx)
	}
	d.mu.Lock()
	f := d.open[tx]
	d.mu.Unlock()
	if f != nil {
		return f, nil
	}
	limited, cancel := context.WithTimeout(ctx, control.ViewTTL)
	defer cancel()
	if db, ok := d.Pool.(*sql.DB); !ok || db.Stats().MaxOpenConnections != 1 {
		_ = d.Ready(limited, nil, clock.Now(), source.Current) // a table that it lacks counts as every table
	}
	// database/sql closes a transaction's statements once its commit has returned.
	probe, err := tx.PrepareContext(ctx, fmt.Sprintf("SELECT %d", rand.Int32()))
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if f = d.open[tx]; f == nil {
		f = &foreign{hold: d.newHold(true)}
		d.open[tx] = f
		d.Locking.Add(1)
		d.Tasks.Go(func(ctx context.Context) {
			d.watch(ctx, tx, f, endOf(tx, probe))
			f.mu.Lock()
			defer f.mu.Unlock()
			d.expireAgain(f.changes)
		})
	}
	return f, nil
}

// endOf returns a function that tells, without a query, whether tx has ended.
func endOf(tx gorm.ConnPool, probe *sql.Stmt) func() bool {
	cancelled, cancel := context.WithCancel(context.Background())
	cancel()
	var doneAt clock.Instant
	return func() bool {
		if _, err := probe.ExecContext(cancelled); !errors.Is(err, context.Canceled) {
			return true
		}
		// A commit that fails with driver.ErrBadConn leaves the statement open.
		if tx, ok := tx.(gorm.Tx); ok && doneAt == 0 && errors.Is(tx.StmtContext(context.Background(), new(sql.Stmt)).Close(), sql.ErrTxDone) {
			doneAt = clock.Now()
		}
		return doneAt != 0 && clock.Now().Sub(doneAt) > guard.FenceTime
	}
}

func (d *Database) watch(ctx context.Context, base gorm.ConnPool, f *foreign, ended func() bool) {
	for !ended() {
		if !tasks.Sleep(ctx, probeInterval) && !ended() || f.isOver() {
			return
		}
	}
	// A connection that closes in a raw transaction may have broken during its COMMIT.
	d.close(ctx, base, f, nil, connectionOf(base) == nil)
}

// close ends a foreign transaction, unless that has been done.
func (d *Database) close(ctx context.Context, base gorm.ConnPool, f *foreign, conn gorm.ConnPool, definite bool) (safeAt clock.Instant) {
	d.mu.Lock()
	open := d.open[base] == f
	if open {
		delete(d.open, base)
	}
	d.mu.Unlock()
	if !open {
		return 0
	}
	d.Locking.Add(-1)
	f.mu.Lock()
	d.noteSession(ctx, nil, f.ddl, f.rewires, false)
	f.mu.Unlock()
	if base == d.Pool {
		defer d.poolInTransaction.Store(false)
		// Polls may have run inside the transaction.
		_ = d.With(ctx, nil, func(conn gorm.ConnPool) error { return d.Control.Poll(ctx, conn, clock.Now()) })
	}
	return f.end(ctx, conn, definite)
}

// manual returns the raw transaction that is open on a connection or pool, or that s opens.
func (d *Database) manual(base gorm.ConnPool, s *sqltext.Statement) *foreign {
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.open[base]
	if f != nil || s == nil || s.Transaction != sqltext.Begins && s.Transaction != sqltext.AutocommitOff {
		return f
	}
	f = &foreign{hold: d.newHold(true), savepoint: s.Savepoint}
	d.open[base] = f
	d.Locking.Add(1)
	if conn, ok := base.(*sql.Conn); ok {
		closed := func() bool { return conn.Raw(func(any) error { return nil }) != nil }
		d.Tasks.Go(func(ctx context.Context) { d.watch(ctx, base, f, closed) })
	} else if base == d.Pool {
		d.KeepSequential()
		d.poolInTransaction.Store(true)
	}
	return f
}

func (d *Database) runManual(ctx context.Context, f *foreign, pool gorm.ConnPool, call *change.Call) (change.Reply, error) {
	base := Base(pool)
	if call.Statement.Transaction == sqltext.Begins || call.Statement.Transaction == sqltext.AutocommitOff {
		_ = d.Ready(ctx, connectionOf(base), clock.Now(), source.Current) // a table that it lacks counts as every table
	}
	if err := f.addSeeing(ctx, nil, base, f.reach(ctx, base, call)); isRefusal(err) {
		return change.Reply{}, err
	}
	reply, err := call.On(ctx, pool)
	f.note(call.Statement)
	d.noteSession(ctx, base, false, false, call.Statement.Lasting)
	f.mu.Lock()
	f.again = call.Statement.Transaction == sqltext.AutocommitOff || f.again && call.Statement.Transaction != sqltext.AutocommitOn
	again, ends := f.again, call.Statement.Transaction == sqltext.AutocommitOn ||
		call.Statement.Transaction == sqltext.Ends && (call.Statement.Savepoint == "" || call.Statement.Savepoint == f.savepoint)
	// One statement that failed to begin a transaction leaves none open.
	failed := err != nil && !f.used && call.Statement.Transaction == sqltext.Begins && !strings.Contains(call.SQL, ";")
	f.used = true
	f.mu.Unlock()
	// SQLite's transaction goes on after a failed COMMIT.
	if failed || ends && (err == nil || d.Server != sqltext.SQLite) {
		sleepUntil(d.close(context.WithoutCancel(ctx), base, f, connectionOf(base), answered(ctx, base, err)))
		if again {
			d.manual(base, &sqltext.Statement{Transaction: sqltext.AutocommitOff}).again = true
		}
	}
	return reply, err
}
