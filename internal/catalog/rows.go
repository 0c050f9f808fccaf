package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

// Querier runs queries: a pool, a connection or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

type query struct {
	text string
	args []any
}

// rowWidth is the number of columns in the queries of a server.
const rowWidth = 10

// selectRow returns a SELECT of a kind of row, padded to rowWidth. cast is a format that makes a column text.
func selectRow(cast, kind, from string, columns ...string) string {
	list := []string{"'" + kind + "'"}
	for _, column := range columns {
		list = append(list, fmt.Sprintf(cast, column))
	}
	for len(list) < rowWidth {
		list = append(list, "''")
	}
	return "SELECT " + strings.Join(list, ", ") + " " + from
}

func unionAll(selects ...string) string { return strings.Join(selects, "\nUNION ALL ") }

// read calls each for every row, with "" for NULL. The slice is used again for the next row.
func (s query) read(ctx context.Context, q Querier, each func(row []string)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("reading the catalog: %w", err)
		}
	}()
	rows, err := q.QueryContext(ctx, s.text, s.args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	values := make([]sql.NullString, len(columns))
	targets := make([]any, len(columns))
	row := make([]string, max(len(columns), rowWidth))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range values {
			row[i] = value.String
		}
		each(row)
	}
	return rows.Err()
}

// hasWord reports whether word is in a list that is separated by spaces or commas.
func hasWord(list, word string) bool {
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r <= ' ' || r == ',' }) {
		if item == word {
			return true
		}
	}
	return false
}
