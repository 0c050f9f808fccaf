package database

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/store"
)

// claims makes all of housekeeping's changes to the control table. They are a job
// apart from polls, so that hits go on while the database holds back writes.
type claims struct {
	job    tasks.Job
	conns  *Conns
	member *control.Member
	// shared is nil unless the store is. observerKey is a key in it.
	shared      *guard.Client
	observerKey string

	mu     sync.Mutex
	wanted map[string]control.Claim
	// tended holds the settling rows that this process has a use for.
	tended map[string]bool
}

func (c *claims) want(claim control.Claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, ok := c.wanted[claim.Row]; ok {
		claim.Indexes = slices.Concat(earlier.Indexes, claim.Indexes)
	}
	claim.Indexes = slices.Compact(slices.Sorted(slices.Values(claim.Indexes)))
	c.wanted[claim.Row] = claim
	c.tended[claim.Row] = true
}

func (c *claims) tend(row string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tended[row] = true
}

// isDue reports whether a round would have anything to do.
func (c *claims) isDue() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.wanted) > 0 || len(c.dueRows()) > 0 || c.member.ProcessRowIsDue() || c.member.HasAsked()
}

// dueRows returns the tended rows that have a step to take, and forgets those that have settled.
func (c *claims) dueRows() (due []string) {
	view := c.member.View()
	for row := range c.tended {
		if view.IsDue(row) {
			due = append(due, row)
		} else if _, wanted := c.wanted[row]; !wanted && !view.IsSettling(row) {
			delete(c.tended, row)
		}
	}
	return due
}

// round is the job's work.
func (c *claims) round(ctx context.Context) error {
	c.mu.Lock()
	wanted, due := maps.Clone(c.wanted), c.dueRows()
	clear(c.wanted)
	c.mu.Unlock()
	processStep := c.processStep(ctx)
	if len(wanted)+len(due) == 0 && processStep == nil {
		return nil
	}
	err := c.conns.With(ctx, func(conn gorm.ConnPool) error {
		if processStep != nil {
			if err := processStep(ctx, conn); err != nil {
				return err
			}
		}
		for _, claim := range wanted {
			if err := c.member.Claim(ctx, conn, claim); err != nil {
				return err
			}
			c.tend(claim.Row)
		}
		for _, row := range due {
			if err := c.member.Settle(ctx, conn, row); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil && catalog.IsDenied(err) {
		c.showObserver(ctx)
	}
	return err
}

// A process that may not write the control table is an observer. It cannot object when another asks
// to be alone, and must then stop caching. So it leaves a key in the store, for the others to object
// on its behalf. Losing the key costs the observer its hits, and nothing else.
const observerTime = time.Minute

// processStep returns what to do to the process row, or nil.
func (c *claims) processStep(ctx context.Context) func(context.Context, gorm.ConnPool) error {
	isDue, hasAsked := c.member.ProcessRowIsDue(), c.member.HasAsked()
	switch {
	case !isDue && !hasAsked:
		return nil
	case c.member.MustObject():
		return c.member.TendProcessRow
	}
	switch observed := c.hasObserver(ctx); {
	case observed && hasAsked:
		return c.member.Withdraw
	case !observed && isDue:
		return c.member.TendProcessRow
	}
	return nil
}

func (c *claims) hasObserver(ctx context.Context) bool {
	if c.shared == nil || c.shared.LastID() == "" { // then nothing that this process caches is there
		return false
	}
	ops := []store.Op{{Kind: store.Get, Key: c.observerKey}}
	_, err := c.shared.Do(ctx, ops)
	return err == nil && ops[0].Found
}

func (c *claims) showObserver(ctx context.Context) {
	if c.shared != nil {
		_, _ = c.shared.Do(ctx, []store.Op{{Kind: store.Set, Key: c.observerKey, Value: "1", TTL: observerTime}})
	}
}
