package change

import (
	"context"
	"database/sql"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Call is a statement on its way to the database.
type Call struct {
	Statement *sqltext.Statement
	SQL       string
	Args      []any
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

// DropRestatements forgets that an UPDATE assigns a column if WHERE pins it to the
// same value, as Updates does with the key of a struct. Otherwise it would seem
// to move the row, and to set off ON UPDATE CASCADE.
func (c *Call) DropRestatements(ctx context.Context, tx gorm.ConnPool, cat *catalog.Catalog) {
	if c.Statement.Write == nil || c.Statement.Params != len(c.Args) {
		return
	}
	for _, pin := range c.Statement.Write.Where {
		if len(pin.Values) != 1 || len(c.Statement.Write.Assigned) < 2 {
			continue
		}
		given, assigned := c.Statement.Write.Given[pin.Columns[0]]
		to, _ := catalog.DriverValue(given.Value(c.Args))
		from, _ := catalog.DriverValue(pin.Values[0].Value(c.Args))
		if _, isBytes := to.([]byte); !assigned || isBytes || from != to {
			continue
		}
		if t, _ := cat.Resolve(ctx, tx, c.Statement.Write.Table); t != nil && t.Column(pin.Columns[0]) != nil && t.Column(pin.Columns[0]).Restates(to) {
			s, w := *c.Statement, *c.Statement.Write
			w.Assigned = slices.DeleteFunc(slices.Clone(w.Assigned), func(name string) bool { return name == pin.Columns[0] })
			s.Write, s.Targets = &w, []sqltext.Target{{Name: w.Table, Ops: w.Op, Assigned: w.Assigned}}
			c.Statement = &s
		}
	}
}

// On runs the call as it is. Rows are read to the end, so the statement is over on return.
func (c *Call) On(ctx context.Context, pool gorm.ConnPool) (r Reply, err error) {
	if c.Query {
		r.Rows, err = rowset.Query(ctx, pool, c.SQL, c.Args)
	} else {
		r.Result, err = pool.ExecContext(ctx, c.SQL, c.Args...)
	}
	return r, err
}

// skim runs a query of kasket's own, and keeps one row more than is followed.
func skim(ctx context.Context, pool gorm.ConnPool, text string, args []any) (*rowset.Values, error) {
	rows, err := pool.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	return rowset.Skim(rows, MaxRows+1)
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
