package guard

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/near"
)

// This file gives entries their copies. A copy has the mark of every guard whose token its entry is sealed
// with, members included. It is made only of a hit, or of what has been stored, so never under a fence.

func (s Space) table() near.Table { return near.TableOf(string(s)) }

// ownMarks returns those that a copy has whatever its guards, with room for theirs.
func ownMarks(key near.Key, guards int) []near.Mark {
	return append(make([]near.Mark, 0, 2+guards), key.Table.Whole(), entryMark(key))
}

func entryMark(key near.Key) near.Mark { return key.Table.Mark(binary.BigEndian.Uint64(key.Digest[:])) }

// copying is how a batch uses copies. The zero value uses none.
type copying struct {
	terms near.Terms
	ttl   time.Duration
	// stamp is from before the last Get, and so from before Prepare and the query too.
	// A member whose token is taken late may have been marked at any time since.
	stamp near.Stamp
}

// GetCopies makes every slot a hit from its copy, or else none. Nothing but Get may follow it.
func (b *Batch) GetCopies(
	ctx context.Context, terms near.Terms, epoch int64, began clock.Instant,
) (storeID string, ok bool) {
	table := b.space.table()
	for i := range b.Slots {
		c := terms.Log.Find(near.Key{Table: table, Digest: b.Slots[i].Digest}, epoch, began)
		if c == nil {
			return "", false
		}
		b.found = append(b.found, c)
	}
	if storeID, ok = terms.Confirm(ctx, began, b.found); !ok {
		return "", false
	}
	for i, c := range b.found {
		b.Slots[i].Body = c.Body
		b.Slots[i].Hit = true
	}
	return storeID, true
}

// HasCopies reports whether the slots have their bodies from GetCopies.
func (b *Batch) HasCopies() bool { return len(b.found) > 0 }

// CopyOf returns the copy that a slot has its body from.
func (b *Batch) CopyOf(slot int) *near.Copy { return b.found[slot] }

// MakeCopies comes before Get. It has CopyHits and Fill make copies that live for at most ttl.
func (b *Batch) MakeCopies(terms near.Terms, ttl time.Duration) {
	b.copying = copying{terms: terms, ttl: ttl}
}

// MakesCopies reports whether MakeCopies has been called.
func (b *Batch) MakesCopies() bool { return b.copying.terms.Log != nil }

// CopyHits copies what Get has found. The store that answered must be the table's owner.
func (b *Batch) CopyHits() {
	if !b.MakesCopies() {
		return
	}
	for i := range b.Slots {
		if slot := &b.Slots[i]; slot.Hit {
			b.keep(slot, slot.Body, slot.Expiry)
		}
	}
}

func (b *Batch) copyFilled(slots []int, loaded []Loaded, expiry Expiry) {
	if !b.MakesCopies() {
		return
	}
	for n, i := range slots {
		if slot := &b.Slots[i]; slot.Fillable {
			b.keep(slot, loaded[n].Body, expiry)
		}
	}
}

func (b *Batch) keep(slot *Slot, body string, expiry Expiry) {
	key := near.Key{Table: b.space.table(), Digest: slot.Digest}
	guards := slices.Concat(b.positions(slot.own), b.positions(slot.members))
	c := near.Copy{Body: body, Stamp: b.copying.stamp, Epoch: b.epoch, Marks: ownMarks(key, len(guards))}
	for _, guard := range guards {
		c.Marks = append(c.Marks, key.Table.Mark(b.guards[guard].id))
	}
	b.copying.terms.Log.Keep(key, c, min(b.copying.ttl, expiry.Left()))
}

// EndCopies ends every process's copies of entries that have been stored anew under the same tokens.
func (b *Batch) EndCopies(ctx context.Context, terms near.Terms) error {
	table := b.space.table()
	marks := make([]near.Mark, len(b.Slots))
	for i := range b.Slots {
		marks[i] = entryMark(near.Key{Table: table, Digest: b.Slots[i].Digest})
	}
	return endCopies(ctx, terms, table, marks)
}

func endCopies(ctx context.Context, terms near.Terms, table near.Table, marks []near.Mark) error {
	_, err := terms.Log.Append(ctx, table, marks)
	if err == nil {
		time.Sleep(terms.Delay)
	}
	return err
}

// tell appends the held guards to the log of the store that has just ended their tokens. It takes
// a round trip of its own: the log may be on another node, and must not be ahead of the tokens.
func (f *Fence) tell(ctx context.Context, storeID string) error {
	if f.Log == nil || f.held == 0 {
		return nil
	}
	table := f.space.table()
	marks := make([]near.Mark, f.held)
	for i, g := range f.guards[:f.held] {
		marks[i] = table.Mark(g.id)
	}
	slices.Sort(marks) // the guard of a whole index has one mark for all shards
	answered, err := f.Log.Append(ctx, table, slices.Compact(marks))
	f.Records++
	if err == nil && answered != storeID {
		return errReplaced
	}
	return err
}
