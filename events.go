package kasket

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/computed"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
)

// Event is something that the cache did. It never holds a row's values. More fields may be added.
type Event struct {
	Kind Kind
	// Table is empty if the event is about no one table, and [Computed] for a [Fetch].
	Table string
	// Index lists the columns of the index that a read used, separated by commas.
	Index string
	// Reason is a short label, a colon and an explanation. For a bypass that says what to change.
	Reason string
	// Duration is the time spent in the cache, with the query for a miss.
	Duration time.Duration
	// Err is set for [EventError].
	Err error
}

// Label returns the part of Reason before its colon, which suits a metric: there are few, and they do not change.
func (e Event) Label() string { return reason.Label(e.Reason) }

// Kind is the kind of an [Event]. More may be added.
type Kind string

// Every read gives one hit, miss or bypass.
const (
	// EventHit is a read that did not reach the database.
	EventHit Kind = "cache_hit"
	// EventMiss is a read that reached it, for some or all of its values. Reason
	// is set if it waited for the same query by another caller instead.
	EventMiss Kind = "cache_miss"
	// EventBypass is a read that could not use the cache.
	EventBypass Kind = "cache_bypass"
	// EventFill is the storing of one query's entries.
	EventFill Kind = "cache_fill"
	// EventInvalidate is a write to one table. Reason is set if more than the changed rows expired.
	EventInvalidate Kind = "cache_invalidate"
	// EventError is a failure of the store, of the control table or of a declaration.
	EventError Kind = "cache_error"
	// EventMismatch is an entry that Config.VerifyRate found to differ from the database.
	EventMismatch Kind = "cache_mismatch"
	// EventLoad is the loading of a whole table. Reason is set if it does not fit.
	EventLoad Kind = "cache_load"
)

// Computed stands for the values of [Fetch] wherever a table is named.
const Computed = "(computed)"

const sharedMiss = "shared: another caller was running the same query"

// monitor counts events and passes them on.
type monitor struct {
	onEvent func(context.Context, Event)
	warn    func(message string)
	advisor *advisor

	mu      sync.RWMutex
	tallies map[string]*tally
	// warned holds the mistakes that have been logged.
	warned sync.Map
}

func newMonitor(onEvent func(context.Context, Event)) *monitor {
	return &monitor{onEvent: onEvent, warn: func(string) {}, advisor: newAdvisor(), tallies: map[string]*tally{}}
}

func (m *monitor) emit(ctx context.Context, t *tally, e Event) {
	t.add(&e)
	if m.onEvent == nil {
		return
	}
	// A panic between a commit and its invalidation would cost more than an event.
	defer func() {
		if p := recover(); p != nil {
			m.warnOnce(fmt.Sprintf("Config.OnEvent panicked with a %T", p))
		}
	}()
	m.onEvent(ctx, e)
}

// report emits an event whose tally is not at hand.
func (m *monitor) report(ctx context.Context, e Event) {
	t := m.tally(e.Table)
	e.Table = computed.DisplayName(e.Table)
	m.emit(ctx, t, e)
}

func (m *monitor) read(ctx context.Context, r *read) {
	t := r.plan.tally
	e := Event{Kind: EventHit, Table: t.table, Duration: clock.Now().Sub(r.request.Began)}
	if r.plan.Plan != nil {
		e.Table, e.Index = r.plan.Table.RowName, r.plan.Index
	}
	switch r.Verdict {
	case query.Miss:
		e.Kind = EventMiss
	case query.Shared:
		e.Kind, e.Reason = EventMiss, sharedMiss
	case query.Bypass:
		e.Kind, e.Reason = EventBypass, r.Reason
		m.advisor.count(r)
	}
	m.emit(ctx, t, e)
	m.filled(ctx, r.plan, &r.Outcome)
}

func (m *monitor) filled(ctx context.Context, p *readPlan, out *query.Outcome) {
	if out.Filled > 0 {
		m.emit(ctx, p.tally, Event{Kind: EventFill, Table: p.Table.RowName, Index: p.Index, Duration: out.FillTook})
	}
}

func (m *monitor) invalidated(ctx context.Context, table, extent string, took time.Duration) {
	m.report(ctx, Event{Kind: EventInvalidate, Table: table, Reason: extent, Duration: took})
}

func (m *monitor) failed(ctx context.Context, table string, began clock.Instant, err error) {
	m.report(ctx, Event{Kind: EventError, Table: table, Duration: clock.Now().Sub(began), Err: err})
}

// misdeclared reports a mistake that db.Use could not see, and logs it too, since nothing returns it.
func (m *monitor) misdeclared(table string, err error) {
	if m.warnOnce(err.Error()) {
		m.failed(context.Background(), table, clock.Now(), fmt.Errorf("kasket: %w", err))
	}
}

func (m *monitor) warnOnce(message string) (first bool) {
	_, again := m.warned.LoadOrStore(message, true)
	if !again {
		m.warn(message)
	}
	return !again
}
