package read

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/hot"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/watch"
	"github.com/kasket-go/kasket/store"
)

// watchable is an in-process store that can tell when the keys of a read have changed.
type watchable interface {
	Nodes(ctx context.Context) []store.Node
	Watch(reads []store.Op, room []watch.Key) (w watch.Watch, ok bool)
}

// NewHot returns a tier that takes an eighth as much memory as the in-process store may, or nil if that is unknown.
func NewHot(ctx context.Context, inProcess store.Store) *hot.Tier {
	if s, ok := inProcess.(watchable); ok {
		return hot.New(s.Nodes(ctx)[0].MaxBytes / 8)
	}
	return nil
}

// watchedStore returns the table's store if its keys can be watched.
func (t *table) watchedStore() watchable {
	s, _ := t.client.Store.(watchable)
	return s
}

// usesHot reports whether the read wants rows, from entries that are in this process's memory.
func (r *run) usesHot() bool {
	isInMemory := r.plan.table.client.InProcess() || r.grant.Near.Log != nil
	return isInMemory && r.reader.config.Hot != nil && !r.query.Refresh && !r.query.FillOnly
}

// hotKey returns the key of one value's entry. Its text is appended to room, which must be empty.
func (r *run) hotKey(ctx context.Context, tuple int, room []byte) (key hot.Key, ok bool) {
	text := append(append(room, r.plan.table.space...), r.asked[:]...)
	g, text, ok := r.guardOf(ctx, tuple, text)
	// The guard follows the index's line, which the question does not.
	text = binary.LittleEndian.AppendUint64(text, g.ID())
	return hot.Key{Hash: xxh3.Hash(text), Text: text}, ok
}

// hotList is room for reading a list of values.
type hotList struct {
	texts   []byte
	keys    []hot.Key
	entries []*hot.Entry
}

var hotLists = sync.Pool{New: func() any { return new(hotList) }}

// readHot sets result as readMembers would, if every value has a hot entry that the store would still confirm.
func (r *run) readHot(ctx context.Context, result *rowset.Result) (found bool) {
	// A dependency is made of tokens, which only the store has.
	if !r.usesHot() || r.query.Depend || r.plan.table.watchedStore() == nil {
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
	key, ok := r.hotKey(ctx, 0, r.query.keyRoom[:0])
	e := r.reader.config.Hot.Find(key)
	return ok && e != nil && r.addProven(result, e)
}

func (r *run) addProven(result *rowset.Result, e *hot.Entry) (added bool) {
	return e.IsProven(r.grant.Epoch, r.query.Began) && result.Add(&e.Result)
}

func (r *run) readHotList(ctx context.Context, result *rowset.Result) (found bool) {
	const usualText = 64
	count, list := r.plan.fixed.Count, hotLists.Get().(*hotList)
	defer hotLists.Put(list)
	list.texts = slices.Grow(list.texts, count*usualText)
	list.entries = slices.Grow(list.entries, count)
	list.keys = list.keys[:0]
	for tuple := range count {
		key, ok := r.hotKey(ctx, tuple, list.texts[tuple*usualText:tuple*usualText:(tuple+1)*usualText])
		if !ok {
			return false
		}
		list.keys = append(list.keys, key)
	}
	defer clear(list.entries[:count])
	// All are found before any is checked, so that all were current at one moment.
	entries, ok := r.reader.config.Hot.FindAll(list.keys, list.entries)
	if !ok {
		return false
	}
	result.Rows = slices.Grow(result.Rows, count)
	for _, e := range entries {
		if added := r.addProven(result, e); !added {
			return false
		}
	}
	sortRows(result.Rows)
	// A row that shows twice belongs to two values that the database takes for one.
	for i := 1; i < len(result.Rows); i++ {
		if result.Rows[i].Key == result.Rows[i-1].Key {
			return false
		}
	}
	return true
}

// mergeHot adds a slot's rows to result from its hot entry, which it makes if the slot deserves one.
func (r *run) mergeHot(ctx context.Context, result *rowset.Result, i int) (merged bool) {
	slot, tier := &r.batch.Slots[i], r.reader.config.Hot
	if !r.usesHot() || r.source != Hit || !slot.Hit || slot.Body[0] != cacheable {
		return false
	}
	key, ok := r.hotKey(ctx, r.values.tuple(i), r.query.keyRoom[:0])
	body, e := slot.Body[1:], tier.Find(key)
	if !ok || e == nil && !tier.Admits(key, body) {
		return false
	}
	watched, isSame := r.plan.table.watchedStore(), e != nil && e.Body == body
	switch {
	case watched == nil && !isSame:
		e = tier.Keep(key, body, nil)
	case watched != nil && (!isSame || !e.IsProven(r.grant.Epoch, r.query.Began)):
		e = tier.Keep(key, body, func(room []watch.Key) hot.Proof {
			w, _ := watched.Watch(r.batch.AppendReads(make([]store.Op, 0, 4), i), room) // one that fails never holds
			return hot.Proof{Epoch: r.grant.Epoch, Until: r.query.Began.Add(w.Life), Watch: w}
		})
	}
	return e != nil && result.Add(&e.Result)
}
