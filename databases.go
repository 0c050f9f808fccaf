package kasket

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/commit"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/warm"
)

// reattachInterval spaces out attempts on a pool that cannot be attached, such as a replica.
const reattachInterval = 5 * time.Second

// database is one database that the application reaches. Under dbresolver there may be several.
type database struct {
	*commit.Database
	reads *databaseReads
}

// databases finds the database behind each pool.
type databases struct {
	main *database
	// attachments holds an *attachment for each other *sql.DB.
	attachments sync.Map

	attachedMu sync.Mutex
	attached   []*database
}

type attachment struct {
	mu       sync.Mutex
	database *database
	err      error
	tried    time.Time
}

func (ds *databases) all() []*database {
	ds.attachedMu.Lock()
	defer ds.attachedMu.Unlock()
	return slices.Clone(ds.attached)
}

func (c *Cache) attachMain(ctx context.Context, db *gorm.DB) (err error) {
	pool := commit.Base(db.ConnPool)
	if _, inTransaction := commit.Peel(db.Statement.ConnPool).(gorm.TxCommitter); inTransaction {
		return errors.New("db.Use needs a connection pool, not a transaction")
	}
	sqlDB, err := commit.DBOf(pool)
	if err != nil || !reflect.ValueOf(pool).Comparable() {
		return fmt.Errorf("the connection pool is a %T; it must be a *sql.DB, or a pointer with a GetDBConn method", pool)
	}
	c.attached = nil
	if c.main, err = c.attach(ctx, pool); err == nil {
		c.attachments.Store(sqlDB, &attachment{database: c.main})
	}
	return err
}

func (c *Cache) attach(ctx context.Context, pool gorm.ConnPool) (*database, error) {
	cat, err := catalog.Load(ctx, pool, c.sources.Server)
	if err != nil {
		return nil, err
	}
	for _, d := range c.all() {
		if d.Catalog().Session == cat.Session && !cat.Transient {
			return d, nil // another pool to the same place
		}
	}
	driver, err := read.SampleDriver(ctx, pool, cat.Server)
	if err != nil {
		return nil, err
	}
	s, err := source.Open(ctx, &c.sources, pool, cat)
	if err != nil {
		return nil, err
	}
	d := new(database)
	d.Database = commit.New(s, commit.Hooks{
		CanReturn:   slices.Contains(c.root.Callback().Update().Clauses, "RETURNING"),
		Invalidated: c.monitor.Invalidated,
		Committed:   func(ctx context.Context, changes change.Set) { c.writeThrough(ctx, d.reads.warmer, changes) },
		Declared:    c.reads.config.Declarations.IndexNames,
	})
	d.reads = c.reads.of(readAdapter{d.Database}, driver)
	c.attachedMu.Lock()
	defer c.attachedMu.Unlock()
	c.attached = append(c.attached, d)
	return d, nil
}

// databaseOf returns the database behind a pool, a connection or a transaction.
func (c *Cache) databaseOf(ctx context.Context, pool gorm.ConnPool) (*database, error) {
	base := commit.Base(pool)
	if base == c.main.Pool {
		return c.main, nil
	}
	if tx, ok := base.(*commit.Tx); ok && tx.Database == c.main.Database {
		return c.main, nil
	}
	sqlDB, err := commit.DBOf(base)
	if err != nil {
		return c.main, nil //nolint:nilerr // db.Connection, which does not tell, is on the main pool.
	}
	known, ok := c.attachments.Load(sqlDB)
	if !ok {
		known, _ = c.attachments.LoadOrStore(sqlDB, new(attachment))
	}
	return c.attachOnce(ctx, known.(*attachment), sqlDB)
}

func (c *Cache) attachOnce(ctx context.Context, a *attachment, pool *sql.DB) (*database, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.database == nil && time.Since(a.tried) > reattachInterval {
		limited, cancel := context.WithTimeout(ctx, source.Patience)
		defer cancel()
		// A database that is merely down is tried again at once.
		if a.database, a.err = c.attach(limited, pool); a.err != nil && pool.PingContext(limited) == nil {
			a.tried = time.Now()
		}
	}
	return a.database, a.err
}

// readable returns where a handle's read of a table may use the cache, or why it may not. Fetch names no table.
func (c *Cache) readable(ctx context.Context, db *gorm.DB, table sqltext.Name, began clock.Instant) (access, *reason.Reason) {
	d, pool, why := c.readDatabaseOf(ctx, db)
	if why != nil {
		return access{}, why
	}
	cat, _, why := readAdapter{d.Database}.Enter(ctx, table, began)
	return access{reads: d.reads, catalog: cat, primary: pool}, why
}

