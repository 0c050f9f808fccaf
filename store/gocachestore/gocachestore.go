// Package gocachestore keeps kasket's cache in a store of eko/gocache v4,
// without importing it:
//
//	kasket.Config{Store: gocachestore.New(s, store.WithExpiration)}
//
// Prefer redisstore, memcachestore or memstore where they fit. gocache has no
// batches, so each key costs a round trip, and no compare-and-swap, so a written
// row stays uncached until its fence lapses, about 12 seconds later.
//
// A store that drops, delays or chains writes is refused; see [Store.Check].
// These faults cannot be detected, and can each serve a stale row:
//
//   - A rollback that keeps the store's id, which is a key like any other: a
//     failover to a replica, or a restart from a snapshot.
//   - A client that sends a write twice. For go-redis, set MaxRetries to -1.
//   - A client that reads from replicas or moves keys off a dead server, or
//     processes whose clients have different lists of servers.
//   - Machines whose clocks differ by more than a minute.
//
// Give bigcache a LifeWindow as long as kasket's TTL. It ends every key, fences
// and the id too, and a new id empties the cache.
package gocachestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/fanout"
)

const (
	// maxCalls bounds the goroutines that a frozen backend can pile up.
	maxCalls = 256
	// closeTimeout is how long Close waits for a backend that ignores contexts.
	closeTimeout = 10 * time.Second
)

var errClosed = errors.New("closed")

// Backend is the part of gocache's stores and caches that is used. V is any,
// []byte or string, and O is gocache's store.Option.
type Backend[V, O any] interface {
	Get(ctx context.Context, key any) (V, error)
	Set(ctx context.Context, key any, value V, options ...O) error
	Delete(ctx context.Context, key any) error
}

// Store is a [store.Store] on a [Backend].
type Store struct {
	backend backend
	// origin and started let this store time its own fences on the monotonic clock.
	origin  string
	started time.Time
	lastID  atomic.Pointer[string]

	mu    sync.Mutex
	trial *trial // nil until one is started, and after one that settled nothing

	calls chan struct{} // one for each goroutine in the backend
	life  context.Context
	stop  context.CancelFunc
	close func() error
}

var (
	_ store.Store     = (*Store)(nil)
	_ store.Checker   = (*Store)(nil)
	_ store.Describer = (*Store)(nil)
)

// New adapts a gocache store or cache. withExpiration is gocache's
// store.WithExpiration, and options are added to every write: Ristretto needs
// store.WithSynchronousSet(). The backend stays the caller's to close.
func New[V, O any](b Backend[V, O], withExpiration func(time.Duration) O, options ...O) *Store {
	s := &Store{origin: rand.Text(), started: time.Now(), calls: make(chan struct{}, maxCalls)}
	s.life, s.stop = context.WithCancel(context.Background())
	s.close = sync.OnceValue(s.drain)
	s.backend = adapter[V, O]{b, withExpiration, slices.Clone(options)}
	return s
}

// Traits implements [store.Describer]. Any backend counts as remote, since gocache does not tell.
func (*Store) Traits() store.Traits { return store.Traits{HoldsLapse: true} }

// Do implements [store.Store]. It fails if [Store.Check] refuses the backend,
// or has not been able to reach it yet.
func (s *Store) Do(ctx context.Context, ops []store.Op) (string, error) {
	id, err := s.do(ctx, ops)
	if err != nil {
		return "", fmt.Errorf("gocachestore: %w", err)
	}
	return id, nil
}

func (s *Store) do(ctx context.Context, ops []store.Op) (string, error) {
	if err := s.verdict(ctx); err != nil {
		return "", err
	}
	// Most backends ignore ctx, so the batch may outlive this call. It gets a copy.
	own := slices.Clone(ops)
	var id string
	done := make(chan error, 1)
	err := s.spawn(ctx, func() {
		var err error
		id, err = s.run(ctx, own)
		done <- err
	})
	if err != nil {
		return "", err
	}
	select {
	case err := <-done:
		copy(ops, own)
		return id, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (s *Store) run(ctx context.Context, ops []store.Op) (string, error) {
	before := s.lastID.Load()
	batch := make([]*store.Op, len(ops))
	for i := range ops {
		batch[i] = &ops[i]
	}
	err := fanout.Each(fanout.Split(batch), func(ops []*store.Op) error {
		for _, op := range ops {
			if err := s.apply(ctx, op); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return s.identify(ctx, before)
}

// spawn runs f in a goroutine that Close waits for.
func (s *Store) spawn(ctx context.Context, f func()) error {
	if s.life.Err() != nil {
		return errClosed
	}
	select {
	case s.calls <- struct{}{}:
	case <-s.life.Done():
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	go func() {
		defer func() { <-s.calls }()
		f()
	}()
	return nil
}

// Close waits for calls that are still in the backend, which it leaves open.
// It may be called again.
func (s *Store) Close() error { return s.close() }

func (s *Store) drain() error {
	s.stop()
	timeout := time.After(closeTimeout)
	for range maxCalls {
		select {
		case s.calls <- struct{}{}:
		case <-timeout:
			return errors.New("gocachestore: a call to the backend has not returned")
		}
	}
	return nil
}
