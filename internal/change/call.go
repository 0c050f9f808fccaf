package change

import (
	"context"
	"database/sql"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Call is a statement on its way to the database.
type Call struct {
	*sqltext.Statement
	SQL  string
	Args []any
	// Query is set if the caller wants rows rather than a count.
	Query bool
	// Model is the struct that the statement was built from, if any.
	Model *schema.Schema
}

// Reply is the database's answer to a Call: Rows for a query, else Result.
type Reply struct {
	Result sql.Result
	Rows   *rowset.Values
}

// On runs the call as it is. Rows are read to the end, so the statement is over on return.
func (c *Call) On(ctx context.Context, pool gorm.ConnPool) (r Reply, err error) {
	if c.Query {
		r.Rows, err = query(ctx, pool, c.SQL, c.Args, rowset.All)
	} else {
		r.Result, err = pool.ExecContext(ctx, c.SQL, c.Args...)
	}
	return r, err
}

func query(ctx context.Context, pool gorm.ConnPool, text string, args []any, keep int) (*rowset.Values, error) {
	rows, err := pool.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	return rowset.Capture(rows, keep)
}

// affected returns how many rows the database says it changed, or -1.
func (r Reply) affected() int {
	if r.Result != nil {
		if n, err := r.Result.RowsAffected(); err == nil {
			return int(n)
		}
	}
	return -1
}

// inserted is SQLite's result of an INSERT that was run as a query.
type inserted struct{ lastID, rows int64 }

func (i inserted) LastInsertId() (int64, error) { return i.lastID, nil }
func (i inserted) RowsAffected() (int64, error) { return i.rows, nil }
