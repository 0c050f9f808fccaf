package apptest

import (
	"context"
	"database/sql/driver"
	"errors"
)

// StrandNextCommit makes the next COMMIT time out on its way. The pool loses the
// connection, while the server keeps the transaction open until land delivers the COMMIT.
func (w *Wire) StrandNextCommit() (land func() error) {
	stranded := make(chan fullConn, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stranded = stranded
	return func() error {
		select {
		case conn := <-stranded:
			_, err := conn.ExecContext(context.Background(), Commit, nil)
			return errors.Join(err, conn.Close())
		default:
			return errors.New("no commit is on its way")
		}
	}
}

func (w *Wire) takeStranded() chan<- fullConn {
	w.mu.Lock()
	defer w.mu.Unlock()
	stranded := w.stranded
	w.stranded = nil
	return stranded
}

// lostConn is a connection that no longer reaches its server.
type lostConn struct{}

func (lostConn) Close() error                        { return nil }
func (lostConn) IsValid() bool                       { return false }
func (lostConn) Ping(context.Context) error          { return driver.ErrBadConn }
func (lostConn) ResetSession(context.Context) error  { return driver.ErrBadConn }
func (lostConn) Begin() (driver.Tx, error)           { return nil, driver.ErrBadConn }
func (lostConn) Prepare(string) (driver.Stmt, error) { return nil, driver.ErrBadConn }

func (lostConn) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) {
	return nil, driver.ErrBadConn
}

func (lostConn) PrepareContext(context.Context, string) (driver.Stmt, error) {
	return nil, driver.ErrBadConn
}

func (lostConn) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return nil, driver.ErrBadConn
}

func (lostConn) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	return nil, driver.ErrBadConn
}
