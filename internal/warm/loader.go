package warm

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	defaultChunkSize = 1000
	// entryOverhead is about what a store spends on an entry and its token, beyond the rows.
	entryOverhead = 450
	// retryInterval spaces out attempts on a table that cannot be loaded yet, and failedInterval those after an error.
	retryInterval, failedInterval = control.ViewTTL / 4, 10 * time.Second
	// reloadPatience is how long Reload waits for a table to open.
	reloadPatience = 30 * time.Second
)

// State is how far a whole table is loaded.
type State int32

// The states.
const (
	Loading State = iota
	Loaded
	TooBig
)

func (s State) String() string { return [...]string{"loading", "loaded", "too big"}[s] }

var errTooBig = errors.New("too big: the table would take over half of the store, so it is cached on demand; " +
	"give the store more memory")

// Host is what a [Loader] needs of the cache.
type Host struct {
	Config *read.Config
	// Locate returns the Warmer of the database that has a declared table, or why there is none for now.
	Locate func(ctx context.Context, d *declare.Declared) (*Warmer, *reason.Reason)
	// Capacity returns the size of a store in bytes, or zero if that is unknown.
	Capacity func(ctx context.Context, client *guard.Client) int64
	// Interval returns the time between loads of entries with this TTL. The lead may be zero.
	Interval func(ttl, lead time.Duration) time.Duration
}

// Loader keeps one whole table loaded.
type Loader struct {
	Declared *declare.Declared

	host  Host
	state atomic.Int32

	busy tasks.Mutex
	// epoch is the one that was loaded, and due when to load again regardless.
	epoch int64
	due   time.Time
}

// NewLoader returns the Loader of a declaration.
func NewLoader(host Host, d *declare.Declared) *Loader {
	return &Loader{Declared: d, host: host, busy: tasks.NewMutex()}
}

// State returns how far the table is loaded.
func (l *Loader) State() State { return State(l.state.Load()) }

// Run keeps the table loaded until ctx ends.
func (l *Loader) Run(ctx context.Context) {
	for ctx.Err() == nil {
		tasks.Sleep(ctx, l.Step(ctx))
	}
}

// Step loads the table if it is due or has been flushed, and returns when to look again.
func (l *Loader) Step(ctx context.Context) time.Duration {
	if err := l.busy.Lock(ctx); err != nil {
		return 0
	}
	defer l.busy.Unlock()
	began := clock.Now()
	err := l.load(ctx, false)
	var notYet *reason.Reason
	switch {
	case errors.As(err, &notYet), ctx.Err() != nil:
		return retryInterval
	case err != nil && !errors.Is(err, errTooBig):
		l.host.Config.Monitor.Failed(ctx, l.Declared.Name.String(), began, err)
		return failedInterval
	}
	return min(control.ViewTTL, time.Until(l.due))
}

// Reload expires the table in every process, and loads it again.
func (l *Loader) Reload(ctx context.Context) error {
	if err := l.busy.Lock(ctx); err != nil {
		return err
	}
	defer l.busy.Unlock()
	t, err := l.find(ctx)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if err := t.warmer.Database.Expire(ctx, t.table.Catalog); err != nil {
		return err
	}
	deadline := time.Now().Add(reloadPatience)
	for {
		err := l.load(ctx, true)
		passes := errors.Is(err, reason.Settling) || errors.Is(err, reason.Refreshing) ||
			errors.Is(err, reason.FollowerBehind)
		if !passes || ctx.Err() != nil || time.Now().After(deadline) {
			return cmp.Or(ctx.Err(), err)
		}
		tasks.Sleep(ctx, retryInterval)
	}
}

// target is the loader's table where it is now.
type target struct {
	warmer  *Warmer
	table   *declare.Table
	rowName string
	walker  walker
}

