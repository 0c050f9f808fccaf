package memcachestore

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/yield"
)

// gomemcache cannot pipeline, so concurrent reads share a request instead.
// Lists go alone: a repeated key gets only its last answer, which could put one
// entry's read after that of another's token.
const (
	// maxJoining is an entry and its two tokens.
	maxJoining = 3
	maxConvoy  = 64 * maxJoining
	// leastTime is what a reader must have left to try again without its leader.
	leastTime = 10 * time.Millisecond
)

// convoys gathers the reads of one node under one view.
type convoys struct {
	readers atomic.Int64
	turn    yield.Yielder

	mu sync.Mutex
	// open may be joined until it is sent, so nobody gets an answer from before their call.
	open *convoy
}

type convoy struct {
	ops  []store.Op
	done chan struct{}
	err  error
	// abandoned is set if the leader's context ended, which says nothing of the others'.
	abandoned bool
}

func mayJoin(ops []store.Op) bool {
	return len(ops) <= maxJoining && !slices.ContainsFunc(ops, func(op store.Op) bool {
		return op.Kind != store.Get || store.Tag(op.Key) != store.Tag(ops[0].Key)
	})
}

// sendTogether is send for ops that may join a convoy. Only its
// leader's failure counts against the node, since one request has failed.
func (s *Store) sendTogether(ctx context.Context, v *view, ops []store.Op) error {
	n := v.route(ops[0].Key)
	cs := &v.convoys[n]
	defer cs.readers.Add(-1)
	if cs.readers.Add(1) == 1 {
		return s.send(ctx, v, ops)
	}
	c, at := cs.join(ops)
	if at == 0 {
		cs.turn.Yield()
		cs.shut(c)
		c.err = s.send(ctx, v, c.ops)
		c.abandoned = c.err != nil && ctx.Err() != nil
		close(c.done)
	} else {
		select {
		case <-c.done:
		case <-ctx.Done():
			return s.nodes[n].describe(ctx.Err())
		}
		if deadline, bounded := ctx.Deadline(); c.abandoned && (!bounded || time.Until(deadline) > leastTime) {
			return s.sendTogether(ctx, v, ops)
		}
	}
	copy(ops, c.ops[at:])
	return c.err
}

// join copies ops to a place in the open convoy. Whoever is first leads it.
func (cs *convoys) join(ops []store.Op) (c *convoy, at int) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.open == nil || len(cs.open.ops)+len(ops) > maxConvoy {
		cs.open = &convoy{done: make(chan struct{})}
	}
	c, at = cs.open, len(cs.open.ops)
	c.ops = append(c.ops, ops...)
	return c, at
}

func (cs *convoys) shut(c *convoy) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.open == c {
		cs.open = nil
	}
}
