package source

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
)

// Claim is what a reader needs the control table to say.
type Claim struct {
	// Table is the row's name.
	Table string
	// Index is the one being read, and Indexes all that this process declares.
	Index   string
	Indexes []string
	Client  *guard.Client
	// Local is set if the store is private on purpose.
	Local bool
}

// Admit returns the row under which a read may use the store, claiming it if
// need be, or else why the read must bypass. An error is the store's.
func (s *Source) Admit(ctx context.Context, c *Claim, began clock.Instant) (row *control.Row, bypass *reason.Reason, err error) {
	if s.blocked(c.Table) {
		return nil, reason.Writing, nil
	}
	view := s.Control.View()
	if !s.claimed(view, c) && view.MayClaim(c.Table) {
		if err := s.claim(ctx, c, began); err != nil {
			return nil, reason.Unavailable, err
		}
		view = s.Control.View()
	}
	switch row = view.Row(c.Table); {
	case view.Paused:
		return nil, reason.Paused, nil
	case !view.Fresh(began):
		return nil, reason.Unavailable, nil
	case !row.Open() || !s.claimed(view, c):
		return nil, reason.Settling, nil
	}
	return row, nil, nil
}

// Serves reports whether a row lets readers use the store that has just answered.
func (s *Source) Serves(row *control.Row, storeID string) bool {
	return row.Owner == control.Several || s.IsOwner(row.Owner, storeID)
}

// StillServes reports whether an epoch of a table is still open to the store that has just answered.
func (s *Source) StillServes(table string, epoch int64, storeID string) bool {
	row := s.Control.View().Row(table)
	return row.Epoch == epoch && s.Serves(row, storeID) && !s.blocked(table)
}

func (s *Source) claimed(view *control.View, c *Claim) bool {
	row := view.Row(c.Table)
	if row.Owner == control.Several && c.Client.InProcess() && !c.Local {
		s.warnShared.Do(func() {
			s.Warn("several processes cache this database, each in its own memory, so every write pauses its table's caching. " +
				"A shared Config.Store would serve them better. (A process that ended without Close counts for 20 seconds.)")
		})
	}
	return s.Serves(row, c.Client.LastID()) && slices.Contains(row.Indexes, c.Index)
}

func (s *Source) claim(ctx context.Context, c *Claim, began clock.Instant) error {
	if int64(clock.Now()) < s.claimFailed.Load() || s.claiming.Lock(ctx) != nil {
		return nil //nolint:nilerr // The database will report the context's end.
	}
	defer s.claiming.Unlock()
	wanted := func() bool {
		view := s.Control.View()
		return !s.claimed(view, c) && view.MayClaim(c.Table) && int64(clock.Now()) >= s.claimFailed.Load()
	}
	if !wanted() {
		return nil
	}
	// A reader that is cut off from its store must not claim for it.
	id, err := c.Client.Do(ctx, nil)
	if err != nil || !wanted() || s.table != nil && s.table.Busy != nil && s.table.Busy() {
		return err
	}
	err = s.With(ctx, nil, func(conn gorm.ConnPool) error {
		return s.Control.Claim(ctx, conn, c.Table, s.Owner(id), c.Indexes)
	})
	if err != nil && ctx.Err() == nil {
		s.claimFailed.Store(int64(clock.Now().Add(control.ViewTTL)))
		s.Report(ctx, c.Table, began, err)
	}
	return nil
}

// AllTables stands for every table in [Source.Block].
const AllTables = ""

type blocks struct {
	blockCount atomic.Int32
	blockMu    sync.RWMutex
	blocking   map[string]int
}

// Block keeps this process from caching a table, until the returned function is called.
func (s *Source) Block(table string) (unblock func()) {
	add := func(n int) {
		s.blockMu.Lock()
		defer s.blockMu.Unlock()
		if s.blocking == nil {
			s.blocking = map[string]int{}
		}
		if s.blocking[table] += n; s.blocking[table] == 0 {
			delete(s.blocking, table)
		}
		s.blockCount.Store(int32(len(s.blocking)))
	}
	add(1)
	return func() { add(-1) }
}

func (s *Source) blocked(table string) bool {
	if s.blockCount.Load() == 0 {
		return false
	}
	s.blockMu.RLock()
	defer s.blockMu.RUnlock()
	return s.blocking[table] > 0 || s.blocking[AllTables] > 0
}
