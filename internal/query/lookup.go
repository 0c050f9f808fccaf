package query

import (
	"context"
	"database/sql/driver"
	"math"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// lookup is a query that the entries of single values can answer. Each holds all
// rows with that value that pass the query's other filters, in primary-key order.
type lookup struct {
	question
	// list is the position of the condition with several values, or -1.
	list int
	// unsortable is set if the query wants an order that folded keys do not give.
	unsortable, descending bool
}

// asLookup returns nil unless the query is a lookup.
func (p *Plan) asLookup() *lookup {
	t, q, l := p.Table, p.statement.Select, &lookup{list: -1}
	lacks := func(c *catalog.Column) bool { return q.Columns != nil && !t.Includes(q.Columns, c) }
	// Without arguments MySQL answers in another protocol, with other values.
	if !q.Plain || len(p.index.Columns) == 0 || p.dialect.Server == sqltext.MySQL && p.statement.Params == 0 ||
		slices.ContainsFunc(p.index.Columns, lacks) || slices.ContainsFunc(t.PrimaryKey, lacks) || len(q.Order) > len(t.PrimaryKey) {
		return nil
	}
	// Later pages tend to be of collections too large to cache. With an order they agree with the first anyway.
	if q.Offset != nil && len(q.Order) > 0 {
		return nil
	}
	for i, key := range q.Order {
		if t.Column(key.Column) != t.PrimaryKey[i] || key.Descending != q.Order[0].Descending {
			return nil
		}
		l.descending, l.unsortable = key.Descending, l.unsortable || !t.PrimaryKey[i].Sorts()
	}
	parts, pinnedColumns := slices.Clone(q.Head.Parts), 0
	for i, c := range q.Where {
		switch {
		case !slices.Contains(p.pins.Conditions, i):
			parts, l.params = append(parts, strings.Join(c.SQL.Parts, "\x00?")), append(l.params, c.SQL.Params...)
			continue
		case len(c.Values) > len(c.Columns) && l.list >= 0:
			return nil
		case len(c.Values) > len(c.Columns):
			l.list = i
		}
		pinnedColumns += len(c.Columns)
	}
	if pinnedColumns != len(p.index.Columns) || l.list >= 0 && (q.IsCut() || l.unsortable) {
		return nil
	}
	l.digest = p.digest(append(parts, "lookup")...)
	return l
}

// lookupRun is a read of a lookup's entries.
type lookupRun struct {
	*run
	// tuples holds the pinned tuple of each slot, and slotOf the slot of each guard.
	tuples []int
	slotOf map[uint64]int
	only   guard.Guard
}

// readLookup answers a lookup. It returns false if an exact entry must do so instead.
func (r *run) readLookup(ctx context.Context) (done bool) {
	p := r.plan
	limit, offset := r.count(p.statement.Select.Limit, math.MaxInt), r.count(p.statement.Select.Offset, 0)
	if limit < 0 || offset < 0 {
		return false
	}
	asked, bypass := p.ask(&p.lookup.question, r.Request)
	if bypass != "" {
		return r.bypass(bypass)
	}
	b := guard.NewBatch(p.Table.client, p.Table.space, p.guards)
	defer b.Release()
	l := lookupRun{run: r}
	if p.pins.Count > 1 {
		l.tuples, l.slotOf = make([]int, 0, p.pins.Count), make(map[uint64]int, p.pins.Count)
	}
	text := append(make([]byte, 0, 128), asked[:]...)
	for tuple := range p.pins.Count {
		g, text, ok := p.pin(ctx, r.Request, tuple, text)
		if !ok {
			return r.bypass(reason.Argument)
		}
		digest := guard.NewDigest(text)
		if l.only = g; l.slotOf != nil {
			// Rows cannot be told apart between two values that fold alike.
			if slot, seen := l.slotOf[g.ID()]; seen && b.Slots[slot].Digest != digest {
				return false
			} else if seen {
				continue
			}
			l.slotOf[g.ID()], l.tuples = len(b.Slots), append(l.tuples, tuple)
		}
		b.Need(g)
		b.Entry(digest)
	}
	if !r.consult(ctx, b, asked, l.fetch) {
		return true
	}
	return l.assemble(b, offset, limit)
}

// count returns the value of a LIMIT or OFFSET. It is negative if only the database can judge it.
func (r *run) count(operand *sqltext.Operand, otherwise int) int {
	if operand == nil {
		return otherwise
	}
	value, _ := catalog.DriverValue(operand.Value(r.Args))
	if n, ok := value.(int64); ok {
		return int(min(n, math.MaxInt))
	}
	return -1
}

// assemble joins the entries into the query's result.
func (l *lookupRun) assemble(b *guard.Batch, offset, limit int) (done bool) {
	result := rowset.Result{Rows: slices.Grow(l.Result.Rows[:0], len(b.Slots))}
	for i := range b.Slots {
		body := b.Slots[i].Body
		if len(body) == 1 && (body[0] == unsplittable || l.plan.statement.Select.IsCut()) {
			return false
		}
		if !l.merge(&result, body) {
			return true
		}
	}
	if len(result.Rows) > 1 {
		if l.plan.lookup.unsortable {
			return false
		}
		if len(b.Slots) > 1 {
			sortRows(result.Rows)
		}
		if l.plan.lookup.descending {
			slices.Reverse(result.Rows)
		}
	}
	// Every page comes from the same entry, so that they agree where SQL leaves the order open.
	result.Rows = slices.Delete(result.Rows, 0, min(offset, len(result.Rows)))
	result.Rows = result.Rows[:min(limit, len(result.Rows))]
	l.Result, l.Answered = result, true
	return true
}

func sortRows(rows []rowset.Row) {
	byKey := func(a, b rowset.Row) int { return strings.Compare(a.Key, b.Key) }
	if !slices.IsSortedFunc(rows, byKey) {
		slices.SortFunc(rows, byKey)
	}
}

// fetch reads the rows of the missing values in one query, and splits them by value.
func (l *lookupRun) fetch(ctx context.Context, slots []int) ([]string, error) {
	t, bodies := l.plan.Table, make([]string, len(slots))
	all := func(mark byte) ([]string, error) { return slices.Repeat([]string{string(mark)}, len(slots)), nil }
	b, most := l.sqlFor(slots), l.maxRows()
	cut := l.plan.statement.Select.IsCut()
	if cut {
		b.Text(" LIMIT ").Arg(most + 1)
	}
	values, err := rowset.Query(ctx, l.Primary, b.SQL(), b.Args)
	if err != nil {
		return nil, rerun{err}
	}
	if cut && values.Count > most {
		return all(tooMany)
	}
	result, err := rowset.Encode(values, t.ColumnNames)
	if err != nil {
		return all(exotic)
	}
	groups, ok := l.split(ctx, values, result.Rows)
	if !ok {
		return all(unsplittable)
	}
	for n, slot := range slots {
		rows := groups[slot]
		sortRows(rows)
		bodies[n] = l.body(ctx, rowset.Result{Header: result.Header, Rows: rows}, most)
	}
	return bodies, nil
}

// sqlFor returns the query without order or limit, and with only the missing values.
func (l *lookupRun) sqlFor(slots []int) *sqltext.Builder {
	q := l.plan.statement.Select
	b := (&sqltext.Builder{Dialect: l.plan.dialect}).Fragment(q.Head, l.Args)
	for i, c := range q.Where {
		if b.Text([...]string{" WHERE (", " AND ("}[min(i, 1)]); i != l.plan.lookup.list {
			b.Fragment(c.SQL, l.Args).Text(")")
			continue
		}
		values := make([]any, 0, len(slots)*len(c.Columns))
		for _, slot := range slots {
			for _, operand := range c.Values[l.tuples[slot]*len(c.Columns):][:len(c.Columns)] {
				values = append(values, operand.Value(l.Args))
			}
		}
		b.In(c.Columns, values).Text(")")
	}
	return b
}

// split gives each row its sort key, and groups the rows by slot. Every row
// equals one of the values, so it has that value's guard and no other's.
func (l *lookupRun) split(ctx context.Context, values *rowset.Values, rows []rowset.Row) (map[int][]rowset.Row, bool) {
	t, index := l.plan.Table, l.plan.index.Columns
	same := func(column, name string) bool { return t.Column(column) == t.Column(name) }
	indexAt, hasIndex := values.Positions(catalog.Names(index), same)
	keyAt, hasKey := values.Positions(catalog.Names(t.PrimaryKey), same)
	groups, ok := map[int][]rowset.Row{}, hasIndex && hasKey
	var buffer []byte
	fold := func(row []driver.Value, columns []*catalog.Column, at []int) []byte {
		buffer = buffer[:0]
		for i := 0; ok && i < len(columns); i++ {
			buffer, ok = columns[i].AppendEqualityKey(ctx, l.Primary, buffer, row[at[i]])
		}
		return buffer
	}
	for i := 0; ok && i < len(rows); i++ {
		rows[i].Key = string(fold(values.Rows[i], t.PrimaryKey, keyAt))
		g := l.plan.guards.Value(fold(values.Rows[i], index, indexAt))
		slot, asked := l.slotOf[g.ID()]
		groups[slot], ok = append(groups[slot], rows[i]), ok && (asked || g == l.only)
	}
	return groups, ok
}
