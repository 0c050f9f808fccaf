package gormx

import (
	"cmp"
	"context"
	"database/sql"
	"reflect"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/rowset"
)

// Call is a statement that has reached a [Pool] or a [Tx].
type Call struct {
	SQL  string
	Args []any
	Form Form
	// Table and Model are those of the GORM statement that is being run, if there is one.
	Table string
	Model *schema.Schema

	prepared *gorm.PreparedStmtDB
}

// Form is what the caller of a statement wants back.
type Form uint8

// The forms.
const (
	Count Form = iota
	ManyRows
	OneRow
)

// Reply is the answer to a Call: Result for a Count, else Rows.
type Reply struct {
	Result sql.Result
	Rows   *rowset.Values
}

// Watcher sees every statement of one pool, connection or transaction.
type Watcher interface {
	// Run runs a statement that may change something. It leaves any other to the caller.
	Run(ctx context.Context, call Call) (reply Reply, ran bool, err error)
	// Passed is told of a statement that Run left alone. rows is nil unless they are still being read.
	Passed(rows *sql.Rows, err error)
	// Ignores reports whether a text is of no interest, whenever and wherever it runs.
	Ignores(text string) bool
}

// PoolWatcher is the [Watcher] of a pool or connection.
type PoolWatcher interface {
	Watcher
	// Begin returns a transaction of the pool beneath, and its watcher.
	// implicit is set if it is begun in the course of a GORM statement.
	Begin(ctx context.Context, opts *sql.TxOptions, implicit bool) (gorm.ConnPool, TxWatcher, error)
}

// TxWatcher is the [Watcher] of a transaction, which it ends.
type TxWatcher interface {
	Watcher
	gorm.TxCommitter
}

// gate is what a Pool and a Tx have in common: each method of gorm.ConnPool asks the watcher.
type gate struct {
	base    gorm.ConnPool
	watcher Watcher
	player  *rowset.Player

	// The rest is set on the copy that one GORM statement uses while its callbacks run.
	statement *gorm.Statement
	// replaced is the statement's own pool.
	replaced gorm.ConnPool
	// prepared is set if that has GORM's prepared statements.
	prepared *gorm.PreparedStmtDB
	// answer, if set, is asked before any query.
	answer func(text string, args []any) (values *rowset.Values, answered bool, err error)
}

// like returns a copy of the gate as a *Pool or a *Tx, whichever pool is.
func (g gate) like(pool gorm.ConnPool) gorm.ConnPool {
	if _, isTx := pool.(*Tx); isTx {
		return &Tx{g}
	}
	return &Pool{g}
}

func (g *gate) query(ctx context.Context, call Call) (values *rowset.Values, ran bool, err error) {
	if g.answer != nil {
		if values, answered, err := g.answer(call.SQL, call.Args); answered {
			return values, true, err
		}
	}
	reply, ran, err := g.watcher.Run(ctx, call)
	return reply.Rows, ran, err
}

func (g *gate) call(text string, args []any, form Form) Call {
	call := Call{SQL: text, Args: args, Form: form, prepared: g.prepared}
	if g.statement != nil {
		call.Table, call.Model = g.statement.Table, g.statement.Schema
	}
	return call
}

// ExecContext implements [gorm.ConnPool].
func (g *gate) ExecContext(ctx context.Context, text string, args ...any) (sql.Result, error) {
	call := g.call(text, args, Count)
	if reply, ran, err := g.watcher.Run(ctx, call); ran {
		return reply.Result, err
	}
	result, err := call.Via(g.base).ExecContext(ctx, text, args...)
	g.watcher.Passed(nil, err)
	return result, err
}

// QueryContext implements [gorm.ConnPool].
func (g *gate) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	call := g.call(text, args, ManyRows)
	if values, ran, err := g.query(ctx, call); ran {
		return g.player.Rows(values, err)
	}
	rows, err := call.Via(g.base).QueryContext(ctx, text, args...)
	g.watcher.Passed(rows, err)
	return rows, err
}

// QueryRowContext implements [gorm.ConnPool].
func (g *gate) QueryRowContext(ctx context.Context, text string, args ...any) *sql.Row {
	call := g.call(text, args, OneRow)
	if values, ran, err := g.query(ctx, call); ran {
		return g.player.Row(values, err)
	}
	row := call.Via(g.base).QueryRowContext(ctx, text, args...)
	g.watcher.Passed(nil, row.Err())
	return row
}

// PrepareContext implements [gorm.ConnPool].
func (g *gate) PrepareContext(ctx context.Context, text string) (*sql.Stmt, error) {
	stmt, err := g.base.PrepareContext(ctx, text)
	if err != nil || g.watcher.Ignores(text) {
		return stmt, err
	}
	_ = stmt.Close() // it has shown that the server accepts the text
	return g.proxy(text), nil
}

// GetDBConn implements [gorm.GetDBConnector], which keeps db.DB working.
func (g *gate) GetDBConn() (*sql.DB, error) { return stockDB(g.base) }

// Pool stands in for a pool or a connection, so that nothing passes it unseen.
type Pool struct{ gate }

// NewPool returns the Pool in front of base.
func NewPool(base gorm.ConnPool, watcher PoolWatcher, player *rowset.Player) *Pool {
	return &Pool{gate{base: base, watcher: watcher, player: player}}
}

