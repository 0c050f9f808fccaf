package txn

import (
	"context"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/invalidate"
)

// A stated write tells its changes beforehand. Outside an explicit transaction it is
// therefore fenced before it runs, and holds no lock on a row while the store answers.

// observer returns what follows a simple write that runs on base.
func (s *scope) observer(st *statement, affected *catalog.Affected, base gorm.ConnPool) *change.Observer {
	declared := s.database.DeclaredIndexes(affected.Direct, st.call.Model)
	return &change.Observer{
		Call: &st.call, Session: &s.catalog.Session, Table: affected.Direct, Retouched: affected.Retouched,
		Indexes: s.database.Indexes(affected.Direct, declared), Declared: declared,
		SeesTriggers: s.catalog.SeesTriggers(affected.Direct), Tx: base,
	}
}

// stated returns what a write changes in its own table, or nil unless it is stated and may be fenced ahead.
func (s *scope) stated(
	ctx context.Context, st *statement, affected *catalog.Affected, base gorm.ConnPool,
) *change.Table {
	d := s.database
	if affected.Direct == nil || d.Sessions.IsHidden(st.call.Statement.Write.Table) || !d.Invalidator.Releases() {
		return nil
	}
	return s.observer(st, affected, base).Stated(ctx)
}

// changesOthers reports whether a write may change more than its own rows, as it stated them.
func changesOthers(affected *catalog.Affected) bool {
	return affected.Anything || len(affected.Tables)+len(affected.Families)+len(affected.Retouched) > 0
}

// runStated runs a stated write as it is, so that it commits by itself.
func (p *pool) runStated(
	ctx context.Context, sc *scope, s *statement, stated *change.Table, affected catalog.Affected,
) (change.Reply, error) {
	d, verdict := sc.database, s.call.Statement
	changes := change.Set{Shape: verdict.Shape}
	changes.AddLearnt(stated, affected)
	warnOfAnything(d, verdict, &affected)
	sc.complete(ctx, &changes)
	through := p.host.writeThrough(sc, s, stated, &affected)
	commit := invalidate.Commit{Changes: changes, Conn: p.held(), MayLinger: true, Refill: through.Refill()}
	reply, safeAt, err := sc.commitAlone(ctx, commit, func() (change.Reply, error) {
		return s.runThrough(ctx, p.base, through, func() bool { return true })
	})
	p.settle(ctx, sc, verdict, safeAt)
	if err == nil && p.host.Committed != nil {
		p.host.Committed(context.WithoutCancel(ctx), d, changes)
	}
	return reply, err
}

// runAhead runs the first write of a transaction that GORM has begun for it, if that write is stated.
func (t *transaction) runAhead(
	ctx context.Context, s *statement, affected *catalog.Affected,
) (reply change.Reply, ran bool, err error) {
	if !t.implicit || t.ahead != nil || !t.changes.IsEmpty() || changesOthers(affected) {
		return reply, false, nil
	}
	if !t.database.IsWorthLearning(affected, s.call.Model) {
		return reply, false, nil
	}
	stated := t.scope.stated(ctx, s, affected, t.tx)
	if stated == nil {
		return reply, false, nil
	}
	var changes change.Set
	changes.Add(stated)
	if t.statements == 1 { // or it could not begin again
		t.through = t.host.writeThrough(&t.scope, s, stated, affected)
	}
	t.ahead, err = t.database.Invalidator.HoldAhead(ctx, invalidate.Commit{
		Changes: changes.Clone(), Conn: t.tx, Tx: t.tx, Refill: t.through.Refill(),
	})
	if err != nil {
		return reply, true, err
	}
	t.changes.Merge(changes)
	reply, err = s.runThrough(ctx, t.tx, t.through, func() bool { return change.StartAgain(ctx, t.tx) })
	return reply, true, err
}

// writeThrough returns nil unless a stated write may store its row.
func (h *Host) writeThrough(
	sc *scope, s *statement, stated *change.Table, affected *catalog.Affected,
) *database.WriteThrough {
	if !h.CanReturn || changesOthers(affected) || sc.hasOwnSettings || s.call.IsLarge() {
		return nil
	}
	return sc.database.WriteThrough(s.call.Statement.Write, stated)
}

// runThrough runs a write, and has it return its row if that may be stored. If the server refuses
// the added SQL, as it may after a migration, the write is run as it is once restart has succeeded.
func (s *statement) runThrough(
	ctx context.Context, base gorm.ConnPool, through *database.WriteThrough, restart func() bool,
) (change.Reply, error) {
	if !through.IsAllowed() {
		return s.runOn(ctx, base)
	}
	reply, row, err := s.call.OnReturning(ctx, s.route.Via(base), through.Dialect, through.Columns())
	switch {
	case row != nil:
		through.Put(ctx, row)
	case err != nil && change.IsRefusal(err) && restart():
		if reply, err = s.runOn(ctx, base); err == nil {
			through.Refused()
		}
	}
	return reply, err
}
