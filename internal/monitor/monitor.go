// Package monitor tells the application what the cache does: it passes events
// on, counts them, follows the queries that bypass, weighs what each table saves
// against what it costs, and logs each problem once.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/store"
)

// Kind is the kind of an [Event].
type Kind string

// The kinds, which the root package documents.
const (
	Hit        Kind = "cache_hit"
	Miss       Kind = "cache_miss"
	Bypass     Kind = "cache_bypass"
	Fill       Kind = "cache_fill"
	Invalidate Kind = "cache_invalidate"
	Error      Kind = "cache_error"
	Mismatch   Kind = "cache_mismatch"
	Load       Kind = "cache_load"
)

// Event is the root package's Event.
type Event struct {
	Kind     Kind
	Table    string
	Index    string
	Reason   string
	Duration time.Duration
	Err      error
	// Cold marks a miss that found no entry for a write to have ended. It is not passed to the application.
	Cold bool
}

// SharedMiss is the Reason of a miss that waited for another caller's query. No other miss has one.
const SharedMiss = "shared: another caller was running the same query"

// Label returns the part of an event's Reason before its colon.
func Label(reason string) string {
	label, _, _ := strings.Cut(reason, ":")
	return label
}

// Monitor serves one cache. It is safe for concurrent use.
type Monitor struct {
	onEvent func(context.Context, Event)
	advisor advisor
	log     logOnce

	offersNearCopies atomic.Bool

	mu      sync.RWMutex
	tallies map[string]*Tally
}

// New returns a Monitor that passes events to onEvent, unless that is nil.
func New(onEvent func(context.Context, Event)) *Monitor {
	return &Monitor{onEvent: onEvent, advisor: newAdvisor(), tallies: map[string]*Tally{}}
}

// Emit counts an event in its table's tally, and passes it on.
func (m *Monitor) Emit(ctx context.Context, t *Tally, e Event) {
	t.add(&e)
	if m.onEvent == nil {
		return
	}
	// A panic between a commit and its invalidation would cost more than an event.
	defer func() {
		if p := recover(); p != nil {
			message := fmt.Sprintf("Config.OnEvent panicked with a %T", p)
			m.Warn(message, message)
		}
	}()
	m.onEvent(ctx, e)
}

// Report emits an event whose tally is not at hand. Its Table is the name in the control table.
func (m *Monitor) Report(ctx context.Context, e Event) {
	e.Table = control.DisplayName(e.Table)
	m.Emit(ctx, m.Tally(e.Table), e)
}

// Failed reports an error that the caller is spared. That of an unsuitable store is logged too.
func (m *Monitor) Failed(ctx context.Context, table string, began clock.Instant, err error) {
	if errors.Is(err, store.ErrUnsuitable) {
		m.Warn("unsuitable store", "nothing is cached in Config.Store: "+strings.TrimPrefix(err.Error(), "kasket: "))
	}
	m.Report(ctx, Event{Kind: Error, Table: table, Duration: clock.Since(began), Err: err})
}

// StoreSkipped logs that the store has failed so often that it is being left alone.
func (m *Monitor) StoreSkipped(cause error) {
	if !errors.Is(cause, store.ErrUnsuitable) {
		m.Warn("store down", fmt.Sprintf("reads go to the database while Config.Store fails, and it is tried again "+
			"each second; check the server and its address: %v", cause))
	}
}

// Misdeclared logs and reports, once, a mistake that db.Use could not see.
func (m *Monitor) Misdeclared(table string, err error) {
	first := m.log.write(err.Error(), err.Error())
	if first {
		m.Failed(context.Background(), table, clock.Now(), fmt.Errorf("kasket: %w", err))
	}
}
