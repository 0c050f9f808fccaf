package read

import (
	"context"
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
	question question
	// list is the position of the condition with several values, or -1.
	list int
	// unsortable is set if the query wants an order that the rows' keys do not give.
	unsortable bool
	descending bool
}

// asLookup returns nil unless the query is a lookup.
func (p *plan) asLookup() *lookup {
	if !p.selectsKeyedRows() || !p.ordersByPrimaryKey() {
		return nil
	}
	q := p.parsed.Select
	l := &lookup{list: -1}
	for i, key := range q.Order {
		l.descending = key.Descending
		l.unsortable = l.unsortable || !p.table.declared.Catalog.PrimaryKey[i].Sorts()
	}
	parts := slices.Clone(q.Head.Parts)
	fixedColumns := 0
	for i, c := range q.Where {
		isList := len(c.Values) > len(c.Columns)
		switch {
		case !slices.Contains(p.fixed.Conditions, i):
			parts = append(parts, strings.Join(c.SQL.Parts, "\x00?"))
			l.question.params = append(l.question.params, c.SQL.Params...)
			continue
		case c.Verbatim, isList && l.list >= 0:
			return nil
		case isList:
			l.list = i
		}
		fixedColumns += len(c.Columns)
	}
	if fixedColumns != len(p.index.Columns) || l.list >= 0 && (q.IsCut() || l.unsortable) {
		return nil
	}
	l.question.digest = p.digest(append(parts, "lookup")...)
	return l
}

// selectsKeyedRows reports whether the result is stored rows, with the columns to split and sort them by.
func (p *plan) selectsKeyedRows() bool {
	t, q := p.table.declared.Catalog, p.parsed.Select
	// Without arguments MySQL answers in another protocol, with other values.
	if !q.Plain || len(p.index.Columns) == 0 || p.dialect.Server == sqltext.MySQL && p.parsed.Params == 0 {
		return false
	}
	isLeftOut := func(c *catalog.Column) bool { return q.Columns != nil && !t.Includes(q.Columns, c) }
	return !slices.ContainsFunc(p.index.Columns, isLeftOut) && !slices.ContainsFunc(t.PrimaryKey, isLeftOut)
}

// ordersByPrimaryKey reports whether the query leaves the order open, or goes one way along the primary key.
func (p *plan) ordersByPrimaryKey() bool {
	t, q := p.table.declared.Catalog, p.parsed.Select
	// Later pages tend to be of collections too large to cache. With an order they agree with the first anyway.
	if len(q.Order) > len(t.PrimaryKey) || q.Offset != nil && len(q.Order) > 0 {
		return false
	}
	for i, key := range q.Order {
		if t.Column(key.Column) != t.PrimaryKey[i] || key.Descending != q.Order[0].Descending {
			return false
		}
	}
	return true
}

// lookupValues ties the slots of a lookup's batch to the values that the query fixes.
type lookupValues struct {
	inUse bool
	// For a list, tuples holds the tuple of each slot, and slotOf the slot of each guard.
	tuples []int
	slotOf map[uint64]int
	// only is the guard of a query with one value.
	only guard.Guard
}

// slot returns the slot of the value with this guard.
func (v *lookupValues) slot(g guard.Guard) (slot int, asked bool) {
	if v.slotOf == nil {
		return 0, g == v.only
	}
	slot, asked = v.slotOf[g.ID()]
	return slot, asked
}

// readLookup answers from the entries of the query's values, or returns errNeedsExact.
func (r *run) readLookup(ctx context.Context) error {
	q := r.plan.parsed.Select
	limit, offset := r.count(q.Limit, math.MaxInt), r.count(q.Offset, 0)
	if limit < 0 || offset < 0 {
		return errNeedsExact
	}
	defer r.newBatch().Release()
	if err := r.askLookup(ctx); err != nil {
		return err
	}
	if err := r.consult(ctx); err != nil {
		return err
	}
	return r.assemble(offset, limit)
}

// askLookup puts an entry for each value into the batch.
func (r *run) askLookup(ctx context.Context) (err error) {
	p, b, v := r.plan, r.batch, &r.values
	r.asked, err = p.ask(&p.lookup.question, r.query)
	if err != nil {
		return err
	}
	v.inUse = true
	if p.fixed.Count > 1 {
		v.tuples = make([]int, 0, p.fixed.Count)
		v.slotOf = make(map[uint64]int, p.fixed.Count)
	}
	prefix := append(make([]byte, 0, 128), r.asked[:]...)
	for tuple := range p.fixed.Count {
		g, text, ok := r.guardOf(ctx, tuple, prefix)
		if !ok {
			return reason.Argument
		}
		digest := guard.NewDigest(text)
		slot, seen := v.slotOf[g.ID()]
		switch {
		case v.slotOf == nil:
			v.only = g
		case !seen:
			v.slotOf[g.ID()] = len(b.Slots)
			v.tuples = append(v.tuples, tuple)
		case b.Slots[slot].Digest == digest:
			continue
		default:
			return errNeedsExact // rows cannot be told apart between two values with one guard
		}
		b.Need(g)
		b.Entry(digest)
	}
	return nil
}

// count returns the value of a LIMIT or OFFSET. It is negative if only the database can judge it.
func (r *run) count(operand *sqltext.Operand, otherwise int) int {
	if operand == nil {
		return otherwise
	}
	value, _ := catalog.DriverValue(operand.Value(r.query.Args))
	if n, ok := value.(int64); ok {
		return int(min(n, math.MaxInt))
	}
	return -1
}

// assemble joins the entries into the query's result.
func (r *run) assemble(offset, limit int) error {
	slots, l := r.batch.Slots, r.plan.lookup
	result := &r.query.Outcome.Result
	*result = rowset.Result{Rows: slices.Grow(result.Rows[:0], len(slots))}
	for i := range slots {
		body := slots[i].Body
		if len(body) == 1 && (body[0] == unsplittable || r.plan.parsed.Select.IsCut()) {
			return errNeedsExact
		}
		if err := r.merge(result, body); err != nil {
			return err
		}
	}
	if len(result.Rows) > 1 && l.unsortable {
		return errNeedsExact
	}
	if len(slots) > 1 {
		sortRows(result.Rows)
	}
	if l.descending {
		slices.Reverse(result.Rows)
	}
	// Every page comes from the same entry, so that they agree where SQL leaves the order open.
	result.Rows = slices.Delete(result.Rows, 0, min(offset, len(result.Rows)))
	result.Rows = result.Rows[:min(limit, len(result.Rows))]
	return nil
}

func sortRows(rows []rowset.Row) {
	byKey := func(a, b rowset.Row) int { return strings.Compare(a.Key, b.Key) }
	if !slices.IsSortedFunc(rows, byKey) {
		slices.SortFunc(rows, byKey)
	}
}
