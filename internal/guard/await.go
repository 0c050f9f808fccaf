package guard

import (
	"context"
	"sync/atomic"
	"time"
)

// Readers that meet a fence can neither fill nor share, so a hot row sends them
// all to the database for as long as a commit takes. When the writer is in this
// process they wait for it instead, briefly, and then share one query.
const (
	// commitWait is how long after a commit began readers still wait for it.
	commitWait = 3 * time.Millisecond
	// maxAnnounced is the most guards of a write that readers wait for.
	maxAnnounced = 16
)

// commits holds this process's latest commit for each of some buckets of guards.
// It is only a hint: after waiting, a reader starts the protocol again.
type commits [1024]atomic.Pointer[commit]

type commit struct {
	done  chan struct{}
	until time.Time
}

func (cs *commits) of(g Guard) *atomic.Pointer[commit] { return &cs[g.id/shards%uint64(len(cs))] }

// AwaitWriter waits for this process's commit that fences one of the prepared
// slots, if there is one. It reports whether that has ended.
func (b *Batch) AwaitWriter(ctx context.Context, slots []int) (ended bool) {
	var c *commit
	b.eachGuard(slots, func(guard int32) {
		if c == nil && b.isFenced(guard) {
			c = b.client.commits.of(b.guards[guard]).Load()
		}
	})
	if c == nil || !time.Now().Before(c.until) {
		return false
	}
	timer := time.NewTimer(time.Until(c.until))
	defer timer.Stop()
	select {
	case <-c.done:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}
