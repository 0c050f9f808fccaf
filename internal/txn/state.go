package txn

import (
	"context"
	"database/sql"
	"sync"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// transaction is the state of one transaction, however it began.
type transaction struct {
	host     *Host
	database *database.Database
	// tx runs its statements.
	tx gorm.ConnPool
	// learns is set if SQL may be added to learn which rows change.
	learns    bool
	isolation sql.IsolationLevel
	// single is set if kasket has begun it around one write, and implicit if GORM has.
	single, implicit bool

	mu         sync.Mutex
	phase      phase
	scope      scope
	changes    change.Set
	effects    effects
	statements int
	// ahead is set if the first write was fenced before it ran, and through if it may store its row.
	ahead   *invalidate.Ahead
	through *database.WriteThrough
	// lastRows is the last result that the application reads by itself, whose error is not known yet.
	lastRows *sql.Rows
	// blocked is what a loose transaction keeps from being cached, until undoBlocks are called.
	blocked    change.Set
	undoBlocks []func()
}

// phase is how much is known of a transaction.
type phase uint8

const (
	// intact means that nothing commits before the end.
	intact phase = iota
	// loose means that any statement may commit: the server may have ended the transaction by
	// itself, or a statement has done so. Each write is then invalidated like a commit.
	loose
	ended
)

// effects is what statements have done beyond changing rows.
type effects struct {
	ddl, changesCascades bool
	// setsSession is set if they have changed the connection's settings, and lasts if that may outlast the end.
	setsSession, lasts bool
}

func (e *effects) note(verdict *sqltext.Statement, affected *catalog.Affected) {
	// A temporary table is in no catalog.
	e.ddl = e.ddl || verdict.DDL && (len(verdict.Temporary) == 0 || verdict.ChangesRows())
	e.changesCascades = e.changesCascades || verdict.ChangesCascades
	e.setsSession = e.setsSession || verdict.Session || affected.ChangesSession
	e.lasts = e.lasts || verdict.Lasting || affected.ChangesSession
}

func (h *Host) newTransaction(ctx context.Context, d *database.Database, tx gorm.ConnPool) *transaction {
	d.Conns.Writers.Add(1)
	d.Conns.Locking.Add(1)
	return &transaction{host: h, database: d, tx: tx, scope: newScope(ctx, d, tx)}
}

// Ignores implements [gormx.Watcher].
func (t *transaction) Ignores(text string) bool { return t.host.Ignores(text) }

// Run implements [gormx.Watcher].
func (t *transaction) Run(ctx context.Context, call gormx.Call) (gormx.Reply, bool, error) {
	verdict := t.host.Parse(call.SQL)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.statements++
	t.checkLastRows()
	switch {
	case t.phase == ended:
		return notRun()
	case !verdict.IsInert() || t.mayWrite(ctx, verdict):
		return ran(t.run(ctx, t.host.statement(call, verdict)))
	case call.Form == gormx.OneRow && isLocking(verdict):
		// A *sql.Row would keep a deadlock to itself.
		reply, err := t.host.statement(call, verdict).runOn(ctx, t.tx)
		t.noteError(err)
		return ran(reply, err)
	}
	return notRun()
}

func (t *transaction) mayWrite(ctx context.Context, verdict *sqltext.Statement) bool {
	isPlain := !verdict.Diagnoses && !t.scope.isPrivate && !t.scope.hasOwnSettings
	if isPlain && t.database.MeetCalls(ctx, t.scope.caller, verdict.Calls) {
		_ = t.scope.follow(ctx) // it reads nothing
	}
	return t.scope.catalog.SetsOffWrites(verdict) || t.effects.changesCascades && len(verdict.Calls) > 0
}

// Passed implements [gormx.Watcher].
func (t *transaction) Passed(rows *sql.Rows, err error) {
	if err == nil && rows == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteError(err)
	// Only MySQL both goes on after such an error and keeps the rows from being read beside the next statement.
	if t.scope.catalog.Dialect.Server == sqltext.MySQL {
		t.lastRows = rows
	}
}

func (t *transaction) checkLastRows() {
	if t.lastRows != nil {
		t.noteError(t.lastRows.Err())
		t.lastRows = nil
	}
}

func (t *transaction) noteError(err error) {
	if err != nil && t.phase == intact && catalog.MayEndTransaction(t.scope.catalog.Dialect.Server, err) {
		t.phase = loose
	}
}

// run runs a statement that may change something.
func (t *transaction) run(ctx context.Context, s *statement) (reply change.Reply, err error) {
	if t.learns {
		s.call.DropRestatements(ctx, nil, t.scope.catalog)
	}
	verdict := s.call.Statement
	t.through.Cancel() // this statement may change that row again
	if verdict.ChangesRows() {
		t.changes.Shape = verdict.Shape
	}
	if mayCommit(verdict) {
		t.phase = loose
	}
	affected := t.scope.affected(ctx, verdict)
	if t.phase == loose {
		reply, err = t.runLoose(ctx, s, affected)
	} else {
		reply, err = t.runIntact(ctx, s, affected)
	}
	t.scope.note(verdict, &affected)
	t.effects.note(verdict, &affected)
	t.noteError(err)
	if err == nil {
		t.database.NoteTemporary(verdict)
	}
	return reply, err
}

// mayCommit reports whether a statement may commit what came before it, or a part of itself.
func mayCommit(verdict *sqltext.Statement) bool {
	return verdict.Commits || !verdict.Atomic && !verdict.DDL && verdict.ChangesRows()
}

func (t *transaction) runIntact(ctx context.Context, s *statement, affected catalog.Affected) (change.Reply, error) {
	verdict := s.call.Statement
	reply, ran, err := t.runAhead(ctx, s, &affected)
	if ran {
		return reply, err
	}
	if t.learns && affected.Direct != nil && !t.database.Sessions.IsHidden(verdict.Write.Table) {
		var changed *change.Table
		reply, changed, err = t.observer(s, &affected).Run(ctx)
		if changed == nil && affected.ByRow {
			return reply, err
		}
		if changed != nil && t.single {
			changed.Added += 2 // BEGIN and COMMIT
		}
		t.changes.AddLearnt(changed, affected)
	} else {
		reply, err = s.runOn(ctx, t.tx)
		if err == nil && t.scope.lacks(&affected, verdict) {
			affected = t.scope.affectedAnew(ctx, verdict)
		}
		t.changes.AddAffected(affected)
	}
	if err != nil && verdict.Write != nil && catalog.IsUnknownColumn(err) {
		t.database.Catalogs.Distrust() // another tool's migration may have broken the added SQL
	}
	warnOfAnything(t.database, verdict, &affected)
	return reply, err
}

func (t *transaction) observer(s *statement, affected *catalog.Affected) *change.Observer {
	o := t.scope.observer(s, affected, t.tx)
	o.Pool = s.route.Via(t.tx)
	o.Isolation = t.isolation
	o.CanReturn = t.host.CanReturn
	o.OwnsTransaction = t.single
	o.OwnSettings = t.effects.setsSession || t.database.Sessions.Diverged()
	return o
}

// runLoose runs a statement as if it committed, and keeps its changes for the end in case it did not.
func (t *transaction) runLoose(ctx context.Context, s *statement, affected catalog.Affected) (change.Reply, error) {
	verdict := s.call.Statement
	changes := t.scope.wholly(ctx, verdict, affected)
	warnOfAnything(t.database, verdict, &affected)
	t.changes.MergeWhole(&changes)
	if mayCommit(verdict) {
		changes = t.changes.Clone()
	}
	var reply change.Reply
	if changes.IsEmpty() {
		return s.runOn(ctx, t.tx)
	}
	t.scope.complete(ctx, &changes)
	t.block(&changes)
	safeAt, err := t.database.Invalidator.Around(ctx, invalidate.Commit{
		Changes: changes, Kind: invalidate.Uncertain, Conn: t.tx, Tx: t.tx,
		Run: func() (_ invalidate.Outcome, err error) {
			reply, err = s.runOn(ctx, t.tx)
			return t.scope.outcomeOf(ctx, t.tx, err, landingOf(verdict)), err
		},
	})
	if verdict.DDL {
		t.database.Catalogs.Distrust() // it may have committed
	}
	invalidate.Wait(safeAt)
	return reply, err
}

// block keeps this process from caching the changed tables until the end. It cannot
// poll meanwhile, and a raw transaction's connection may even be back in the pool.
func (t *transaction) block(changes *change.Set) {
	if t.blocked.MergeWhole(changes) {
		t.undoBlocks = append(t.undoBlocks, t.database.Invalidator.Block(changes))
	}
}

func (t *transaction) unblock() {
	for _, undo := range t.undoBlocks {
		undo()
	}
}
