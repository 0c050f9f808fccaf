package change

import (
	"context"
	"database/sql/driver"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Updated is the row that a PostgreSQL update has left.
type Updated struct {
	// Values holds one row, as a query of the same columns would give it.
	Values      *rowset.Values
	Transaction uint32
}

// OnReturning runs a PostgreSQL update, and has it return some columns too. The row is
// nil unless just one was updated. After an error that [IsRefusal], the call has done nothing.
func (c *Call) OnReturning(
	ctx context.Context, pool gorm.ConnPool, dialect sqltext.Dialect, columns []string,
) (Reply, *Updated, error) {
	write := c.Statement.Write
	b := (&sqltext.Builder{Dialect: dialect}).Text(write.Body)
	if write.Returning {
		b.Text(",")
	} else {
		b.Text(" RETURNING ")
	}
	for _, column := range columns {
		b.Names(write.Alias).Text(".").Names(column).Text(",")
	}
	b.Text("pg_catalog.txid_current()", write.Tail)
	values, err := rowset.Query(ctx, pool, b.SQL(), c.Args)
	if values == nil || len(values.Columns) <= len(columns) {
		return Reply{}, nil, err
	}

	transactions := values.CutColumns(1)
	own := len(values.Columns) - len(columns)
	row := &rowset.Values{Columns: values.Columns[own:], Types: values.Types[own:], Count: values.Count}
	row.Rows = values.CutColumns(len(columns))
	reply := Reply{Result: driver.RowsAffected(values.Count)}
	if !write.Returning {
		values.Rows = nil
		values.Count = 0
	}
	if c.Query {
		reply = Reply{Rows: values}
	}
	if err != nil || row.Count != 1 {
		return reply, nil, err
	}
	transaction, ok := transactions[0][0].(int64)
	if !ok {
		return reply, nil, nil
	}
	return reply, &Updated{Values: row, Transaction: uint32(transaction)}, nil
}

// IsLarge reports whether the call sends so much that its row is better read when it is needed.
func (c *Call) IsLarge() bool {
	const large = 256 << 10
	size := len(c.SQL)
	for _, arg := range c.Args {
		switch arg := arg.(type) {
		case string:
			size += len(arg)
		case []byte:
			size += len(arg)
		}
	}
	return size > large
}
