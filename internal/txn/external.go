package txn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/invalidate"
)

// external watches one GORM statement in a transaction that kasket did not begin: the
// application's own *sql.Tx, or one on db.Connection or on a handle from before db.Use.
// The transaction's state is kept in the hook that sees it end.
type external struct {
	host *Host
	tx   gorm.ConnPool
}

// Commit and Rollback implement [gorm.TxCommitter]. The hook hears of them.
func (e *external) Commit() error   { return e.tx.(gorm.TxCommitter).Commit() }
func (e *external) Rollback() error { return e.tx.(gorm.TxCommitter).Rollback() }

// Ignores implements [gormx.Watcher].
func (e *external) Ignores(text string) bool { return e.host.Ignores(text) }

// Run implements [gormx.Watcher].
func (e *external) Run(ctx context.Context, call gormx.Call) (gormx.Reply, bool, error) {
	verdict := e.host.Parse(call.SQL)
	if verdict.IsInert() && !isLocking(verdict) && !e.host.setsOffWrites(e.tx, verdict) {
		return notRun()
	}
	d, err := e.host.Databases.ForWrite(ctx, e.tx)
	if err != nil {
		return e.host.withoutDatabase(e.host.statement(call, verdict), err)
	}
	t, err := e.state(ctx, d)
	switch {
	case errors.Is(err, gormx.ErrCannotHook):
		return e.runUnhooked(ctx, d, e.host.statement(call, verdict))
	case errors.Is(err, sql.ErrTxDone):
		return notRun()
	case err != nil:
		return refused(err)
	}
	return t.Run(ctx, call)
}

// Passed implements [gormx.Watcher].
func (e *external) Passed(_ *sql.Rows, err error) {
	if err == nil {
		return
	}
	ctx := context.Background()
	d, missing := e.host.Databases.ForWrite(ctx, e.tx)
	if missing != nil || !catalog.MayEndTransaction(d.Catalogs.Latest().Dialect.Server, err) {
		return
	}
	if t, unhooked := e.state(ctx, d); unhooked == nil {
		t.Passed(nil, err)
	}
}

// state returns the transaction's state, which the first call makes.
func (e *external) state(ctx context.Context, d *database.Database) (*transaction, error) {
	if !e.host.CanHook {
		return nil, gormx.ErrCannotHook
	}
	sqlTx, err := gormx.SQLTx(ctx, e.tx)
	if err != nil {
		return nil, err
	}
	d.Refresh(ctx, database.Writer.Holding(), clock.Now())
	ender, err := gormx.Hook(sqlTx, e.host, func() gormx.Ender {
		// Its isolation level is unknown, so no SQL is added to learn its rows.
		return hooked{e.host.newTransaction(ctx, d, e.tx), context.WithoutCancel(ctx)}
	})
	if err != nil {
		return nil, err
	}
	return ender.(hooked).state, nil
}

// hooked ends an external transaction.
type hooked struct {
	state *transaction
	ctx   context.Context
}

// End implements [gormx.Ender].
func (h hooked) End(commit bool, conn func() gorm.ConnPool, finish, rollback func() error) error {
	return h.state.end(h.ctx, ending{commit: commit, finish: finish, rollback: rollback, conn: conn, tx: conn})
}

// runUnhooked is the slow way, for when the end cannot be seen: it may come at any time, like a commit in doubt.
func (e *external) runUnhooked(ctx context.Context, d *database.Database, s *statement) (gormx.Reply, bool, error) {
	e.host.Warn("unhooked", fmt.Sprintf("the commit of a %T cannot be seen, so its tables stay uncached for "+
		"10 seconds or more after each write; begin it with db.Begin or db.Transaction on a handle made after db.Use",
		e.tx))
	t := &transaction{host: e.host, database: d, tx: e.tx, scope: newScope(ctx, d, e.tx), phase: loose}
	t.scope.ownSession = true // an earlier statement may have changed it
	reply, err := t.run(ctx, s)
	d.Invalidator.Doubt(t.changes, invalidate.MayLand)
	t.unblock()
	return ran(reply, err)
}
