package read

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// loadValues reads the rows of a lookup's missing values in one query, and splits them by value.
func (r *run) loadValues(ctx context.Context, slots []int) ([]string, error) {
	marked := func(mark byte) []string { return slices.Repeat([]string{string(mark)}, len(slots)) }
	b := r.sqlFor(slots)
	most := r.maxRows()
	cut := r.plan.parsed.Select.IsCut()
	if cut {
		b.Text(" LIMIT ").Arg(most + 1)
	}
	values, err := r.queryPrimary(ctx, r.query.Statement.Text.comments.Restore(b.SQL()), b.Args)
	if err != nil {
		return nil, reason.Refused // the caller's own text gets the caller's own error
	}
	if cut && values.Count > most {
		return marked(tooMany), nil
	}
	result, err := rowset.Encode(values, r.plan.table.declared.Layout.Columns)
	if err != nil {
		return marked(exotic), nil //nolint:nilerr // The mark tells later reads to bypass.
	}
	groups, ok := r.split(ctx, values, result.Rows)
	if !ok {
		return marked(unsplittable), nil
	}
	bodies := make([]string, len(slots))
	for n, slot := range slots {
		sortRows(groups[slot])
		bodies[n] = r.body(ctx, rowset.Result{Header: result.Header, Rows: groups[slot]}, most)
	}
	return bodies, nil
}

// sqlFor returns the query without order or limit, and with only the missing values.
func (r *run) sqlFor(slots []int) *sqltext.Builder {
	q, args := r.plan.parsed.Select, r.query.Args
	b := (&sqltext.Builder{Dialect: r.plan.dialect}).Fragment(q.Head, args)
	opening := " WHERE ("
	for i, c := range q.Where {
		b.Text(opening)
		opening = " AND ("
		if i != r.plan.lookup.list {
			b.Fragment(c.SQL, args).Text(")")
			continue
		}
		values := make([]any, 0, len(slots)*len(c.Columns))
		for _, slot := range slots {
			for _, operand := range c.Values[r.values.tuples[slot]*len(c.Columns):][:len(c.Columns)] {
				values = append(values, operand.Value(args))
			}
		}
		b.In(c.Columns, values).Text(")")
	}
	return b
}

// split gives each row its sort key, and groups the rows by slot. Every row
// equals one of the values, so it has that value's guard and no other's.
func (r *run) split(ctx context.Context, values *rowset.Values, rows []rowset.Row) (map[int][]rowset.Row, bool) {
	t, index := r.plan.table.declared.Catalog, r.plan.index.Columns
	same := func(column, name string) bool { return t.Column(column) == t.Column(name) }
	indexAt, hasIndex := values.Positions(catalog.Names(index), same)
	keyAt, hasKey := values.Positions(catalog.Names(t.PrimaryKey), same)
	if !hasIndex || !hasKey {
		return nil, false
	}
	var buffer []byte
	equalityKey := func(row []driver.Value, columns []*catalog.Column, at []int) (ok bool) {
		buffer = buffer[:0]
		for i, column := range columns {
			buffer, ok = column.AppendEqualityKey(ctx, r.query.Primary, buffer, row[at[i]])
			if !ok {
				return false
			}
		}
		return true
	}
	groups := map[int][]rowset.Row{}
	for i, row := range rows {
		if ok := equalityKey(values.Rows[i], t.PrimaryKey, keyAt); !ok {
			return nil, false
		}
		row.Key = string(buffer)
		if ok := equalityKey(values.Rows[i], index, indexAt); !ok {
			return nil, false
		}
		slot, asked := r.values.slot(r.guards.Value(buffer))
		if !asked {
			return nil, false
		}
		groups[slot] = append(groups[slot], row)
	}
	return groups, true
}
