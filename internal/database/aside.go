package database

import (
	"context"
	"database/sql"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/tasks"
)

// A program that runs one statement at a time always gets the same connection, and may count on that
// for a setting, a temporary table or a lock. Housekeeping must then neither take that connection nor
// put another on top of it. So for a while it keeps one aside, or else takes turns with the program.

// aside is a connection that only housekeeping uses.
type aside struct {
	conn *sql.Conn
	busy tasks.Mutex
}

// relyOn notes that a statement is about to leave state on a pooled connection, for some time.
func (c *Conns) relyOn(d time.Duration) {
	until := int64(clock.Now().Add(d))
	if last := c.reliedOnUntil.Load(); last == 0 || last < until {
		c.reliedOnUntil.Store(until)
	}
}

func (c *Conns) isReliedOn() bool {
	until := clock.Instant(c.reliedOnUntil.Load())
	return until != 0 && clock.Now() < until
}

// isSequential reports whether the application has no connection at this moment.
func (c *Conns) isSequential(stats *sql.DBStats) bool { return stats.InUse <= int(c.wanted.Load()) }

// setAside takes a connection for housekeeping, unless the application could miss it.
func (c *Conns) setAside(ctx context.Context) {
	const smallPool = 4
	stats := c.db.Stats()
	isSmall := stats.MaxOpenConnections > 0 && stats.MaxOpenConnections <= smallPool
	isWrapped := c.Pool != gorm.ConnPool(c.db)
	if c.aside.Load() != nil || isWrapped || c.alwaysTakesTurns() || isSmall || !c.isSequential(&stats) {
		return
	}
	conn, err := c.db.Conn(ctx)
	if err != nil {
		return
	}
	c.wanted.Add(1)
	a := &aside{conn: conn, busy: tasks.NewMutex()}
	if !c.aside.CompareAndSwap(nil, a) {
		c.giveBack(a)
		return
	}
	c.watchAside(a)
}

func (c *Conns) watchAside(a *aside) {
	time.AfterFunc(time.Second, func() {
		if c.isReliedOn() && c.aside.Load() == a {
			c.watchAside(a)
		} else {
			c.dropAside(a)
		}
	})
}

// dropAside gives a connection back to the pool, unless it is nil or has been.
func (c *Conns) dropAside(a *aside) {
	if a != nil && c.aside.CompareAndSwap(a, nil) {
		c.giveBack(a)
	}
}

func (c *Conns) giveBack(a *aside) {
	_ = a.conn.Close()
	c.wanted.Add(-1)
}

func (c *Conns) withAside(ctx context.Context, a *aside, use func(gorm.ConnPool) error) error {
	if err := a.busy.Lock(ctx); err != nil {
		return err
	}
	defer a.busy.Unlock()
	err := use(a.conn)
	if err != nil {
		c.dropAside(a) // it may be dead
	}
	return err
}
