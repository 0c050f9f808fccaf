package commit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/source"
)

// hold keeps changes invalidated from before they are made until they are over.
// It serves where nothing can be run just before the commit: a statement that
// commits by itself, a write outside GORM, a transaction that kasket did not begin.
type hold struct {
	mu sync.Mutex
	*writer
	// blocks is set if the commit may come unnoticed, so that this process must not read meanwhile.
	blocks  bool
	unblock map[string]func()
	ended   chan struct{}
	watched bool
	// failed is set if the last add did not get through.
	failed bool
}

func (d *Database) newHold(blocks bool) *hold {
	d.Writers.Add(1)
	return &hold{writer: d.newWriter(change.Set{}), blocks: blocks, unblock: map[string]func(){}, ended: make(chan struct{})}
}

// add invalidates changes, and returns once no process is reading their entries.
// conn is outside any transaction, or nil to use the pool.
func (h *hold) add(ctx context.Context, conn gorm.ConnPool, changes change.Set) error {
	return h.addSeeing(ctx, conn, nil, changes)
}

// addSeeing is add, with a transaction to look through if the pool has no connection to spare.
func (h *hold) addSeeing(ctx context.Context, conn, tx gorm.ConnPool, changes change.Set) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.changes.Merge(changes) && !h.failed {
		return nil
	}
	if h.blocks {
		h.block()
	}
	if !h.watched {
		h.watched = true
		h.Tasks.Go(h.keepUp)
	}
	safeAt, err := h.renew(ctx, conn, tx)
	h.failed = err != nil
	sleepUntil(safeAt)
	return err
}

func (h *hold) block() {
	names := slices.Collect(maps.Keys(h.touched(h.Control.View())))
	if h.changes.Anything {
		names = append(names, source.AllTables)
	}
	for _, name := range names {
		if h.unblock[name] == nil {
			h.unblock[name] = h.Block(name)
		}
	}
}

// renew holds the fences again, and revokes whatever they do not cover. A claim
// takes longer to open than the time between renewals, so none gets the chance.
func (h *hold) renew(ctx context.Context, conn, tx gorm.ConnPool) (safeAt clock.Instant, err error) {
	onConnection := func(use func(context.Context, gorm.ConnPool) error) error {
		limited, cancel := context.WithTimeout(ctx, control.ViewTTL)
		defer cancel()
		if conn != nil {
			limited = ctx
		}
		return h.With(limited, conn, func(conn gorm.ConnPool) error { return use(limited, conn) })
	}
	view := h.Control.View()
	if now := clock.Now(); view.Age(now) > 2*control.ViewTTL {
		err = onConnection(func(ctx context.Context, conn gorm.ConnPool) error { return h.Control.Poll(ctx, conn, now) })
		if view = h.Control.View(); err != nil && tx != nil {
			if view, err = h.Control.Peek(ctx, tx); err != nil {
				return 0, err
			}
		}
	}
	if err := h.fence(ctx, view); err != nil {
		return 0, err
	}
	nobodyReads := h.blocks && view.Alone
	if names := h.uncovered(view); len(names) > 0 && !nobodyReads {
		err = onConnection(func(ctx context.Context, conn gorm.ConnPool) error {
			_, err := h.Flush(ctx, conn, names)
			return err
		})
		for _, name := range names {
			h.tables[name].extent = revoked
		}
	}
	return h.SafeAt(slices.Collect(maps.Keys(h.tables))), err
}

func (h *hold) keepUp(ctx context.Context) {
	ticker := time.NewTicker(control.ViewTTL)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			h.mu.Lock()
			if !h.isOver() {
				_, _ = h.renew(ctx, nil, nil) // the end makes up for it
			}
			h.mu.Unlock()
		case <-h.ended:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (h *hold) isOver() bool {
	select {
	case <-h.ended:
		return true
	default:
		return false
	}
}

// end is called once the changes are committed or undone. It returns when the write may return.
func (h *hold) end(ctx context.Context, conn gorm.ConnPool, definite bool) (safeAt clock.Instant) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.Writers.Add(-1)
	close(h.ended)
	if !h.changes.IsEmpty() {
		safeAt = h.finish(context.WithoutCancel(ctx), conn, definite)
	}
	for _, unblock := range h.unblock {
		unblock()
	}
	return safeAt
}
