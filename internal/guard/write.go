package guard

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/store"
)

const (
	// FenceTime is how long a fence outlasts a writer that does not release it.
	FenceTime = 10 * time.Second
	// StatementFenceTime is for a statement that commits by itself. One that
	// waits for a lock can do so long after its caller has gone.
	StatementFenceTime = time.Minute
)

// Fence is one writer's hold on some guards of one space.
type Fence struct {
	// Time is how long each Hold lasts. Zero means FenceTime.
	Time time.Duration
	// Refill, if set, is for one of the guards.
	Refill *Refill
	// Spared holds tokens that are left in place, because their entries show this very change.
	Spared map[Guard]string
	// Log is set if the entries have copies. Records counts what has been appended to it.
	Log     *near.Log
	Records int

	writer string
	// guards is sorted up to held, which is as far as the last Hold went.
	guards []Guard
	held   int
	space  Space
	// fences holds the keys of the last Hold, one after another.
	fences string
	commit *commit
}

func compareGuards(a, b Guard) int {
	return cmp.Or(cmp.Compare(a.shard, b.shard), cmp.Compare(a.id, b.id))
}

// Add includes guards in the next Hold.
func (f *Fence) Add(guards []Guard) {
	for _, g := range guards {
		if _, isHeld := slices.BinarySearchFunc(f.guards[:f.held], g, compareGuards); !isHeld {
			f.guards = append(f.guards, g)
		}
	}
}

// HasGrown reports whether guards have been added since the last Hold.
func (f *Fence) HasGrown() bool { return len(f.guards) > f.held }

// Hold comes before the commit. The fence must go up before the token goes:
//
//  1. the writer deletes the token;
//  2. a reader sets a new one, sees no fence, and fills the old row;
//  3. the writer holds the fence, commits and dies. The entry stays a hit.
func (f *Fence) Hold(ctx context.Context, c *Client, s Space) (storeID string, err error) {
	isFirst := f.writer == ""
	if isFirst {
		f.writer = rand.Text()[:16]
	}
	slices.SortFunc(f.guards, compareGuards)
	f.guards = slices.Compact(f.guards)
	f.held = len(f.guards)
	f.space = s
	f.fences = s.keys(f.guards, fenceKind)
	f.announce(c)

	// Operations of one kind stand together, so that a store can merge them.
	hold := store.Op{Kind: store.Hold, Value: f.writer, TTL: cmp.Or(f.Time, FenceTime)}
	ops := appendOps(make([]store.Op, 0, 2*f.held+refillOps), hold, f.fences, guardKeySize)
	if !isFirst || !c.Traits.Swaps {
		f.Refill.Cancel()
		f.Refill = nil
	}
	ops = f.appendDeletes(ops, c, f.guards)
	if f.Refill != nil {
		storeID, err = f.Refill.hold(ctx, c, s, f.writer, ops)
	} else {
		storeID, err = c.Do(ctx, ops)
	}
	if err != nil {
		return "", err
	}
	// A token that is set or spared counts too. So does a renewal, which hides from Release that the fence was lost.
	return storeID, f.tell(ctx, storeID)
}

// announce lets this process's readers wait for the commit, unless that must itself wait for leases.
func (f *Fence) announce(c *Client) {
	if f.commit != nil || f.held > maxAnnounced || f.Log != nil {
		return
	}
	f.commit = &commit{make(chan struct{}), time.Now().Add(commitWait)}
	for _, g := range f.guards {
		c.commits.of(g).Store(f.commit)
	}
}

// appendDeletes appends what ends the guards' tokens, other than that of the Refill.
func (f *Fence) appendDeletes(ops []store.Op, c *Client, guards []Guard) []store.Op {
	keys := f.space.keys(guards, tokenKind)
	for i, g := range guards {
		op := store.Op{Kind: store.Delete, Key: keys[i*guardKeySize:][:guardKeySize]}
		if f.Refill != nil && g == f.Refill.Guard {
			continue
		}
		if token, isSpared := f.Spared[g]; isSpared && c.Traits.Swaps {
			op = store.Op{Kind: store.Swap, Key: op.Key, Old: token, Value: token, TTL: sparedTime}
		}
		ops = append(ops, op)
	}
	return ops
}

// sparedTime is the life of a token that is left in place. If its entry should live longer, it is read again.
const sparedTime = time.Hour

// Release comes after a definite commit or rollback. It deletes the tokens
// again, because the fence may have been evicted or have lapsed:
//
//  1. the fence is lost before the commit;
//  2. a reader sets a token, sees no fence, and fills the old row;
//  3. the writer commits. Only this deletion ends the entry.
//
// The sentinels go before the tokens, for a reader that takes a token only after its query.
func (f *Fence) Release(ctx context.Context, c *Client) (storeID string, err error) {
	if f.commit != nil {
		defer close(f.commit.done)
		f.commit = nil
	}
	held := f.guards[:f.held]
	ending := append(sentinelsOf(held), held...)
	slices.SortStableFunc(ending, func(a, b Guard) int { return cmp.Compare(a.shard, b.shard) })
	ops := f.appendDeletes(make([]store.Op, 0, len(ending)+f.held+refillOps), c, ending)
	if f.Refill != nil && f.held > 0 {
		ops = f.Refill.appendRelease(ops, f.space)
	}
	ops = appendOps(ops, store.Op{Kind: store.Release, Value: f.writer}, f.fences, guardKeySize)
	if storeID, err = c.Do(ctx, ops); err != nil {
		return "", err
	}
	// The entry of step 2 may have been copied, after the record of the last Hold.
	wasLost := func(op store.Op) bool { return op.Kind == store.Release && !op.Found }
	if slices.ContainsFunc(ops, wasLost) {
		err = f.tell(ctx, storeID)
	}
	return storeID, err
}
