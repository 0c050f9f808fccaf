package database

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Conns lends kasket connections from the application's pool, at moments when the application cannot tell.
type Conns struct {
	// Pool reaches the primary.
	Pool gorm.ConnPool
	// Writers counts the transactions and writes under way, and Locking those that may hold locks.
	Writers, Locking atomic.Int32

	db     *sql.DB
	server sqltext.Server
	// lent counts the connections that housekeeping has, and wanted those that it has or waits for.
	lent, wanted atomic.Int32
	// closed is set once no more goroutines may start.
	closed atomic.Bool
	// reliedOnUntil is set while the application seems to count on getting the same connection each time.
	reliedOnUntil atomic.Int64
	aside         atomic.Pointer[aside]
	// primed is set from a statement such as SET TRANSACTION until the one that it is meant for.
	primed atomic.Bool
	// hidesIsolation is set once SET TRANSACTION has been seen outside a transaction.
	hidesIsolation atomic.Bool
	// inTransaction is set from a raw BEGIN on the pool itself until its end.
	inTransaction atomic.Bool
}

// TakeConn takes one connection from a pool. Whatever is not a *sql.DB stands for itself.
func TakeConn(ctx context.Context, pool gorm.ConnPool) (conn gorm.ConnPool, release func(), err error) {
	db, ok := pool.(*sql.DB)
	if !ok {
		return pool, func() {}, nil
	}
	taken, err := db.Conn(ctx)
	if err != nil {
		return nil, nil, err
	}
	return taken, func() { _ = taken.Close() }, nil
}

// With runs housekeeping on a connection from the pool.
func (c *Conns) With(ctx context.Context, use func(gorm.ConnPool) error) error {
	if a := c.aside.Load(); a != nil {
		return c.withAside(ctx, a, use)
	}
	c.wanted.Add(1)
	defer c.wanted.Add(-1)
	conn, release, err := TakeConn(ctx, c.Pool)
	if err != nil {
		return err
	}
	defer release()
	c.lent.Add(1)
	defer c.lent.Add(-1)
	return use(conn)
}

// spareWait is how long a caller that holds a connection waits for a second one.
const spareWait = 100 * time.Millisecond

// Spare returns a second connection, if the pool has one to spare. SQLite's would wait for the first one's lock.
func (c *Conns) Spare(ctx context.Context) (conn gorm.ConnPool, release func(), ok bool) {
	if c.server == sqltext.SQLite || c.inTransaction.Load() || c.db.Stats().MaxOpenConnections == 1 {
		return nil, nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, spareWait)
	defer cancel()
	conn, release, err := TakeConn(ctx, c.db)
	return conn, release, err == nil
}

// starves reports whether housekeeping may be waiting for the connection that a caller holds.
func (c *Conns) starves(caller Caller) bool {
	if !caller.holdsConn {
		return false
	}
	stats := c.db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse-int(c.lent.Load()) >= stats.MaxOpenConnections
}

// place returns where housekeeping runs that a caller asks for. It is beside the application's statements
// unless the application could tell. A second SQLite connection could lock the database, or open another one.
func (c *Conns) place(caller Caller) tasks.Place {
	if c.primed.Load() || c.inTransaction.Load() {
		return tasks.Nowhere
	}
	stats := c.db.Stats()
	if !caller.holdsConn && !c.isSequential(&stats) {
		c.reliedOnUntil.Store(0) // a program that runs statements side by side cannot count on it
	}
	hasOnlyOne := stats.MaxOpenConnections == 1
	takesTurns := c.alwaysTakesTurns() || c.isReliedOn() && c.aside.Load() == nil && !hasOnlyOne
	switch {
	case !takesTurns && !hasOnlyOne:
		return tasks.Background
	case caller.holdsConn:
		return tasks.Nowhere
	case takesTurns:
		return tasks.Here
	}
	return tasks.Briefly // or it could come between any two statements
}

func (c *Conns) alwaysTakesTurns() bool { return c.server == sqltext.SQLite || c.closed.Load() }

// Note is told of each statement outside a transaction, once it has its connection.
func (c *Conns) Note(verdict *sqltext.Statement, onPool bool) {
	if verdict.Primes && verdict.Sets {
		c.hidesIsolation.Store(true)
	}
	switch {
	case !onPool:
	case verdict.Primes:
		c.primed.Store(true)
	case !verdict.Sets:
		c.Unprime()
	}
}

// Unprime notes that the statement which a connection was primed for has got it.
func (c *Conns) Unprime() {
	if c.primed.Load() {
		c.primed.Store(false)
	}
}

// HidesIsolation reports whether a transaction may have another isolation level than it was begun with.
func (c *Conns) HidesIsolation() bool { return c.hidesIsolation.Load() }

// AreAllClosed reports whether the pool has no connection.
func (c *Conns) AreAllClosed() bool { return c.db.Stats().OpenConnections == 0 }

// SetInTransaction notes whether a raw transaction is open on the pool itself.
func (c *Conns) SetInTransaction(open bool) { c.inTransaction.Store(open) }