func (c *Cache) readDatabaseOf(ctx context.Context, db *gorm.DB) (*database, gorm.ConnPool, *reason.Reason) {
	switch commit.Base(db.Statement.ConnPool).(type) {
	case gorm.TxCommitter:
		return nil, nil, reason.Transaction
	case *sql.Conn, *tap:
		return nil, nil, reason.Connection
	}
	if !c.running.Load() {
		return nil, nil, reason.Closed
	}
	pool := c.primary(db)
	d, err := c.databaseOf(ctx, pool)
	if err != nil {
		return nil, nil, reason.Unavailable
	}
	return d, pool, nil
}

// warmerOf returns the Warmer of the database that has a declared table.
func (c *Cache) warmerOf(ctx context.Context, declared *declare.Declared) (*warm.Warmer, *reason.Reason) {
	d, _, why := c.readDatabaseOf(ctx, c.reads.models.Blank(ctx, declared.Schema).Table(declared.Name.String()))
	if why != nil {
		return nil, why
	}
	return d.reads.warmer, nil
}

// watchDeclarations logs what is declared but never comes to exist.
func (c *Cache) watchDeclarations(ctx context.Context) {
	known := func(name sqltext.Name) (*catalog.Table, *reason.Reason) {
		return resolved(c.main.Catalog().Resolve(ctx, nil, name))
	}
	current := func(d *declare.Declared) declare.Resolver { return c.resolverFor(ctx, d) }
	if c.main.Catalog().Transient {
		// Another connection would open another in-memory database.
		current = func(*declare.Declared) declare.Resolver { return known }
	}
	c.reads.config.Declarations.Watch(ctx, known, current)
}

// readAdapter is a database as the read side sees it.
type readAdapter struct{ d *commit.Database }

func (a readAdapter) Enter(ctx context.Context, table sqltext.Name, began clock.Instant) (*catalog.Catalog, gorm.ConnPool, *reason.Reason) {
	switch d := a.d; {
	case ctx.Err() != nil:
		return nil, nil, reason.Unavailable
	case d.InTransaction():
		return nil, nil, reason.Transaction
	case d.Diverged():
		return nil, nil, reason.Session
	case d.Ready(ctx, nil, began, source.Current) != nil || d.CatalogExpired(began):
		return nil, nil, reason.Unavailable
	case d.IsHidden(table):
		return nil, nil, reason.Session
	}
	return a.d.Catalog(), a.d.Pool, nil
}

func (a readAdapter) Resolve(ctx context.Context, cat *catalog.Catalog, name sqltext.Name) (*catalog.Table, *reason.Reason) {
	t, why := resolved(cat.Resolve(ctx, a.d.Pool, name))
	if why == nil && a.d.Foreign(t.Name.Schema) != nil {
		return nil, reason.Unsuitable("its schema has a control table of its own")
	}
	return t, why
}

func resolved(t *catalog.Table, err error) (*catalog.Table, *reason.Reason) {
	switch {
	case err != nil:
		return nil, reason.Unavailable
	case t == nil:
		return nil, reason.NoTable
	}
	return t, nil
}

func (a readAdapter) RowName(table sqltext.Name) string { return a.d.RowName(table) }
func (a readAdapter) Space(rowName string) guard.Space  { return a.d.Space(rowName) }
func (a readAdapter) MayFill() bool                     { return !a.d.Diverged() && !a.d.InTransaction() }

func (a readAdapter) Admit(ctx context.Context, claim *read.Claim, began clock.Instant) (read.Grant, *reason.Reason, error) {
	row, why, err := a.d.Admit(ctx, (*source.Claim)(claim), began)
	if row == nil {
		return read.Grant{}, why, err
	}
	return read.Grant{Epoch: row.Epoch, Owner: row.Owner}, nil, nil
}

func (a readAdapter) Serves(owner, storeID string) bool {
	return owner == control.Several || a.d.IsOwner(owner, storeID)
}

func (a readAdapter) Epoch(rowName, storeID string) (int64, bool) {
	epoch := a.d.Control.View().Row(rowName).Epoch
	return epoch, a.d.StillServes(rowName, epoch, storeID)
}

func (a readAdapter) OpenEpoch(rowName string) (int64, *reason.Reason) {
	view := a.d.Control.View()
	switch row := view.Row(rowName); {
	case view.Paused:
		return 0, reason.Paused
	case !row.Open():
		return 0, reason.Settling
	default:
		return row.Epoch, nil
	}
}

func (a readAdapter) Poll(ctx context.Context) error {
	return a.d.With(ctx, nil, func(conn gorm.ConnPool) error { return a.d.Control.Poll(ctx, conn, clock.Now()) })
}

func (a readAdapter) Expire(ctx context.Context, table *catalog.Table) error {
	var all change.Set
	all.AddWhole(table)
	return a.d.Expire(ctx, a.d.Pool, all, nil)
}
