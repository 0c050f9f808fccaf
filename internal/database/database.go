// Package database joins the parts that serve one database, and keeps what they
// know of it up to date: its control table, its catalog, and the state of the
// pool's connections. refresh.go says how that stays out of the application's way.
package database

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/internal/warm"
)

// Config is what all databases of a cache share.
type Config struct {
	Server        sqltext.Server
	Namespace     string
	SingleProcess bool
	WriteThrough  bool
	// FollowedTTL is the default TTL of tables that are followed, or zero if they have none of their own.
	FollowedTTL time.Duration
	// SearchPath may be nil.
	SearchPath func(context.Context) string

	Tasks   *tasks.Group
	Monitor *monitor.Monitor
	Reads   *read.Config
	// Keys returns what versions the entries, given the result of read.SampleDriver.
	Keys func(driver string) read.Keys
	// Spell is that of [warm.Warmer].
	Spell func(context.Context, warm.Lookup) (*read.Statement, []any)

	copies *near.Copies
}

// Database is one database that the application reaches. Under dbresolver there may be several.
type Database struct {
	Conns       Conns
	Catalogs    Catalogs
	Sessions    Sessions
	Names       control.Names
	Member      *control.Member
	Invalidator invalidate.Invalidator
	// NeedsFollower keeps reads from the cache even before any follower has run.
	NeedsFollower atomic.Bool

	Keys    read.Keys
	Reader  *read.Reader
	Fetcher *fetch.Fetcher
	Warmer  *warm.Warmer

	config *Config
	// table is nil if the control table is in memory.
	table *control.SQL
	// log is nil unless the shared store has logs.
	log             *near.Log
	blocks          invalidate.Blocks
	claims          claims
	polls, payments tasks.Job
	debts           debts
	indexes         indexMemo
	met             met
	warnPrivate     sync.Once
}

var errManualCommit = errors.New("the connections have autocommit=0, so each may be in a transaction that " +
	"kasket cannot see; set autocommit=1 in the DSN, and use db.Transaction")

// open finds or creates the control table of the database that cat describes, and registers there.
// sibling, if not nil, is the same database as another pool reaches it.
func open(ctx context.Context, config *Config, at place, sibling *Database) (*Database, error) {
	pool, cat := at.pool, at.catalog
	if cat.ManualCommit {
		return nil, errManualCommit
	}
	driver, err := read.SampleDriver(ctx, pool, cat.Dialect.Server)
	if err != nil {
		return nil, err
	}
	d := &Database{config: config, Conns: Conns{Pool: pool, db: at.db, server: cat.Dialect.Server}}
	d.Sessions = Sessions{
		server: cat.Dialect.Server, setup: at.setup, usual: cat.Session,
		odd: map[string]bool{}, temporary: map[string]bool{},
	}
	err = d.Conns.With(ctx, func(conn gorm.ConnPool) error {
		if err := d.join(ctx, conn, cat, sibling); err != nil {
			return err
		}
		d.wire(cat, driver)
		return d.start(ctx, conn)
	})
	return d, err
}

// join finds the control table.
func (d *Database) join(ctx context.Context, conn gorm.ConnPool, cat *catalog.Catalog, sibling *Database) (err error) {
	if d.config.SingleProcess && sibling != nil {
		d.Member = sibling.Member
		d.Names = sibling.Names
		return nil
	}
	if d.config.SingleProcess {
		d.Member = control.NewMember(control.NewMemory())
		d.Names = control.NewNames(d.config.Namespace, cat.Database, cmp.Or(cat.Schemas()...))
		return nil
	}
	if d.table, err = control.Ensure(ctx, conn, cat); err != nil {
		return err
	}
	if cat.Dialect.Server == sqltext.SQLite {
		d.table.Locked = func() bool { return d.Conns.Locking.Load() > 0 }
	}
	d.Member = control.NewMember(d.table)
	d.Names = control.NewNames(d.config.Namespace, cat.Database, d.table.Schema)
	return nil
}

func (d *Database) wire(cat *catalog.Catalog, driver string) {
	config, stores, group := d.config, d.config.Reads.Stores, d.config.Tasks
	const roundTime = 5 * control.ViewTTL
	d.polls = tasks.Job{
		Group: group, Moment: Reader.limit(), Timeout: roundTime, Rest: retryInterval,
		Work: d.reporting("read "+control.TableName, d.pollRound),
	}
	d.payments = tasks.Job{Group: group, Timeout: math.MaxInt64, Work: d.payDebts}

	d.claims = claims{
		conns: &d.Conns, member: d.Member, wanted: map[string]control.Claim{}, tended: map[string]bool{},
		observerKey: d.Names.Space("").MarkerKey("observer"),
	}
	d.claims.job = tasks.Job{
		Group: group, Moment: Reader.limit(), Timeout: Patience, Rest: control.ViewTTL,
		Work: d.reporting("write "+control.TableName, d.claims.round),
	}
	if !stores.Shared.InProcess() {
		d.claims.shared = stores.Shared
	}

	d.Catalogs = Catalogs{
		conns: &d.Conns, sessions: &d.Sessions, member: d.Member, names: &d.Names, changed: d.catalogChanged,
		block: d.Invalidator.Block, warn: config.Monitor.Warn, wantedSchemas: map[string]bool{},
	}
	d.Catalogs.job = tasks.Job{
		Group: group, Moment: Reader.limit(), Timeout: Patience, Rest: retryInterval,
		Work: d.reporting("read the catalog", d.Catalogs.round),
	}
	d.Catalogs.version.Store(&Version{Catalog: cat})

	d.log = d.newLog()
	d.Invalidator = invalidate.Invalidator{
		Database: d, Member: d.Member, Names: &d.Names, Shared: stores.Shared, Local: stores.Local,
		Blocks: &d.blocks, Tasks: group, Observer: config.Monitor, IsDeclared: d.isDeclared, Log: d.log,
	}
	d.Invalidator.Strict.Store(config.Reads.Strict)

	d.Keys = config.Keys(driver)
	d.Reader = read.NewReader(config.Reads, d, d.Keys)
	d.Fetcher = fetch.NewFetcher(config.Reads, d)
	d.Warmer = &warm.Warmer{Config: config.Reads, Database: d, Reader: d.Reader, Spell: config.Spell}
}

// start does the first round of housekeeping, so that the first statement finds all ready.
func (d *Database) start(ctx context.Context, conn gorm.ConnPool) error {
	if !d.Catalogs.Latest().ReadOnly {
		if err := d.Poll(ctx, conn); err != nil {
			return err
		}
	}
	d.warnOfCatalog()
	return d.Catalogs.check(ctx, conn)
}

// close leaves the control table. Writes are still followed afterwards, and keep house for themselves.
func (d *Database) close(ctx context.Context) error {
	d.Conns.closed.Store(true)
	defer d.Conns.dropAside(d.Conns.aside.Load())
	d.Invalidator.Strict.Store(false) // the store may be closed next
	idle := func() bool { return d.Conns.Writers.Load() == 0 && !d.Invalidator.InDoubt() }
	if d.table == nil || !idle() || d.Catalogs.Latest().ReadOnly {
		return nil
	}
	return d.Conns.With(ctx, func(conn gorm.ConnPool) error {
		if d.debts.areOpen() {
			if err := d.flushAll(ctx, conn); err != nil {
				return err
			}
		}
		return d.Member.Leave(ctx, conn, idle)
	})
}
