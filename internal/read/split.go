package read

import (
	"context"
	"database/sql/driver"
	"math"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// loadValues reads the members of a lookup's missing values in one query, and splits them by value.
func (r *run) loadValues(ctx context.Context, slots []int) ([]guard.Loaded, error) {
	marked := func(mark byte) []guard.Loaded { return slices.Repeat([]guard.Loaded{{Body: string(mark)}}, len(slots)) }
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
	loaded := make([]guard.Loaded, len(slots))
	for n, slot := range slots {
		members := groups[slot]
		if order == "" {
			sortRows(members.rows)
		}
		switch {
		case values.Count < limit:
			loaded[n] = r.entryOf(ctx, result.Header, members)
		case len(members.rows) > most:
			loaded[n].Body = string(tooMany)
		default:
			loaded[n].Body = string(cutShort)
		}
	}
	return loaded, nil
}

// group is the members of one value. keys holds their guards, if the entry is sealed with them.
type group struct {
	rows []rowset.Row
	keys []guard.Guard
}

func (r *run) entryOf(ctx context.Context, header rowset.Header, members group) guard.Loaded {
	body := r.plan.table.body(ctx, rowset.Result{Header: header, Rows: members.rows}, r.maxRows())
	switch {
	case body[0] == tooMany:
		return guard.Loaded{Body: body} // the mark may outlast its cause, which does no harm
	case len(members.keys) > mostMembers:
		return guard.Loaded{Body: string(unsplittable)}
	case r.sealing.members == guard.NewKeys:
		return guard.Loaded{Body: body, Members: r.unlessComplete(len(members.rows) > 0)}
	}
	return guard.Loaded{Body: body, Members: members.keys}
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
func (r *run) split(ctx context.Context, values *rowset.Values, rows []rowset.Row) (map[int]group, bool) {
	t, index := r.plan.table.declared.Catalog, r.plan.index.Columns
	same := func(column, name string) bool { return t.Column(column) == t.Column(name) }
	indexAt, hasIndex := values.Positions(catalog.Names(index), same)
	keyAt, hasKey := values.Positions(catalog.Names(t.PrimaryKey), same)
	if !hasIndex || !hasKey {
		return nil, false
	}
	// A guard takes the key's columns in the order of their names.
	guardAt, _ := values.Positions(catalog.Names(r.plan.table.key.Columns), same)
	keys := guard.NewIndex(r.grant.Lines[1])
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
	groups := map[int]group{}
	for i, row := range rows {
		if ok := equalityKey(values.Rows[i], t.PrimaryKey, keyAt); !ok {
			return nil, false
		}
		row.Key = string(buffer)
		if ok := equalityKey(values.Rows[i], index, indexAt); !ok {
			return nil, false
		}
		slot, asked := r.values.slot(r.grant.Guards.Value(buffer))
		if !asked {
			return nil, false
		}
		members := groups[slot]
		members.rows = append(members.rows, row)
		if r.sealing.members == guard.AnyKeys {
			if ok := equalityKey(values.Rows[i], r.plan.table.key.Columns, guardAt); !ok {
				return nil, false
			}
			members.keys = append(members.keys, keys.Value(buffer))
		}
		groups[slot] = members
	}
	return groups, true
}
