// Package watch tells whether keys of the in-process store, or marks of a log, have changed, without looking them up.
//
// Their keeper counts a change after making it, and before its call returns. A
// watcher reads the count first, and then checks the value. So if it saw the
// old value, it has the old count, and the change ends its watch.
package watch

import (
	"sync/atomic"
)

const size = 1 << 14

// Counts counts the changes of keys. Keys share counters, which only ends a watch early.
type Counts struct{ changes [size]atomic.Uint32 }

// Note counts a change that has been made to the key with this hash.
func (c *Counts) Note(hash uint64) { c.changes[hash%size].Add(1) }

// NoteAll ends every watch.
func (c *Counts) NoteAll() {
	for i := range c.changes {
		c.changes[i].Add(1)
	}
}

// Key is the count of one key's changes at some moment.
type Key struct{ position, count uint32 }

// Key returns the present count of the key with this hash.
func (c *Counts) Key(hash uint64) Key { return Key{uint32(hash % size), c.changes[hash%size].Load()} }

// Watch stands for the values of some keys.
type Watch struct {
	Counts *Counts
	Keys   []Key
}

// Holds reports whether none of the keys has been changed. The zero Watch never holds.
func (w *Watch) Holds() bool {
	for _, key := range w.Keys {
		if w.Counts.changes[key.position%size].Load() != key.count {
			return false
		}
	}
	return w.Counts != nil
}
