package apptest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"os"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

// The texts that a Wire's hook sees around a commit. An error for Committed
// reaches the caller although the commit went through.
const (
	Commit    = "COMMIT"
	Committed = "COMMITTED"
)

// Wire watches a pool's statements at the level of the driver.
type Wire struct {
	driver driver.Driver
	dsn    string
	mysql  bool

	mu      sync.Mutex
	queries []string
	hook    func(ctx context.Context, sql string) error
	count   int
	// recording is where During collects statements, or nil.
	recording *[]string
	// stranded receives the connection of the next commit, if StrandNextCommit has asked for it.
	stranded chan<- fullConn
}

// OpenWired returns a pool to the database, and its Wire.
func OpenWired(t testing.TB, database testenv.Database) (*sql.DB, *Wire) {
	t.Helper()
	plain, err := sql.Open(database.DriverName(), database.DSN)
	require.NoError(t, err)
	w := &Wire{driver: plain.Driver(), dsn: database.DSN, mysql: database.DriverName() == "mysql"}
	require.NoError(t, plain.Close())
	pool := sql.OpenDB(w)
	pool.SetMaxOpenConns(20)
	pool.SetMaxIdleConns(20)
	t.Cleanup(func() { _ = pool.Close() })
	return pool, w
}

// Before has hook run before each statement, which fails with the hook's error. Nil removes it.
func (w *Wire) Before(hook func(ctx context.Context, sql string) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hook = hook
}

// housekeeping matches what the plugin asks about the database rather than about rows.
var housekeeping = regexp.MustCompile(`kasket_control|information_schema|pg_(class|proc|backend_pid)|` +
	`sqlite_master|pragma_|CONNECTION_ID|WEIGHT_STRING`)

// Queries returns the statements since it was last called, but for the plugin's housekeeping.
func (w *Wire) Queries() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	queries := w.queries
	w.queries = nil
	return queries
}

// Count returns the number of statements so far, with the plugin's housekeeping and each COMMIT.
func (w *Wire) Count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.count
}

// During returns the statements that Count counts while f runs, from any goroutine.
func (w *Wire) During(f func()) (statements []string) {
	record := func(into *[]string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.recording = into
	}
	record(&statements)
	defer record(nil)
	f()
	return
}

func (w *Wire) see(ctx context.Context, sql string) error {
	w.mu.Lock()
	hook := w.hook
	if sql != Committed {
		w.count++
		if w.recording != nil {
			*w.recording = append(*w.recording, sql)
		}
	}
	if sql != Commit && sql != Committed && !housekeeping.MatchString(sql) {
		w.queries = append(w.queries, sql)
	}
	w.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(ctx, sql)
}

// Driver implements driver.Connector.
func (w *Wire) Driver() driver.Driver { return w.driver }

// Connect implements driver.Connector.
func (w *Wire) Connect(context.Context) (driver.Conn, error) {
	conn, err := w.driver.Open(w.dsn)
	if err != nil {
		return nil, err
	}
	return &wiredConn{fullConn: conn.(fullConn), wire: w}, nil
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.QueryerContext
	driver.ExecerContext
	driver.Pinger
	driver.SessionResetter
}

type wiredConn struct {
	fullConn
	wire *Wire
}

func (c *wiredConn) IsValid() bool {
	validator, ok := c.fullConn.(driver.Validator)
	return !ok || validator.IsValid()
}

func (c *wiredConn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.fullConn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (c *wiredConn) see(ctx context.Context, sql string, args []driver.NamedValue) error {
	if c.wire.mysql && len(args) > 0 {
		return driver.ErrSkip // it comes again as a prepared statement
	}
	return c.wire.see(ctx, sql)
}

func (c *wiredConn) QueryContext(ctx context.Context, sql string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.see(ctx, sql, args); err != nil {
		return nil, err
	}
	return c.fullConn.QueryContext(ctx, sql, args)
}

func (c *wiredConn) ExecContext(ctx context.Context, sql string, args []driver.NamedValue) (driver.Result, error) {
	if err := c.see(ctx, sql, args); err != nil {
		return nil, err
	}
	return c.fullConn.ExecContext(ctx, sql, args)
}

func (c *wiredConn) PrepareContext(ctx context.Context, sql string) (driver.Stmt, error) {
	stmt, err := c.fullConn.PrepareContext(ctx, sql)
	if err != nil {
		return nil, err
	}
	return &wiredStmt{stmt.(fullStmt), c.wire, sql}, nil
}

func (c *wiredConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fullConn.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	return &wiredTx{tx, c.wire, c}, nil
}

type fullStmt interface {
	driver.Stmt
	driver.StmtQueryContext
	driver.StmtExecContext
}

type wiredStmt struct {
	fullStmt
	wire *Wire
	sql  string
}

func (s *wiredStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if err := s.wire.see(ctx, s.sql); err != nil {
		return nil, err
	}
	return s.fullStmt.QueryContext(ctx, args)
}

func (s *wiredStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	if err := s.wire.see(ctx, s.sql); err != nil {
		return nil, err
	}
	return s.fullStmt.ExecContext(ctx, args)
}

type wiredTx struct {
	driver.Tx
	wire *Wire
	conn *wiredConn
}

func (t *wiredTx) Commit() error {
	if stranded := t.wire.takeStranded(); stranded != nil {
		stranded <- t.conn.fullConn
		t.conn.fullConn = lostConn{}
		return os.ErrDeadlineExceeded
	}
	if err := t.wire.see(context.Background(), Commit); err != nil {
		_ = t.Rollback()
		return err
	}
	if err := t.Tx.Commit(); err != nil {
		return err
	}
	return t.wire.see(context.Background(), Committed)
}
