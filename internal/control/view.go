package control

import (
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

// View is the control table as this process last saw it. It does not change.
type View struct {
	// Serial tells it from the member's other views.
	Serial uint64
	// Alone is set if no other process is at work.
	Alone bool
	// Paused is set while an operator has stopped all caching.
	Paused bool
	// Tables holds the rows by name.
	Tables map[string]*Row
	// Claimed is the number of those that have an owner.
	Claimed int
	// Following is the state of the follower.
	Following Following

	process *Row
	// checksum is that of Tables, as the database computes it.
	checksum int64
	// polled is when the last poll of all rows began.
	polled clock.Instant
	// counted is when the last poll began that showed this process to be registered.
	// No other process can take itself for alone until SettleTime after it.
	counted clock.Instant
	// private is set if only this process can change the table, so the view never ages.
	private bool
}

// Row returns a table's row, which is the zero Row if it has none.
func (v *View) Row(name string) *Row {
	if row := v.Tables[name]; row != nil {
		return row
	}
	return unclaimed
}

// Age returns how long before now the view's poll began.
func (v *View) Age(now clock.Instant) time.Duration { return v.since(v.polled, now) }

func (v *View) since(earlier, now clock.Instant) time.Duration {
	if v.private {
		return 0
	}
	return now.Sub(earlier)
}

// Fresh reports whether a read that began at the given time may use the view.
func (v *View) Fresh(began clock.Instant) bool {
	return v.Age(began) < readerTrust && !v.Expired(began)
}

// Aging reports whether a claim that the view lacks could open before a commit that starts now ends.
func (v *View) Aging(now clock.Instant) bool { return v.since(v.counted, now) > SettleTime/2 }

// Expired reports whether a claim that the view lacks could have opened already.
func (v *View) Expired(now clock.Instant) bool { return v.since(v.counted, now) >= writerTrust }

// SafeAt returns when no other process can still be reading the entries of a row that has closed.
func (v *View) SafeAt(name string) clock.Instant {
	row := v.Row(name)
	if row.Open() || row.Drained || v.Alone {
		return 0
	}
	return row.epochSeen.Add(ViewTTL)
}

// State describes a table to an operator.
func (v *View) State(name string) string {
	switch row := v.Row(name); {
	case v.Paused:
		return "paused"
	case row.Owner == "":
		return "idle"
	case !row.Open():
		return "settling"
	case row.Owner == Several:
		return "caching in several stores"
	}
	return "caching"
}

// checksumMask keeps the bits of an epoch that go into a checksum. They tell a
// row from one that was lost and made again.
const checksumMask = 1<<20 - 1

func (r *Row) checksum() int64 { return r.Rev + r.Epoch&checksumMask }
