package memstore

import (
	"math"
	"sync/atomic"
	"time"
)

// clock tells monotonic time as the age of the store.
//
// otter reads its clock for every key, which costs as much as the lookup. So it
// is shown the time of the last sweep, and Do reads the real time once a batch.
type clock struct {
	start time.Time
	swept atomic.Int64
}

func (c *clock) now() time.Duration { return time.Since(c.start) }

// advance brings otter's time up to date, and returns it.
func (c *clock) advance() time.Duration {
	now := c.now()
	c.swept.Store(int64(now))
	return now
}

// NowNano implements otter.Clock.
func (c *clock) NowNano() int64 { return c.swept.Load() }

// Tick implements otter.Clock. No ticks come: the store's own sweep cleans up.
func (*clock) Tick(time.Duration) <-chan time.Time { return nil }

// after returns now+ttl, without overflowing.
func after(now, ttl time.Duration) time.Duration {
	return now + min(ttl, math.MaxInt64-now)
}
