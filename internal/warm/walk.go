package warm

import (
	"context"
	"database/sql/driver"
	"strconv"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// maxArguments keeps a batch within what every server takes in one statement.
const maxArguments = 30_000

// walker reads every value of a table's indexes, a chunk at a time.
type walker struct {
	pool    gorm.ConnPool
	dialect sqltext.Dialect
	table   *catalog.Table
	// chunk is the most rows that one batch of values stands for. A value with more is left out.
	chunk int
}

func (w *walker) from(b *sqltext.Builder) *sqltext.Builder {
	return b.Text(" FROM ").Names(w.table.Name.Schema).Text(".").Names(w.table.Name.Table)
}

// count returns the number of rows.
func (w *walker) count(ctx context.Context) (n int64, err error) {
	b := w.from((&sqltext.Builder{Dialect: w.dialect}).Text("SELECT COUNT(*)"))
	err = w.pool.QueryRowContext(ctx, b.SQL()).Scan(&n)
	return n, err
}

// visitor takes a batch of an index's values, tuple after tuple, and the number of rows that have them.
type visitor func(values []driver.Value, rows int) error

func (w *walker) walk(ctx context.Context, index declare.Index, visit visitor) error {
	width := len(index.Columns)
	for last := []driver.Value(nil); ; {
		page, err := w.page(ctx, index, last)
		if err != nil || len(page) == 0 {
			return err
		}
		var batch []driver.Value
		rows := 0
		for _, group := range page {
			count := asInt(group[width])
			last = group[:width]
			if count > w.chunk {
				continue
			}
			if rows+count > w.chunk || len(batch)+width > maxArguments {
				if err := visit(batch, rows); err != nil {
					return err
				}
				batch, rows = nil, 0
			}
			batch = append(batch, last...)
			rows += count
		}
		if rows > 0 {
			if err := visit(batch, rows); err != nil {
				return err
			}
		}
	}
}

// page returns the next values after last, each with its number of rows.
func (w *walker) page(ctx context.Context, index declare.Index, last []driver.Value) ([][]driver.Value, error) {
	names := catalog.Names(index.Columns)
	b := &sqltext.Builder{Dialect: w.dialect}
	w.from(b.Text("SELECT ").Names(names...).Text(",COUNT(*)")).Text(" WHERE 1=").Arg(1)
	for _, name := range names {
		b.Text(" AND ").Names(name).Text(" IS NOT NULL")
	}
	if last != nil {
		b.Text(" AND (").Names(names...).Text(") > (")
		for i, value := range last {
			b.Comma(i).Arg(index.Columns[i].Argument(value))
		}
		b.Text(")")
	}
	b.Text(" GROUP BY ").Names(names...).Text(" ORDER BY ").Names(names...).Text(" LIMIT ", strconv.Itoa(w.chunk))
	values, err := rowset.Query(ctx, w.pool, b.SQL(), b.Args)
	if err != nil {
		return nil, err
	}
	return values.Rows, nil
}

func asInt(count driver.Value) int {
	if text, ok := count.([]byte); ok {
		n, _ := strconv.Atoi(string(text))
		return n
	}
	n, _ := count.(int64)
	return int(n)
}
