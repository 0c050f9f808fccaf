package apptest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
)

// Do is the method of a store.
type Do func(ctx context.Context, ops []store.Op) (string, error)

// Store wraps a store, so that a test can watch, delay and break its calls.
// To kasket it is a remote one.
type Store struct {
	store.Store
	around atomic.Pointer[func(context.Context, []store.Op, Do) (string, error)]
}

// NewStore returns a Store over a new in-process store, which closes when the test ends.
func NewStore(t testing.TB) *Store {
	s := memstore.New(memstore.Options{})
	t.Cleanup(func() { _ = s.Close() })
	return &Store{Store: s}
}

// Another returns a second way to the same data, as another process would have.
func (s *Store) Another() *Store { return &Store{Store: s.Store} }

// Around has each call go through hook, which may call next. Nil removes it.
func (s *Store) Around(hook func(ctx context.Context, ops []store.Op, next Do) (string, error)) {
	s.around.Store(&hook)
}

// Traits implements store.Describer.
func (s *Store) Traits() store.Traits {
	traits := store.TraitsOf(s.Store)
	traits.InProcess = false
	return traits
}

// Do implements store.Store.
func (s *Store) Do(ctx context.Context, ops []store.Op) (string, error) {
	if hook := s.around.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx, ops, s.Store.Do)
	}
	return s.Store.Do(ctx, ops)
}

// Has reports whether a batch has an operation of the given kind.
func Has(ops []store.Op, kind store.Kind) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return op.Kind == kind })
}

// Gate stops the first goroutine that comes to it, until the test lets it go.
type Gate struct {
	arrived, open chan struct{}
	taken         atomic.Bool
	opening       sync.Once
}

// NewGate returns a closed Gate, which opens when the test ends at the latest.
func NewGate(t testing.TB) *Gate {
	g := &Gate{arrived: make(chan struct{}), open: make(chan struct{})}
	t.Cleanup(g.Open)
	return g
}

// Pass blocks its first caller until Open, and reports whether it did.
func (g *Gate) Pass() (first bool) {
	if first = !g.taken.Swap(true); first {
		close(g.arrived)
		<-g.open
	}
	return first
}

// Await blocks until a goroutine is stopped at the gate.
func (g *Gate) Await() { <-g.arrived }

// Open lets the goroutine go on.
func (g *Gate) Open() { g.opening.Do(func() { close(g.open) }) }

// Go runs f in a goroutine, and returns a function that waits for its result.
func Go[T any](f func() T) (wait func() T) {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return sync.OnceValue(func() T { return <-result })
}
