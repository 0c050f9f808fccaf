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

const (
	defaultMaxBytes = 256 << 20
	sweepInterval   = time.Second
)

var errClosed = errors.New("memstore: store is closed")

// Options configures a [Store]. The zero value is ready to use.
type Options struct {
	// MaxBytes bounds the live heap that tokens and entries take, bookkeeping
	// included. Fences, which are few and brief, come on top. Zero or less
	// means 256 MiB.
	MaxBytes int64
}

// Store is a [store.Store] private to its process. When full it evicts the
// tokens and entries that are used least, and never a fence.
type Store struct {
	id     string
	clock  *clock
	items  *items
	fences *fences

	closed  atomic.Bool
	stop    chan struct{}
	sweeper sync.WaitGroup
}

var (
	_ store.Store     = (*Store)(nil)
	_ store.Inspector = (*Store)(nil)
)

// New returns an empty store with an ID of its own. It must be closed.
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
		stop:   make(chan struct{}),
	}
	s.sweeper.Go(s.sweep)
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
			op.Found = s.fences.held(op.Key, now)
		case store.Release:
			s.fences.release(op.Key, op.Value)
		default:
			return "", fmt.Errorf("memstore: unknown operation %d", op.Kind)
		}
	}
	return s.id, nil
}

// Nodes implements [store.Inspector]. There is one node, "in-process".
func (s *Store) Nodes(context.Context) []store.Node {
	node := store.Node{
		Address:  "in-process",
		Bytes:    int64(s.items.cache.WeightedSize()),
		MaxBytes: s.items.maxBytes,
	}
	node.Evictions, node.Expirations = s.items.removals.ofAllKeys()
	if s.closed.Load() {
		node.Err = errClosed
	}
	return []store.Node{node}
}

// Removed counts the entries of one table that were evicted or have expired.
// tagPrefix is the tag of the table's keys without its last character, which
// names the shard. Tokens are not counted.
func (s *Store) Removed(tagPrefix string) (evictions, expirations int64) {
	return s.items.removals.ofTable(tagPrefix)
}

// Close drops the store's contents and stops its goroutine. Later calls of Do
// fail, and later calls of Close do nothing.
func (s *Store) Close() error {
	if s.closed.CompareAndSwap(false, true) {
		close(s.stop)
		s.sweeper.Wait()
		s.items.cache.StopAllGoroutines()
		s.items.cache.InvalidateAll()
	}
	return nil
}

// sweep frees what has expired. Reads check deadlines themselves, so a late
// sweep costs only memory.
func (s *Store) sweep() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			s.fences.sweep(s.clock.advance())
			s.items.sweep()
		}
	}
}

// Traits implements [store.Describer].
func (*Store) Traits() store.Traits { return store.Traits{InProcess: true} }
