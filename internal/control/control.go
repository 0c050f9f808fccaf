package control

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Table is where the rows are kept. Its methods run on conn, outside any
// transaction unless they say otherwise.
type Table interface {
	// Load returns all rows.
	Load(ctx context.Context, conn gorm.ConnPool) ([]*Row, error)
	// Epoch returns that of a row that exists.
	Epoch(ctx context.Context, conn gorm.ConnPool, table string) (int64, error)
	// Swap replaces the row if it is still at old's Rev, or inserts it if that
	// is zero. Losing the race is not an error.
	Swap(ctx context.Context, conn gorm.ConnPool, old, next *Row) error
	// Revoke closes a row and clears its claim.
	Revoke(ctx context.Context, conn gorm.ConnPool, table string) error
	// RevokeIn does the same inside tx, unless the row is at exceptRev, and
	// reports whether it did. After an error tx must not be committed.
	RevokeIn(ctx context.Context, tx gorm.ConnPool, table string, exceptRev int64) (bool, error)
	// Announce changes the Rev of the process row.
	Announce(ctx context.Context, conn gorm.ConnPool) error
	// SetPaused changes the Paused of the process row.
	SetPaused(ctx context.Context, conn gorm.ConnPool, paused bool) error
}

// Control is one process's part in the protocol.
type Control struct {
	Table
	id      string
	view    atomic.Pointer[View]
	polling tasks.Mutex
}

// New returns a Control whose view is too old for any use.
func New(table Table) *Control {
	c := &Control{Table: table, id: "process " + rand.Text(), polling: tasks.NewMutex()}
	c.forget()
	return c
}

func (c *Control) forget() { c.view.Store(&View{process: unclaimed, start: math.MinInt64 / 2}) }

// View returns the latest view.
func (c *Control) View() *View { return c.view.Load() }

var errContended = errors.New("other processes keep changing the control table")

// Poll makes sure that the view's poll began no earlier than notBefore. The
// caller brings the connection, since waiting for one under the lock could deadlock.
func (c *Control) Poll(ctx context.Context, conn gorm.ConnPool, notBefore clock.Instant) error {
	if err := c.polling.Lock(ctx); err != nil {
		return err
	}
	defer c.polling.Unlock()
	if c.View().start > notBefore {
		return nil
	}
	const attempts = 20
	installed := false
	for range attempts {
		v, err := c.read(ctx, conn, c.View())
		if err != nil {
			return err
		}
		if process := v.process; process.Owner != c.id && process.Owner != Several {
			if err := c.Swap(ctx, conn, process, c.registered(*process)); err != nil {
				return err
			}
			continue
		}
		c.view.Store(v)
		if installed = true; !c.reopen(ctx, conn, v) {
			break
		}
	}
	if !installed {
		return errContended
	}
	return nil
}

// Peek reads the table without registering or keeping what it saw, so conn may be a transaction.
func (c *Control) Peek(ctx context.Context, conn gorm.ConnPool) (*View, error) {
	return c.read(ctx, conn, c.View())
}

// read dates the view from the start of its query, but what it first saw from
// the end: each is the safe side.
func (c *Control) read(ctx context.Context, conn gorm.ConnPool, last *View) (*View, error) {
	_, private := c.Table.(*Memory)
	v := &View{start: clock.Now(), process: unclaimed, timeless: private}
	rows, err := c.Load(ctx, conn)
	if err != nil {
		return nil, err
	}
	end := clock.Now()
	v.Tables = make(map[string]*Row, len(rows))
	for _, row := range rows {
		before := last.Row(row.Name)
		if row.Name == processRow {
			v.process, before = row, last.process
		} else {
			v.Tables[row.Name] = row
		}
		row.revSeen, row.epochSeen = end, end
		if before.Rev != 0 && before.Epoch == row.Epoch {
			if row.epochSeen = before.epochSeen; before.Rev == row.Rev {
				row.revSeen = before.revSeen
			}
		}
	}
	v.Alone, v.Paused, v.Rev = v.process.Owner == c.id && v.process.Open(), v.process.Paused, v.process.Rev
	return v, nil
}

// registered returns the process row after this process has joined.
func (c *Control) registered(row Row) *Row {
	if row.Rev == 0 {
		row.Epoch = newEpoch()
	}
	if row.Owner == "" {
		row.Owner = c.id
	} else {
		row.Owner, row.Epoch = Several, row.Epoch|1
	}
	return &row
}

// newEpoch starts at random, so that entries from before a row was lost do not come back.
func newEpoch() int64 { return 2 * mathrand.Int64N(1<<60) }

// reopen opens the rows that have been quiet long enough, and reports whether it tried any.
func (c *Control) reopen(ctx context.Context, conn gorm.ConnPool, v *View) (tried bool) {
	try := func(row *Row) {
		next, quiet := *row, v.start.Sub(row.revSeen) >= SettleTime
		switch {
		case row == v.process && row.Owner == Several && quiet:
			// Any other process that is still there will contest this.
			next.Owner = c.id
		case row == v.process && row.Owner == Several, row.Open(), !quiet && !v.Alone:
			return
		default:
			next.Epoch++
		}
		// A row that cannot be opened now just stays closed.
		tried = c.Swap(ctx, conn, row, &next) == nil || tried
	}
	try(v.process)
	for _, row := range v.Tables {
		try(row)
	}
	return tried
}

// Claim lists a store and indexes for a table. It closes the row, even if this
// process is alone, since writers that have not seen the claim may be under way.
func (c *Control) Claim(ctx context.Context, conn gorm.ConnPool, table, owner string, indexes []string) error {
	v := c.View()
	row := v.Row(table)
	next := *row
	if next.Name = table; row.Rev == 0 {
		next.Epoch = newEpoch()
	}
	next.Epoch |= 1
	next.Indexes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(row.Indexes, indexes))))
	if next.Owner = Several; row.Owner == "" || row.Owner == owner || v.Alone {
		next.Owner = owner
	}
	if err := c.Swap(ctx, conn, row, &next); err != nil {
		return err
	}
	return c.Poll(ctx, conn, clock.Now())
}

// Leave lets the next process be alone at once, if this one was and idle
// reports that it has no write under way. Later writes poll first.
func (c *Control) Leave(ctx context.Context, conn gorm.ConnPool, idle func() bool) error {
	if err := c.polling.Lock(ctx); err != nil {
		return err
	}
	defer c.polling.Unlock()
	last := c.View()
	c.forget()
	if !idle() {
		c.view.Store(last)
		return nil
	}
	v, err := c.read(ctx, conn, last)
	if err != nil || !v.Alone {
		return err
	}
	next := *v.process
	next.Owner = ""
	return c.Swap(ctx, conn, v.process, &next)
}
