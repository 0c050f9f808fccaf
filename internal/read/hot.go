package read

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kasket-go/kasket/internal/hot"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/watch"
	"github.com/kasket-go/kasket/store"
)

// watchable is an in-process store that shares its memory, and can tell when the keys of a read have changed.
type watchable interface {
	Lend() (bytes int64, giveBack func())
	Watch(reads []store.Op, room []watch.Key) (w watch.Watch, life time.Duration)
}

// NewHot returns a tier in a part of the in-process store's memory, or nil if that has none to lend.
func NewHot(inProcess store.Store) *hot.Tier {
	if s, ok := inProcess.(watchable); ok {
		return hot.New(s.Lend())
	}
	return nil
}

// usesHot reports whether the read wants rows, from entries that are in this process's memory.
func (r *run) usesHot() bool {
	isInMemory := r.plan.table.watched != nil || r.grant.Near.Log != nil
	return isInMemory && r.reader.config.Hot != nil && !r.query.Refresh && !r.query.FillOnly
}

// hotKey returns the key of one value's entry.
func (r *run) hotKey(ctx context.Context, tuple int) (key hot.Key, ok bool) {
	g, text, ok := r.guardOf(ctx, tuple, r.query.keyRoom[:0])
	// The guard follows the index's line, which the question does not.
	return hot.NewKey(r.asked, r.plan.table.hotScope^g.ID(), text), ok
}

// hotList is room for reading a list of values.
type hotList struct {
	keys    []hot.Key
	entries []*hot.Entry
}

var hotLists = sync.Pool{New: func() any { return new(hotList) }}

// readHot sets result as readMembers would, if every value has a hot entry that is proven.
func (r *run) readHot(ctx context.Context, result *rowset.Result) (found bool) {
	// A dependency is made of tokens, which only the store has.
	if !r.usesHot() || r.query.Depend {
		return false
	}
	asked, err := r.plan.ask(&r.plan.lookup.question, r.query)
	if err != nil {
		return false
	}
	r.asked = asked
	*result = rowset.Result{Rows: result.Rows[:0]}
	if r.plan.fixed.Count > 1 {
		return r.readHotList(ctx, result)
	}
	key, ok := r.hotKey(ctx, 0)
	e := r.reader.config.Hot.Find(&key)
	return ok && e != nil && r.areProven(ctx, e) && e.AddTo(result)
}

// areProven reports whether entries that have all been found were current at one moment.
func (r *run) areProven(ctx context.Context, entries ...*hot.Entry) bool {
	epoch, began, terms := r.grant.Epoch, r.query.Began, r.grant.Near
	allHold := func() bool {
		return !slices.ContainsFunc(entries, func(e *hot.Entry) bool { return !e.IsProven(epoch, began) })
	}
	if terms.Log == nil {
		return allHold()
	}
	if !terms.Allow(began) {
		return false
	}
	storeID, ok := terms.ConfirmWatched(ctx, began, len(entries), allHold)
	return ok && r.reader.database.Serves(r.grant.Owner, storeID)
}

func (r *run) readHotList(ctx context.Context, result *rowset.Result) (found bool) {
	count, list := r.plan.fixed.Count, hotLists.Get().(*hotList)
	defer hotLists.Put(list)
	list.entries = slices.Grow(list.entries, count)
	list.keys = list.keys[:0]
	for tuple := range count {
		key, ok := r.hotKey(ctx, tuple)
		if !ok {
			return false
		}
		list.keys = append(list.keys, key)
	}
	entries := list.entries[:count]
	defer clear(entries)
	if ok := r.reader.config.Hot.FindAll(list.keys, entries); !ok {
		return false
	}
	rows := 0
	for _, e := range entries {
		rows += e.Rows()
	}
	result.Rows = slices.Grow(result.Rows, rows)
	for _, e := range entries {
		if added := e.AddTo(result); !added {
			return false
		}
	}
	sortRows(result.Rows)
	// A value that is listed twice has given the very same rows twice.
	result.Rows = slices.CompactFunc(result.Rows, func(a, b rowset.Row) bool { return a.Memo == b.Memo })
	// Any other row that shows twice belongs to two values that the database takes for one, or has moved.
	for i := 1; i < len(result.Rows); i++ {
		if result.Rows[i].Key == result.Rows[i-1].Key {
			return false
		}
	}
	return r.areProven(ctx, entries...)
}

// mergeHot adds a slot's rows to result from its hot entry, which it makes if the slot deserves one.
func (r *run) mergeHot(ctx context.Context, result *rowset.Result, i int) (merged bool) {
	slot, tier := &r.batch.Slots[i], r.reader.config.Hot
	// What a remote store has just sent may be a part of a much larger answer.
	isInMemory := r.plan.table.watched != nil || r.batch.HasCopies()
	if !r.usesHot() || !isInMemory || r.source != Hit || !slot.Hit || slot.Body[0] != cacheable {
		return false
	}
	key, ok := r.hotKey(ctx, r.values.tuple(i))
	body, e := slot.Body[1:], tier.Find(&key)
	if !ok || e == nil && !tier.Admits(&key, body) {
		return false
	}
	if e == nil || e.Body != body || !e.IsProven(r.grant.Epoch, r.query.Began) {
		e = tier.Keep(&key, body, func(room []watch.Key) hot.Proof { return r.prove(i, room) })
	}
	return e != nil && e.AddTo(result)
}

// prove watches what has made a slot a hit. If that has changed already, the proof never holds.
func (r *run) prove(slot int, room []watch.Key) hot.Proof {
	proof := hot.Proof{Epoch: r.grant.Epoch}
	if r.batch.HasCopies() {
		proof.Watch, proof.Until = r.grant.Near.Log.Watch(r.batch.CopyOf(slot), room)
		return proof
	}
	w, life := r.plan.table.watched.Watch(r.batch.AppendReads(make([]store.Op, 0, 4), slot), room)
	proof.Watch, proof.Until = w, r.query.Began.Add(life)
	return proof
}