// BeginTx implements [gorm.ConnPoolBeginner].
func (p *Pool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	base, watcher, err := p.watcher.(PoolWatcher).Begin(ctx, opts, p.statement != nil)
	if err != nil {
		return (*sql.Tx)(nil), err // what GORM's Rollback expects after a failed Begin
	}
	tx := NewTx(base, watcher, p.player)
	tx.statement, tx.prepared = p.statement, p.prepared
	return tx, nil
}

// These reach the *sql.DB, for plugins such as dbresolver that look for them on the pool.

// Ping pings the database.
func (p *Pool) Ping() (err error) {
	p.withDB(func(db *sql.DB) { err = db.Ping() })
	return err
}

// Close closes the *sql.DB.
func (p *Pool) Close() (err error) {
	p.withDB(func(db *sql.DB) { err = db.Close() })
	return err
}

// SetMaxOpenConns is that of the *sql.DB.
func (p *Pool) SetMaxOpenConns(n int) { p.withDB(func(db *sql.DB) { db.SetMaxOpenConns(n) }) }

// SetMaxIdleConns is that of the *sql.DB.
func (p *Pool) SetMaxIdleConns(n int) { p.withDB(func(db *sql.DB) { db.SetMaxIdleConns(n) }) }

// SetConnMaxLifetime is that of the *sql.DB.
func (p *Pool) SetConnMaxLifetime(d time.Duration) {
	p.withDB(func(db *sql.DB) { db.SetConnMaxLifetime(d) })
}

// SetConnMaxIdleTime is that of the *sql.DB.
func (p *Pool) SetConnMaxIdleTime(d time.Duration) {
	p.withDB(func(db *sql.DB) { db.SetConnMaxIdleTime(d) })
}

func (p *Pool) withDB(use func(*sql.DB)) {
	if db, err := p.GetDBConn(); err == nil {
		use(db)
	}
}

// Tx stands in for a transaction. GORM has no callback for a commit, and this is the only place to see one.
type Tx struct{ gate }

// NewTx returns the Tx in front of base.
func NewTx(base gorm.ConnPool, watcher TxWatcher, player *rowset.Player) *Tx {
	return &Tx{gate{base: base, watcher: watcher, player: player}}
}

// Commit implements [gorm.TxCommitter].
func (t *Tx) Commit() error { return t.watcher.(TxWatcher).Commit() }

// Rollback implements [gorm.TxCommitter].
func (t *Tx) Rollback() error { return t.watcher.(TxWatcher).Rollback() }

// StmtContext implements [gorm.Tx].
func (t *Tx) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	text, known := textOf(stmt)
	if !known {
		return refusingStmt(errUnknownStmt)
	}
	if tx, ok := t.base.(gorm.Tx); ok && t.watcher.Ignores(text) {
		return tx.StmtContext(ctx, stmt)
	}
	return t.proxy(text)
}

// Begin begins a transaction on whatever can begin one.
func Begin(ctx context.Context, pool gorm.ConnPool, opts *sql.TxOptions) (gorm.ConnPool, error) {
	switch beginner := pool.(type) {
	case gorm.TxBeginner:
		return beginner.BeginTx(ctx, opts)
	case gorm.ConnPoolBeginner:
		return beginner.BeginTx(ctx, opts)
	}
	return nil, gorm.ErrInvalidTransaction
}

// CanBegin reports whether Begin has any chance.
func CanBegin(pool gorm.ConnPool) bool {
	switch pool.(type) {
	case gorm.TxBeginner, gorm.ConnPoolBeginner:
		return true
	}
	return false
}

// DBOf returns the *sql.DB behind a pool, a connection or a transaction.
func DBOf(pool gorm.ConnPool) (*sql.DB, error) {
	if conn, ok := pool.(*sql.Conn); ok {
		if db, ok := privateAs[**sql.DB](reflect.ValueOf(conn), "db"); ok {
			return *db, nil
		}
	}
	return stockDB(pool)
}

// stockDB is what db.DB returns for a pool.
func stockDB(pool gorm.ConnPool) (*sql.DB, error) {
	return (&gorm.DB{Config: &gorm.Config{ConnPool: pool}}).DB()
}

// Base returns the pool, connection or transaction beneath GORM's prepared statements and a Pool or Tx.
func Base(pool gorm.ConnPool) gorm.ConnPool {
	pool, _ = peel(pool)
	if g := gateOf(pool); g != nil {
		return g.base
	}
	return pool
}

func gateOf(pool gorm.ConnPool) *gate {
	switch p := pool.(type) {
	case *Pool:
		return &p.gate
	case *Tx:
		return &p.gate
	}
	return nil
}

// WatcherOf returns the watcher of a Pool or Tx, which may be beneath prepared statements, or nil.
func WatcherOf(pool gorm.ConnPool) Watcher {
	pool, _ = peel(pool)
	if g := gateOf(pool); g != nil {
		return g.watcher
	}
	return nil
}

// Unwatched returns what runs a plain read on pool without passing its gate.
func Unwatched(pool gorm.ConnPool) gorm.ConnPool {
	inner, prepared := peel(pool)
	g := gateOf(inner)
	if g == nil {
		return pool
	}
	call := Call{prepared: cmp.Or(prepared, g.prepared)}
	return call.Via(g.base)
}
