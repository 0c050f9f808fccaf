package gormx

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

	"gorm.io/gorm"
)

// Adopter puts a gate in front of every pool, connection and transaction that a handle uses.
type Adopter struct {
	// Wrap returns the *Pool or *Tx for one that has none.
	Wrap func(base gorm.ConnPool) gorm.ConnPool
	// OnWrite is told of each statement in a chain that writes.
	OnWrite func(*gorm.DB)
}

// WrapPools wraps the pool of a handle, and so of those that are derived from it later.
func (a *Adopter) WrapPools(db *gorm.DB) {
	for _, pool := range []*gorm.ConnPool{&db.ConnPool, &db.Statement.ConnPool} {
		if prepared, ok := (*pool).(*gorm.PreparedStmtDB); ok {
			pool = &prepared.ConnPool
		}
		*pool = a.wrapped(*pool)
	}
	// What GORM has prepared so far would pass the gate unseen.
	if shared, ok := privateAs[**sync.Map](reflect.ValueOf(db.Config), "cacheStore"); ok && *shared != nil {
		if prepared, ok := (*shared).Load("preparedStmt"); ok {
			prepared.(*gorm.PreparedStmtDB).Close()
		}
	}
}

// wrapped returns pool with a gate beneath any prepared statements.
func (a *Adopter) wrapped(pool gorm.ConnPool) gorm.ConnPool {
	inner, prepared := peel(pool)
	_, isTx := inner.(gorm.TxCommitter)
	switch {
	case isTx || gateOf(inner) != nil:
		return pool
	case prepared != nil:
		return &gorm.PreparedStmtDB{ConnPool: a.Wrap(inner), Mux: prepared.Mux, Stmts: prepared.Stmts}
	}
	return a.Wrap(pool)
}

// Install registers callbacks that wrap the pools which WrapPools cannot reach: db.Connection's, the
// user's own transaction, that of an older handle, and any that another plugin picks. They are
// callbacks of their own, so replacing one of GORM's does not remove them.
func (a *Adopter) Install(db *gorm.DB) error {
	const enter, again, leave = "kasket:enter", "kasket:enter_again", "kasket:leave"
	c := db.Callback()
	// first returns the earliest of the names that a chain has.
	first := func(get func(string) func(*gorm.DB), names ...string) string {
		for _, name := range names {
			if get(name) != nil {
				return name
			}
		}
		return "*"
	}
	const begin = "gorm:begin_transaction"
	create, update, remove := c.Create(), c.Update(), c.Delete()
	return errors.Join(
		create.Before(first(create.Get, begin, "gorm:before_create")).Register(enter, a.enterWrite),
		update.Before(first(update.Get, begin, "gorm:before_update")).Register(enter, a.enterWrite),
		remove.Before(first(remove.Get, begin, "gorm:before_delete")).Register(enter, a.enterWrite),
		// A hook or a plugin may have changed the pool in between.
		create.Before(first(create.Get, "gorm:create")).Register(again, a.enterWrite),
		update.Before(first(update.Get, "gorm:update")).Register(again, a.enterWrite),
		remove.Before(first(remove.Get, "gorm:delete")).Register(again, a.enterWrite),
		c.Raw().Before(first(c.Raw().Get, "gorm:raw")).Register(enter, a.enterWrite),
		// So may one that is registered later, just before the step that writes.
		a.enterInside("gorm:create", create.Get, create.Replace),
		a.enterInside("gorm:update", update.Get, update.Replace),
		a.enterInside("gorm:delete", remove.Get, remove.Replace),
		a.enterInside("gorm:raw", c.Raw().Get, c.Raw().Replace),
		c.Query().Before(first(c.Query().Get, "gorm:query")).Register(enter, a.enterRead),
		c.Row().Before(first(c.Row().Get, "gorm:row")).Register(enter, a.enterRead),

		create.After("*").Register(leave, restorePool),
		update.After("*").Register(leave, restorePool),
		remove.After("*").Register(leave, restorePool),
		c.Raw().After("*").Register(leave, restorePool),
		c.Query().After("*").Register(leave, restorePool),
		c.Row().After("*").Register(leave, restorePool),
	)
}

func (a *Adopter) enterInside(
	name string, get func(string) func(*gorm.DB), replace func(string, func(*gorm.DB)) error,
) error {
	step := get(name)
	if step == nil {
		return nil
	}
	return replace(name, func(db *gorm.DB) {
		a.enter(db)
		step(db)
	})
}

// enterRead costs next to nothing if the statement's pool has its gate in front, as it usually does.
func (a *Adopter) enterRead(db *gorm.DB) {
	if g := gateOf(db.Statement.ConnPool); g == nil || g.answer != nil {
		a.enter(db)
	}
}

func (a *Adopter) enterWrite(db *gorm.DB) {
	if !db.DryRun {
		a.OnWrite(db)
	}
	a.enter(db)
}

// enter gives the statement a gate of its own, which knows its model.
func (a *Adopter) enter(db *gorm.DB) {
	stmt := db.Statement
	if g := gateOf(stmt.ConnPool); stmt.ConnPool == nil || g != nil && g.statement == stmt {
		return
	}
	if err := CheckPlugins(db); err != nil {
		_ = db.AddError(fmt.Errorf("kasket: %w", err))
		return
	}
	inner, prepared := peel(stmt.ConnPool)
	if gateOf(inner) == nil {
		inner = a.Wrap(inner)
	}
	own := *gateOf(inner)
	own.statement, own.replaced, own.answer = stmt, stmt.ConnPool, nil
	if prepared != nil {
		own.prepared = prepared
	}
	stmt.ConnPool = own.like(inner)
}

func restorePool(db *gorm.DB) {
	stmt := db.Statement
	if g := gateOf(stmt.ConnPool); g != nil && g.statement == stmt && g.replaced != nil {
		stmt.ConnPool = g.replaced
	}
}

var errSharding = errors.New("gorm.io/sharding (gorm:sharding) is not supported, because it rewrites " +
	"statements inside its connection pool; give the sharded tables a *gorm.DB without kasket")

// CheckPlugins returns an error if a handle has a plugin that kasket cannot work with.
func CheckPlugins(db *gorm.DB) error {
	if db.Plugins["gorm:sharding"] != nil {
		return errSharding
	}
	return nil
}
