package memstore

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"
)

// fences are kept apart from otter, so that no pressure can evict one.
type fences struct {
	seed   maphash.Seed
	shards [64]fenceShard
}

type fenceShard struct {
	mu    sync.Mutex
	byKey map[string]*fence
}

type fence struct{ holds []hold }

type hold struct {
	writer   string
	deadline time.Duration
}

func newFences() *fences { return &fences{seed: maphash.MakeSeed()} }

// lock returns key's shard, locked.
func (f *fences) lock(key string) *fenceShard {
	s := &f.shards[maphash.String(f.seed, key)%uint64(len(f.shards))]
	s.mu.Lock()
	return s
}

func (f *fences) hold(key, writer string, deadline time.Duration) {
	s := f.lock(key)
	defer s.mu.Unlock()
	fc := s.byKey[key]
	if fc == nil {
		if s.byKey == nil {
			s.byKey = make(map[string]*fence)
		}
		fc = new(fence)
		s.byKey[strings.Clone(key)] = fc
	}
	for i := range fc.holds {
		if h := &fc.holds[i]; h.writer == writer {
			h.deadline = max(h.deadline, deadline)
			return
		}
	}
	fc.holds = append(fc.holds, hold{strings.Clone(writer), deadline})
}

func (f *fences) held(key string, now time.Duration) bool {
	s := f.lock(key)
	defer s.mu.Unlock()
	fc := s.byKey[key]
	return fc != nil && slices.ContainsFunc(fc.holds, func(h hold) bool { return now <= h.deadline })
}

func (f *fences) release(key, writer string) {
	s := f.lock(key)
	defer s.mu.Unlock()
	s.drop(key, func(h hold) bool { return h.writer == writer })
}

// sweep forgets the holds that have lapsed.
func (f *fences) sweep(now time.Duration) {
	for i := range f.shards {
		s := &f.shards[i]
		s.mu.Lock()
		for key := range s.byKey {
			s.drop(key, func(h hold) bool { return h.deadline < now })
		}
		if len(s.byKey) == 0 {
			s.byKey = nil // a map never shrinks after a bulk write
		}
		s.mu.Unlock()
	}
}

// drop removes the holds that match, and the fence with its last hold.
func (s *fenceShard) drop(key string, match func(hold) bool) {
	if fc := s.byKey[key]; fc != nil {
		if fc.holds = slices.DeleteFunc(fc.holds, match); len(fc.holds) == 0 {
			delete(s.byKey, key)
		}
	}
}
