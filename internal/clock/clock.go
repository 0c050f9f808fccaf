// Package clock reads the monotonic clock. No protocol depends on the wall clock.
package clock

import "time"

// Instant is a reading of the monotonic clock.
type Instant time.Duration

var origin = time.Now()

// Now returns the present Instant.
func Now() Instant { return Instant(time.Since(origin)) }

// Since returns the time from earlier to now.
func Since(earlier Instant) time.Duration { return Now().Sub(earlier) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Add returns the Instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }
