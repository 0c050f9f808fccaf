package source

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// maxTemporary bounds the names of temporary tables that hide no real one.
const maxTemporary = 1000

// sessions tracks the ways in which the pool's connections stop being alike.
type sessions struct {
	sessionMu sync.RWMutex
	baseline  catalog.Session
	// changed holds the server's ids of the connections whose settings differ.
	changed   map[string]bool
	diverged  atomic.Bool
	temporary map[string]bool
	// hides is set once a temporary table has a real table's name.
	hides atomic.Bool
}

// Diverged reports whether a query's meaning may depend on which connection runs it.
func (s *Source) Diverged() bool { return s.diverged.Load() }

// KeepSequential stops background work while the pool has one connection, for
// a program that relies on getting the same one each time.
func (s *Source) KeepSequential() { s.reliesOnConnection.Store(true) }

// CheckSession notes whether a connection's settings differ from the pool's.
func (s *Source) CheckSession(ctx context.Context, conn catalog.Querier) {
	session, id, err := catalog.ReadSession(ctx, conn, s.Server)
	if err != nil {
		return // The statement failed too, or the connection is gone.
	}
	s.sessionMu.Lock()
	defer s.sessionMu.Unlock()
	if session.Instance = s.baseline.Instance; session == s.baseline {
		delete(s.changed, id)
	} else {
		if s.changed == nil {
			s.changed = map[string]bool{}
		}
		s.changed[id] = true
		s.KeepSequential()
	}
	if !s.Diverged() || len(s.changed) > 0 {
		s.diverged.Store(len(s.changed) > 0)
		return
	}
	// The catalog may have been read under the other settings.
	s.CatalogChanged(true)
	s.diverged.Store(false)
}

// rebase follows settings that changed for all connections, as when a schema on the path is created.
func (s *Source) rebase(session catalog.Session) {
	s.sessionMu.Lock()
	defer s.sessionMu.Unlock()
	if len(s.changed) == 0 {
		s.baseline = session
	}
}

// NoteTemporary remembers a temporary table, which only some connection has.
func (s *Source) NoteTemporary(name sqltext.Name) {
	s.KeepSequential()
	cat, hides := s.Catalog(), false
	for _, schema := range cat.Schemas() {
		hides = hides || cat.Knows(schema, name.Table)
	}
	s.sessionMu.Lock()
	defer s.sessionMu.Unlock()
	if s.temporary == nil {
		s.temporary = map[string]bool{}
	}
	if hides || len(s.temporary) < maxTemporary {
		s.temporary[sqltext.Lower(name.Table)] = true
	}
	if hides {
		s.hides.Store(true)
	}
}

// IsTemporary reports whether name may mean a temporary table.
func (s *Source) IsTemporary(name sqltext.Name) bool {
	s.sessionMu.RLock()
	defer s.sessionMu.RUnlock()
	return s.temporary[sqltext.Lower(name.Table)]
}

// IsHidden reports whether a temporary table may stand in for a real one.
func (s *Source) IsHidden(name sqltext.Name) bool { return s.hides.Load() && s.IsTemporary(name) }
