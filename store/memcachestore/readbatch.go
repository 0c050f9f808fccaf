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

// Concurrent reads of single entries share a request, which saves system calls on both sides.
const (
	// maxJoining is an entry and its two tokens.
	maxJoining   = 3
	maxReadBatch = 64 * maxJoining
	// leastTime is what a reader must have left to try again without its leader.
	leastTime = 10 * time.Millisecond
)

// readBatcher gathers the reads of one node under one view.
type readBatcher struct {
	readers atomic.Int64
	turn    yield.Yielder

	mu sync.Mutex
	// open may be joined until it is sent, so nobody gets an answer from before their call.
	open *readBatch
}

// readBatch is the reads of several callers. The first of them, its leader, sends it.
type readBatch struct {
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

// sendTogether is send for ops that may join a readBatch. Only its leader's
// failure counts against the node, since one request has failed.
func (s *Store) sendTogether(ctx context.Context, v *view, ops []store.Op) error {
	n := v.route(ops[0].Key)
	batcher := &v.batchers[n]
	readers := batcher.readers.Add(1)
	defer batcher.readers.Add(-1)
	if readers == 1 {
		return s.send(ctx, v, ops)
	}
	batch, offset := batcher.join(ops)
	if offset == 0 {
		s.lead(ctx, v, batcher, batch)
	} else {
		select {
		case <-batch.done:
		case <-ctx.Done():
			return describe(s.nodes[n].addr, ctx.Err())
		}
		if batch.abandoned && hasTimeLeft(ctx) {
			return s.sendTogether(ctx, v, ops)
		}
	}
	copy(ops, batch.ops[offset:])
	return batch.err
}

// lead lets other readers join batch, and then sends it.
func (s *Store) lead(ctx context.Context, v *view, batcher *readBatcher, batch *readBatch) {
	batcher.turn.Yield()
	batcher.shut(batch)
	batch.err = s.send(ctx, v, batch.ops)
	batch.abandoned = batch.err != nil && ctx.Err() != nil
	close(batch.done)
}

func hasTimeLeft(ctx context.Context) bool {
	deadline, bounded := ctx.Deadline()
	return !bounded || time.Until(deadline) > leastTime
}

// join copies ops to the end of the open batch, and returns where they start.
func (b *readBatcher) join(ops []store.Op) (batch *readBatch, offset int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil || len(b.open.ops)+len(ops) > maxReadBatch {
		b.open = &readBatch{done: make(chan struct{})}
	}
	offset = len(b.open.ops)
	b.open.ops = append(b.open.ops, ops...)
	return b.open, offset
}

func (b *readBatcher) shut(batch *readBatch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == batch {
		b.open = nil
	}
}
