package gormx

import (
	"errors"
	"reflect"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/rowset"
)

// ReadHook puts the cache in the place of the step of a chain that queries.
// Preloads, hooks and the logger run as ever.
type ReadHook struct {
	// Instead is called in place of GORM's own step, which runs unless it has answered.
	Instead func(db *gorm.DB, rowChain bool) (answered bool)
	// Beneath is called for each query of a step that another plugin has put there. That
	// step may change the query, so it must run. An answer is given to take.
	Beneath func(db *gorm.DB, rowChain bool, text string, args []any, take func(*rowset.Values, error)) (answered bool)
	// Displaced is called when a step that was put there later has left the hook out.
	Displaced func(name string)
}

// Install installs the hook in both chains, and returns the Query chain.
func (h ReadHook) Install(db *gorm.DB) (*QueryChain, error) {
	query, row := db.Callback().Query(), db.Callback().Row()
	checkQuery := h.watch("gorm:query", query.Get, query.Replace, false)
	checkRow := h.watch("gorm:row", row.Get, row.Replace, true)
	if checkQuery == nil || checkRow == nil {
		return nil, errors.New("the callback gorm:query or gorm:row has been removed, so there are no reads to cache")
	}
	return watchQueryChain(db, checkQuery), errors.Join(
		query.Before("gorm:query").Register("kasket:expect", checkQuery.before),
		query.After("*").Register("kasket:confirm", checkQuery.after),
		row.Before("gorm:row").Register("kasket:expect", checkRow.before),
		row.After("*").Register("kasket:confirm", checkRow.after),
	)
}

// installed is the hook in one chain.
type installed struct {
	hook     ReadHook
	name     string
	rowChain bool
	next     func(*gorm.DB)
	isStock  bool
	// get returns the chain's present step, which is ours if it has this address.
	get     func(string) func(*gorm.DB)
	address uintptr
	// replaced is set once another step has been seen in its place, which may or may not call it.
	replaced atomic.Bool
}

func (h ReadHook) watch(
	name string, get func(string) func(*gorm.DB), replace func(string, func(*gorm.DB)) error, rowChain bool,
) *installed {
	in := &installed{hook: h, name: name, rowChain: rowChain, next: get(name), get: get}
	if in.next == nil || replace(name, in.run) != nil {
		return nil
	}
	in.isStock = IsStockRead(in.next, rowChain)
	in.address = reflect.ValueOf(get(name)).Pointer()
	return in
}

// expected is the setting of a statement that has not reached the hook yet.
const expected = "kasket:expected"

func (in *installed) before(db *gorm.DB) {
	if step := in.get(in.name); step == nil || reflect.ValueOf(step).Pointer() != in.address {
		in.replaced.Store(true)
		db.Statement.Settings.Store(expected, true)
	}
}

func (in *installed) after(db *gorm.DB) {
	if !in.replaced.Load() {
		return
	}
	if _, missed := db.Statement.Settings.LoadAndDelete(expected); missed && !db.DryRun {
		in.hook.Displaced(in.name)
	}
}

func (in *installed) run(db *gorm.DB) {
	if in.replaced.Load() {
		db.Statement.Settings.Delete(expected)
	}
	switch {
	case db.Error != nil || db.DryRun:
		in.next(db)
	case !in.isStock:
		in.runAbove(db)
	case !in.hook.Instead(db, in.rowChain):
		in.next(db)
	}
}

// runAbove runs another plugin's step on a gate that asks the cache first.
func (in *installed) runAbove(db *gorm.DB) {
	stmt := db.Statement
	pool := stmt.ConnPool
	if gateOf(pool) == nil {
		in.next(db)
		return
	}
	own := *gateOf(pool)
	own.answer = func(text string, args []any) (values *rowset.Values, answered bool, err error) {
		asking := stmt.ConnPool
		stmt.ConnPool = pool
		defer func() { stmt.ConnPool = asking }()
		answered = in.hook.Beneath(db, in.rowChain, text, args, func(v *rowset.Values, failure error) {
			values, err = v, failure
		})
		return values, answered, err
	}
	stmt.ConnPool = own.like(pool)
	defer func() { stmt.ConnPool = pool }()
	in.next(db)
}
