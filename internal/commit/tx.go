package commit

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Tx is a transaction that gathers its changes and invalidates them around its commit.
type Tx struct {
	gorm.ConnPool
	Database *Database

	// conn stays ours after the commit, so that what follows never waits for the pool.
	conn      gorm.ConnPool
	release   func()
	ctx       context.Context
	stopWatch func() bool
	isolation sql.IsolationLevel
	ended     atomic.Bool

	mu      sync.Mutex
	changes change.Set
	catalog *catalog.Catalog
	// ownSession and ownCatalog are set when catalog must be read again through the transaction.
	ownSession, ownCatalog bool
	ddl, lasting           bool
	// hold is set once a statement may have committed on its own.
	hold *hold
}

func (d *Database) beginOn(ctx context.Context, conn gorm.ConnPool, release func(), opts *sql.TxOptions) (*Tx, error) {
	d.Writers.Add(1)
	_ = d.Ready(ctx, conn, clock.Now(), source.Current) // without a view, the commit revokes
	inner, err := begin(ctx, conn, opts)
	if err != nil {
		d.Writers.Add(-1)
		return nil, err
	}
	d.Locking.Add(1)
	t := &Tx{ConnPool: inner, Database: d, conn: conn, release: release, ctx: ctx, catalog: d.Catalog(), ownSession: d.Diverged()}
	if opts != nil {
		t.isolation = opts.Isolation
	}
	if ctx.Done() != nil {
		// database/sql rolls back on cancellation without telling us.
		t.mu.Lock()
		t.stopWatch = context.AfterFunc(ctx, func() { _ = t.Rollback() })
		t.mu.Unlock()
	}
	return t, nil
}

func (t *Tx) run(ctx context.Context, pool gorm.ConnPool, call *change.Call) (reply change.Reply, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended.Load() {
		return call.On(ctx, pool)
	}
	call.DropRestatements(ctx, t.ConnPool, t.catalog)
	d, reach := t.Database, t.reach(ctx, call)
	t.changes.ChangesCascades = t.changes.ChangesCascades || call.Statement.ChangesCascades
	if call.Statement.Commits || !call.Statement.Atomic && !call.Statement.DDL && call.Statement.ChangesRows() || t.hold != nil {
		t.changes.AddAffected(reach)
		t.changes.Anything = t.changes.Anything || d.lacks(reach, call)
		if err := t.holdChanges(ctx); isRefusal(err) {
			return reply, err
		}
	}
	if reach.Direct != nil && t.hold == nil && !d.IsHidden(call.Statement.Write.Table) {
		var changed bool
		if reply, changed, err = t.observe(ctx, pool, call, reach); !changed && reach.ByRow {
			reach = catalog.Affected{}
		}
		reach.Direct = nil
	} else {
		reply, err = call.On(ctx, pool)
	}
	if err == nil && d.lacks(reach, call) {
		// The table is newer than the catalog.
		t.ownCatalog = true
		if reach = t.reach(ctx, call); len(reach.Missing) == 0 && !t.ddl {
			d.CatalogChanged(false)
		}
	}
	t.changes.AddAffected(reach)
	t.ddl, t.lasting = t.ddl || call.Statement.DDL, t.lasting || call.Statement.Lasting
	t.ownCatalog, t.ownSession = t.ownCatalog || call.Statement.DDL, t.ownSession || call.Statement.Session
	if t.catalog.RollsBack(err) {
		_ = t.holdChanges(ctx) // nothing is left to refuse
	}
	return reply, err
}

// reach follows a statement through the catalog as the transaction sees it.
func (t *Tx) reach(ctx context.Context, call *change.Call) catalog.Affected {
	cat, err := t.catalog, error(nil)
	switch {
	case len(call.Statement.Targets) == 0 && len(call.Statement.Calls) == 0:
		return catalog.Affected{Anything: call.Statement.Anything}
	case t.ownCatalog && !call.Statement.DDL:
		cat, err = cat.Anew(ctx, t.ConnPool)
	case t.ownSession:
		cat, err = cat.On(ctx, t.ConnPool)
	}
	if err != nil {
		return catalog.Affected{Anything: true}
	}
	// On PostgreSQL a rollback to a savepoint, which is not seen here, undoes SET.
	t.catalog, t.ownSession, t.ownCatalog = cat, t.ownSession && cat.Server == sqltext.Postgres, t.ownCatalog && call.Statement.DDL
	reach, err := cat.AffectedTables(ctx, t.ConnPool, call.Statement)
	reach.Anything = reach.Anything || err != nil
	return reach
}

