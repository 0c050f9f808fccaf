package read

import (
	"context"
	"database/sql/driver"
	"errors"
	"reflect"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// A write to a row ends the list of each of its values. For a unique value, that list still points to the
// row's key. If the row by that key has the same value now, it is the answer. So a row that is often
// written is read from the database, or written through, once for all of its unique indexes.

// keyPlan returns the plan of a lookup by key in the same table, or nil unless this plan's values are unique.
func (p *plan) keyPlan() *plan {
	t, q := p.table, p.parsed.Select
	isUnique := slices.ContainsFunc(t.declared.Catalog.UniqueKeys, func(key []*catalog.Column) bool {
		return !slices.ContainsFunc(key, func(c *catalog.Column) bool { return !slices.Contains(p.index.Columns, c) })
	})
	if !isUnique || p.lookup.sealing.members != guard.AnyKeys || q.Hinted {
		return nil
	}
	b := (&sqltext.Builder{Dialect: p.dialect}).Text("SELECT ").Names(catalog.Names(t.members.stored)...)
	b.Text(" ", q.From)
	opening := " WHERE "
	for _, c := range t.key.Columns {
		b.Text(opening).Names(c.Name).Text(" = ").Arg("")
		opening = " AND "
	}
	text := &Text{SQL: b.SQL(), Parsed: sqltext.Parse(p.dialect, b.SQL())}
	if text.Parsed.Select == nil || text.Parsed.Select.Decline != sqltext.Accepted {
		return nil
	}
	byKey := compile(p.dialect, t, text)
	if byKey.lookup == nil || byKey.index.Name != t.key.Name {
		return nil
	}
	return byKey
}

// follow tries to give the batch's only slot the row that its outdated list points to.
func (r *run) follow(ctx context.Context) (found bool, err error) {
	slots, q := r.batch.Slots, r.query
	if !r.values.inUse || len(slots) > 1 || slots[0].Outdated == "" || q.Refresh || q.Depend {
		return false, nil
	}
	if r.batch.MakesCopies() {
		return false, nil // a list that is filled again gets a copy, and an outdated one never does
	}
	byKey := r.plan.lookup.keyPlan()
	if byKey == nil {
		return false, nil
	}
	t := r.plan.table
	old := t.onlyRow(slots[0].Outdated)
	value := t.valuesOf(old, r.plan.index.Columns)
	if old == nil || slices.ContainsFunc(value, func(v any) bool { return v == nil }) {
		return false, nil // any number of rows may have NULL
	}

	query := &Query{
		Statement: q.Statement, Args: t.valuesOf(old, t.key.Columns), Began: q.Began,
		Catalog: q.Catalog, Primary: q.Primary, TTL: q.TTL,
	}
	row := run{reader: r.reader, query: query, plan: byKey, source: Hit}
	body, err := row.readBody(ctx)
	if errors.As(err, new(storeError)) {
		return false, err
	}
	now := t.onlyRow(body)
	if now == nil || !reflect.DeepEqual(t.valuesOf(now, r.plan.index.Columns), value) {
		return false, nil
	}
	slots[0].Body = body
	r.source = row.source
	q.Outcome.Filled = query.Outcome.Filled
	return true, nil
}

// readBody returns the entry of a lookup's only value.
func (r *run) readBody(ctx context.Context) (string, error) {
	if err := r.readArguments(); err != nil {
		return "", err
	}
	if err := r.begin(ctx, r.plan.lookup.sealing); err != nil {
		return "", err
	}
	defer r.batch.Release()
	if err := r.askLookup(ctx); err != nil {
		return "", err
	}
	if err := r.consult(ctx); err != nil {
		return "", err
	}
	return r.batch.Slots[0].Body, nil
}

// onlyRow returns the member of a lookup's entry, or nil unless it has just one.
func (t *table) onlyRow(body string) []driver.Value {
	var result rowset.Result
	if body == "" || body[0] != cacheable || !result.Merge(body[1:]) {
		return nil
	}
	if len(result.Rows) != 1 || result.Names != t.members.names {
		return nil
	}
	values, err := result.Decode(t.declared.Layout.Columns)
	if err != nil {
		return nil
	}
	return values.Rows[0]
}

// valuesOf returns some columns of a member, which may be nil, as an application would pass them.
func (t *table) valuesOf(row []driver.Value, columns []*catalog.Column) (values []any) {
	for _, c := range columns {
		if at := slices.Index(t.members.stored, c); at >= 0 && at < len(row) {
			values = append(values, c.Argument(row[at]))
		}
	}
	return values
}
