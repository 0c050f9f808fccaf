package database

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	// checkAge is when the catalog is checked again: at every third poll.
	checkAge = 3 * pollAge
	// readerTrust is how soon a migration is noticed. An older catalog serves no read.
	readerTrust = 3 * time.Second
	// writerTrust is how old a catalog may be at a commit. Whoever sees a new trigger or
	// cascade revokes the tables that it changes, and those then stay closed for longer.
	writerTrust = control.SettleTime / 2
)

// Catalogs keeps the catalog of one database up to date.
type Catalogs struct {
	job      tasks.Job
	conns    *Conns
	sessions *Sessions
	member   *control.Member
	names    *control.Names
	warn     func(key, message string)
	block    func(*change.Set) (undo func())
	// changed is told of each new catalog, and revokes the tables whose cached rows may be wrong.
	changed func(ctx context.Context, conn gorm.ConnPool, suspect *change.Set) error

	version atomic.Pointer[Version]
	// checked is when the last check began that ran to its end.
	checked atomic.Int64
	// ownChanges counts this process's DDL. Those counts that the last check covered are kept beside it.
	ownChanges, ownChangesSeen, announcementsSeen atomic.Int64
	// requests counts the calls of Check, and answered those that a check has followed.
	requests, answered atomic.Int64
	// unrevoked is what changed has yet to revoke, and is blocked until undoBlocks are called. Only the job uses them.
	unrevoked  change.Set
	undoBlocks []func()

	mu            sync.Mutex
	wantedSchemas map[string]bool
}

// Version is one catalog, with a way to learn what has changed since.
type Version struct {
	Catalog *catalog.Catalog
	// suspect holds the tables that writes under the version before may have changed unseen.
	suspect change.Set
	next    atomic.Pointer[Version]
}

// Version returns the latest version.
func (c *Catalogs) Version() *Version { return c.version.Load() }

// Latest returns the latest catalog.
func (c *Catalogs) Latest() *catalog.Catalog { return c.Version().Catalog }

// CatchUp adds to changes what a write under this version may have missed, and returns the latest version.
func (v *Version) CatchUp(changes *change.Set) *Version {
	for next := v.next.Load(); next != nil; next = v.next.Load() {
		changes.MergeWhole(&next.suspect)
		v = next
	}
	return v
}

// LacksOwnChanges reports whether the catalog has not been checked since Distrust.
func (c *Catalogs) LacksOwnChanges() bool { return c.ownChangesSeen.Load() < c.ownChanges.Load() }

// age is longer than any trust while the catalog lacks DDL of this process.
func (c *Catalogs) age(now clock.Instant) time.Duration {
	if c.LacksOwnChanges() {
		return time.Hour
	}
	return now.Sub(clock.Instant(c.checked.Load()))
}

func (c *Catalogs) isDue(now clock.Instant) bool {
	return c.age(now) >= checkAge || c.announcementsSeen.Load() != c.member.Announcements()
}

func (c *Catalogs) isFresh(now clock.Instant) bool { return c.age(now) < readerTrust }

// ServesCommit reports whether a commit may rely on the catalog. It waits a moment for a check if need be.
func (c *Catalogs) ServesCommit(ctx context.Context, caller Caller) bool {
	if c.age(clock.Now()) < writerTrust {
		return true
	}
	c.conns.await(ctx, caller, &c.job, c.job.Ask(ctx, c.conns.place(caller)))
	return c.age(clock.Now()) < writerTrust
}

// Distrust keeps the catalog from being used until it has been checked again.
func (c *Catalogs) Distrust() { c.ownChanges.Add(1) }

// Check checks the catalog now, waits a moment, and reports whether the check has ended by then.
func (c *Catalogs) Check(ctx context.Context, caller Caller) bool {
	request := c.requests.Add(1)
	c.askAnew(ctx, caller)
	return c.answered.Load() >= request
}

// LoadSchema has the schema read that err says is missing, and waits a moment.
// It reports whether there may be any use in trying again.
func (c *Catalogs) LoadSchema(ctx context.Context, caller Caller, err error) bool {
	var missing *catalog.NotLoadedError
	if !errors.As(err, &missing) {
		return false
	}
	c.mu.Lock()
	c.wantedSchemas[missing.Schema] = true
	c.mu.Unlock()
	c.askAnew(ctx, caller)
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.wantedSchemas[missing.Schema]
}

func (c *Catalogs) askAnew(ctx context.Context, caller Caller) {
	round := c.job.AskAnew(ctx, c.conns.place(caller))
	if !c.conns.starves(caller) {
		round.Wait(ctx, caller.limit())
	}
}

// round is the job's work.
func (c *Catalogs) round(ctx context.Context) error {
	c.mu.Lock()
	schemas := maps.Clone(c.wantedSchemas)
	c.mu.Unlock()
	requests := c.requests.Load()
	isDue := c.isDue(clock.Now()) || c.answered.Load() < requests
	if len(schemas) == 0 && !isDue {
		return nil
	}
	return c.conns.With(ctx, func(conn gorm.ConnPool) error {
		for name := range schemas {
			if err := c.Latest().LoadSchema(ctx, conn, name); err != nil {
				return err
			}
			c.mu.Lock()
			delete(c.wantedSchemas, name)
			c.mu.Unlock()
		}
		if !isDue {
			return nil
		}
		if err := c.check(ctx, conn); err != nil {
			return err
		}
		c.answered.Store(requests)
		return nil
	})
}

func (c *Catalogs) check(ctx context.Context, conn gorm.ConnPool) error {
	if err := c.sessions.forgetClosed(ctx, conn); err != nil {
		return err
	}
	began, ownChanges, announcements := clock.Now(), c.ownChanges.Load(), c.member.Announcements()
	last := c.Version()
	c.watchClaimed(ctx, last.Catalog)
	reload := last.Catalog.Reload
	if c.sessions.MayDiffer() {
		reload = last.Catalog.ReloadTables // conn may be one of the odd ones
	}
	cat, affected, err := reload(ctx, conn)
	if err != nil {
		return err
	}
	if cat == last.Catalog && clock.Since(began) >= readerTrust && c.job.Took() >= readerTrust {
		c.warn("slow catalog", "nothing is cached while a check of the catalog takes over 3 seconds; "+
			"lower the database's load, or the number of its tables")
	}
	if cat != last.Catalog {
		next := &Version{Catalog: cat}
		next.suspect.AddAffected(affected)
		if c.unrevoked.MergeWhole(&next.suspect) {
			c.undoBlocks = append(c.undoBlocks, c.block(&next.suspect))
		}
		last.next.Store(next)
		c.version.Store(next)
		c.sessions.rebase(cat.Session)
	}
	if cat != last.Catalog || !c.unrevoked.IsEmpty() {
		if err := c.changed(ctx, conn, &c.unrevoked); err != nil {
			return err
		}
		for _, undo := range c.undoBlocks {
			undo()
		}
		c.unrevoked = change.Set{}
		c.undoBlocks = nil
	}
	c.checked.Store(int64(began))
	c.ownChangesSeen.Store(ownChanges)
	c.announcementsSeen.Store(announcements)
	return nil
}

// watchClaimed has the tables checked that other processes cache, even if this one has never used them.
func (c *Catalogs) watchClaimed(ctx context.Context, cat *catalog.Catalog) {
	for name, row := range c.member.View().Tables {
		if row.Owner == "" {
			continue
		}
		for table := range c.names.Tables(name) {
			_, _ = cat.Resolve(ctx, nil, table) // asking is what has it watched
		}
	}
}
