package memstore

import (
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/store"
)

// spaceID is a hash of a table's space, small enough to keep in every item.
// Should two tables ever share one, they share their counts.
type spaceID uint32

// noSpace marks an item that is not an entry of a table.
const noSpace spaceID = 0

func idOf(space string) spaceID { return max(spaceID(xxh3.HashString(space)), noSpace+1) }

// spaceOf reads a key as [store.RemovalCounter] describes.
func spaceOf(key string) spaceID {
	tag := store.Tag(key)
	if len(tag) == len(key) {
		return noSpace
	}
	return idOf(tag[:len(tag)-1])
}

type count struct{ evictions, expirations int64 }

func (c count) plus(d count) count {
	return count{evictions: c.evictions + d.evictions, expirations: c.expirations + d.expirations}
}

// removals counts the items that went without being deleted.
type removals struct {
	mu      sync.Mutex
	all     count
	bySpace map[spaceID]count
}

func newRemovals() *removals { return &removals{bySpace: map[spaceID]count{}} }

func (r *removals) add(space spaceID, removed count) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = r.all.plus(removed)
	r.bySpace[space] = r.bySpace[space].plus(removed)
}

func (r *removals) total() count {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.all
}

func (r *removals) of(space spaceID) count {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bySpace[space]
}
