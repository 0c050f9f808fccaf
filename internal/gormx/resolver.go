package gormx

import (
	"sync/atomic"

	"gorm.io/gorm"
)

const (
	resolverName = "gorm:db_resolver"
	// resolverWrite is the setting by which dbresolver picks the primary.
	resolverWrite = resolverName + ":write"
)

// Resolver asks dbresolver, if a handle has it, which pool is the primary.
type Resolver struct {
	// callback is remembered for background work, whose handle has no plugins.
	callback atomic.Pointer[func(*gorm.DB)]
}

// Install wraps the pools of a dbresolver that came first. One that comes later has db.Use's plugin do so.
func (r *Resolver) Install(db *gorm.DB, adopter *Adopter) error {
	resolve := db.Callback().Query().Get(resolverName)
	if resolve == nil {
		return nil
	}
	r.callback.Store(&resolve)
	// db.Clauses(dbresolver.Write).Begin() takes its pool from this callback, outside any chain.
	return db.Callback().Query().Before("*").Replace(resolverName, func(db *gorm.DB) {
		resolve(db)
		db.Statement.ConnPool = adopter.wrapped(db.Statement.ConnPool)
	})
}

// InUse reports whether the handle has dbresolver.
func (r *Resolver) InUse(db *gorm.DB) bool {
	if r.callback.Load() == nil && len(db.Plugins) > 1 && db.Plugins[resolverName] != nil {
		if resolve := db.Callback().Query().Get(resolverName); resolve != nil {
			r.callback.Store(&resolve)
		}
	}
	return r.callback.Load() != nil
}

// Primary returns the pool that writes would use, where dbresolver has picked one for a read.
func (r *Resolver) Primary(db *gorm.DB) gorm.ConnPool {
	stmt := db.Statement
	if !r.InUse(db) {
		return stmt.ConnPool
	}
	pool, ctx := stmt.ConnPool, stmt.Context
	defer func() { stmt.ConnPool, stmt.Context = pool, ctx }()
	if _, asked := stmt.Settings.LoadOrStore(resolverWrite, struct{}{}); !asked {
		defer stmt.Settings.Delete(resolverWrite)
	}
	(*r.callback.Load())(db)
	return stmt.ConnPool
}