func (t *Tx) observe(ctx context.Context, pool gorm.ConnPool, call *change.Call, reach catalog.Affected) (_ change.Reply, anyRow bool, _ error) {
	d, declared := t.Database, t.Database.Declared(reach.Direct, call.Model)
	observer := change.Observer{
		Call: call, Session: &t.catalog.Session, Table: reach.Direct, Retouched: reach.Retouched,
		Indexes: d.Indexes(reach.Direct, declared), Declared: declared,
		Pool: pool, Tx: t.ConnPool, Isolation: t.isolation, OwnSettings: t.ownSession, CanReturn: d.CanReturn,
	}
	reply, changed, err := observer.Run(ctx)
	if changed != nil {
		t.changes.Add(changed)
	}
	return reply, changed != nil, err
}

// holdChanges hands all changes so far to a hold, since any statement from here on may commit them.
func (t *Tx) holdChanges(ctx context.Context) error {
	if t.hold == nil {
		t.hold = t.Database.newHold(true)
	}
	changes := t.changes
	t.changes = change.Set{ChangesCascades: changes.ChangesCascades}
	return t.hold.add(ctx, nil, changes)
}

// Commit implements [gorm.TxCommitter].
func (t *Tx) Commit() error { return t.end(true) }

// Rollback implements [gorm.TxCommitter].
func (t *Tx) Rollback() error { return t.end(false) }

func (t *Tx) end(commit bool) error {
	inner := t.ConnPool.(gorm.TxCommitter)
	finish := inner.Rollback
	if commit {
		finish = inner.Commit
	}
	t.mu.Lock()
	if t.ended.Swap(true) {
		t.mu.Unlock()
		return finish()
	}
	if t.stopWatch != nil {
		t.stopWatch()
	}
	t.mu.Unlock()

	ctx := context.WithoutCancel(t.ctx)
	invalidates := commit && !t.changes.IsEmpty()
	if cancelled := t.ctx.Err(); invalidates && cancelled != nil {
		invalidates, finish = false, func() error {
			_ = inner.Rollback()
			return cancelled
		}
	}
	safeAt, err := t.conclude(ctx, finish, invalidates)
	sleepUntil(safeAt)
	if invalidates && err == nil {
		t.Database.Committed(ctx, t.changes)
	}
	return err
}

// conclude runs finish, which is COMMIT or ROLLBACK, and gives the connection back.
func (t *Tx) conclude(ctx context.Context, finish func() error, invalidates bool) (safeAt clock.Instant, err error) {
	d, inner := t.Database, t.ConnPool.(gorm.TxCommitter)
	defer d.Writers.Add(-1)
	defer t.release()
	// The connection cannot go back while the transaction is open, as after a panic in OnEvent.
	defer func() { _ = inner.Rollback() }()

	w := d.newWriter(t.changes)
	if invalidates {
		deadline, _ := t.ctx.Deadline()
		err = w.prepare(ctx, t.ConnPool, deadline)
	}
	refused := err != nil
	if refused {
		_ = inner.Rollback()
	} else {
		err = finish()
	}
	d.Locking.Add(-1)
	conn, definite := t.conn, refused || !invalidates && t.hold == nil || answered(ctx, t.conn, err)
	if !definite {
		t.release()
		conn = nil
	}
	d.noteSession(ctx, t.conn, t.ddl, t.changes.ChangesCascades, t.lasting)
	switch {
	case refused:
		w.release(ctx)
	case invalidates:
		for _, p := range w.tables {
			p.revoked = p.revoked && err == nil
		}
		safeAt = w.finish(ctx, conn, definite)
	}
	if t.hold != nil {
		safeAt = max(safeAt, t.hold.end(ctx, conn, definite))
	}
	return safeAt, err
}

// StmtContext implements [gorm.Tx].
func (t *Tx) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	if tx, ok := t.ConnPool.(gorm.Tx); ok {
		return tx.StmtContext(ctx, stmt)
	}
	return stmt
}

// GetDBConn implements [gorm.GetDBConnector], which keeps tx.DB working.
func (t *Tx) GetDBConn() (*sql.DB, error) { return DBOf(t.ConnPool) }
