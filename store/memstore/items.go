package memstore

import (
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/watch"
)

// overhead is the heap that an item takes besides its value: otter's node, and
// its share of the hash table and the frequency sketch.
const overhead = 176

// item is a token or an entry. Its key is not kept, since comparing that would
// cost each lookup another trip to main memory. Half of the key's 128-bit hash
// finds the item, and check holds the other half.
type item struct {
	check    uint64
	value    string
	deadline time.Duration
	weight   uint32
	space    spaceID
}

// items holds everything that may be evicted.
type items struct {
	cache    *otter.Cache[uint64, item]
	seed     uint64
	maxBytes int64
	removals *removals
	// lent is the part of maxBytes that items may not take. lending keeps otter's limit in step with it.
	lent    atomic.Int64
	lending sync.Mutex
	// used is at least the bytes in use. The sweep corrects it.
	used atomic.Int64
	// changes counts each write to a key. An eviction makes no value wrong, so it does not count.
	changes watch.Counts
}

func newItems(maxBytes int64, clock *clock) *items {
	s := &items{seed: rand.Uint64(), maxBytes: maxBytes, removals: newRemovals()}
	s.cache = otter.Must(&otter.Options[uint64, item]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ uint64, it item) uint32 { return it.weight },
		Clock:         clock,
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[uint64, item]) time.Duration {
			return max(e.Value.deadline-time.Duration(e.SnapshotAtNano), 1)
		}),
		// Whoever fills otter's buffers drains them, unless someone else is at it.
		// That is cheaper than starting a goroutine, and leaves none behind.
		Executor: func(fn func()) { fn() },
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, item]) {
			switch {
			case e.Value.deadline <= clock.now():
				s.removals.add(e.Value.space, count{expirations: 1})
			case e.Cause == otter.CauseOverflow:
				s.removals.add(e.Value.space, count{evictions: 1})
			}
		},
	})
	// otter starts a goroutine to free what has expired. The store's sweep does that.
	s.cache.StopAllGoroutines()
	return s
}

func (s *items) lend() (bytes int64, giveBack func()) {
	s.lending.Lock()
	defer s.lending.Unlock()
	bytes = (s.maxBytes - s.lent.Load()) / 8
	s.cache.SetMaximum(uint64(s.maxBytes - s.lent.Add(bytes)))
	return bytes, sync.OnceFunc(func() {
		s.lending.Lock()
		defer s.lending.Unlock()
		s.cache.SetMaximum(uint64(s.maxBytes - s.lent.Add(-bytes)))
	})
}

func (s *items) hash(key string) (slot, check uint64) {
	sum := xxh3.HashString128Seed(key, s.seed)
	return sum.Lo, sum.Hi
}

func (it *item) answers(check uint64, now time.Duration) bool {
	return it.check == check && now < it.deadline
}

func (s *items) isCrowded() bool { return s.used.Load() >= (s.maxBytes-s.lent.Load())/2 }

func (s *items) get(key string, now time.Duration) (string, bool) {
	slot, check := s.hash(key)
	var it item
	// Noting a read costs a third of it, and matters only when eviction is near.
	if !s.isCrowded() {
		entry, _ := s.cache.GetEntryQuietly(slot)
		it = entry.Value
	} else {
		it, _ = s.cache.GetIfPresent(slot)
	}
	if it.answers(check, now) {
		return it.value, true
	}
	return "", false
}

func (s *items) set(key, value string, deadline time.Duration) {
	if !s.fits(value) {
		s.delete(key)
		return
	}
	slot, entry := s.newItem(key, value, deadline)
	entry.space = spaceOf(key)
	s.cache.Set(slot, entry)
	s.changes.Note(slot)
}

func (s *items) delete(key string) {
	slot, _ := s.hash(key)
	s.cache.Invalidate(slot)
	s.changes.Note(slot)
}

func (s *items) getOrSet(key, value string, now, deadline time.Duration) string {
	if !s.fits(value) {
		value, _ = s.get(key, now)
		return value
	}
	slot, fresh := s.newItem(key, value, deadline)
	it, _ := s.cache.Compute(slot, func(old item, found bool) (item, otter.ComputeOp) {
		if !found || !old.answers(fresh.check, now) {
			return fresh, otter.WriteOp
		}
		// Compute excludes a concurrent Delete, so this cannot revive the value.
		old.deadline = max(old.deadline, deadline)
		return old, otter.WriteOp
	})
	if it.value == value {
		s.changes.Note(slot) // it may take the place of one that was evicted
	}
	return it.value
}

func (s *items) swap(key, expected, value string, now, deadline time.Duration) {
	slot, fresh := s.newItem(key, value, deadline)
	s.cache.Compute(slot, func(old item, found bool) (item, otter.ComputeOp) {
		if found && old.answers(fresh.check, now) && old.value == expected && s.fits(value) {
			return fresh, otter.WriteOp
		}
		return old, otter.InvalidateOp
	})
	s.changes.Note(slot)
}

// fits leaves room for the allocator's rounding within otter's 32-bit weights.
func (s *items) fits(value string) bool {
	return overhead+int64(len(value)) <= min(s.maxBytes-s.lent.Load(), math.MaxInt32)
}

// newItem copies value, which may be a slice of a much larger string.
func (s *items) newItem(key, value string, deadline time.Duration) (slot uint64, it item) {
	var copied strings.Builder
	copied.Grow(len(value))
	copied.WriteString(value)
	it = item{value: copied.String(), deadline: deadline}
	it.weight = uint32(overhead + copied.Cap()) // what the allocator really gave
	s.used.Add(int64(it.weight))
	slot, it.check = s.hash(key)
	return slot, it
}

// sweep frees what has expired.
func (s *items) sweep() {
	s.cache.CleanUp()
	s.used.Store(int64(s.cache.WeightedSize()))
}
