// Package near keeps copies of a shared store's entries in this process, and knows when they may be used.
//
// A writer holds its fences, deletes its tokens, and then appends a record to a log in the store. The
// record has a mark for each guard. Reading the log ends the copies that have one of those marks, and
// gives a lease: the right to use the others for a short time, the table's delay. The writer waits
// out that delay before it commits. By then each process has seen the record or lost its lease, and
// the fences keep it from making a new copy. So a copy is as fresh as the entry in the store.
package near

import (
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

// The bounds of a delay. Every write waits for it, and a lease must outlast a few round trips.
const (
	shortestDelay, longestDelay = 2 * time.Millisecond, 20 * time.Millisecond
	roundTripsPerDelay          = 5
)

// Terms are those on which one table's copies may be used. With the zero Terms there are no copies.
type Terms struct {
	Log   *Log
	Delay time.Duration
	// From is when the last writer that took itself for alone, and so did not wait, has appended.
	From clock.Instant
}

// Allow reports whether a read that began at the given time may use and make copies.
func (t Terms) Allow(began clock.Instant) bool { return t.Log != nil && began >= t.From }

// And returns the terms of a copy that depends on two tables.
func (t Terms) And(other Terms) Terms {
	if t.Log == nil || other.Log == nil {
		return Terms{}
	}
	return Terms{Log: t.Log, Delay: min(t.Delay, other.Delay), From: max(t.From, other.From)}
}
