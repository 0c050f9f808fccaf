// Package hot keeps the entries of lookups that are read again and again, split
// into rows that remember how they were decoded.
//
// It has no invalidation of its own. An entry is used either because a store
// has just answered with the same body, or because the in-process store's watch
// shows that it would.
package hot

import (
	"math/bits"
	"strings"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/watch"
)

const (
	// There is a slot for this many bytes, so that most slots stay empty.
	bytesPerSlot, mostSlots = 256, 1 << 22
	// maxProbes is how far from its own slot an entry may be.
	maxProbes = 16
	// These are about what an entry and each of its rows take besides their texts.
	entryOverhead, rowOverhead = 384, 96
	// An entry may take at most this part of the memory.
	largestPart = 64
)

// Key names an entry. Text is all that it answers, and Hash is a hash of that.
type Key struct {
	Hash uint64
	Text []byte
}

// Entry is the rows of one value. It does not change once it is kept.
type Entry struct {
	hash  uint64
	text  []byte
	proof Proof
	// Result is what Body holds.
	Result rowset.Result
	Body   string

	// Most entries fit in here, which saves a hit several trips to main memory.
	textRoom [64]byte
	keyRoom  [4]watch.Key
	rowRoom  [1]rowset.Row
	memoRoom [1]rowset.Memo
}

// Proof shows that the in-process store would still answer with an entry. The zero value shows nothing.
type Proof struct {
	Epoch int64
	Until clock.Instant
	Watch watch.Watch
}

// IsProven reports whether a read that began at the given time may use the entry without asking the store.
func (e *Entry) IsProven(epoch int64, began clock.Instant) bool {
	return e.proof.Epoch == epoch && began < e.proof.Until && e.proof.Watch.Holds()
}

// Tier holds entries. When it is full it starts again empty, since an entry is
// cheap to make. It is safe for concurrent use.
type Tier struct {
	maxBytes int64
	// present is nil until it is needed.
	present atomic.Pointer[generation]
}

type generation struct {
	// slots is a hash table from which nothing is deleted, so an empty slot ends a search.
	slots []atomic.Pointer[Entry]
	// seen holds a part of the hash of keys that have been asked for. It is lossy.
	seen []atomic.Uint32
	used atomic.Int64
}

// New returns a Tier that takes about maxBytes.
func New(maxBytes int64) *Tier { return &Tier{maxBytes: maxBytes} }

// Clear drops all entries. It does nothing if t is nil.
func (t *Tier) Clear() {
	if t != nil {
		t.present.Store(nil)
	}
}

// Find returns a key's entry, which may be outdated, or nil.
func (t *Tier) Find(key Key) *Entry {
	g := t.present.Load()
	if g == nil {
		return nil
	}
	_, e := g.find(key)
	return e
}

// FindAll appends the entry of each key to entries, unless one has none.
func (t *Tier) FindAll(keys []Key, entries []*Entry) (_ []*Entry, ok bool) {
	g := t.present.Load()
	if g == nil {
		return nil, false
	}
	// The loops are short so that the CPU waits for many entries at once. Most are in their own slot.
	first := len(entries)
	for i := range keys {
		entries = append(entries, g.slots[keys[i].Hash&uint64(len(g.slots)-1)].Load())
	}
	for i, e := range entries[first:] {
		if e == nil || !e.has(keys[i]) {
			_, e = g.find(keys[i])
			entries[first+i] = e
		}
		if e == nil {
			return nil, false
		}
	}
	return entries, true
}

func (e *Entry) has(key Key) bool { return e.hash == key.Hash && string(e.text) == string(key.Text) }

// find returns a key's entry, if it has one, and the slot for it.
func (g *generation) find(key Key) (*atomic.Pointer[Entry], *Entry) {
	mask := uint64(len(g.slots) - 1)
	for i := range uint64(maxProbes) {
		slot := &g.slots[(key.Hash+i)&mask]
		if e := slot.Load(); e == nil || e.has(key) {
			return slot, e
		}
	}
	return &g.slots[key.Hash&mask], nil
}

// withRoom returns a generation that is not full.
func (t *Tier) withRoom() *generation {
	g := t.present.Load()
	if g != nil && g.used.Load() < t.maxBytes {
		return g
	}
	slots := 1 << (bits.Len64(uint64(min(max(t.maxBytes/bytesPerSlot, maxProbes), mostSlots))) - 1)
	next := &generation{slots: make([]atomic.Pointer[Entry], slots), seen: make([]atomic.Uint32, slots)}
	const slotSize = 8 + 4
	next.used.Store(int64(slots) * slotSize)
	t.present.CompareAndSwap(g, next) // if another caller was first, one entry is lost
	return next
}

// Admits reports whether a key without an entry deserves one. A key that is read once does not.
func (t *Tier) Admits(key Key, body string) bool {
	if int64(len(body)) > t.maxBytes/largestPart {
		return false
	}
	g, mark := t.withRoom(), uint32(key.Hash>>32)
	return g.seen[key.Hash&uint64(len(g.seen)-1)].Swap(mark) == mark
}

// Keep makes the entry of a body from [rowset.Result.Append], or returns nil if that is malformed.
// prove is given room for its watch. Without it the body is copied, as it may be part of a larger answer.
func (t *Tier) Keep(key Key, body string, prove func(room []watch.Key) Proof) *Entry {
	g := t.withRoom()
	slot, old := g.find(key)
	e := &Entry{hash: key.Hash, Body: body}
	e.text = append(e.textRoom[:0], key.Text...)
	if prove != nil {
		e.proof = prove(e.keyRoom[:0])
	}
	if old != nil && old.Body == body {
		e.Result = old.Result // its rows stay decoded
		e.Body = old.Body
	} else {
		if prove == nil {
			e.Body = strings.Clone(body)
		}
		if ok := e.split(&g.used); !ok {
			return nil
		}
	}
	slot.Store(e)
	return e
}

// split sets the entry's Result, and charges used for it.
func (e *Entry) split(used *atomic.Int64) (ok bool) {
	e.Result.Rows = e.rowRoom[:0]
	if merged := e.Result.Merge(e.Body); !merged {
		return false
	}
	rows, memos := e.Result.Rows, e.memoRoom[:]
	if len(rows) > len(memos) {
		memos = make([]rowset.Memo, len(rows))
	}
	for i := range rows {
		memos[i].Used = used
		rows[i].Memo = &memos[i]
	}
	used.Add(int64(entryOverhead + len(e.text) + len(e.Body) + rowOverhead*cap(rows)))
	return true
}
