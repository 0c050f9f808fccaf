package memstore

import (
	"hash/maphash"
	"slices"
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
	byKey map[string][]hold
}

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
	if s.byKey == nil {
		s.byKey = map[string][]hold{}
	}
	holds := s.byKey[key]
	if i := slices.IndexFunc(holds, func(h hold) bool { return h.writer == writer }); i >= 0 {
		holds[i].deadline = max(holds[i].deadline, deadline)
	} else {
		s.byKey[key] = append(holds, hold{writer, deadline})
	}
}

func (f *fences) held(key, except string, now time.Duration) bool {
	s := f.lock(key)
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.byKey[key], func(h hold) bool { return now <= h.deadline && h.writer != except })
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
	if holds := slices.DeleteFunc(s.byKey[key], match); len(holds) > 0 {
		s.byKey[key] = holds
	} else {
		delete(s.byKey, key)
	}
}
