package database

import (
	"context"
	"slices"
	"sync"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// mostMet bounds the names that are remembered. Any further one is taken for the server's own.
const mostMet = 10_000

// met holds the names of functions that the catalog has been checked for.
type met struct {
	mu    sync.RWMutex
	names map[string]bool
}

func (m *met) has(name string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.names[name] || len(m.names) >= mostMet
}

func (m *met) add(names []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.names == nil {
		m.names = map[string]bool{}
	}
	for _, name := range names {
		m.names[name] = true
	}
}

// MeetCalls checks the catalog when a function is first called that it does not have: another
// tool may just have created it. It reports whether it has checked.
func (d *Database) MeetCalls(ctx context.Context, caller Caller, calls []string) bool {
	cat := d.Catalogs.Latest()
	isNew := func(name string) bool { return !cat.HasFunction(name) && !d.met.has(name) }
	if cat.Dialect.Server == sqltext.SQLite || !slices.ContainsFunc(calls, isNew) {
		return false
	}
	d.met.add(calls)
	return d.Catalogs.Check(ctx, caller)
}
