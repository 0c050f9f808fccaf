package database

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Housekeeping is three jobs: polling the control table, checking the catalog, and claiming. A
// statement asks for those that are due, so an idle process sends nothing. It waits only for a
// result that it cannot do without, and only for a moment.
const (
	// pollAge is when a view is renewed, just before readers would stop trusting it.
	pollAge = control.ViewTTL * 3 / 4
	// retryInterval spaces out attempts on a database that has just failed.
	retryInterval = control.ViewTTL / 4
	// Patience bounds the work that no caller can cancel.
	Patience = 30 * time.Second
)

// Caller is how a statement may wait for housekeeping.
type Caller struct {
	patience  time.Duration
	holdsConn bool
}

// The callers.
var (
	// Reader waits about as long as its own query might take, and then goes to the database.
	Reader = Caller{patience: 50 * time.Millisecond}
	// Writer waits longer, since doing without the catalog expires every table.
	Writer = Caller{patience: 250 * time.Millisecond}
	// Operator has asked for something that needs the result.
	Operator = Caller{patience: Patience}
)

// Holding returns the same caller while it holds a connection.
func (c Caller) Holding() Caller {
	c.holdsConn = true
	return c
}

// await waits for a round, unless that would be in vain: the job's last round was too slow
// for a reader, or this one queues for a connection such as the caller holds.
func (c *Conns) await(ctx context.Context, caller Caller, job *tasks.Job, round *tasks.Round) {
	isTooSlow := caller.patience <= Reader.patience && job.Took() >= caller.limit()
	if !isTooSlow && !c.starves(caller) {
		round.Wait(ctx, caller.limit())
	}
}

// lacks reports whether the caller needs a newer view. Writers trust one for longer than readers.
func (c Caller) lacks(view *control.View, now clock.Instant) bool {
	if c.patience == Writer.patience {
		return view.Aging(now)
	}
	return !view.Fresh(now)
}

// ExtraPatience is added to every wait for housekeeping. Only tests set it, so that
// a machine which is overloaded does not turn the hits that they expect into bypasses.
var ExtraPatience time.Duration

func (c Caller) limit() time.Duration { return c.patience + ExtraPatience }

// Refresh asks for the housekeeping that is due, and waits a moment for what a statement that began then lacks.
func (d *Database) Refresh(ctx context.Context, caller Caller, began clock.Instant) {
	view := d.Member.View()
	pollIsDue := view.Age(began) >= pollAge-min(d.polls.Took(), pollAge/2) && !d.Catalogs.Latest().ReadOnly
	checkIsDue := d.Catalogs.isDue(began)
	if !pollIsDue && !checkIsDue {
		return
	}
	place := d.Conns.place(caller)
	var poll, check *tasks.Round
	if pollIsDue {
		poll = d.polls.Ask(ctx, place)
	}
	if checkIsDue {
		check = d.Catalogs.job.Ask(ctx, place)
	}
	if caller.lacks(view, began) {
		d.Conns.await(ctx, caller, &d.polls, poll)
	}
	if !d.Catalogs.isFresh(began) {
		d.Conns.await(ctx, caller, &d.Catalogs.job, check)
	}
}

// RefreshCatalog is like Refresh, for a statement that has no use for the view.
func (d *Database) RefreshCatalog(ctx context.Context, caller Caller) {
	if now := clock.Now(); d.Catalogs.isDue(now) {
		check := d.Catalogs.job.Ask(ctx, d.Conns.place(caller))
		if !d.Catalogs.isFresh(now) {
			d.Conns.await(ctx, caller, &d.Catalogs.job, check)
		}
	}
}

// KeepConnection is called before a statement that leaves state on a pooled connection. Such a
// program counts on getting that connection again, so housekeeping must not take it, or put another on top.
func (d *Database) KeepConnection(ctx context.Context, verdict *sqltext.Statement) {
	// Settings are made for the statements that follow. A lock is kept for a whole job.
	const settingTime, lockTime = time.Minute, time.Hour
	// The connection that is set aside must not be one that the program already counts on.
	isFirst := !d.Conns.isReliedOn() && !verdict.Diagnoses
	if verdict.TakesLock {
		d.Conns.relyOn(lockTime)
	} else {
		d.Conns.relyOn(settingTime)
	}
	if d.Conns.aside.Load() == nil {
		d.awaitRounds(ctx, Writer)
	}
	if isFirst {
		d.Conns.setAside(ctx)
	}
}

