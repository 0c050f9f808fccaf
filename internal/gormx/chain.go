package gormx

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"
)

// This file tells when a read loses nothing by going around GORM's chain.

// QueryChain watches the callbacks of GORM's Query chain. It is safe for concurrent use.
type QueryChain struct {
	// steps points to GORM's own list. It is nil if that was not found, or if the hook is on another plugin's step.
	steps *[]func(*gorm.DB)
	last  atomic.Pointer[judgedSteps]
}

type judgedSteps struct {
	steps []func(*gorm.DB)
	stock bool
}

func watchQueryChain(db *gorm.DB, hook *installed) *QueryChain {
	chain := new(QueryChain)
	if hook.isStock {
		chain.steps, _ = privateAs[*[]func(*gorm.DB)](reflect.ValueOf(db.Callback().Query()), "fns")
	}
	return chain
}

// IsStock reports whether the chain now has only GORM's callbacks and the cache's.
func (c *QueryChain) IsStock() bool {
	if c.steps == nil || len(*c.steps) == 0 {
		return false
	}
	// GORM makes a new list for each change.
	steps, last := *c.steps, c.last.Load()
	if last == nil || len(last.steps) != len(steps) || &last.steps[0] != &steps[0] {
		last = &judgedSteps{steps, areStock(steps)}
		c.last.Store(last)
	}
	return last.stock
}

func areStock(steps []func(*gorm.DB)) bool {
	among := func(step func(*gorm.DB), all []func(*gorm.DB)) bool {
		return slices.ContainsFunc(all, func(other func(*gorm.DB)) bool {
			return reflect.ValueOf(step).Pointer() == reflect.ValueOf(other).Pointer()
		})
	}
	hook := new(installed)
	stock := []func(*gorm.DB){
		new(Adopter).enterRead, hook.before, hook.run, callbacks.Preload, callbacks.AfterQuery, hook.after, restorePool,
	}
	isForeign := func(step func(*gorm.DB)) bool { return !among(step, stock) }
	return among(hook.run, steps) && !slices.ContainsFunc(steps, isForeign)
}

// OnlyReads reports whether a stock chain would do no more for a model on this handle than read
// its table, with SQL that depends on nothing but the conditions that are added.
func OnlyReads(db *gorm.DB, model *schema.Schema) bool {
	stmt := db.Statement
	hasHook := model.AfterFind && !stmt.SkipHooks
	modifies := reflect.PointerTo(model.ModelType).Implements(reflect.TypeFor[gorm.StatementModifier]())
	if hasHook || modifies || db.DryRun || hasTimeout(db) || stmt.TableExpr != nil && len(stmt.TableExpr.Vars) > 0 {
		return false
	}
	for _, c := range model.QueryClauses {
		if _, known := c.(gorm.SoftDeleteQueryClause); !known {
			return false
		}
	}
	return isBlank(stmt) && !hasClauseBuilders(db) && slices.Equal(db.Callback().Query().Clauses, usualClauses)
}

// hasTimeout reports whether DefaultContextTimeout is set, which older versions of GORM lack.
func hasTimeout(db *gorm.DB) bool {
	timeout := reflect.ValueOf(db.Config).Elem().FieldByName("DefaultContextTimeout")
	return timeout.IsValid() && !timeout.IsZero()
}

// harmlessFields lists the fields of a statement that need not be empty. One that GORM adds later must be.
var harmlessFields = []string{"DB", "ConnPool", "Context", "Table", "TableExpr", "Unscoped", "SkipHooks"}

func isBlank(stmt *gorm.Statement) bool {
	fields := reflect.ValueOf(stmt).Elem()
	for i := range fields.NumField() {
		field := fields.Field(i)
		isEmpty := field.IsZero() || (field.Kind() == reflect.Map || field.Kind() == reflect.Slice) && field.Len() == 0
		if !isEmpty && !slices.Contains(harmlessFields, fields.Type().Field(i).Name) {
			return false
		}
	}
	return true
}

// Log tells a handle's logger of reads, as the end of the chain does.
type Log struct {
	db *gorm.DB
	// stock is the configuration of GORM's own logger, and nil for any other.
	stock *logger.Config
}

// LogOf returns the Log of a handle.
func LogOf(db *gorm.DB) Log {
	l := Log{db: db}
	if reflect.TypeOf(db.Logger) == reflect.TypeOf(logger.Discard) {
		l.stock, _ = privateAs[*logger.Config](reflect.ValueOf(db.Logger), "Config")
	}
	return l
}

// Wants reports whether the logger may do anything with a read that ended so.
func (l Log) Wants(took time.Duration, err error) bool {
	if l.stock == nil {
		return true
	}
	isSlow := l.stock.SlowThreshold != 0 && took > l.stock.SlowThreshold
	return l.stock.LogLevel > logger.Silent && (l.stock.LogLevel >= logger.Info || isSlow || err != nil)
}

// Trace logs a read that has just ended.
func (l Log) Trace(ctx context.Context, took time.Duration, sql string, args []any, rows int, err error) {
	l.db.Logger.Trace(ctx, time.Now().Add(-took), func() (string, int64) {
		shown, values := sql, args
		if filter, ok := l.db.Logger.(gorm.ParamsFilter); ok {
			shown, values = filter.ParamsFilter(ctx, sql, args...)
		}
		return l.db.Explain(shown, values...), int64(rows)
	}, err)
}
