// Package memstore is kasket's in-process store, bounded in bytes.
package memstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/store"
)

const defaultMaxBytes = 256 << 20

var errClosed = errors.New("memstore: store is closed")

// Options configures a [Store]. The zero value is ready to use.
type Options struct {
	// MaxBytes bounds the live heap that tokens, entries and decoded rows take,
	// bookkeeping included. Fences, which are few and brief, come on top. Zero
	// or less means 256 MiB.
	MaxBytes int64
}

// Store is a [store.Store] private to its process. When full it evicts the
// tokens and entries that are used least, and never a fence.
type Store struct {
	id     string
	clock  *clock
	items  *items
	fences *fences

	closed atomic.Bool

	sweepMu    sync.Mutex
	sweepTimer *time.Timer
}

var (
	_ store.Store          = (*Store)(nil)
	_ store.Inspector      = (*Store)(nil)
	_ store.Describer      = (*Store)(nil)
	_ store.RemovalCounter = (*Store)(nil)
)

// New returns an empty store with an ID of its own. The store owns no goroutine
// while idle, and one that is dropped without Close is collected.
func New(opts Options) *Store {
	if opts.MaxBytes <= 0 {
		opts.MaxBytes = defaultMaxBytes
	}
	clock := &clock{start: time.Now()}
	s := &Store{
		id:     "mem:" + rand.Text(),
		clock:  clock,
		items:  newItems(opts.MaxBytes, clock),
		fences: newFences(),
	}
	s.startSweeping()
	return s
}

// Do implements [store.Store]. It never waits, so it ignores the context.
func (s *Store) Do(_ context.Context, ops []store.Op) (string, error) {
	if s.closed.Load() {
		return "", errClosed
	}
	now := s.clock.now()
	for i := range ops {
		switch op := &ops[i]; op.Kind {
		case store.Get:
			op.Value, op.Found = s.items.get(op.Key, now)
		case store.Set:
			s.items.set(op.Key, op.Value, after(now, op.TTL))
		case store.GetOrSet:
			op.Value = s.items.getOrSet(op.Key, op.Value, now, after(now, op.TTL))
		case store.Delete:
			s.items.delete(op.Key)
		case store.Hold:
			// A long batch must not eat into the hold.
			s.fences.hold(op.Key, op.Value, after(s.clock.now(), op.TTL))
		case store.Held:
			op.Found = s.fences.held(op.Key, op.Value, now)
		case store.Release:
			s.fences.release(op.Key, op.Value)
		case store.Swap:
			s.items.swap(op.Key, op.Old, op.Value, now, after(now, op.TTL))
		default:
			return "", fmt.Errorf("memstore: unknown operation %d", op.Kind)
		}
	}
	return s.id, nil
}

// Traits implements [store.Describer].
func (*Store) Traits() store.Traits { return store.Traits{InProcess: true, Swaps: true} }

// Nodes implements [store.Inspector]. There is one node, "in-process".
func (s *Store) Nodes(context.Context) []store.Node {
	removed := s.items.removals.total()
	node := store.Node{
		Address:     "in-process",
		Bytes:       int64(s.items.cache.WeightedSize()),
		MaxBytes:    s.items.maxBytes,
		Evictions:   removed.evictions,
		Expirations: removed.expirations,
	}
	if s.closed.Load() {
		node.Err = errClosed
	}
	return []store.Node{node}
}

// Removed implements [store.RemovalCounter]. Tokens are not counted.
func (s *Store) Removed(space string) (evictions, expirations int64) {
	removed := s.items.removals.of(idOf(space))
	return removed.evictions, removed.expirations
}

// Close drops the store's contents. Later calls of Do fail. It may be called again.
func (s *Store) Close() error {
	s.closed.Store(true)
	s.stopSweeping()
	s.items.cache.InvalidateAll()
	s.items.changes.NoteAll()
	return nil
}
