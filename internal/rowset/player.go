package rowset

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
)

// Player turns [Values] back into *sql.Rows, through a driver that lives in
// memory, so that database/sql and GORM convert them as they always do.
type Player struct {
	mu sync.RWMutex
	db *sql.DB // nil once closed
}

// NewPlayer returns a Player, which has a goroutine until it is closed.
func NewPlayer() *Player {
	db := sql.OpenDB(connection{})
	db.SetMaxIdleConns(64)
	return &Player{db: db}
}

// Rows plays v. It fails with err instead, unless that is what ended v's rows.
func (p *Player) Rows(v *Values, err error) (rows *sql.Rows, _ error) {
	if err != nil && (v == nil || v.Err == nil) {
		return nil, err
	}
	p.use(func(db *sql.DB) { rows, err = db.Query("", &cursor{Values: v}) })
	return rows, err
}

// Row plays the first row of v, or err if that is not nil.
func (p *Player) Row(v *Values, err error) (row *sql.Row) {
	p.use(func(db *sql.DB) { row = db.QueryRow("", &cursor{Values: v, err: err}) })
	return row
}

func (p *Player) use(query func(*sql.DB)) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.db != nil {
		query(p.db)
		return
	}
	db := sql.OpenDB(connection{})
	query(db)
	_ = db.Close() // open rows outlive their DB
}

// Close stops the Player's goroutine. It goes on working, more slowly.
func (p *Player) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.db != nil {
		_ = p.db.Close()
		p.db = nil
	}
}

// connection answers each query with the cursor that is its argument.
type connection struct{}

func (c connection) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c connection) Driver() driver.Driver                        { return c }
func (c connection) Open(string) (driver.Conn, error)             { return c, nil }
func (connection) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (connection) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (connection) Close() error                                   { return nil }
func (connection) CheckNamedValue(*driver.NamedValue) error       { return nil }

func (connection) QueryContext(_ context.Context, _ string, args []driver.NamedValue) (driver.Rows, error) {
	c := args[0].Value.(*cursor)
	if c.err != nil {
		return nil, c.err
	}
	return c, nil
}

type cursor struct {
	*Values
	err error
	at  int
}

// Columns returns a copy, because gorm.Scan renames columns in place.
func (c *cursor) Columns() []string                     { return slices.Clone(c.Values.Columns) }
func (c *cursor) ColumnTypeScanType(i int) reflect.Type { return c.Types[i] }
func (c *cursor) Close() error                          { return nil }
func (c *cursor) HasNextResultSet() bool                { return c.Values.Next != nil }

func (c *cursor) NextResultSet() error {
	if c.Values.Next == nil {
		return io.EOF
	}
	c.Values, c.at = c.Values.Next, 0
	return nil
}

func (c *cursor) Next(dest []driver.Value) error {
	if c.at == len(c.Rows) {
		return cmp.Or(c.Err, io.EOF)
	}
	copy(dest, c.Rows[c.at])
	c.at++
	return nil
}
