package read

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// lookup is a query that the entries of single values can answer. Each holds all members
// of its value with the table's memberColumns, in the order of their keys or else in order.
type lookup struct {
	question question
	sealing  *sealing
	// keyPlan returns that of [plan.keyPlan].
	keyPlan func() *plan
	// list is the position of the condition with several values, or -1.
	list int
	// order is the text of an ORDER BY that the database must apply, or empty.
	order      string
	evaluation evaluation
}

// asLookup returns nil unless the query is a lookup.
func (p *plan) asLookup() *lookup {
	if !p.readsMembers() {
		return nil
	}
	q := p.parsed.Select
	l := &lookup{list: -1}
	e := &l.evaluation
	if p.ordersByPrimaryKey() {
		for i, key := range q.Order {
			e.descending = key.Descending
			e.unsortable = e.unsortable || !p.table.declared.Catalog.PrimaryKey[i].Sorts()
		}
	} else {
		l.order = q.OrderBy
	}
	fixedColumns := 0
	for _, i := range p.fixed.Conditions {
		c := &q.Where[i]
		isList := len(c.Values) > len(c.Columns)
		if c.Verbatim || isList && (l.list >= 0 || l.order != "" || e.unsortable) {
			return nil
		}
		if isList {
			l.list = i
		}
		fixedColumns += len(c.Columns)
	}
	evaluates := e.compileFilter(p) && e.compileList(p)
	if fixedColumns != len(p.index.Columns) || !evaluates {
		return nil
	}
	variant := l.order
	if q.Hinted {
		variant += "\x00" + q.From // the server may refuse a hint
	}
	l.question.digest = p.table.lookupDigest(p.index, variant)
	l.sealing = p.table.sealingOf(p.index, true)
	l.keyPlan = sync.OnceValue(p.keyPlan)
	return l
}

// readsMembers reports whether the result comes from stored rows, with the columns to split and sort them by.
func (p *plan) readsMembers() bool {
	t := p.table
	// Without arguments MySQL answers in another protocol, with other values.
	if p.dialect.Server == sqltext.MySQL && p.parsed.Params == 0 || t.session.CutsResults {
		return false
	}
	return p.parsed.Select.Plain && len(p.index.Columns) > 0 && t.members.holdsAll(p.index.Columns)
}

// ordersByPrimaryKey reports whether the query leaves the order open, or goes one way along the primary key.
func (p *plan) ordersByPrimaryKey() bool {
	t, q := p.table.declared.Catalog, p.parsed.Select
	if len(q.Order) > len(t.PrimaryKey) {
		return false
	}
	for i, key := range q.Order {
		if t.Column(key.Column) != t.PrimaryKey[i] || key.Descending != q.Order[0].Descending || key.PlacesNulls {
			return false
		}
	}
	return true
}

// narrows reports whether the query wants less than its values' entries hold. Its own answer
// may then be fit to cache where they are not.
func (r *run) narrows() bool {
	e := &r.plan.lookup.evaluation
	return !r.query.FillOnly && (e.looksAtColumns() || e.counts || r.plan.parsed.Select.IsCut())
}

// needsExact reports whether the mark of a value's entry leaves the query to an exact one.
func (r *run) needsExact(body string) bool {
	mark := body[0]
	return mark != cacheable && (mark == unsplittable || mark == denied || r.narrows())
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

// tuple returns the tuple of a slot's value.
func (v *lookupValues) tuple(slot int) int {
	if v.tuples == nil {
		return 0
	}
	return v.tuples[slot]
}

// readLookup answers from the entries of the query's values, or returns errNeedsExact.
func (r *run) readLookup(ctx context.Context) error {
	terms, ok := r.bind()
	if !ok {
		return errNeedsExact
	}
	result := &r.query.Outcome.Result
	if err := r.readMembers(ctx, result); err != nil || r.query.FillOnly {
		return err
	}
	if r.plan.parsed.Select.UsesNow {
		terms, ok = r.bind() // the rows may be newer than the time that was bound
	}
	e := &r.plan.lookup.evaluation
	// A migration may have changed the columns before the catalog has seen it.
	if !ok || e.looksAtColumns() && result.Names != r.plan.table.members.names {
		return errNeedsExact
	}
	if decided := e.apply(result, &terms); !decided {
		return r.whenUndecided()
	}
	return nil
}

// whenUndecided leaves a query to the database if an exact entry would hardly be read again,
// yet make every write to the table learn old values. SQLite's times are never decided.
func (r *run) whenUndecided() error {
	isTime := func(arg any) bool {
		value, _ := catalog.DriverValue(arg)
		_, ok := value.(time.Time)
		return ok
	}
	isCostly := r.plan.exactSealing.members == guard.NoMembers && r.plan.dialect.Server != sqltext.SQLite
	if isCostly && slices.ContainsFunc(r.query.Args, isTime) {
		return reason.Undecided
	}
	return errNeedsExact
}

// readMembers sets result to the members of the query's values, in the order of their entries.
func (r *run) readMembers(ctx context.Context, result *rowset.Result) error {
	if err := r.admit(ctx, r.plan.lookup.sealing); err != nil {
		return err
	}
	if found := r.readHot(ctx, result); found {
		return nil
	}
	r.newBatch()
	defer r.batch.Release()
	if err := r.askLookup(ctx); err != nil {
		return err
	}
	if err := r.consult(ctx); err != nil {
		return err
	}
	slots := r.batch.Slots
	*result = rowset.Result{Rows: slices.Grow(result.Rows[:0], len(slots))}
	for i := range slots {
		if r.needsExact(slots[i].Body) {
			return errNeedsExact
		}
		if merged := r.mergeHot(ctx, result, i); merged {
			continue
		}
		if err := r.merge(result, slots[i].Body); err != nil {
			return err
		}
	}
	if len(slots) > 1 {
		sortRows(result.Rows)
	}
	return nil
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

func sortRows(rows []rowset.Row) {
	byKey := func(a, b rowset.Row) int { return strings.Compare(a.Key, b.Key) }
	if !slices.IsSortedFunc(rows, byKey) && !sortByLastBytes(rows) {
		slices.SortFunc(rows, byKey)
	}
}

// sortByLastBytes sorts rows whose keys differ only in their last bytes, as those of
// integers do. It sorts plain numbers, which is several times as fast as comparing rows.
func sortByLastBytes(rows []rowset.Row) (sorted bool) {
	const wordSize, lastBytes, positionBits, usualRows = 8, 6, 16, 128
	size := len(rows[0].Key)
	if size < wordSize || len(rows) >= 1<<positionBits {
		return false
	}
	ranks := slices.Grow(make([]uint64, 0, usualRows), len(rows))
	// This loop is short, so that the CPU waits for many keys at once.
	for i := range rows {
		key := rows[i].Key
		if len(key) != size {
			return false
		}
		ranks = append(ranks, binary.BigEndian.Uint64([]byte(key[size-wordSize:]))<<positionBits|uint64(i))
	}
	head := rows[0].Key[:size-lastBytes]
	if slices.ContainsFunc(rows, func(row rowset.Row) bool { return row.Key[:len(head)] != head }) {
		return false
	}
	slices.Sort(ranks)
	unsorted := append(make([]rowset.Row, 0, usualRows), rows...)
	for i, rank := range ranks {
		rows[i] = unsorted[uint16(rank)]
	}
	return true
}
