package near

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/tasks"
)

// patience is the longest that readers wait for one read of the log. They then ask the store for their entries.
const patience = 50 * time.Millisecond

// lease is one read of the log, whose records have been applied.
type lease struct {
	// sent is from before the read, since a record may be appended while the reply is on its way.
	sent    clock.Instant
	storeID string
	// renewing is set once the next read has been asked for.
	renewing atomic.Bool
}

// covers reports whether every writer that had committed by then has its record in this read or an earlier one.
func (l *lease) covers(moment clock.Instant, t Terms) bool {
	// It is a little short, in case this process's clock is slow.
	return l != nil && l.sent >= t.From && moment.Sub(l.sent) < t.Delay*95/100
}

// Confirm reports whether copies that have been found were all current at one moment since a read began,
// and which store's log says so. Without a lease it waits for one, which takes no longer than asking the store.
func (t Terms) Confirm(ctx context.Context, began clock.Instant, copies []*Copy) (storeID string, ok bool) {
	return t.ConfirmWatched(ctx, began, len(copies), func() bool { return t.Log.marks.spare(copies) })
}

// ConfirmWatched is Confirm for so many results of [Log.Watch]. allHold checks them.
func (t Terms) ConfirmWatched(
	ctx context.Context, began clock.Instant, count int, allHold func() bool,
) (storeID string, ok bool) {
	moment := began
	if count > 1 {
		// One of them may be from after a commit that began meanwhile, and a row that moved would show twice.
		moment = clock.Now()
	}
	held := t.Log.lease.Load()
	// The read under way may have been sent too early. The one after it cannot have been.
	const attempts = 2
	for i := 0; !held.covers(moment, t); i++ {
		if i == attempts || !allHold() {
			return "", false
		}
		held = t.Log.awaitRead(ctx)
	}
	t.renewAhead(ctx, held, moment)
	// The marks are looked at after the lease, which is taken only once they have been noted.
	return held.storeID, allHold()
}

// Follow comes before new copies are asked for. It waits for the first read of the log, which would drop them.
func (t Terms) Follow(ctx context.Context, began clock.Instant) {
	if held := t.Log.lease.Load(); held != nil {
		t.renewAhead(ctx, held, began)
	} else {
		t.Log.awaitRead(ctx)
	}
}

// renewAhead has the log read in the background once a lease is half gone.
func (t Terms) renewAhead(ctx context.Context, held *lease, now clock.Instant) {
	if now.Sub(held.sent) < t.Delay/2 || held.renewing.Load() {
		return
	}
	held.renewing.Store(true)
	t.Log.reads.Ask(ctx, tasks.Background)
}

// awaitRead returns the latest lease, once the read under way or else a new one has ended.
func (l *Log) awaitRead(ctx context.Context) *lease {
	limit := patience
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/4) // the rest is for the store and the database
	}
	l.reads.Ask(ctx, tasks.Background).Wait(ctx, limit)
	return l.lease.Load()
}
