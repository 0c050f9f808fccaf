package memstore

import (
	"time"
	"weak"
)

const sweepInterval = time.Second

// startSweeping uses a timer, so that no goroutine waits between sweeps. The
// timer does not keep the store alive: one that nobody closes is collected, and
// its sweeps end.
func (s *Store) startSweeping() {
	ref := weak.Make(s)
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	s.sweepTimer = time.AfterFunc(sweepInterval, func() {
		if alive := ref.Value(); alive != nil {
			alive.sweep()
		}
	})
}

// sweep frees what has expired. Reads check deadlines themselves, so a late
// sweep costs only memory.
func (s *Store) sweep() {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	if s.closed.Load() {
		return
	}
	now := s.clock.advance()
	s.fences.sweep(now)
	s.items.sweep()
	s.sweepTimer.Reset(sweepInterval)
}

// stopSweeping waits for a sweep that is under way.
func (s *Store) stopSweeping() {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	s.sweepTimer.Stop()
}
