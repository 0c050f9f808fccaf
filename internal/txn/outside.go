package txn

import (
	"context"
	"strings"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// outside is some rows that change outside GORM.
type outside struct {
	host     *Host
	database *database.Database
	catalog  *catalog.Catalog
	// handle is the pool of the handle that names them, and base what is beneath its gate.
	handle, base gorm.ConnPool
	rows         change.Scope
}

// Invalidate expires rows that have changed outside GORM. In a transaction its commit does so.
func (h *Host) Invalidate(named gormx.Scope) error {
	o, err := h.outside(named)
	if err != nil {
		return err
	}
	var changes change.Set
	changes.Add(o.rows.Changed(named.Context, o.base))
	return o.expire(named.Context, changes, nil)
}

// Dirty runs a write outside GORM as if it were a statement that commits by itself.
func (h *Host) Dirty(named gormx.Scope, write func() error) (refusal, writeErr error) {
	ctx := named.Context
	o, err := h.outside(named)
	if err != nil {
		return err, nil
	}
	simple := o.rows.Call.Statement.Write
	anyWrite := &sqltext.Statement{Write: simple, Targets: []sqltext.Target{{Name: simple.Table, Ops: sqltext.AnyOp}}}
	affected, err := o.catalog.AffectedTables(ctx, o.base, anyWrite)
	if err != nil {
		return err, nil
	}
	var changes change.Set
	changes.AddLearnt(o.rows.ByKey(ctx, o.base), affected)
	refusal = o.expire(ctx, changes, func() error {
		writeErr = write()
		return writeErr
	})
	return refusal, writeErr
}

func (h *Host) outside(named gormx.Scope) (*outside, error) {
	ctx := named.Context
	call := &change.Call{Statement: h.Parse(named.SQL), Args: named.Args, Model: named.Model}
	if call.Statement.Write == nil || call.Statement.Params != len(call.Args) {
		return nil, gormx.ErrNoTable
	}
	o := &outside{host: h, handle: named.Pool, base: gormx.Base(named.Pool)}
	d, err := h.Databases.ForWrite(ctx, o.base)
	if err != nil {
		return nil, err
	}
	caller := database.Operator
	if _, isTx := o.base.(gorm.TxCommitter); isTx || isConn(o.base) {
		caller = database.Writer.Holding()
	}
	d.Refresh(ctx, caller, clock.Now())
	o.database, o.catalog = d, d.For(ctx, d.Catalogs.Latest())
	if d.PathIsUnknown() {
		if o.catalog, err = o.catalog.On(ctx, o.base); err != nil {
			return nil, err
		}
	}
	table, err := o.resolve(ctx, call.Statement.Write.Table)
	if err != nil {
		return nil, err
	}
	indexes := d.Indexes(table, d.DeclaredIndexes(table, call.Model))
	o.rows = change.Scope{Call: call, Dialect: o.catalog.Dialect, Table: table, Indexes: indexes}
	return o, nil
}

// resolve finds a table whose name a person typed, in whatever letter case.
func (o *outside) resolve(ctx context.Context, name sqltext.Name) (*catalog.Table, error) {
	for _, spelling := range []sqltext.Name{name, sqltext.ParseName(strings.ToLower(name.String()))} {
		if t, err := o.catalog.Resolve(ctx, o.base, spelling); t != nil || err != nil {
			return t, err
		}
	}
	return nil, &control.NoTableError{Name: name.String()}
}

// expire invalidates changes around write, which is nil if they have been made. It returns only a refusal.
func (o *outside) expire(ctx context.Context, changes change.Set, write func() error) error {
	d, commit := o.database, invalidate.Commit{Changes: changes}
	if isConn(o.base) {
		commit.Conn = o.base
	}
	t, err := o.transaction(ctx)
	if err != nil {
		return err
	}
	if t != nil && t.include(changes.Clone(), write != nil) {
		if write == nil {
			return nil
		}
		// The write commits by itself, whatever becomes of the transaction.
		commit.Kind, commit.Conn, commit.Tx = invalidate.Uncertain, t.tx, t.tx
	}
	if write != nil {
		commit.Run = func() (invalidate.Outcome, error) {
			if write() != nil {
				return invalidate.MayLand, nil
			}
			return invalidate.Definite, nil
		}
	}
	d.Conns.Writers.Add(1)
	defer d.Conns.Writers.Add(-1)
	safeAt, err := d.Invalidator.Around(ctx, commit)
	invalidate.Wait(safeAt)
	return err
}

// transaction returns the state of the transaction that the handle is in, or nil.
func (o *outside) transaction(ctx context.Context) (*transaction, error) {
	if own, ok := gormx.WatcherOf(o.handle).(*own); ok {
		return own.transaction, nil
	}
	if _, isTx := o.base.(gorm.TxCommitter); isTx {
		return (&external{host: o.host, tx: o.base}).state(ctx, o.database)
	}
	if r := o.host.raws.on(o.base); r != nil {
		return r.state, nil
	}
	return nil, nil
}

// include adds changes that were made outside GORM, unless the transaction is over.
func (t *transaction) include(changes change.Set, commitsByItself bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.phase == ended {
		return false
	}
	t.through.Cancel()
	t.changes.Merge(changes)
	if commitsByItself {
		t.phase = loose
		t.block(&changes)
	}
	return true
}
