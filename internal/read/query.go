package read

import (
	"context"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
)

// Query is one read on its way through the cache.
type Query struct {
	Statement *Statement
	Args      []any
	Began     clock.Instant
	// Catalog says what the statement's names mean, and Primary is the pool to fill from.
	Catalog *catalog.Catalog
	Primary gorm.ConnPool
	// TTL is zero for the table's.
	TTL time.Duration
	// Refresh reads the database even if there is an entry.
	Refresh bool
	// Exact keeps the query from sharing entries with others. Read sets it when theirs cannot answer.
	Exact bool
	// FillOnly says that nobody wants a lookup's Result, but only its entries.
	FillOnly bool
	// Describe asks for Outcome.Result.Described.
	Describe bool
	// Depend asks for Outcome.Dependency.
	Depend bool

	Outcome Outcome

	// plan is nil until the query has met a catalog that lets it be cached.
	plan    *plan
	argRoom [4]any
	scratch [64]byte
	keyRoom [64]byte
}

// State is how a read ended.
type State uint8

// The states.
const (
	// Declined leaves the query to the caller, for Reason.
	Declined State = iota
	// Hit has a Result from the store.
	Hit
	// Miss has a Result that came, at least in part, from the database.
	Miss
	// Shared has a Result from another caller's query.
	Shared
	// Uncached has a Result from the database that cannot be stored, for Reason.
	Uncached
	// Failed is a miss that ended in Err.
	Failed
	// StoreDown has the store's Err, under Strict.
	StoreDown
)

// HasResult reports whether the read has rows to deliver.
func (s State) HasResult() bool { return Hit <= s && s <= Uncached }

// Outcome is the end of a read. Its State says which of Reason, Result and Err are set.
type Outcome struct {
	State  State
	Reason *reason.Reason
	Result rowset.Result
	Err    error

	// Cold is set on a miss that found no entry, not even an outdated one.
	Cold   bool
	Filled Filled
	// Dependency is set if it was asked for and no writer was at work. Expiry goes with it.
	Dependency *guard.Dependency
	Expiry     guard.Expiry
}

// Filled is what a read has stored.
type Filled struct {
	Entries, Bytes int
	Took           time.Duration
}

var queries = sync.Pool{New: func() any { return new(Query) }}

// Begin returns a Query that begins now, to be given back with Release.
func Begin(s *Statement, args []any) *Query {
	q := queries.Get().(*Query)
	q.Statement = s
	q.Args = args
	q.Began = clock.Now()
	return q
}

// JoinArgs sets Args to a copy of two lists, which lasts until Release.
func (q *Query) JoinArgs(first, second []any) {
	q.Args = append(append(q.argRoom[:0], first...), second...)
}

// Release gives the Query back, with room for the next one's rows.
func (q *Query) Release() {
	const mostKept = 256
	rows := q.Outcome.Result.Rows
	*q = Query{}
	if cap(rows) <= mostKept {
		clear(rows[:cap(rows)]) // they would keep entries alive
		q.Outcome.Result.Rows = rows[:0]
	}
	queries.Put(q)
}

// Decline leaves the query to its caller.
func (q *Query) Decline(why *reason.Reason) {
	q.Outcome.State = Declined
	q.Outcome.Reason = why
	q.Outcome.Dependency = nil
}

// Layout returns the columns of the table that the Result is from.
func (q *Query) Layout() *rowset.Layout { return &q.plan.table.declared.Layout }

// Report emits the query's hit, miss or bypass, and then its fill. It returns how long the query took.
func (q *Query) Report(ctx context.Context, m *monitor.Monitor) time.Duration {
	tally, e := q.subject()
	e.Duration = clock.Since(q.Began)
	switch out := &q.Outcome; out.State {
	case Hit:
		e.Kind = monitor.Hit
	case Miss, Failed:
		e.Kind = monitor.Miss
		e.Cold = out.Cold
	case Shared:
		e.Kind = monitor.Miss
		e.Reason = monitor.SharedMiss
	case Declined, Uncached, StoreDown:
		e.Kind = monitor.Bypass
		e.Reason = out.Reason.Error()
		m.Advise(q.Statement.Text.Parsed.Shape, tally, out.Reason, q.suggestion)
	}
	m.Emit(ctx, tally, e)
	q.ReportFill(ctx, m)
	return e.Duration
}

// ReportFill emits the query's fill, if it made one.
func (q *Query) ReportFill(ctx context.Context, m *monitor.Monitor) {
	if q.Outcome.Filled.Entries == 0 {
		return
	}
	tally, e := q.subject()
	e.Kind = monitor.Fill
	e.Duration = q.Outcome.Filled.Took
	m.Emit(ctx, tally, e)
}

// subject returns the tally of the query's table, and an event that names the table and the index.
func (q *Query) subject() (*monitor.Tally, monitor.Event) {
	p := q.plan
	if p == nil {
		// A query that bypasses for now still counts for the table that it last read.
		last := q.Statement.bare.last.Load()
		if last == nil || last.plan.table == nil {
			return q.Statement.tally, monitor.Event{Table: q.Statement.tally.Table()}
		}
		p = last.plan
	}
	return p.table.tally, monitor.Event{Table: p.table.rowName, Index: p.indexLabel}
}

func (q *Query) suggestion() string {
	if why := q.Outcome.Reason; why != reason.Undeclared && why != reason.NoIndex {
		return ""
	}
	return declare.Suggest(q.Statement.Text.Parsed.Select, q.Statement.model)
}
