package kasket

import (
	"context"
	"time"

	"github.com/kasket-go/kasket/internal/monitor"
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
func (e Event) Label() string { return monitor.Label(e.Reason) }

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

// newMonitor returns a monitor that passes its events to onEvent, unless that is nil.
func newMonitor(onEvent func(context.Context, Event)) *monitor.Monitor {
	if onEvent == nil {
		return monitor.New(nil)
	}
	return monitor.New(func(ctx context.Context, e monitor.Event) {
		onEvent(ctx, Event{
			Kind: Kind(e.Kind), Table: e.Table, Index: e.Index, Reason: e.Reason, Duration: e.Duration, Err: e.Err,
		})
	})
}
