package gormx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/rowset"
)

// proxy returns a statement whose every run passes the gate. A *sql.Stmt cannot be
// wrapped, so it belongs to a driver in memory, which hands each run back.
func (g *gate) proxy(text string) *sql.Stmt {
	d := &proxyDriver{target: &gate{base: g.base, watcher: g.watcher, player: g.player}}
	_, isTx := g.base.(gorm.TxCommitter)
	if _, isConn := g.base.(*sql.Conn); isTx || isConn {
		// Its runs take turns anyway, and nobody closes the statements of a transaction.
		stmt, _ := ownerlessConn(d).PrepareContext(context.Background(), text) // the driver does not fail
		return stmt
	}
	d.db = sql.OpenDB(d)
	d.db.SetMaxIdleConns(math.MaxInt)
	stmt, _ := d.db.Prepare(text)
	return stmt
}

// refusingStmt returns a statement whose every run fails with err.
func refusingStmt(err error) *sql.Stmt {
	stmt, _ := ownerlessConn(&proxyDriver{refusal: err}).PrepareContext(context.Background(), "")
	return stmt
}

// ownerlessConn returns a connection that needs no closing. Closing its sql.DB
// ends that one's goroutine, and leaves alone a connection that is in use.
func ownerlessConn(connector driver.Connector) *sql.Conn {
	db := sql.OpenDB(connector)
	defer db.Close()
	conn, _ := db.Conn(context.Background()) // no connector of this package fails
	return conn
}

// proxyDriver is the driver, connector and connection of one proxy.
type proxyDriver struct {
	target  gorm.ConnPool
	refusal error
	// db, if set, is closed with the statement, whose copy on each connection is counted in open.
	db   *sql.DB
	open atomic.Int32
}

func (d *proxyDriver) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (d *proxyDriver) Driver() driver.Driver                        { return d }
func (d *proxyDriver) Open(string) (driver.Conn, error)             { return d, nil }
func (*proxyDriver) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (*proxyDriver) Close() error                                   { return nil }
func (*proxyDriver) CheckNamedValue(*driver.NamedValue) error       { return nil }

func (d *proxyDriver) Prepare(text string) (driver.Stmt, error) {
	d.open.Add(1)
	return &proxyStmt{d, text}, nil
}

type proxyStmt struct {
	driver *proxyDriver
	text   string
}

func (*proxyStmt) NumInput() int                              { return -1 }
func (*proxyStmt) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (*proxyStmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s *proxyStmt) Close() error {
	if s.driver.open.Add(-1) == 0 && s.driver.db != nil {
		go s.driver.db.Close() // database/sql holds its lock here
	}
	return nil
}

func (s *proxyStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if s.driver.refusal != nil {
		return nil, s.driver.refusal
	}
	result, err := s.driver.target.ExecContext(ctx, s.text, arguments(args)...)
	return result, final(err)
}

func (s *proxyStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if s.driver.refusal != nil {
		return nil, s.driver.refusal
	}
	values, err := rowset.Query(ctx, s.driver.target, s.text, arguments(args))
	if values == nil {
		return nil, final(err)
	}
	return rowset.DriverRows(values), nil
}

func arguments(values []driver.NamedValue) []any {
	args := make([]any, len(values))
	for i, value := range values {
		args[i] = value.Value
		if value.Name != "" {
			args[i] = sql.Named(value.Name, value.Value)
		}
	}
	return args
}

// final keeps database/sql from running a statement again, as it would after driver.ErrBadConn.
func final(err error) error {
	if errors.Is(err, driver.ErrBadConn) {
		return errors.New(err.Error())
	}
	return err
}
