package source

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	// The catalog is read again every checkInterval while it is in use, or less
	// often if that would take more than one part in checkShare of the time.
	checkInterval = 2 * time.Second
	checkShare    = 100
	// retryInterval spaces out attempts on a database that has just failed.
	retryInterval = control.ViewTTL / 4
	// Patience bounds the work that no caller can cancel.
	Patience = 30 * time.Second
)

// Need is how well a caller must know the catalog.
type Need bool

// The needs.
const (
	// Current includes the DDL that this process has run.
	Current Need = true
	// Recent may lack it, so that a migration does not reload after each step.
	Recent Need = false
)

// ErrBackingOff is returned for a moment after an error that has been reported.
var ErrBackingOff = errors.New("the database has just failed")

type freshness struct {
	// waiting lets one reader at a time take a connection to refresh on.
	waiting, reloading tasks.Mutex
	// changes counts the DDL that was run or announced, rewirings that which
	// every caller needs, and loaded is the count that the catalog includes.
	changes, rewirings, loaded atomic.Int64
	announced                  atomic.Int64
	// After due the catalog is checked in the background; after expires, first.
	due, expires atomic.Int64
	retryAt      atomic.Int64
	inBackground atomic.Bool
	// reliesOnConnection is set once the program has left state on a pooled connection.
	reliesOnConnection atomic.Bool
	// debts counts the writes that could not revoke, and paid those made up for.
	debts, paid atomic.Int64
}

// CatalogChanged notes that DDL was committed.
func (s *Source) CatalogChanged(rewires bool) {
	if n := s.changes.Add(1); rewires {
		s.rewirings.Store(n)
	}
}

func (s *Source) catalogOutdated(now clock.Instant, need Need) bool {
	loaded := s.loaded.Load()
	return int64(now) >= s.expires.Load() || loaded < s.rewirings.Load() || need == Current && loaded < s.changes.Load()
}

func (s *Source) indebted() bool { return s.paid.Load() < s.debts.Load() }

// Ready makes the view and the catalog fit for a statement that began at the
// given time. It takes a connection from the pool if it must, and none is given.
func (s *Source) Ready(ctx context.Context, conn gorm.ConnPool, began clock.Instant, need Need) error {
	if s.isReady(began, need) {
		if s.Control.View().Age(began) > control.ViewTTL/2 || int64(began) >= s.due.Load() {
			s.refreshAhead()
		}
		return nil
	}
	if conn == nil {
		if err := s.waiting.Lock(ctx); err != nil {
			return err
		}
		defer s.waiting.Unlock()
		if s.isReady(began, need) {
			return nil
		}
		if int64(clock.Now()) < s.retryAt.Load() {
			return ErrBackingOff
		}
	}
	err := s.With(ctx, conn, func(conn gorm.ConnPool) error { return s.Refresh(ctx, conn, began, need) })
	if err != nil && ctx.Err() != nil {
		s.refreshAhead() // or callers that are all in a hurry would start over for ever
	} else if err != nil {
		s.retryAt.Store(int64(clock.Now().Add(retryInterval)))
		s.Report(ctx, "", began, err)
	}
	return err
}

func (s *Source) isReady(began clock.Instant, need Need) bool {
	view := s.Control.View()
	return view.Fresh(began) && view.Rev == s.announced.Load() && !s.catalogOutdated(began, need) && !s.indebted()
}

// isSequential reports whether work must stay out of the background, where it
// would use another connection. SQLite answers at once, and a second connection
// could lock it or open another database.
func (s *Source) isSequential() bool {
	db, isDB := s.Pool.(*sql.DB)
	return s.Server == sqltext.SQLite || s.reliesOnConnection.Load() && (!isDB || db.Stats().OpenConnections <= 1)
}

// refreshAhead spares a busy process from ever waiting for a poll.
func (s *Source) refreshAhead() {
	if s.inBackground.Load() || s.isSequential() || s.inBackground.Swap(true) {
		return
	}
	s.Tasks.Go(func(ctx context.Context) {
		defer s.inBackground.Store(false)
		ctx, cancel := context.WithTimeout(ctx, Patience)
		defer cancel()
		// Whoever needs the result will meet any error again.
		err := s.With(ctx, nil, func(conn gorm.ConnPool) error {
			now := clock.Now()
			if err := s.poll(ctx, conn, now); err != nil {
				return err
			}
			return s.reload(ctx, conn, func() bool { return int64(now) >= s.due.Load() || s.catalogOutdated(now, Current) })
		})
		if err != nil {
			tasks.Sleep(ctx, retryInterval)
		}
	})
}

