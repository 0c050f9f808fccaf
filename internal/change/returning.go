package change

import (
	"context"

	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// withReturning returns the write's text up to its last token, made to return what is read of each row.
func (w *write) withReturning() *sqltext.Builder {
	b := w.builder().Text(w.sql.Body)
	if w.sql.Returning {
		return w.selectors(b.Text(","))
	}
	return w.selectors(b.Text(" RETURNING "))
}

// returned is the answer to a write that returns added columns.
type returned struct {
	// rows is what the application's own statement would have returned. It is nil unless the call is a query.
	rows *rowset.Values
	// added holds the added columns.
	added []row
	count int
}

// runReturning runs text in place of the write, and splits off its last columns.
// After an error the result may still hold the rows that came before it.
func (w *write) runReturning(ctx context.Context, text string, added int) (returned, error) {
	query := skim
	if w.Call.Query {
		query = rowset.Query
	}
	values, err := query(ctx, w.Pool, text, w.Call.Args)
	if values == nil {
		return returned{}, err
	}
	r := returned{count: values.Count}
	// MariaDB sends no columns if it sees at once that no row can match.
	if len(values.Columns) >= added {
		r.added = values.CutColumns(added)
	}
	if !w.sql.Returning {
		values.Rows, values.Count = nil, 0
	}
	if w.Call.Query {
		r.rows = values
	}
	return r, err
}
