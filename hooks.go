package kasket

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/commit"
	"github.com/kasket-go/kasket/internal/gormx"
)

const (
	resolverName = "gorm:db_resolver"
	// resolverWrite is the setting by which dbresolver picks the primary.
	resolverWrite = resolverName + ":write"
)

type callback = func(*gorm.DB)

// chain is the part of GORM's unexported callback processor that is needed here.
type chain interface {
	Get(name string) func(*gorm.DB)
	Replace(name string, fn func(*gorm.DB)) error
}

// install decorates GORM's own callbacks. One registered after them would run
// at the chain's end, which is after the commit.
func (c *Cache) install(db *gorm.DB) (err error) {
	decorate := func(in chain, name string, with func(next callback) callback) {
		if next := in.Get(name); next != nil {
			err = errors.Join(err, in.Replace(name, with(next)))
		}
	}
	chains := db.Callback()
	decorate(chains.Query(), "gorm:query", c.onRead(false))
	decorate(chains.Row(), "gorm:row", c.onRead(true))
	decorate(chains.Raw(), "gorm:raw", c.onWrite)
	for name, in := range map[string]chain{"gorm:create": chains.Create(), "gorm:update": chains.Update(), "gorm:delete": chains.Delete()} {
		decorate(in, "gorm:begin_transaction", c.onBegin)
		decorate(in, name, c.onWrite)
	}
	// db.Clauses(dbresolver.Write).Begin() takes its pool from this callback.
	if resolve := chains.Query().Get(resolverName); resolve != nil {
		err = errors.Join(err, chains.Query().Before("*").Replace(resolverName, func(db *gorm.DB) {
			resolve(db)
			db.Statement.ConnPool = c.wrap(db.Statement.ConnPool)
		}))
		c.resolver.Store(&resolve)
	}
	c.wrapPools(db)
	return err
}

// wrapPools makes the transactions of a handle, and of those derived from it, ours.
func (c *Cache) wrapPools(db *gorm.DB) {
	for _, pool := range []*gorm.ConnPool{&db.ConnPool, &db.Statement.ConnPool} {
		if prepared, ok := (*pool).(*gorm.PreparedStmtDB); ok {
			pool = &prepared.ConnPool
		}
		*pool = c.wrap(*pool)
	}
}

func (c *Cache) wrap(pool gorm.ConnPool) gorm.ConnPool {
	return commit.Wrap(pool, func(ctx context.Context) (*commit.Database, error) {
		d, err := c.databaseOf(ctx, pool)
		if err != nil {
			return nil, err
		}
		return d.Database, nil
	})
}

// onBegin makes GORM's implicit transaction ours, whichever pool the statement has.
func (c *Cache) onBegin(next callback) callback {
	return func(db *gorm.DB) {
		pool := db.Statement.ConnPool
		db.Statement.ConnPool = c.wrap(pool)
		next(db)
		if _, begun := db.Statement.ConnPool.(gorm.TxCommitter); !begun {
			db.Statement.ConnPool = pool
		}
	}
}

// onRead replaces the step of a chain that queries. Preloads, hooks and the logger run as ever.
func (c *Cache) onRead(rowChain bool) func(next callback) callback {
	return func(next callback) callback {
		if !gormx.IsStockRead(next, rowChain) {
			// Another plugin's callback may change the query, so it must run, and the cache sits beneath it.
			return func(db *gorm.DB) {
				how := c.reads.deliverer.DeliveryOf(db, rowChain)
				(&tap{cache: c, db: db, reads: &how}).around(next)
			}
		}
		write := c.onWrite(next)
		return func(db *gorm.DB) {
			if db.Error != nil || db.DryRun {
				next(db)
				return
			}
			// The built SQL is what the database would see, however the query was spelled.
			s := c.reads.builder.Build(db)
			if db.Error != nil {
				return
			}
			if c.mayChange(db.Statement.Context, db.Statement.ConnPool, s.Text.Parsed) {
				write(db)
				return
			}
			answered := c.serve(db, s, db.Statement.Vars, c.reads.deliverer.DeliveryOf(db, rowChain))
			if !answered {
				next(db)
			}
		}
	}
}

// onWrite has the statement's final SQL pass through a tap.
func (c *Cache) onWrite(next callback) callback {
	return func(db *gorm.DB) {
		(&tap{cache: c, db: db}).around(next)
	}
}

// primary returns the pool that writes would use, where dbresolver has picked one for a read.
func (c *Cache) primary(db *gorm.DB) gorm.ConnPool {
	stmt, resolve := db.Statement, c.resolverOf(db)
	if resolve == nil {
		return stmt.ConnPool
	}
	pool, ctx := stmt.ConnPool, stmt.Context
	defer func() { stmt.ConnPool, stmt.Context = pool, ctx }()
	if _, asked := stmt.Settings.LoadOrStore(resolverWrite, struct{}{}); !asked {
		defer stmt.Settings.Delete(resolverWrite)
	}
	(*resolve)(db)
	return stmt.ConnPool
}

// resolverOf returns dbresolver's callback, or nil. It is remembered for background work.
func (c *Cache) resolverOf(db *gorm.DB) *callback {
	if c.resolver.Load() == nil && len(db.Plugins) > 1 && db.Plugins[resolverName] != nil {
		if resolve := db.Callback().Query().Get(resolverName); resolve != nil {
			c.resolver.Store(&resolve)
		}
	}
	return c.resolver.Load()
}
