package txn

import (
	"context"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// autocommit runs a statement outside any transaction. If its rows must be learnt, it is given one.
func (p *pool) autocommit(ctx context.Context, d *database.Database, s *statement) (change.Reply, error) {
	verdict := s.call.Statement
	if !fitsTransaction(verdict) || ctx.Err() != nil {
		return p.runOnConn(ctx, d, s)
	}
	sc := newScope(ctx, d, nil)
	if isConn(p.base) {
		sc.caller = sc.caller.Holding()
	}
	if sc.ownSession || d.Conns.HidesIsolation() {
		return p.runToLearn(ctx, d, s)
	}
	s.call.DropRestatements(ctx, nil, sc.catalog)
	verdict = s.call.Statement
	affected := sc.affected(ctx, verdict)
	switch {
	case affected.ChangesSession:
		return p.runOnConn(ctx, d, s)
	case sc.lacks(&affected, verdict) || d.IsWorthLearning(&affected, s.call.Model):
		if affected.Direct != nil {
			d.Invalidator.RevokeAhead(ctx, p.held(), affected.Direct)
		}
		if stated := sc.stated(ctx, s, &affected, p.base); stated != nil && !sc.lacks(&affected, verdict) {
			return p.runStated(ctx, &sc, s, stated, affected)
		}
		return p.runToLearn(ctx, d, s)
	}
	// Nobody caches its tables, so it needs only a look afterwards for a claim made meanwhile.
	reply, safeAt, err := runAlone(ctx, &sc, s, affected, p.base, p.held())
	p.settle(ctx, &sc, verdict, safeAt)
	return reply, err
}

// settle follows a write that has committed by itself, and has done nothing else.
func (p *pool) settle(ctx context.Context, sc *scope, verdict *sqltext.Statement, safeAt clock.Instant) {
	sc.database.Conns.Note(verdict, !isConn(p.base))
	invalidate.Wait(safeAt)
	afterwards(context.WithoutCancel(ctx), sc, p.held(), effects{}, true)
}

// fitsTransaction reports whether a statement behaves the same in a transaction of its own.
func fitsTransaction(verdict *sqltext.Statement) bool {
	// A COMMIT would clear the warnings that are the only report of MySQL's INSERT IGNORE.
	// And it would fail where mattn's driver has left rows unread to get at what follows them.
	if write := verdict.Write; write != nil && (write.Ignore || write.Returning && write.GoesOn()) {
		return false
	}
	return verdict.Atomic && !verdict.DDL && !verdict.Session && !verdict.Primes
}

// held returns the connection that the caller holds, or nil.
func (p *pool) held() gorm.ConnPool {
	if isConn(p.base) {
		return p.base
	}
	return nil
}

// runToLearn runs a write in a transaction of its own, where the application cannot tell. On
// a connection that it holds, it may have a transaction already, or ask about its last statement.
func (p *pool) runToLearn(ctx context.Context, d *database.Database, s *statement) (change.Reply, error) {
	// Some SQLite drivers fail on what follows a semicolon, when the write before it has committed.
	write := s.call.Statement.Write
	mayFailLate := write != nil && write.GoesOn() && d.Catalogs.Latest().Dialect.Server == sqltext.SQLite
	if mayFailLate || isConn(p.base) || !gormx.CanBegin(p.base) {
		return p.runOnConn(ctx, d, s)
	}
	o, err := p.host.begin(ctx, d, p.base, nil)
	if err != nil {
		return change.Reply{}, err
	}
	defer func() { _ = o.Rollback() }()  // after a commit it does nothing
	o.single = !d.Conns.HidesIsolation() // or it could not be begun again in the same way
	reply, err := o.runLocked(ctx, s)
	if err == nil {
		err = o.Commit()
	}
	return reply, err
}

func (t *transaction) runLocked(ctx context.Context, s *statement) (change.Reply, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.phase == ended {
		return change.Reply{}, ctx.Err() // nothing else ends it so soon
	}
	return t.run(ctx, s)
}

// runOnConn runs a statement as it is, on a connection that can be looked at afterwards.
func (p *pool) runOnConn(ctx context.Context, d *database.Database, s *statement) (change.Reply, error) {
	conn, release, err := database.TakeConn(ctx, p.base)
	if err != nil {
		return change.Reply{}, err
	}
	var (
		verdict = s.call.Statement
		sc      = newScope(ctx, d, conn)
		done    effects
		reply   change.Reply
		safeAt  clock.Instant
	)
	func() {
		defer release()
		affected := sc.affected(ctx, verdict)
		reply, safeAt, err = runAlone(ctx, &sc, s, affected, conn, conn)
		done.note(verdict, &affected)
		if done.lasts {
			d.CheckSession(context.WithoutCancel(ctx), conn)
		}
	}()
	d.Conns.Note(verdict, !isConn(p.base))
	if err == nil {
		d.NoteTemporary(verdict)
	}
	invalidate.Wait(safeAt)
	afterwards(context.WithoutCancel(ctx), &sc, p.held(), done, verdict.ChangesRows())
	return reply, err
}

// runAlone runs a statement that commits by itself on base, and expires every table that it may change.
func runAlone(
	ctx context.Context, sc *scope, s *statement, affected catalog.Affected, base, held gorm.ConnPool,
) (reply change.Reply, safeAt clock.Instant, err error) {
	verdict := s.call.Statement
	changes := sc.wholly(ctx, verdict, affected)
	if changes.IsEmpty() || ctx.Err() != nil {
		reply, err = s.runOn(ctx, base)
		return reply, 0, err
	}
	warnOfAnything(sc.database, verdict, &affected)
	if verdict.DDL {
		sc.version = sc.version.CatchUp(&changes) // it sets off no trigger or cascade that could be missed
	} else {
		sc.complete(ctx, &changes)
	}
	commit := invalidate.Commit{Changes: changes, Conn: held, IsQuery: !verdict.ChangesRows()}
	return sc.commitAlone(ctx, commit, func() (change.Reply, error) { return s.runOn(ctx, base) })
}

// commitAlone takes a statement that commits by itself through its invalidation.
func (s *scope) commitAlone(
	ctx context.Context, commit invalidate.Commit, run func() (change.Reply, error),
) (reply change.Reply, safeAt clock.Instant, err error) {
	commit.Run = func() (_ invalidate.Outcome, err error) {
		if ctx.Err() != nil {
			return invalidate.Definite, ctx.Err() // nothing has been sent
		}
		reply, err = run()
		return s.outcomeOf(ctx, commit.Conn, err, invalidate.MayArrive), err
	}
	safeAt, err = s.database.Invalidator.Around(ctx, commit)
	return reply, safeAt, err
}
