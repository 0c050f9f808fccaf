package change

import (
	"context"
	"database/sql"
	"database/sql/driver"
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
	for _, condition := range c.Statement.Write.Where {
		value, ok := c.restated(condition)
		if !ok {
			continue
		}
		t, _ := cat.Resolve(ctx, tx, c.Statement.Write.Table)
		if t == nil {
			return
		}
		if column := t.Column(condition.Columns[0]); column != nil && column.Restates(value) {
			c.dropAssignment(condition.Columns[0])
		}
	}
}

// restated returns the value to which a condition pins a column, if the write assigns it that value too.
func (c *Call) restated(condition sqltext.Condition) (driver.Value, bool) {
	w := c.Statement.Write
	if len(condition.Values) != 1 || len(w.Assigned) < 2 {
		return nil, false
	}
	given, assigned := w.Given[condition.Columns[0]]
	if !assigned {
		return nil, false
	}
	to, _ := catalog.DriverValue(given.Value(c.Args))
	from, _ := catalog.DriverValue(condition.Values[0].Value(c.Args))
	_, isBytes := to.([]byte)
	return to, !isBytes && from == to
}

// dropAssignment works on copies, because calls share their statement.
func (c *Call) dropAssignment(column string) {
	w := *c.Statement.Write
	w.Assigned = slices.DeleteFunc(slices.Clone(w.Assigned), func(name string) bool { return name == column })
	s := *c.Statement
	s.Write = &w
	s.Targets = []sqltext.Target{{Name: w.Table, Ops: w.Op, Assigned: w.Assigned}}
	c.Statement = &s
}

// On runs the call as it is. Rows are read to the end, so the statement is over on return.
func (c *Call) On(ctx context.Context, pool gorm.ConnPool) (r Reply, err error) {
	if c.Query {
		r.Rows, err = rowset.Query(ctx, pool, c.SQL, c.Args)
	} else {
		r.Result, err = pool.ExecContext(ctx, c.SQL, c.Args...)
	}
	if r.Result != nil {
		r.Result = detach(r.Result)
	}
	return r, err
}

// detached is a result that has been read. That of database/sql locks its
// connection for each answer, and so would wait for whoever has that next.
type detached struct {
	id, count       int64
	idErr, countErr error
}

func detach(result sql.Result) (d detached) {
	d.id, d.idErr = result.LastInsertId()
	d.count, d.countErr = result.RowsAffected()
	return d
}

func (d detached) LastInsertId() (int64, error) { return d.id, d.idErr }
func (d detached) RowsAffected() (int64, error) { return d.count, d.countErr }

// affected returns how many rows the database says it changed, or -1.
func (r Reply) affected() int {
	if r.Result != nil {
		if n, err := r.Result.RowsAffected(); err == nil {
			return int(n)
		}
	}
	return -1
}
