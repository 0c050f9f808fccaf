package txn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// ending is how one transaction ends.
type ending struct {
	// commit is set if finish commits. Otherwise it rolls back, or the transaction is over already.
	commit           bool
	finish, rollback func() error
	// conn returns the connection, which stays ours after finish. It is nil for a pool.
	conn func() gorm.ConnPool
	// tx returns what runs SQL in the transaction until finish.
	tx func() gorm.ConnPool
	// release gives the connection back, if it is ours to give.
	release func()
}

// claimEnd reports whether the caller is the first to end the transaction, and the phase that it was in.
func (t *transaction) claimEnd() (was phase, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	was = t.phase
	t.phase = ended
	return was, was != ended
}

// end ends the transaction, and returns when its changes are visible in every process.
func (t *transaction) end(ctx context.Context, e ending) error {
	was, first := t.claimEnd()
	if !first {
		return e.finish()
	}
	defer t.database.Conns.Writers.Add(-1)
	safeAt, err := t.conclude(ctx, e, was)
	invalidate.Wait(safeAt)
	if !e.commit && was == intact {
		return err
	}
	var held gorm.ConnPool
	if e.release == nil && e.conn != nil {
		held = e.conn()
	}
	afterwards(context.WithoutCancel(ctx), &t.scope, held, t.effects, !t.changes.IsEmpty())
	if e.commit && err == nil && t.learns && t.host.Committed != nil {
		t.host.Committed(context.WithoutCancel(ctx), t.database, t.changes)
	}
	return err
}

// conclude does the part of the end that needs the connection.
func (t *transaction) conclude(ctx context.Context, e ending, was phase) (safeAt clock.Instant, err error) {
	if e.release != nil {
		defer e.release()
	}
	open := true
	finish := func(step func() error) error {
		open = false
		defer t.database.Conns.Locking.Add(-1)
		return step()
	}
	defer func() {
		if open { // after a refusal or a panic
			_ = finish(e.rollback)
		}
		t.ahead.Drop(context.WithoutCancel(ctx))
		t.unblock()
		if t.effects.lasts && e.conn != nil {
			t.database.CheckSession(context.WithoutCancel(ctx), e.conn())
		}
	}()
	// What a loose transaction has changed may have committed, however it ends.
	if t.changes.IsEmpty() || !e.commit && was == intact {
		return 0, finish(e.finish)
	}
	t.scope.complete(ctx, &t.changes)
	commit := invalidate.Commit{Changes: t.changes, Kind: invalidate.Statement}
	if e.conn != nil {
		commit.Conn = e.conn()
	}
	if !e.commit {
		err = finish(e.finish)
		safeAt, _ = t.database.Invalidator.Around(ctx, commit) // there is nothing left to refuse
		return safeAt, err
	}
	commit.Kind = invalidate.Transaction
	commit.Tx = e.tx()
	commit.Ahead = t.ahead
	commit.Run = func() (invalidate.Outcome, error) {
		err := finish(e.finish)
		if !t.learns {
			return t.scope.outcomeOf(ctx, nil, err, invalidate.MayLand), err // its connection is only borrowed
		}
		return t.scope.outcomeOf(ctx, commit.Conn, err, invalidate.MayLand), err
	}
	return t.database.Invalidator.Around(ctx, commit)
}

// afterwards deals with the catalog once changes have committed. conn is nil unless the caller still holds it.
func afterwards(ctx context.Context, s *scope, conn gorm.ConnPool, done effects, wrote bool) {
	// A check that ended during the commit has revoked too early for it.
	var missed change.Set
	s.version.CatchUp(&missed)
	if wrote && !missed.IsEmpty() {
		safeAt, _ := s.database.Invalidator.Around(ctx, invalidate.Commit{Changes: missed, Conn: conn})
		invalidate.Wait(safeAt)
	}
	if done.ddl {
		s.database.Migrated(ctx, conn, done.changesCascades)
	}
}

// outcomeOf returns how much is known of a step that returned err. conn may be nil.
func (s *scope) outcomeOf(
	ctx context.Context, conn gorm.ConnPool, err error, otherwise invalidate.Outcome,
) invalidate.Outcome {
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case err == nil, catalog.IsAnswer(s.catalog.Dialect.Server, err), change.IsUnsent(err):
		return invalidate.Definite
	case otherwise == invalidate.MayArrive && errors.Is(err, driver.ErrBadConn):
		return invalidate.Definite // drivers say so only of a statement that they have not sent
	case network != nil && network.Op == "dial":
		return invalidate.Definite
	}
	// The server is done with the step if the same connection answers again.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), control.ViewTTL)
	defer cancel()
	if pinger, ok := conn.(*sql.Conn); ok && pinger.PingContext(ctx) == nil {
		return invalidate.Definite
	}
	return otherwise
}

// landingOf returns the outcome of a statement whose answer is lost.
func landingOf(verdict *sqltext.Statement) invalidate.Outcome {
	if verdict.Transaction == sqltext.Ends && !verdict.ChangesRows() {
		return invalidate.MayLand
	}
	return invalidate.MayArrive
}

// warnOfAnything logs why a statement expires every table. A migration is not expected to come again.
func warnOfAnything(d *database.Database, verdict *sqltext.Statement, affected *catalog.Affected) {
	switch {
	case !affected.Anything:
	case affected.Cause != "":
		d.WarnOfAnything(affected.Cause)
	case len(verdict.Targets) == 0 && !verdict.ChangesCascades:
		d.WarnOfAnything(fmt.Sprintf("kasket cannot tell which tables %s changes; write them with plain INSERT, "+
			"UPDATE or DELETE statements, or from a function", verdict.Shape))
	}
}
