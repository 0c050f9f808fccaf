package gormx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"
)

// The application ends its own *sql.Tx without GORM, and database/sql has no way to hear of that.
// Yet only code that runs around the real COMMIT can keep the promise. So this file reaches into
// unexported fields, by name and with their types checked. CheckInsides tries it all at db.Use.

// private returns a pointer to the unexported field of the struct that owner points to, or nil.
func private(owner reflect.Value, name string) reflect.Value {
	if owner.Kind() != reflect.Pointer || owner.IsNil() || owner.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field := owner.Elem().FieldByName(name)
	if !field.IsValid() {
		return reflect.Value{}
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer())
}

// privateAs is like private, for a pointer of a known type.
func privateAs[T any](owner reflect.Value, name string) (pointer T, ok bool) {
	if field := private(owner, name); field.IsValid() {
		return reflect.TypeAssert[T](field)
	}
	return pointer, false
}

var errUnknownStmt = errors.New("kasket: nothing was run, because this version of Go hides a prepared " +
	"statement's text; prepare it on the transaction, or upgrade kasket")

func textOf(stmt *sql.Stmt) (string, bool) {
	text, ok := privateAs[*string](reflect.ValueOf(stmt), "query")
	if !ok {
		return "", false
	}
	return *text, true
}

// ErrCannotHook means that the end of a transaction cannot be seen.
var ErrCannotHook = errors.New("its commit cannot be seen")

// SQLTx returns the *sql.Tx of a transaction. Only a statement that is prepared
// on it leads through a wrapper, so that case costs a round trip.
func SQLTx(ctx context.Context, tx gorm.ConnPool) (*sql.Tx, error) {
	if sqlTx, ok := tx.(*sql.Tx); ok && sqlTx != nil {
		return sqlTx, nil
	}
	stmt, err := tx.PrepareContext(ctx, fmt.Sprint("SELECT ", rand.Int32())) // a pooler may know any other text
	if err != nil {
		return nil, err
	}
	defer stmt.Close()
	if owner := private(reflect.ValueOf(stmt), "cg"); owner.IsValid() {
		if sqlTx, ok := owner.Elem().Interface().(*sql.Tx); ok {
			return sqlTx, nil
		}
	}
	return nil, ErrCannotHook
}

// Ender ends a transaction that the application began by itself.
type Ender interface {
	// End must call finish, which commits or rolls back, or else rollback. conn returns the
	// transaction's connection, which can be used until End returns.
	End(commit bool, conn func() gorm.ConnPool, finish, rollback func() error) error
}

// hookedTx stands in for the driver's transaction inside a *sql.Tx.
type hookedTx struct {
	tx    driver.Tx
	conn  driver.Conn
	owner any
	ender Ender
}

func (h *hookedTx) Commit() error   { return h.end(true, h.tx.Commit) }
func (h *hookedTx) Rollback() error { return h.end(false, h.tx.Rollback) }

func (h *hookedTx) end(commit bool, finish func() error) error {
	// database/sql keeps the connection locked meanwhile, so it must be reached by another way.
	conn := sync.OnceValue(func() gorm.ConnPool { return ownerlessConn(borrowed{h.conn}) })
	return h.ender.End(commit, conn, finish, h.tx.Rollback)
}

// hooking orders goroutines that share a transaction. No I/O happens under it.
var hooking sync.Mutex

type readLocker interface {
	RLock()
	RUnlock()
}

// Hook returns the Ender that one owner, such as a cache, has on tx. It gets it
// from create the first time, and returns sql.ErrTxDone if it is too late.
func Hook(tx *sql.Tx, owner any, create func() Ender) (Ender, error) {
	value := reflect.ValueOf(tx)
	closing, hasLock := privateAs[readLocker](value, "closemu")
	done, hasDone := privateAs[*atomic.Bool](value, "done")
	driverTx, hasTx := privateAs[*driver.Tx](value, "txi")
	pooledConn := private(value, "dc")
	if !hasLock || !hasDone || !hasTx || !pooledConn.IsValid() {
		return nil, ErrCannotHook
	}
	// This is how a statement keeps the transaction from ending under it.
	closing.RLock()
	defer closing.RUnlock()
	if done.Load() {
		return nil, sql.ErrTxDone
	}
	conn, ok := privateAs[*driver.Conn](pooledConn.Elem(), "ci")
	if !ok {
		return nil, ErrCannotHook
	}
	hooking.Lock()
	defer hooking.Unlock()
	for hooked, ok := (*driverTx).(*hookedTx); ok; hooked, ok = hooked.tx.(*hookedTx) {
		if hooked.owner == owner {
			return hooked.ender, nil
		}
	}
	hooked := &hookedTx{tx: *driverTx, conn: *conn, owner: owner, ender: create()}
	*driverTx = hooked
	return hooked.ender, nil
}

// borrowed is a driver's connection that belongs to another pool, as its own connector.
type borrowed struct{ driver.Conn }

func (b borrowed) Connect(context.Context) (driver.Conn, error) { return b, nil }
func (b borrowed) Driver() driver.Driver                        { return b }
func (b borrowed) Open(string) (driver.Conn, error)             { return b, nil }
func (borrowed) Close() error                                   { return nil }

func (b borrowed) Ping(ctx context.Context) error {
	if pinger, ok := b.Conn.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return errors.ErrUnsupported
}

func (b borrowed) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := b.Conn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (b borrowed) PrepareContext(ctx context.Context, text string) (driver.Stmt, error) {
	if preparer, ok := b.Conn.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, text)
	}
	return b.Prepare(text)
}

func (b borrowed) ExecContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Result, error) {
	if execer, ok := b.Conn.(driver.ExecerContext); ok {
		return execer.ExecContext(ctx, text, args)
	}
	return nil, driver.ErrSkip
}

func (b borrowed) QueryContext(ctx context.Context, text string, args []driver.NamedValue) (driver.Rows, error) {
	if queryer, ok := b.Conn.(driver.QueryerContext); ok {
		return queryer.QueryContext(ctx, text, args)
	}
	return nil, driver.ErrSkip
}
