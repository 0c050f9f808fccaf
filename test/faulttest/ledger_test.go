package faulttest

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// ledger is memory that all processes of a fleet share, so that a read can be
// checked against writes that returned a moment ago in another process.
type ledger struct {
	// clock orders the operations of a history.
	clock atomic.Int64
	items [itemCount + 1]struct {
		// tried is the highest version that a write has sent, and returned that which one has returned from.
		tried, returned atomic.Int64
		// writes counts those that succeeded.
		writes atomic.Int64
	}
}

func openLedger(path string) (l *ledger, unmap func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	const size = unsafe.Sizeof(ledger{})
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return (*ledger)(unsafe.Pointer(&memory[0])), func() { _ = syscall.Munmap(memory) }, nil
}

func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); {
		old = v.Load()
	}
}

// versions holds a version for each item of a group.
type versions [groupSize]int64

func place(id int64) int64 { return (id - 1) % groupSize }

// bounds returns the least and the greatest versions that a group can have now.
func (l *ledger) bounds(group int64) (least, greatest versions) {
	for i := range least {
		item := &l.items[group*groupSize+int64(i)+1]
		least[i], greatest[i] = item.returned.Load(), item.tried.Load()
	}
	return least, greatest
}

// Op is a read or a write of one group, between two readings of the ledger's clock.
type Op struct {
	Call, Return int64
	Group        int64
	// ID is zero for the read of a Shelf.
	ID, Shelf int64
	// Wrote is the version that a write set.
	Wrote int64
	Found []Item
}

// check returns an error unless each item that a read asked about had, within the bounds, the state that it found.
func (op *Op) check(least, greatest versions) error {
	for i := range least {
		id := op.Group*groupSize + int64(i) + 1
		if op.ID != 0 && op.ID != id {
			continue
		}
		if !op.explains(id, least[i], greatest[i]) {
			return fmt.Errorf("stale read: item %d was at version %d to %d, but got %+v", id, least[i], greatest[i],
				*op)
		}
	}
	return nil
}

func (op *Op) explains(id, least, greatest int64) bool {
	for _, found := range op.Found {
		if found.ID == id {
			return least <= found.Version && found.Version <= greatest && found.Shelf == shelfOf(id, found.Version) &&
				(op.ID != 0 || found.Shelf == op.Shelf)
		}
	}
	for version := least; op.ID == 0 && version <= greatest; version++ {
		if shelfOf(id, version) != op.Shelf {
			return true
		}
	}
	return false
}
