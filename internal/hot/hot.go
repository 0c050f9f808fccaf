// Package hot keeps the entries of lookups that are read again and again, split
// into rows that remember how they were decoded.
//
// It has no invalidation of its own. An entry is used either because a store
// has just answered with the same body, or because a watch shows that the
// in-process store, or this process's copy, still would.
package hot

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/watch"
)

const (
	// There is a slot for this many bytes, so that most slots stay empty.
	bytesPerSlot, mostSlots = 256, 1 << 22
	// maxProbes is how far from its own slot an entry may be.
	maxProbes = 16
	// These are about what an entry and each of its rows take besides their texts.
	entryOverhead, rowOverhead = 256, 80
	// An entry may take at most this part of the memory.
	largestPart = 64
)

// Key names an entry.
type Key struct {
	// question has the scope mixed in.
	question [2]uint64
	// value is the value's text after its length if that fits, and otherwise its digest.
	value guard.Digest
}

// NewKey returns the key of a question about one value. scope stands for all else that sets entries apart.
func NewKey(question guard.Digest, scope uint64, value []byte) Key {
	words := binary.LittleEndian
	key := Key{question: [2]uint64{words.Uint64(question[:]) ^ scope, words.Uint64(question[8:])}}
	if len(value) < len(key.value) {
		key.value[0] = byte(len(value))
		copy(key.value[1:], value)
	} else {
		key.value = guard.NewDigest(value)
		key.value[0] |= byte(len(key.value))
	}
	return key
}

func (k *Key) hash() uint64 { return xxh3.HashSeed(k.value[:], k.question[0]) }

// Entry is the rows of one value. It does not change once it is kept. With the rooms,
// most entries are four cache lines in one piece, which saves a hit several trips to main memory.
type Entry struct {
	key     Key
	proof   Proof
	keyRoom [4]watch.Key

	// header and rows are what Body holds.
	header   rowset.Header
	rows     []rowset.Row
	rowRoom  [1]rowset.Row
	memoRoom [1]rowset.Memo
	Body     string
}

// Rows returns how many rows the entry has.
func (e *Entry) Rows() int { return len(e.rows) }

// AddTo adds the entry's rows to a result, unless that has other columns.
func (e *Entry) AddTo(result *rowset.Result) (ok bool) { return result.Add(e.header, e.rows) }

// Proof shows that what an entry was made from is unchanged. The zero value shows nothing.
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
	giveBack func()
	// present is nil until it is needed.
	present atomic.Pointer[generation]
}

type generation struct {
	// slots is a hash table from which nothing is deleted, so an empty slot ends a search.
	slots []atomic.Pointer[Entry]
	// seen has two bits set for each key that has been asked for. As it fills up, more keys pass for seen.
	seen []atomic.Uint32
	used atomic.Int64
}

// New returns a Tier that takes about maxBytes, which it has borrowed until it calls giveBack.
func New(maxBytes int64, giveBack func()) *Tier { return &Tier{maxBytes: maxBytes, giveBack: giveBack} }

// Close drops all entries. It does nothing if t is nil.
func (t *Tier) Close() {
	if t != nil {
		t.present.Store(nil)
		t.giveBack()
	}
}

// Find returns a key's entry, which may be outdated, or nil.
func (t *Tier) Find(key *Key) *Entry {
	g := t.present.Load()
	if g == nil {
		return nil
	}
	_, e := g.find(key)
	return e
}

// FindAll sets entries, which is as long as keys, to the entry of each. It fails if one has none.
func (t *Tier) FindAll(keys []Key, entries []*Entry) (ok bool) {
	g := t.present.Load()
	if g == nil {
		return false
	}
	// The loops are short so that the CPU waits for many entries at once. Most are in their own slot.
	for i := range keys {
		entries[i] = g.slots[keys[i].hash()&uint64(len(g.slots)-1)].Load()
	}
	for i, e := range entries {
		if e == nil || e.key != keys[i] {
			_, entries[i] = g.find(&keys[i])
		}
		if entries[i] == nil {
			return false
		}
	}
	return true
}

// find returns a key's entry, if it has one, and the slot for it.
func (g *generation) find(key *Key) (*atomic.Pointer[Entry], *Entry) {
	hash, mask := key.hash(), uint64(len(g.slots)-1)
	for i := range uint64(maxProbes) {
		slot := &g.slots[(hash+i)&mask]
		if e := slot.Load(); e == nil || e.key == *key {
			return slot, e
		}
	}
	return &g.slots[hash&mask], nil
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
func (t *Tier) Admits(key *Key, body string) bool {
	if int64(len(body)) > t.maxBytes/largestPart {
		return false
	}
	g, hash := t.withRoom(), key.hash()
	mark := uint32(1)<<(hash>>32%32) | 1<<(hash>>40%32)
	return g.seen[hash&uint64(len(g.seen)-1)].Or(mark)&mark == mark
}

// Keep makes the entry of a body from [rowset.Result.Append], or returns nil if that is malformed.
// prove is given room for its watch.
func (t *Tier) Keep(key *Key, body string, prove func(room []watch.Key) Proof) *Entry {
	g := t.withRoom()
	slot, old := g.find(key)
	e := &Entry{key: *key, Body: body}
	e.proof = prove(e.keyRoom[:0])
	if old != nil && old.Body == body {
		// Its rows stay decoded.
		e.header, e.rows, e.Body = old.header, old.rows, old.Body
	} else if ok := e.split(&g.used); !ok {
		return nil
	}
	slot.Store(e)
	return e
}

// split sets the entry's header and rows, and charges used for them.
func (e *Entry) split(used *atomic.Int64) (ok bool) {
	result := rowset.Result{Rows: e.rowRoom[:0]}
	if merged := result.Merge(e.Body); !merged {
		return false
	}
	e.header, e.rows = result.Header, result.Rows
	memos := e.memoRoom[:]
	if len(e.rows) > len(memos) {
		memos = make([]rowset.Memo, len(e.rows))
	}
	for i := range e.rows {
		memos[i].Used = used
		e.rows[i].Memo = &memos[i]
	}
	used.Add(int64(entryOverhead + len(e.Body) + rowOverhead*cap(e.rows)))
	return true
}
