package txn

import (
	"cmp"
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// pool watches a pool, or one connection of it.
type pool struct {
	host *Host
	base gorm.ConnPool
}

// caller returns how a statement on the pool may wait for housekeeping.
func (p *pool) caller(caller database.Caller) database.Caller {
	if isConn(p.base) {
		return caller.Holding()
	}
	return caller
}

// Ignores implements [gormx.Watcher].
func (p *pool) Ignores(text string) bool { return p.host.Ignores(text) }

// Passed implements [gormx.Watcher].
func (*pool) Passed(*sql.Rows, error) {}

// Begin implements [gormx.PoolWatcher].
func (p *pool) Begin(ctx context.Context, opts *sql.TxOptions, implicit bool) (gorm.ConnPool, gormx.TxWatcher, error) {
	d, err := p.host.Databases.ForWrite(ctx, p.base)
	if err != nil {
		tx, err := gormx.Begin(ctx, p.base, opts)
		return tx, &external{host: p.host, tx: tx}, err
	}
	d.Refresh(ctx, p.caller(database.Writer), clock.Now())
	inherited := p.host.inherit(p.base)
	o, err := p.host.begin(ctx, d, p.base, opts)
	if err != nil {
		return nil, nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.implicit = implicit
	o.changes.MergeWhole(&inherited)
	return o.tx, o, nil
}

// Run implements [gormx.Watcher].
func (p *pool) Run(ctx context.Context, call gormx.Call) (gormx.Reply, bool, error) {
	verdict := p.host.Parse(call.SQL)
	p.keepConnection(ctx, verdict)
	if verdict.IsInert() && !p.mayWrite(ctx, verdict) {
		if d := p.host.Databases.Known(p.base); d != nil {
			d.Conns.Note(verdict, !isConn(p.base))
		}
		return notRun()
	}
	s := p.host.statement(call, verdict)
	d, err := p.host.Databases.ForWrite(ctx, p.base)
	if err != nil {
		return p.host.withoutDatabase(s, err)
	}
	if r := p.host.raws.on(p.base); r != nil {
		return ran(p.host.runRaw(ctx, r, s))
	}
	d.Conns.Writers.Add(1)
	defer d.Conns.Writers.Add(-1)
	mayWrite := verdict.ChangesRows() || len(verdict.Calls) > 0 || opensTransaction(verdict)
	// A migration need not have the catalog read again after each step.
	if isMidMigration := verdict.DDL && d.Catalogs.LacksOwnChanges(); mayWrite && !isMidMigration {
		d.Refresh(ctx, p.caller(database.Writer), clock.Now())
	}
	if write := verdict.Write; write != nil && write.Op == sqltext.Insert && call.Model == nil && !isConn(p.base) {
		d.BeforeRawInsert(ctx)
	}
	if opensTransaction(verdict) {
		d.Conns.Note(verdict, !isConn(p.base))
		return ran(p.host.runRaw(ctx, p.host.openRaw(ctx, d, p.base, verdict.Savepoint), s))
	}
	return ran(p.autocommit(ctx, d, s))
}

// mayWrite reports whether a query that names no write may still change something, through a function.
func (p *pool) mayWrite(ctx context.Context, verdict *sqltext.Statement) bool {
	if len(verdict.Calls) == 0 {
		return p.host.setsOffWrites(p.base, verdict)
	}
	d := cmp.Or(p.host.Databases.ForRead(ctx, p.base), p.host.Databases.Main())
	if !verdict.Diagnoses && !verdict.Primes && p.host.raws.on(p.base) == nil {
		d.RefreshCatalog(ctx, p.caller(database.Reader))
		d.MeetCalls(ctx, p.caller(database.Reader), verdict.Calls)
	}
	return d.Catalogs.Latest().SetsOffWrites(verdict)
}

// keepConnection keeps housekeeping off a pooled connection where a statement leaves something, or expects it.
func (p *pool) keepConnection(ctx context.Context, verdict *sqltext.Statement) {
	relies := verdict.Sets || verdict.Primes || verdict.Diagnoses || verdict.TakesLock ||
		opensTransaction(verdict) || len(verdict.Temporary) > 0
	if !relies || isConn(p.base) {
		return
	}
	if d := p.host.Databases.Known(p.base); d != nil {
		d.KeepConnection(ctx, verdict)
	}
}
