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
// It has no goroutine, and needs no closing.
type Player struct {
	// conns holds *sql.Conn. Any number of open rows can share one: the pool only spreads their locking.
	conns sync.Pool
}

// NewPlayer returns a Player.
func NewPlayer() *Player {
	return &Player{conns: sync.Pool{New: func() any { return connect() }}}
}

// Rows plays v. It fails with err instead, unless that is what ended v's rows.
func (p *Player) Rows(v *Values, err error) (*sql.Rows, error) {
	if err != nil && (v == nil || v.Err == nil) {
		return nil, err
	}
	conn := p.conns.Get().(*sql.Conn)
	defer p.conns.Put(conn)
	return conn.QueryContext(context.Background(), "", &cursor{Values: v})
}

// Row plays the first row of v, or err if that is not nil.
func (p *Player) Row(v *Values, err error) *sql.Row {
	if err != nil {
		// database/sql closes a connection that fails with driver.ErrBadConn, so this one is not shared.
		return connect().QueryRowContext(context.Background(), "", &cursor{err: err})
	}
	conn := p.conns.Get().(*sql.Conn)
	defer p.conns.Put(conn)
	return conn.QueryRowContext(context.Background(), "", &cursor{Values: v})
}

// connect returns a connection to the driver in memory. Closing its sql.DB ends
// that one's goroutine, and leaves alone a connection that is in use.
func connect() *sql.Conn {
	db := sql.OpenDB(connection{})
	conn, _ := db.Conn(context.Background()) // Connect cannot fail
	_ = db.Close()
	return conn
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

// column returns what the driver told of a column, which is nothing for rows from the cache.
func (c *cursor) column(i int) *sql.ColumnType {
	if i < len(c.Described) {
		return c.Described[i]
	}
	return new(sql.ColumnType)
}

func (c *cursor) ColumnTypeDatabaseTypeName(i int) string      { return c.column(i).DatabaseTypeName() }
func (c *cursor) ColumnTypeLength(i int) (int64, bool)         { return c.column(i).Length() }
func (c *cursor) ColumnTypeNullable(i int) (nullable, ok bool) { return c.column(i).Nullable() }

func (c *cursor) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return c.column(i).DecimalSize()
}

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
