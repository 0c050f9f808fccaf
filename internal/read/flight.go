package read

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/guard"
)

// Flights lets concurrent callers share one load. Unlike singleflight, the load
// runs on its caller's goroutine and context, and only its success is shared:
// if the leader fails, panics or is cancelled, the others load for themselves.
type Flights[T any] struct {
	mu     sync.Mutex
	flying map[guard.Digest]*flight[T]
	landed [256]atomic.Int64
}

// Load is what callers share.
type Load[T any] func() ([]T, error)

type flight[T any] struct {
	done   chan struct{}
	bodies []T
	ok     bool
}

// Do returns the result of load, or of a load with the same key that is under way.
func (fs *Flights[T]) Do(ctx context.Context, key guard.Digest, load Load[T]) ([]T, error) {
	fs.mu.Lock()
	f, following := fs.flying[key]
	if !following {
		if fs.flying == nil {
			fs.flying = map[guard.Digest]*flight[T]{}
		}
		f = &flight[T]{done: make(chan struct{})}
		fs.flying[key] = f
	}
	fs.mu.Unlock()

	if following {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-f.done:
		}
		if f.ok {
			return f.bodies, nil
		}
		return load()
	}
	defer func() {
		fs.landed[key[0]].Store(int64(clock.Now()))
		fs.mu.Lock()
		delete(fs.flying, key)
		fs.mu.Unlock()
		close(f.done)
	}()
	bodies, err := load()
	f.bodies, f.ok = bodies, err == nil
	return bodies, err
}

// LandedSince reports whether a load of key may have ended since the given time.
func (fs *Flights[T]) LandedSince(key guard.Digest, since clock.Instant) bool {
	return fs.landed[key[0]].Load() >= int64(since)
}
