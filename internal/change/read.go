package change

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// limit ends a read one row after the most that are followed.
var limit = " LIMIT " + strconv.Itoa(MaxRows+1)

// skim runs a query whose rows no caller sees, and keeps one row more than is followed.
func skim(ctx context.Context, pool gorm.ConnPool, text string, args []any) (*rowset.Values, error) {
	rows, err := pool.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	return rowset.Skim(rows, MaxRows+1)
}

func (w *write) builder() *sqltext.Builder { return &sqltext.Builder{Dialect: w.Session.Dialect} }

// selectors appends what is read of each row.
func (w *write) selectors(b *sqltext.Builder) *sqltext.Builder {
	for i, c := range w.columns {
		b.Comma(i).Text(w.server.selector(w, c, w.sql.Alias))
	}
	return b
}

// selectFrom appends a query of the write's table, up to its WHERE.
func (w *write) selectFrom(b *sqltext.Builder) *sqltext.Builder {
	return w.selectors(b.Text("SELECT ")).Text(" FROM ").Fragment(w.sql.From, w.Call.Args)
}

// selectMatching appends a query of the rows that the write's WHERE clause matches.
func (w *write) selectMatching(b *sqltext.Builder) *sqltext.Builder {
	return w.selectFrom(b).Text(" WHERE ").All(w.sql.Where, w.Call.Args)
}

// read runs a query beside the write. ok is false if it has too many rows, or
// failed and left the transaction as it was. Any other failure is an error.
func (w *write) read(ctx context.Context, b *sqltext.Builder) (rows []row, ok bool, err error) {
	w.added++
	values, err := skim(ctx, w.Tx, b.SQL(), b.Args)
	switch {
	case err == nil:
		return values.Rows, values.Count <= MaxRows, nil
	case isHarmless(w.Session.Dialect.Server, err):
		return nil, false, nil
	}
	return nil, false, err
}

// wereAllRead reports whether every row of after is in before. Equal counts would
// not show it: under READ COMMITTED an update can meet a row that the lock missed.
func (w *write) wereAllRead(before, after []row) bool {
	width := len(w.Table.PrimaryKey)
	keys := make(map[string]bool, len(before))
	for _, r := range before {
		keys[spell(r[:width])] = true
	}
	return !slices.ContainsFunc(after, func(r row) bool { return !keys[spell(r[:width])] })
}

// distinct returns the rows without repeats.
func distinct(rows []row) []row {
	seen := make(map[string]bool, len(rows))
	return slices.DeleteFunc(rows, func(r row) bool {
		text := spell(r)
		repeated := seen[text]
		seen[text] = true
		return repeated
	})
}

// spell returns a text that differs for rows that differ.
func spell(r row) string { return fmt.Sprintf("%#v", r) }
