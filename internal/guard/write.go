package guard

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/kasket-go/kasket/store"
)

// FenceTime is how long a fence outlasts a writer that does not release it.
const FenceTime = 10 * time.Second

// Fence is one writer's hold on some guards.
type Fence struct {
	writer string
	keys   []fenceKeys
	known  map[string]bool
	commit *commit
}

type fenceKeys struct {
	Guard
	token, fence string
}

// Add includes guards in the next Hold or Release.
func (f *Fence) Add(s Space, guards []Guard) {
	if f.known == nil {
		f.writer, f.known = rand.Text()[:16], make(map[string]bool, len(guards))
	}
	for _, g := range guards {
		if token := s.key(g, tokenKind); !f.known[token] {
			f.known[token], f.keys = true, append(f.keys, fenceKeys{g, token, s.key(g, fenceKind)})
		}
	}
}

// Hold comes just before COMMIT. The fence must go up before the token goes:
//
//  1. the writer deletes the token;
//  2. a reader sets a new one, sees no fence, and fills the old row;
//  3. the writer holds the fence, commits and dies. The entry stays a hit.
func (f *Fence) Hold(ctx context.Context, c *Client) (storeID string, err error) {
	if f.commit == nil && len(f.keys) <= maxAnnounced {
		f.commit = &commit{make(chan struct{}), time.Now().Add(commitWait)}
		for _, k := range f.keys {
			c.commits.of(k.Guard).Store(f.commit)
		}
	}
	ops := make([]store.Op, 0, 2*len(f.keys))
	for _, k := range f.keys {
		ops = append(ops,
			store.Op{Kind: store.Hold, Key: k.fence, Value: f.writer, TTL: FenceTime},
			store.Op{Kind: store.Delete, Key: k.token})
	}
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
	ops := make([]store.Op, 0, 2*len(f.keys))
	for _, k := range f.keys {
		ops = append(ops,
			store.Op{Kind: store.Delete, Key: k.token},
			store.Op{Kind: store.Release, Key: k.fence, Value: f.writer})
	}
	return c.Do(ctx, ops)
}
