package read

import (
	"context"
	"database/sql/driver"
	"math"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// loadValues reads the members of a lookup's missing values in one query, and splits them by value.
func (r *run) loadValues(ctx context.Context, slots []int) ([]string, error) {
	marked := func(mark byte) []string { return slices.Repeat([]string{string(mark)}, len(slots)) }
	b, order := r.sqlFor(slots), r.plan.lookup.order
	if order != "" {
		b.Text(" ORDER BY ", order)
	}
	// A query that wants one row or a count must not cause millions to be read.
	most, limit := r.maxRows(), math.MaxInt
	if r.narrows() {
		limit = min(most, (math.MaxInt-1)/len(slots))*len(slots) + 1
		b.Text(" LIMIT ").Arg(limit)
	}
	sql := r.query.Statement.Text.comments.Restore(b.SQL())
	values, err := rowset.Query(ctx, r.query.Primary, sql, b.Args)
	switch {
	case err != nil && r.narrows() && catalog.IsDenied(err):
		return marked(denied), nil
	case err != nil:
		return nil, reason.Refused // the caller's own text gets the caller's own error
	}
	r.reader.descriptions.SetIfAbsent(r.plan.table.members.description, values.Described)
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
		members := groups[slot]
		if order == "" {
			sortRows(members)
		}
		switch {
		case values.Count < limit:
			bodies[n] = r.body(ctx, rowset.Result{Header: result.Header, Rows: members}, most)
		case len(members) > most:
			bodies[n] = string(tooMany)
		default:
			bodies[n] = string(cutShort)
		}
	}
	return bodies, nil
}

// sqlFor returns the query for the members of the missing values.
func (r *run) sqlFor(slots []int) *sqltext.Builder {
	q, args := r.plan.parsed.Select, r.query.Args
	b := &sqltext.Builder{Dialect: r.plan.dialect}
	b.Text("SELECT ", r.plan.table.members.list, " ", q.From)
	opening := " WHERE ("
	for _, i := range r.plan.fixed.Conditions {
		c := &q.Where[i]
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