// find fails with a *reason.Reason if the table cannot be loaded for now.
func (l *Loader) find(ctx context.Context) (*target, error) {
	w, why := l.host.Locate(ctx, l.Declared)
	if why != nil {
		return nil, why
	}
	cat, pool, why := w.Database.Enter(ctx, l.Declared.Name, clock.Now())
	if why != nil {
		return nil, why
	}
	t, why := l.Declared.Find(func(name sqltext.Name) (*catalog.Table, *reason.Reason) {
		return w.Database.Resolve(ctx, cat, name)
	})
	if why != nil {
		return nil, why
	}
	table := l.host.Config.Declarations.Bind(t, l.Declared.Schema)
	if table == nil {
		return nil, reason.Undeclared
	}
	chunk := cmp.Or(l.Declared.Spec.ChunkSize, defaultChunkSize)
	return &target{w, table, w.Database.RowName(t.Name), walker{pool, cat.Dialect, t, chunk}}, nil
}

func (l *Loader) load(ctx context.Context, force bool) error {
	began := time.Now()
	t, err := l.find(ctx)
	if err != nil {
		return err
	}
	epoch, why := t.warmer.Database.OpenEpoch(t.rowName)
	if why != nil {
		return why
	}
	if !force && began.Before(l.due) && (epoch == l.epoch || l.State() == TooBig) {
		return nil
	}
	total, err := t.walker.count(ctx)
	if err != nil {
		return err
	}
	epoch, err = l.fill(ctx, t, total)
	config := l.host.Config
	event := monitor.Event{Kind: monitor.Load, Table: t.rowName, Duration: time.Since(began)}
	state := Loaded
	if errors.Is(err, errTooBig) {
		state = TooBig
		event.Reason = err.Error()
		config.Monitor.Warn("too big "+t.rowName, t.rowName+" is "+err.Error())
	} else if err != nil {
		return err
	}
	l.epoch = epoch
	ttl := config.Lifetimes.Entry(0, cmp.Or(t.table.Policy.TTL, t.warmer.Database.DefaultTTL(t.rowName)))
	interval := l.host.Interval(ttl, l.Declared.Spec.ReloadBefore)
	l.due = began.Add(interval)
	if total == 0 {
		l.due = began.Add(control.ViewTTL) // it may be about to be seeded
	}
	if state == Loaded && event.Duration > interval/10 {
		config.Monitor.Warn("slow load "+t.rowName, fmt.Sprintf("%s spends over a tenth of its time loading: %v in "+
			"every %v. Give it a longer TTL with ExpiresIn, or declare it without WholeTable.",
			t.rowName, event.Duration.Round(time.Millisecond), interval))
	}
	was := State(l.state.Swap(int32(state)))
	if total > 0 || was != state {
		config.Monitor.Report(ctx, event)
	}
	return err
}

// fill warms every value of every index, and returns the epoch at which it began.
func (l *Loader) fill(ctx context.Context, t *target, total int64) (epoch int64, err error) {
	capacity := l.host.Capacity(ctx, l.host.Config.ClientOf(&t.table.Policy))
	epoch, _ = t.warmer.Database.OpenEpoch(t.rowName)
	first := true
	for _, index := range t.table.Indexes {
		if !t.table.CanWarm(index) {
			continue
		}
		err := t.walker.walk(ctx, index, func(stored []driver.Value, rows int) error {
			values := Values{Table: t.table, Model: l.Declared.Schema, Index: index, Stored: stored, Refresh: true}
			bytes, why := t.warmer.Warm(ctx, values)
			switch {
			case why != nil && (why.Lasts() || why == reason.Refused):
				return fmt.Errorf("the rows cannot be cached (%s)", why.Error())
			case why != nil:
				return why
			case !first:
				return nil
			}
			// The first chunk made the claim, and tells what the rest will take.
			first = false
			epoch, _ = t.warmer.Database.OpenEpoch(t.rowName)
			perRow := int64(bytes/rows + entryOverhead)
			if capacity > 0 && total*perRow*int64(len(t.table.Indexes)-1) > capacity/2 {
				return errTooBig
			}
			return nil
		})
		if err != nil {
			return epoch, err
		}
	}
	return epoch, nil
}
