package kasket

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/preload"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	defaultChunkSize = 1000
	// entryOverhead is about what a store spends on an entry and its token, beyond the rows.
	entryOverhead = 450
	// failedLoadInterval spaces out attempts after an error.
	failedLoadInterval = 10 * time.Second
)

// The states of a whole table, as Status gives them.
const loading, loaded, tooBig = "loading", "loaded", "too big"

var errTooBig = errors.New("too big: the table would take over half of the store, so it is cached on demand; give the store more memory")

// WholeTable is for reference data such as plans, routes and flags. The table
// is loaded in the background at start-up, so that the first plain lookup on
// its indexes is a hit, and again before its entries expire. A row that is
// written in between is cached on its next read. Any other deterministic query
// on the table is cached too, until the table's next write.
func (d *Declaration) WholeTable() *Declaration {
	d.whole = true
	return d
}

// ChunkSize sets how many rows a WholeTable loads at a time: 1,000 by default,
// and at most 10,000. An index value with more rows is cached on demand.
func (d *Declaration) ChunkSize(rows int) *Declaration {
	d.chunkSize = rows
	return d.require(rows > 0 && rows <= query.MaxValues, "ChunkSize(%d): the size must be from 1 to %d", rows, query.MaxValues)
}

// ReloadBefore sets how long before its first entry can expire a WholeTable is
// loaded again. The default is a tenth of its TTL.
func (d *Declaration) ReloadBefore(lead time.Duration) *Declaration {
	d.reloadBefore = lead
	return d.require(lead > 0, "ReloadBefore(%v): the duration must be positive", lead)
}

// reloadInterval returns the time between loads. Jitter may end an entry after nine tenths of its TTL.
func (d *Declaration) reloadInterval(ttl time.Duration) time.Duration {
	return ttl - ttl/10 - cmp.Or(d.reloadBefore, ttl/10)
}

func (d *Declaration) checkLoading(ttl time.Duration) error {
	switch {
	case !d.whole && (d.chunkSize != 0 || d.reloadBefore != 0):
		return errors.New("ChunkSize and ReloadBefore need WholeTable")
	case d.reloadInterval(ttl) <= 0:
		return fmt.Errorf("ReloadBefore(%v): the duration must be less than nine tenths of the TTL, %v", d.reloadBefore, ttl)
	}
	return nil
}

// loader keeps one whole table loaded.
type loader struct {
	*declared
	cache *Cache
	began time.Time
	state atomic.Pointer[string]

	busy tasks.Mutex
	// epoch is the one that was loaded, and due when to load again regardless.
	epoch int64
	due   time.Time
}

func (c *Cache) newLoaders() (loaders []*loader) {
	for _, d := range c.listed {
		if d.whole {
			l := &loader{declared: d, cache: c, began: time.Now(), busy: tasks.NewMutex()}
			l.state.Store(new(loading))
			loaders = append(loaders, l)
		}
	}
	return loaders
}

func (c *Cache) startLoaders(ctx context.Context) {
	for _, l := range c.loaders {
		if c.main.Catalog().Transient {
			l.step(ctx) // another connection would open another in-memory database
			continue
		}
		c.sources.Tasks.Go(func(ctx context.Context) {
			for tasks.Sleep(ctx, l.step(ctx)) {
				continue
			}
		})
	}
}

// step loads the table if it is due or has been flushed, and returns when to look again.
func (l *loader) step(ctx context.Context) time.Duration {
	if l.busy.Lock(ctx) != nil {
		return 0
	}
	defer l.busy.Unlock()
	began, err := clock.Now(), l.load(ctx, false)
	switch wait := new(notYet); {
	case errors.As(err, wait), ctx.Err() != nil:
		return control.ViewTTL / 4
	case err != nil && !errors.Is(err, errTooBig):
		l.cache.monitor.failed(ctx, l.name.String(), began, err)
		return failedLoadInterval
	}
	return min(control.ViewTTL, time.Until(l.due))
}

// notYet is the reason why a table cannot be loaded for now.
type notYet string

func (why notYet) Error() string { return string(why) }