// Refresh is the work of Ready, on a connection outside any transaction.
func (s *Source) Refresh(ctx context.Context, conn gorm.ConnPool, began clock.Instant, need Need) error {
	if debts := s.debts.Load(); s.indebted() {
		if _, err := s.Flush(ctx, conn, nil); err != nil {
			return err
		}
		s.paid.Store(debts)
	}
	if err := s.poll(ctx, conn, began); err != nil {
		return err
	}
	if rev := s.Control.View().Rev; s.announced.Load() != rev {
		s.CatalogChanged(true)
		s.announced.Store(rev)
	}
	// A caller in a hurry leaves the routine check to the background.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 2*control.ViewTTL && !s.isSequential() && !s.catalogOutdated(0, need) {
		s.refreshAhead()
		return nil
	}
	return s.reload(ctx, conn, func() bool { return s.catalogOutdated(began, need) })
}

// CatalogExpired reports whether the catalog is too old for a read to use the cache.
func (s *Source) CatalogExpired(now clock.Instant) bool { return int64(now) >= s.expires.Load() }

func (s *Source) poll(ctx context.Context, conn gorm.ConnPool, began clock.Instant) error {
	if s.Control.View().Age(began) < control.ViewTTL/2 {
		return nil
	}
	notBefore := began.Add(-control.ViewTTL / 2)
	err := s.Control.Poll(ctx, conn, notBefore)
	// Test suites and resets drop every table.
	if err != nil && s.table != nil && s.table.Create(ctx, conn) == nil {
		err = s.Control.Poll(ctx, conn, notBefore)
	}
	return err
}

// reload reads the catalog again if it is still wanted, and expires the tables that changed.
func (s *Source) reload(ctx context.Context, conn gorm.ConnPool, wanted func() bool) error {
	if !wanted() {
		return nil
	}
	if err := s.reloading.Lock(ctx); err != nil {
		return err
	}
	defer s.reloading.Unlock()
	if !wanted() {
		return nil
	}
	began, changes := clock.Now(), s.changes.Load()
	next, reach, err := s.Catalog().Reload(ctx, conn)
	if err != nil {
		return err
	}
	interval := max(checkInterval, checkShare*clock.Now().Sub(began))
	var names []string
	for _, t := range reach.Tables {
		if name := s.RowName(t.Name); s.Control.View().Row(name).Owner != "" {
			names = append(names, name)
		}
	}
	if reach.Anything {
		_, err = s.Flush(ctx, conn, nil)
	} else if len(names) > 0 {
		_, err = s.Flush(ctx, conn, names)
	}
	if err != nil {
		return err
	}
	s.catalog.Store(next)
	s.rebase(next.Session)
	s.loaded.Store(changes)
	s.due.Store(int64(began.Add(interval)))
	s.expires.Store(int64(began.Add(interval + control.ViewTTL)))
	return nil
}

// Flush revokes the named tables, or all if names is nil. It returns when no
// process can be reading their entries any more.
func (s *Source) Flush(ctx context.Context, conn gorm.ConnPool, names []string) (safeAt clock.Instant, err error) {
	if names == nil {
		if err := s.Control.Poll(ctx, conn, clock.Now()); err != nil {
			return 0, err
		}
		names = slices.Collect(maps.Keys(s.Control.View().Tables))
	}
	for _, name := range names {
		if err := s.Control.Revoke(ctx, conn, name); err != nil {
			return 0, err
		}
	}
	if err := s.Control.Poll(ctx, conn, clock.Now()); err != nil {
		return 0, err
	}
	return s.SafeAt(names), nil
}

// SafeAt returns when a write to the named tables may return.
func (s *Source) SafeAt(names []string) (at clock.Instant) {
	view := s.Control.View()
	for _, name := range names {
		at = max(at, view.SafeAt(name))
	}
	return at
}

// Owe notes a committed write that could not revoke. This process stops reading
// the cache, and flushes every table as soon as the database answers.
func (s *Source) Owe() {
	if s.debts.Add(1) != s.paid.Load()+1 {
		return
	}
	s.Tasks.Go(func(ctx context.Context) {
		for s.indebted() && tasks.Sleep(ctx, retryInterval) {
			_ = s.Ready(ctx, nil, clock.Now(), Recent) // it reports its own errors
		}
	})
}
