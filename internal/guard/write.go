package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/kasket-go/kasket/store"
)

// FenceTime is how long a fence outlasts a writer that does not release it.
const FenceTime = 10 * time.Second

// Fence is one writer's hold on some guards of one space.
type Fence struct {
	writer string
	guards []Guard
	// fences and tokens hold the keys of the last Hold, one after another.
	fences, tokens string
	commit         *commit
}

// Add includes guards in the next Hold.
func (f *Fence) Add(guards []Guard) { f.guards = append(f.guards, guards...) }

// Hold comes just before COMMIT. The fence must go up before the token goes:
//
//  1. the writer deletes the token;
//  2. a reader sets a new one, sees no fence, and fills the old row;
//  3. the writer holds the fence, commits and dies. The entry stays a hit.
func (f *Fence) Hold(ctx context.Context, c *Client, s Space) (storeID string, err error) {
	if f.writer == "" {
		f.writer = rand.Text()[:16]
	}
	slices.SortFunc(f.guards, func(a, b Guard) int {
		return cmp.Or(cmp.Compare(a.shard, b.shard), cmp.Compare(a.id, b.id))
	})
	f.guards = slices.Compact(f.guards)
	n := len(f.guards)
	if f.commit == nil && n <= maxAnnounced {
		f.commit = &commit{make(chan struct{}), time.Now().Add(commitWait)}
		for _, g := range f.guards {
			c.commits.of(g).Store(f.commit)
		}
	}
	f.fences, f.tokens = s.keys(f.guards, fenceKind), s.keys(f.guards, tokenKind)
	// Operations of one kind stand together, so that a store can merge them.
	hold := store.Op{Kind: store.Hold, Value: f.writer, TTL: FenceTime}
	ops := appendOps(make([]store.Op, 0, 2*n), hold, f.fences, guardKeySize)
	ops = appendOps(ops, store.Op{Kind: store.Delete}, f.tokens, guardKeySize)
	return c.Do(ctx, ops)
}

// Release comes after a definite commit or rollback. It deletes the tokens
// again, because the fence may have been evicted or have lapsed:
//
//  1. the fence is lost before the commit;
//  2. a reader sets a token, sees no fence, and fills the old row;
//  3. the writer commits. Only this deletion ends the entry.
func (f *Fence) Release(ctx context.Context, c *Client) (storeID string, err error) {
	if f.commit != nil {
		defer close(f.commit.done)
		f.commit = nil
	}
	ops := appendOps(make([]store.Op, 0, 2*len(f.guards)), store.Op{Kind: store.Delete}, f.tokens, guardKeySize)
	ops = appendOps(ops, store.Op{Kind: store.Release, Value: f.writer}, f.fences, guardKeySize)
	return c.Do(ctx, ops)
}
