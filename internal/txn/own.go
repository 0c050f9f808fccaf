package txn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
)

// own is a transaction that kasket has begun.
type own struct {
	*transaction
	ctx context.Context
	// conn stays ours after the commit, so that what follows never waits for the pool.
	conn    gorm.ConnPool
	release func()
	// pinned is set if conn is the application's, which keeps it.
	pinned    bool
	stopWatch func() bool
}

// begin begins a transaction on a pool or connection.
func (h *Host) begin(ctx context.Context, d *database.Database, base gorm.ConnPool, opts *sql.TxOptions) (*own, error) {
	// Counted from before the view is used, or Close could hand over to a process that this one does not see.
	d.Conns.Writers.Add(1)
	defer d.Conns.Writers.Add(-1)
	// database/sql retries dead connections only for those that it picks itself.
	const attempts = 100
	for attempt := 1; ; attempt++ {
		conn, release, err := database.TakeConn(ctx, base)
		if err != nil {
			return nil, err
		}
		tx, err := gormx.Begin(ctx, conn, opts)
		if err == nil {
			o := &own{transaction: h.newTransaction(ctx, d, tx), ctx: ctx, conn: conn, release: release}
			o.pinned = isConn(base)
			o.start(opts)
			return o, nil
		}
		release()
		dead := errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
		if !dead || conn == base || attempt == attempts {
			return nil, err
		}
	}
}

func isConn(base gorm.ConnPool) bool {
	_, ok := base.(*sql.Conn)
	return ok
}

func (o *own) start(opts *sql.TxOptions) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.learns = true
	if !o.pinned {
		o.database.Conns.Unprime()
	}
	if opts != nil {
		o.isolation = opts.Isolation
	}
	if o.isolation == sql.LevelDefault && o.database.Conns.HidesIsolation() {
		o.isolation = sql.LevelReadCommitted // the level under which the least can be learnt
	}
	o.stopWatch = func() bool { return false }
	if o.ctx.Done() != nil {
		// database/sql rolls back on cancellation without telling us.
		o.stopWatch = context.AfterFunc(o.ctx, func() { _ = o.Rollback() })
	}
}

// Commit implements [gorm.TxCommitter].
func (o *own) Commit() error {
	inner := o.tx.(gorm.TxCommitter)
	if cancelled := o.ctx.Err(); cancelled != nil {
		return o.endWith(false, func() error {
			if errors.Is(inner.Rollback(), sql.ErrTxDone) {
				return inner.Commit() // for the error that the application would have got
			}
			return cancelled
		})
	}
	return o.endWith(true, inner.Commit)
}

// Rollback implements [gorm.TxCommitter].
func (o *own) Rollback() error { return o.endWith(false, o.tx.(gorm.TxCommitter).Rollback) }

func (o *own) endWith(commit bool, finish func() error) error {
	o.mu.Lock()
	stopWatch := o.stopWatch
	o.mu.Unlock()
	stopWatch()
	e := ending{
		commit: commit, finish: finish, rollback: o.tx.(gorm.TxCommitter).Rollback,
		conn: func() gorm.ConnPool { return o.conn },
		tx:   func() gorm.ConnPool { return o.tx },
	}
	if !o.pinned {
		e.release = o.release
	}
	return o.end(o.ctx, e)
}
