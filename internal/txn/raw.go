package txn

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// raw is a transaction that a statement such as BEGIN has opened on a connection, or on
// the pool itself. It is loose from the start, so it is right even where the server has ended it.
type raw struct {
	state *transaction
	// savepoint is the one that stands for the transaction on SQLite.
	savepoint string
	// autocommitOff is set while each end begins the next transaction.
	autocommitOff bool
	statements    int
}

// rawTransactions holds those that are open, by what they run on.
type rawTransactions struct {
	count atomic.Int32
	open  sync.Map
}

func (rs *rawTransactions) on(base gorm.ConnPool) *raw {
	if rs.count.Load() == 0 {
		return nil
	}
	found, _ := rs.open.Load(base)
	r, _ := found.(*raw)
	return r
}

func (rs *rawTransactions) remove(base gorm.ConnPool, r *raw) bool {
	removed := rs.open.CompareAndDelete(base, r)
	if removed {
		rs.count.Add(-1)
	}
	return removed
}

func opensTransaction(verdict *sqltext.Statement) bool {
	return verdict.Transaction == sqltext.Begins || verdict.Transaction == sqltext.AutocommitOff
}

func (h *Host) openRaw(ctx context.Context, d *database.Database, base gorm.ConnPool, savepoint string) *raw {
	r := &raw{state: h.newTransaction(ctx, d, base), savepoint: savepoint}
	r.state.phase = loose
	if earlier, raced := h.raws.open.LoadOrStore(base, r); raced {
		_ = r.state.end(ctx, ending{finish: nothing})
		return earlier.(*raw)
	}
	h.raws.count.Add(1)
	if conn, ok := base.(*sql.Conn); ok {
		h.watchConn(conn, r)
	} else {
		d.Conns.SetInTransaction(true)
		h.watchPool(base, r, clock.Now())
	}
	return r
}

func nothing() error { return nil }

// runRaw runs a statement that may change something, and ends the transaction if the statement does.
func (h *Host) runRaw(ctx context.Context, r *raw, s *statement) (change.Reply, error) {
	t := r.state
	t.mu.Lock()
	reply, err := t.run(ctx, s)
	isOver := r.endsWith(s, err)
	goesOn := r.autocommitOff
	t.mu.Unlock()
	if !isOver || !h.raws.remove(t.tx, r) {
		return reply, err
	}
	e := ending{finish: nothing}
	if isConn(t.tx) {
		e.conn = func() gorm.ConnPool { return t.tx }
	} else {
		t.database.Conns.SetInTransaction(false)
		if t.effects.lasts {
			t.database.CheckSession(ctx, t.tx)
		}
	}
	_ = t.end(context.WithoutCancel(ctx), e)
	if goesOn {
		h.openRaw(ctx, t.database, t.tx, "").autocommitOff = true
	}
	return reply, err
}

// endsWith reports whether the transaction is surely over after a statement that returned err.
func (r *raw) endsWith(s *statement, err error) bool {
	verdict := s.call.Statement
	r.statements++
	switch verdict.Transaction {
	case sqltext.AutocommitOff:
		r.autocommitOff = true
	case sqltext.AutocommitOn:
		r.autocommitOff = r.autocommitOff && err != nil
		return err == nil
	case sqltext.Begins:
		// One statement that failed to begin a transaction leaves none open.
		return err != nil && r.statements == 1 && !strings.Contains(s.call.SQL, ";")
	case sqltext.Ends:
		// SQLite's transaction goes on after a failed COMMIT.
		survives := err != nil && r.state.scope.catalog.Dialect.Server == sqltext.SQLite &&
			!strings.Contains(err.Error(), "no transaction is active")
		return !survives && (verdict.Savepoint == "" || verdict.Savepoint == r.savepoint)
	}
	return false
}

// watchInterval is how soon it is noticed that a connection has gone back to the pool.
const watchInterval = 100 * time.Millisecond

// watchConn looks out for a connection that is given back in its transaction, which anyone may then commit.
func (h *Host) watchConn(conn *sql.Conn, r *raw) {
	time.AfterFunc(watchInterval, func() {
		switch {
		case h.raws.on(conn) != r:
		case conn.Raw(func(any) error { return nil }) == nil:
			h.watchConn(conn, r)
		case h.raws.remove(conn, r):
			r.state.abandon()
		}
	})
}

// watchPool looks out for a transaction whose connection the pool has closed, and says why one that stays open matters.
func (h *Host) watchPool(base gorm.ConnPool, r *raw, began clock.Instant) {
	d := r.state.database
	time.AfterFunc(watchInterval, func() {
		if h.raws.on(base) != r {
			return
		}
		if d.Conns.AreAllClosed() && h.raws.remove(base, r) {
			d.Conns.SetInTransaction(false)
			r.state.abandon()
			return
		}
		if clock.Since(began) >= control.SettleTime {
			h.Warn("raw transaction", "nothing is cached while a transaction is open that a statement such as BEGIN "+
				"or SET autocommit=0 began on the pool; end it, and use db.Transaction")
		}
		h.watchPool(base, r, began)
	})
}

// abandon gives up on a transaction whose end will not be seen.
func (t *transaction) abandon() {
	if _, first := t.claimEnd(); !first {
		return
	}
	if !t.changes.IsEmpty() {
		t.database.Invalidator.Doubt(t.changes, invalidate.MayLand)
	}
	t.unblock()
	t.database.Conns.Locking.Add(-1)
	t.database.Conns.Writers.Add(-1)
}

// inherit returns what a raw transaction on base has changed. BEGIN commits it on MySQL, and joins it elsewhere.
func (h *Host) inherit(base gorm.ConnPool) change.Set {
	r := h.raws.on(base)
	if r == nil {
		return change.Set{}
	}
	r.state.mu.Lock()
	defer r.state.mu.Unlock()
	if !r.state.changes.IsEmpty() {
		r.state.database.Invalidator.Doubt(r.state.changes.Clone(), invalidate.MayLand)
	}
	return r.state.changes.Clone()
}