// BeforeRawInsert is called before a statement that the next may ask about, as with lastval. A program that
// runs one statement at a time has always had one connection, so housekeeping must have given that back.
func (d *Database) BeforeRawInsert(ctx context.Context) {
	if stats := d.Conns.db.Stats(); d.Conns.isSequential(&stats) && d.Conns.aside.Load() == nil {
		d.awaitRounds(ctx, Reader)
	}
}

func (d *Database) awaitRounds(ctx context.Context, caller Caller) {
	for _, job := range []*tasks.Job{&d.polls, &d.Catalogs.job, &d.claims.job} {
		job.Ask(ctx, tasks.Nowhere).Wait(ctx, caller.limit())
	}
}

func (d *Database) pollRound(ctx context.Context) error {
	err := d.Conns.With(ctx, func(conn gorm.ConnPool) error { return d.Poll(ctx, conn) })
	if err == nil && d.claims.isDue() {
		d.claims.job.Ask(ctx, d.Conns.place(Reader))
	}
	return err
}

// Poll brings the view up to date, on a connection that is in no transaction.
func (d *Database) Poll(ctx context.Context, conn gorm.ConnPool) error {
	err := d.Member.Poll(ctx, conn)
	// Test suites and resets drop every table.
	if err != nil && d.table != nil && !catalog.IsDenied(err) && d.table.Create(ctx, conn) == nil {
		err = d.Member.Poll(ctx, conn)
	}
	return err
}

// reporting returns work that reports its errors, and logs once if they go on.
func (d *Database) reporting(what string, work func(context.Context) error) func(context.Context) error {
	const failuresToLog = 3
	var failures atomic.Int32
	return func(ctx context.Context) error {
		began := clock.Now()
		err := work(ctx)
		switch {
		case err == nil:
			failures.Store(0)
			return nil
		case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, control.ErrLocked):
			return err
		}
		d.config.Monitor.Failed(ctx, "", began, err)
		if catalog.IsDenied(err) {
			d.config.Monitor.Warn("denied", fmt.Sprintf("this process caches only what others have claimed, and only "+
				"beside them: grant it SELECT, INSERT and UPDATE on %s (%v)", control.TableName, err))
		} else if failures.Add(1) >= failuresToLog {
			d.config.Monitor.Warn(what,
				fmt.Sprintf("reads go to the database until kasket can %s again: %v", what, err))
		}
		return err
	}
}

// debts counts the writes that have committed and could not revoke.
type debts struct{ made, paid atomic.Int64 }

func (d *debts) areOpen() bool { return d.paid.Load() < d.made.Load() }

// FlushLater stops this process from reading the cache, and flushes every table as soon as the database answers.
func (d *Database) FlushLater() {
	d.debts.made.Add(1)
	d.payments.AskAnew(context.Background(), tasks.Background)
}

func (d *Database) payDebts(ctx context.Context) error {
	for d.debts.areOpen() && tasks.Sleep(ctx, retryInterval) {
		made := d.debts.made.Load()
		limited, cancel := context.WithTimeout(ctx, Patience)
		err := d.Conns.With(limited, func(conn gorm.ConnPool) error { return d.flushAll(limited, conn) })
		cancel()
		if err == nil {
			d.debts.paid.Store(made)
		}
	}
	return nil
}

func (d *Database) flushAll(ctx context.Context, conn gorm.ConnPool) error {
	// The poll comes first too, because it makes the table again if that is gone.
	if err := d.Poll(ctx, conn); err != nil {
		return err
	}
	if err := d.Member.Table.RevokeAll(ctx, conn); err != nil {
		return err
	}
	return d.Poll(ctx, conn)
}
