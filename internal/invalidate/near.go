package invalidate

import (
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
)

// A writer waits for other processes' leases before it commits. If it waited afterwards,
// another write could build on this one and return first, however early that had been fenced:
//
//  1. a second writer fences a key, and waits;
//  2. this writer moves that row into a list, commits, and waits;
//  3. the second writer changes the row, and returns;
//  4. a reader with an older lease still finds the list without the row.
//
// So the only records that are waited for after a commit are those that are appended after it began.

// delayOf returns the delay of a row's copies, or zero if it has none or this writer cannot end them.
func (w *writer) delayOf(t *table, row *control.Row) time.Duration {
	if w.iv.Log == nil || t.client != w.iv.Shared {
		return 0
	}
	return row.Delay()
}

// noteRecords follows each call that may have appended to the log.
func (w *writer) noteRecords(t *table) {
	if t.fence.Records == t.records {
		return
	}
	t.storeCalls += t.fence.Records - t.records
	t.records = t.fence.Records
	// This process's own copies have ended already. One that joins takes no lease while this view is fresh.
	if view, now := w.iv.Member.View(), clock.Now(); !view.Alone || !view.Fresh(now) {
		w.leasesEnd = max(w.leasesEnd, now.Add(t.delay))
	}
}

// leasesPending returns when the leases from before the writer's last record end, or zero if they have.
func (w *writer) leasesPending() clock.Instant {
	if w.leasesEnd == 0 || w.leasesEnd <= clock.Now() {
		return 0
	}
	return w.leasesEnd
}
