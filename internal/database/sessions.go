package database

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// maxTemporary bounds the names of temporary tables that hide no real one.
const maxTemporary = 1000

// Sessions tracks the ways in which the pool's connections stop being alike.
type Sessions struct {
	server sqltext.Server
	setup  gormx.Setup
	// diverged is set while odd has any.
	diverged atomic.Bool
	// hides is set once a temporary table has had a real table's name.
	hides atomic.Bool
	// HasTrigger is set once some connection has had a trigger of its own, which no catalog shows.
	HasTrigger atomic.Bool

	mu    sync.RWMutex
	usual catalog.Session
	// odd holds the server's ids of the connections whose settings are not the usual ones.
	odd       map[string]bool
	temporary map[string]bool
}

// Diverged reports whether a query's meaning may depend on which connection runs it.
func (s *Sessions) Diverged() bool { return s.diverged.Load() }

// MayDiffer reports whether a connection from the pool may have other settings than the catalog's.
func (s *Sessions) MayDiffer() bool { return s.setup != gormx.Alike || s.Diverged() }

func (s *Sessions) check(ctx context.Context, conn catalog.Querier) {
	session, id, err := catalog.ReadSession(ctx, conn, s.server)
	if err != nil {
		return // The connection is gone, and its settings with it.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	session.Instance = s.usual.Instance
	if s.setup != gormx.Alike {
		session.Path = s.usual.Path // the driver sets it again for the next caller
	}
	if session == s.usual {
		delete(s.odd, id)
	} else {
		s.odd[id] = true
	}
	s.diverged.Store(len(s.odd) > 0)
}

// unknownConnection stands for one that a wrapper of the pool has picked. It is never known to have closed.
const unknownConnection = ""

// CheckSession notes whether a statement has left the usual settings on conn, before that goes back to the pool.
func (d *Database) CheckSession(ctx context.Context, conn gorm.ConnPool) {
	s := &d.Sessions
	s.check(ctx, conn)
	if _, isPinned := conn.(*sql.Conn); !isPinned && d.Conns.db.Stats().OpenConnections > 1 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.odd[unknownConnection] = true
		s.diverged.Store(true)
	}
}

// forgetClosed forgets the odd connections that the pool has closed since.
func (s *Sessions) forgetClosed(ctx context.Context, conn catalog.Querier) error {
	if !s.Diverged() {
		return nil
	}
	s.mu.RLock()
	ids := slices.Collect(maps.Keys(s.odd))
	s.mu.RUnlock()
	live, err := catalog.LiveConnections(ctx, conn, s.server, ids)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		if id != unknownConnection && !slices.Contains(live, id) {
			delete(s.odd, id)
		}
	}
	s.diverged.Store(len(s.odd) > 0)
	return nil
}

// rebase follows settings that changed for all connections, as when a schema on the path is created.
func (s *Sessions) rebase(session catalog.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.usual = session
}

// NoteTemporary remembers a temporary table, which only some connection has.
func (s *Sessions) NoteTemporary(cat *catalog.Catalog, name sqltext.Name) {
	hides := slices.ContainsFunc(cat.Schemas(), func(schema string) bool { return cat.Knows(schema, name.Table) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if hides || len(s.temporary) < maxTemporary {
		s.temporary[sqltext.Lower(name.Table)] = true
	}
	if hides {
		s.hides.Store(true)
	}
}

// IsTemporary reports whether name may mean a temporary table.
func (s *Sessions) IsTemporary(name sqltext.Name) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.temporary[sqltext.Lower(name.Table)]
}

// IsHidden reports whether a temporary table may stand in for a real one.
func (s *Sessions) IsHidden(name sqltext.Name) bool { return s.hides.Load() && s.IsTemporary(name) }