func (l *loader) load(ctx context.Context, force bool) error {
	c, began := l.cache, time.Now()
	d, pool, bypass := c.readable(ctx, c.blank(ctx, l.schema).Table(l.name.String()), clock.Now())
	if bypass != "" {
		return notYet(bypass)
	}
	t, err := resolve(ctx, pool, d.Catalog(), l.name)
	if t == nil {
		if time.Since(l.began) > time.Minute {
			c.monitor.warnOnce(l.describe() + ": there is still no such table to load")
		}
		return cmp.Or[error](err, notYet(reason.NoTable))
	}
	table, view := c.table(d, t, l.schema), d.Control.View()
	row := view.Row(table.RowName)
	switch {
	case view.Paused:
		return notYet(reason.Paused)
	case !row.Open():
		return notYet(reason.Settling)
	case !force && began.Before(l.due) && (row.Epoch == l.epoch || *l.state.Load() == tooBig):
		return nil
	}
	walker := &preload.Walker{Pool: pool, Dialect: d.Catalog().Dialect, Table: t, Chunk: cmp.Or(l.chunkSize, defaultChunkSize)}
	total, err := walker.Count(ctx)
	if err != nil {
		return err
	}
	epoch, err := l.fill(ctx, d, table, walker, total)
	event, state := Event{Kind: EventLoad, Table: table.RowName, Duration: time.Since(began)}, loaded
	if errors.Is(err, errTooBig) {
		event.Reason, state = err.Error(), tooBig
		c.monitor.warnOnce(table.RowName + " is " + err.Error())
	} else if err != nil {
		return err
	}
	l.epoch, l.due = epoch, began.Add(max(l.reloadInterval(table.Policy.TTL), table.Policy.TTL/10))
	if total == 0 {
		l.due = began.Add(control.ViewTTL) // it may be about to be seeded
	}
	if was := l.state.Swap(&state); total > 0 || *was != state {
		c.monitor.report(ctx, event)
	}
	return err
}

// fill warms every value of every index, and returns the epoch at which it began.
func (l *loader) fill(ctx context.Context, d *database, table *query.Table, walker *preload.Walker, total int64) (epoch int64, err error) {
	var capacity int64
	for _, node := range l.cache.nodes(ctx, table.Client()) {
		capacity += node.MaxBytes
	}
	epoch, first := d.Control.View().Row(table.RowName).Epoch, true
	for _, index := range table.Indexes {
		if err != nil || !table.CanWarm(index) {
			continue
		}
		err = walker.Walk(ctx, index, func(values []driver.Value, rows int) error {
			out := l.cache.warm(ctx, d, table, l.schema, index, values, true)
			switch {
			case out.Reason != "" && out.Reason != reason.Refused && !reason.Lasts(out.Reason):
				return notYet(out.Reason)
			case out.Reason != "" && !out.Answered:
				return fmt.Errorf("the rows cannot be cached (%s)", out.Reason)
			case !first:
				return nil
			}
			// The first chunk made the claim, and tells what the rest will take.
			epoch, first = d.Control.View().Row(table.RowName).Epoch, false
			perRow := int64(out.FilledBytes/rows + entryOverhead)
			if capacity > 0 && total*perRow*int64(len(table.Indexes)-1) > capacity/2 {
				return errTooBig
			}
			return nil
		})
	}
	return epoch, err
}

// Reload loads the named whole tables from the database, or all if none is
// named, and returns when they are loaded. It expires them first, in every
// process, so it also picks up writes that bypassed GORM, deletions included.
// It fails while the cache is paused, and for a table that is too big.
func (c *Cache) Reload(ctx context.Context, tables ...string) error {
	if !c.running.Load() {
		return ErrNotInUse
	}
	loaders := c.loaders
	if len(tables) > 0 {
		loaders = nil
	}
	for _, name := range tables {
		at := slices.IndexFunc(c.loaders, func(l *loader) bool { return l.names(sqltext.ParseName(name)) })
		if at < 0 {
			return fmt.Errorf("kasket: Reload: %q is not declared with WholeTable", name)
		}
		loaders = append(loaders, c.loaders[at])
	}
	for _, l := range loaders {
		if err := l.reload(ctx); err != nil {
			return failed("Reload of "+l.name.String(), err)
		}
	}
	return nil
}

func (l *loader) reload(ctx context.Context) error {
	if err := l.busy.Lock(ctx); err != nil {
		return err
	}
	defer l.busy.Unlock()
	if err := l.cache.invalidate(l.cache.blank(ctx, nil).Table(l.name.String())); err != nil {
		return err
	}
	for deadline := time.Now().Add(source.Patience); ; {
		err := l.load(ctx, true)
		if !errors.Is(err, notYet(reason.Settling)) || time.Now().After(deadline) || !tasks.Sleep(ctx, control.ViewTTL/4) {
			return cmp.Or(ctx.Err(), err)
		}
	}
}
