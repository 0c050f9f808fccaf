package kasket

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/commit"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// tap stands in for a statement's pool, and hands whatever may change something to the commit protocol.
type tap struct {
	gorm.ConnPool
	cache *Cache
	db    *gorm.DB
	// reads is set if it must answer reads from the cache too, in this way.
	reads *gormx.Delivery
}

// around runs a callback with the tap in place.
func (t *tap) around(next callback) {
	stmt := t.db.Statement
	if _, tapped := stmt.ConnPool.(*tap); !tapped {
		t.ConnPool, stmt.ConnPool = stmt.ConnPool, t
		defer func() { stmt.ConnPool = t.ConnPool }()
	}
	next(t.db)
}

func (t *tap) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	call := t.call(query, args)
	if !t.cache.mayChange(ctx, t.ConnPool, call.Statement) {
		if main := t.cache.main; call.Statement.Sets && commit.Base(t.ConnPool) == main.Pool {
			main.KeepSequential()
		}
		return t.ConnPool.ExecContext(ctx, query, args...)
	}
	reply, err := t.write(ctx, call)
	return reply.Result, err
}

func (t *tap) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if values, answered, err := t.query(ctx, query, args); answered {
		return t.cache.player.Rows(values, err)
	}
	return t.ConnPool.QueryContext(ctx, query, args...)
}

func (t *tap) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if values, answered, err := t.query(ctx, query, args); answered {
		return t.cache.player.Row(values, err)
	}
	return t.ConnPool.QueryRowContext(ctx, query, args...)
}

func (t *tap) call(query string, args []any) *change.Call {
	model := t.db.Statement.Schema
	return &change.Call{Statement: t.cache.reads.statements.Parse(query), SQL: query, Args: args, Model: model}
}

func (t *tap) query(ctx context.Context, query string, args []any) (values *rowset.Values, answered bool, err error) {
	call, stmt := t.call(query, args), t.db.Statement
	if call.Query = true; t.cache.mayChange(ctx, t.ConnPool, call.Statement) {
		reply, err := t.write(ctx, call)
		return reply.Rows, true, err
	}
	if t.reads == nil {
		return nil, false, nil
	}
	stmt.ConnPool = t.ConnPool
	defer func() { stmt.ConnPool = t }()
	how := *t.reads
	how.Take = func(v *rowset.Values, failure error) { values, err = v, failure }
	answered = t.cache.serve(t.db, t.cache.reads.lookUp(stmt, query), args, how)
	return values, answered, err
}

func (t *tap) write(ctx context.Context, call *change.Call) (change.Reply, error) {
	optionsOf(t.db).recorder.Spoil(reason.Wrote)
	d, err := t.cache.databaseOf(ctx, t.ConnPool)
	declared := func(target sqltext.Target) bool {
		return t.cache.reads.config.Declarations.Declares(target.Name, call.Model)
	}
	switch {
	case errors.Is(err, control.ErrCannotCreate) && !slices.ContainsFunc(call.Statement.Targets, declared):
		// Under dbresolver the application may have databases that are none of our business.
		t.cache.monitor.Misdeclared("", err)
		return call.On(ctx, t.ConnPool)
	case err != nil:
		return change.Reply{}, fmt.Errorf("kasket: %w", err)
	}
	return d.Run(ctx, t.ConnPool, call)
}

// mayChange reports whether a statement can change rows, the catalog or its connection.
func (c *Cache) mayChange(ctx context.Context, pool gorm.ConnPool, s *sqltext.Statement) bool {
	if !s.IsInert() || len(s.Calls) == 0 {
		return !s.IsInert()
	}
	// A pool that cannot be attached is a replica, where nothing can be written.
	d, err := c.databaseOf(ctx, pool)
	return err == nil && d.MayWrite(ctx, pool, s.Calls)
}
