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

	"github.com/maypok86/otter/v2"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/commit"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/source"
)

// reattachInterval spaces out attempts on a pool that cannot be attached, such as a replica.
const reattachInterval = 5 * time.Second

// database is one database that the application reaches. Under dbresolver there may be several.
type database struct {
	*commit.Database
	reader *query.Reader
	// tables holds nil for a table that nothing declares.
	tables *otter.Cache[tableUse, *query.Table]
}

type tableUse struct {
	table *catalog.Table
	model *schema.Schema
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
	if err := c.checkTables(ctx, pool, cat); err != nil {
		return nil, err
	}
	s, err := source.Open(ctx, &c.sources, pool, cat)
	if err != nil {
		return nil, err
	}
	const tablesRemembered = 10_000
	d := &database{tables: otter.Must(&otter.Options[tableUse, *query.Table]{MaximumSize: tablesRemembered, Executor: inline})}
	d.Database = commit.New(s, commit.Hooks{
		CanReturn:   slices.Contains(c.root.Callback().Update().Clauses, "RETURNING"),
		Invalidated: c.monitor.invalidated,
		Committed:   c.writeThrough(d),
		Declared: func(t *catalog.Table, model *schema.Schema) []string {
			return c.table(d, t, model).IndexNames()
		},
	})
	if d.reader, err = query.NewReader(ctx, s, version, c.config.MaxCollectionSize); err != nil {
		return nil, errors.Join(err, s.Close(ctx))
	}
	c.attachedMu.Lock()
	defer c.attachedMu.Unlock()
	c.attached = append(c.attached, d)
	return d, nil
}

// inline keeps otter from starting goroutines.
func inline(task func()) { task() }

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

// table returns how a table is cached when it is used through a model, or nil.
func (c *Cache) table(d *database, t *catalog.Table, model *schema.Schema) *query.Table {
	use := tableUse{t, model}
	bound, ok := d.tables.GetIfPresent(use)
	if !ok {
		policy, err := c.policy(t, model)
		if err != nil {
			c.monitor.misdeclared(d.RowName(t.Name), err)
		}
		if policy != nil {
			bound = d.reader.Bind(d.Catalog(), t, policy)
		}
		d.tables.Set(use, bound)
	}
	return bound
}
