// Package tasks owns a cache's goroutines, so that none outlives Close.
package tasks

import (
	"context"
	"sync"
	"time"
)

// Group is a set of goroutines that end together.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.Mutex
	running sync.WaitGroup
	timers  []*time.Timer
}

// New returns an empty Group.
func New() *Group {
	g := new(Group)
	g.ctx, g.cancel = context.WithCancel(context.WithValue(context.Background(), backgroundKey{}, true))
	return g
}

type backgroundKey struct{}

// IsBackground reports whether ctx is that of a task, rather than one of the application's.
func IsBackground(ctx context.Context) bool { return ctx.Value(backgroundKey{}) != nil }

// Go runs task until it returns, which it must when its context ends. After
// Close it runs nothing and returns false.
func (g *Group) Go(task func(context.Context)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(func() { task(g.ctx) })
	return true
}

// After runs task once d has passed, unless the group is closed by then. Meanwhile it has no goroutine.
func (g *Group) After(d time.Duration, task func(context.Context)) {
	timer := time.AfterFunc(d, func() { g.Go(task) })
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timers = append(g.timers, timer)
}

// Close ends the tasks and waits for them.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel()
	for _, timer := range g.timers {
		timer.Stop()
	}
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Mutex is a lock that a caller can stop waiting for.
type Mutex chan struct{}

// NewMutex returns an unlocked Mutex.
func NewMutex() Mutex { return make(Mutex, 1) }

// Lock takes the lock, unless ctx ends first.
func (m Mutex) Lock(ctx context.Context) error {
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Unlock gives the lock back.
func (m Mutex) Unlock() { <-m }
