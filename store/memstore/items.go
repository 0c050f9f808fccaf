package memstore

import (
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// overhead is the heap that a key takes besides its own bytes and its value's:
// otter's node, and its share of the hash table and the frequency sketch.
const overhead = 176

// item is a token or an entry.
type item struct {
	value    string
	deadline time.Duration
	weight   uint32
}

// items holds everything that may be evicted.
type items struct {
	cache    *otter.Cache[string, item]
	maxBytes int64
	removals removals
	// used is at least the bytes in use. The sweep corrects it.
	used atomic.Int64
}

func newItems(maxBytes int64, clock *clock) *items {
	s := &items{maxBytes: maxBytes}
	s.cache = otter.Must(&otter.Options[string, item]{
		MaximumWeight: uint64(maxBytes),
		Weigher:       func(_ string, it item) uint32 { return it.weight },
		Clock:         clock,
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[string, item]) time.Duration {
			return max(e.Value.deadline-time.Duration(e.SnapshotAtNano), 1)
		}),
		// Whoever fills otter's buffers drains them, unless someone else is at it.
		// That is cheaper than starting a goroutine, and leaves none behind.
		Executor: func(fn func()) { fn() },
		OnAtomicDeletion: func(e otter.DeletionEvent[string, item]) {
			switch {
			case e.Value.deadline <= clock.now():
				s.removals.add(e.Key, count{expirations: 1})
			case e.Cause == otter.CauseOverflow:
				s.removals.add(e.Key, count{evictions: 1})
			}
		},
	})
	return s
}

func (s *items) get(key string, now time.Duration) (string, bool) {
	var it item
	// Noting a read costs a third of it, and matters only when eviction is near.
	if s.used.Load() < s.maxBytes/2 {
		entry, _ := s.cache.GetEntryQuietly(key)
		it = entry.Value
	} else {
		it, _ = s.cache.GetIfPresent(key)
	}
	if now < it.deadline {
		return it.value, true
	}
	return "", false
}

func (s *items) set(key, value string, deadline time.Duration) {
	if !s.fits(key, value) {
		s.cache.Invalidate(key)
		return
	}
	s.cache.Set(s.newItem(key, value, deadline))
}

func (s *items) getOrSet(key, value string, now, deadline time.Duration) string {
	if !s.fits(key, value) {
		value, _ = s.get(key, now)
		return value
	}
	key, fresh := s.newItem(key, value, deadline)
	it, _ := s.cache.Compute(key, func(old item, found bool) (item, otter.ComputeOp) {
		if !found || old.deadline <= now {
			return fresh, otter.WriteOp
		}
		// Compute excludes a concurrent Delete, so this cannot revive the value.
		old.deadline = max(old.deadline, deadline)
		return old, otter.WriteOp
	})
	return it.value
}

// fits leaves room for the allocator's rounding within otter's 32-bit weights.
func (s *items) fits(key, value string) bool {
	return overhead+int64(len(key))+int64(len(value)) <= min(s.maxBytes, math.MaxInt32)
}

// newItem copies key and value, which may be slices of much larger strings.
func (s *items) newItem(key, value string, deadline time.Duration) (string, item) {
	key, keySize := clone(key)
	value, valueSize := clone(value)
	weight := uint32(overhead + keySize + valueSize)
	s.used.Add(int64(weight))
	return key, item{value: value, deadline: deadline, weight: weight}
}

// clone copies s, and tells how many bytes the allocator really gave the copy.
func clone(s string) (string, int) {
	var b strings.Builder
	b.Grow(len(s))
	b.WriteString(s)
	return b.String(), b.Cap()
}

// sweep frees what has expired.
func (s *items) sweep() {
	s.cache.CleanUp()
	s.used.Store(int64(s.cache.WeightedSize()))
}
