// Package invalidate takes a set of changes through its commit, so that no
// process reads the older rows once the write has returned. It knows no SQL.
//
// Before the commit a writer fences the changed guards in the store. Where it
// cannot, it revokes the table, and waits until readers have noticed. After the
// commit it deletes the tokens again, and looks for claims that came meanwhile.
package invalidate

import (
	"context"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Database is what writers need of the database, beyond its control table.
type Database interface {
	// TakeConn waits for a connection from the pool.
	TakeConn(ctx context.Context) (conn gorm.ConnPool, release func(), err error)
	// SpareConn returns a connection for a caller that holds another, if there is one to be had at once.
	SpareConn(ctx context.Context) (conn gorm.ConnPool, release func(), ok bool)
	// Poll brings the view up to date.
	Poll(ctx context.Context, conn gorm.ConnPool) error
	// Tend has a row that is settling opened in its time.
	Tend(row string)
	// FlushLater makes up for a write that has committed and could not revoke.
	FlushLater()
	// RevokeElsewhere revokes the changed tables that have another control table, and reports whether there were any.
	RevokeElsewhere(ctx context.Context, conn gorm.ConnPool, changes *change.Set) (bool, error)
	// HasTablesElsewhere reports whether RevokeElsewhere has work to do.
	HasTablesElsewhere(changes *change.Set) bool
	// OpenTransactions names the transactions that are open on the server and may yet commit.
	OpenTransactions(ctx context.Context) ([]string, error)
}

// Observer hears what writers do.
type Observer interface {
	// Wrote is told what a write has cost a table.
	Wrote(ctx context.Context, write monitor.Write)
	// Failed is told of errors that the writer is spared.
	Failed(ctx context.Context, table string, began clock.Instant, err error)
	// Warn logs a message, once for each key.
	Warn(key, message string)
}

// Invalidator serves the writers of one database.
type Invalidator struct {
	Database Database
	Member   *control.Member
	Names    *control.Names
	// Shared is the configured store, and Local the one in this process. They may be the same.
	Shared, Local *guard.Client
	// Log is nil unless the shared store has logs.
	Log      *near.Log
	Blocks   *Blocks
	Tasks    *tasks.Group
	Observer Observer
	// IsDeclared reports whether this build caches a table.
	IsDeclared func(*change.Table) bool
	// Strict makes a store's error refuse the write.
	Strict atomic.Bool

	doubts doubts
}

// Kind says whether a commit's connection is in a transaction, where the control table cannot be polled.
type Kind uint8

// The kinds of commit.
const (
	// Statement commits by itself. Its connection is in no transaction, before or after.
	Statement Kind = iota
	// Transaction is a COMMIT. Its connection is in the transaction before, and in none after.
	Transaction
	// Uncertain is a statement whose connection may be in a transaction, before and after.
	Uncertain
)

// Commit is one step that may make changes visible.
type Commit struct {
	Changes change.Set
	Kind    Kind
	// Conn is the connection that the caller holds, if any.
	Conn gorm.ConnPool
	// Tx is what runs SQL inside the transaction, unless Kind is Statement.
	Tx gorm.ConnPool
	// IsQuery is set if only a function that it calls may write. A role that may not revoke is taken not to.
	IsQuery bool
	// MayLinger is set for a statement that may still commit long after this process has died.
	MayLinger bool
	// Ahead and Refill may be nil.
	Ahead  *Ahead
	Refill *Refill
	// Run takes the step. It is nil if the changes are visible already.
	Run func() (Outcome, error)
}

// Refill is a write's chance to store a row of the table that has this Row in the control table.
type Refill struct {
	Row   string
	Guard *guard.Refill
}

func (r *Refill) cancel() {
	if r != nil {
		r.Guard.Cancel()
	}
}

// Releases reports whether a writer can lift its fences, so that it does no harm to take them early and for long.
func (iv *Invalidator) Releases() bool { return !iv.Shared.Traits.HoldsLapse }

// Outcome is how much is known once a step has returned.
type Outcome uint8

// The outcomes.
const (
	// Definite means that the server has committed or refused.
	Definite Outcome = iota
	// MayLand means that a transaction which is open on the server may yet commit.
	MayLand
	// MayArrive means that the server may not even have begun.
	MayArrive
)

// patience bounds the work that no caller can cancel.
const patience = 30 * time.Second

// Around runs a commit, and returns its error, or why it was not run. The caller
// gives back its connection, and then waits until safeAt before the write returns.
func (iv *Invalidator) Around(ctx context.Context, c Commit) (safeAt clock.Instant, err error) {
	w := iv.writerFor(c)
	defer w.unblock()
	if err := w.prepare(ctx); err != nil {
		w.commit.Refill.cancel()
		w.release(context.WithoutCancel(ctx))
		return 0, err
	}
	outcome := MayLand // if Run panics
	defer func() {
		if outcome == Definite {
			safeAt = w.finish(context.WithoutCancel(ctx))
		} else {
			iv.Doubt(c.Changes, outcome)
		}
	}()
	if c.Run == nil {
		outcome = Definite
		return 0, nil
	}
	if c.Kind != Transaction {
		// A statement can run, or wait for a lock, for longer than a fence lasts.
		stop := w.keepRenewing()
		defer stop()
	}
	outcome, err = c.Run()
	if err != nil {
		w.commit.Refill.cancel()
	}
	return 0, err
}

// Wait sleeps until the instant that Around has returned.
func Wait(safeAt clock.Instant) {
	if safeAt != 0 {
		time.Sleep(safeAt.Sub(clock.Now()))
	}
}
