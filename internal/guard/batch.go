package guard

import (
	"context"
	"slices"
	"sync"

	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/store"
)

// Batch is one reader's pass over some entries of one index. Each depends on guards that the
// reader knows beforehand, and perhaps on members, which only the database's answer tells.
// This file reads the entries, and fill.go stores them.
type Batch struct {
	// Slots holds the entries, in the order of the calls of Entry.
	Slots []Slot

	client  *Client
	space   Space
	index   Index
	epoch   int64
	storeID string

	// guards has those that were known beforehand first, up to known.
	guards []Guard
	known  int
	// needs holds positions in guards; each slot has two runs of them.
	needs []int32
	// wholes holds, for each shard, the position of the index's guard plus one.
	wholes [shards]int32
	// ops gets each slot's entry, and then each guard's token.
	ops []store.Op

	filling filling
	copying copying
	// found holds the copies that GetCopies has looked at.
	found []*near.Copy
}

// Slot is one entry of a batch.
type Slot struct {
	Digest Digest
	// Body and Expiry are the entry's, if Hit.
	Body   string
	Expiry Expiry
	Hit    bool
	// Found is set if the store has an entry, current or not.
	Found bool
	// Outdated is the body of an entry that would be a hit, had none of its members changed.
	Outdated string
	// Fillable is set by Prepare if no writer is about to commit.
	Fillable bool

	own, members run
	// seal is that of its own guards, and memberSeal that of its members.
	seal, memberSeal seal
}

// run is a part of Batch.needs.
type run struct{ from, to int32 }

func (b *Batch) positions(r run) []int32 { return b.needs[r.from:r.to] }

var batches = sync.Pool{New: func() any { return new(Batch) }}

// NewBatch returns an empty Batch, to be given back with Release.
func NewBatch(c *Client, s Space, ix Index) *Batch {
	b := batches.Get().(*Batch)
	b.client, b.space, b.index = c, s, ix
	return b
}

// Release gives the Batch back.
func (b *Batch) Release() {
	clear(b.Slots)
	clear(b.ops)
	clear(b.found)
	*b = Batch{Slots: b.Slots[:0], guards: b.guards[:0], needs: b.needs[:0], ops: b.ops[:0], found: b.found[:0]}
	batches.Put(b)
}

// Need makes the next entry depend on g, and on the guard of its whole index.
func (b *Batch) Need(g Guard) {
	if b.wholes[g.shard] == 0 {
		b.guards = append(b.guards, Guard{uint64(b.index), g.shard})
		b.wholes[g.shard] = int32(len(b.guards))
	}
	b.needs = append(b.needs, b.wholes[g.shard]-1, int32(len(b.guards)))
	b.guards = append(b.guards, g)
	b.known = len(b.guards)
}

// Entry adds a slot that depends on the guards needed since the last one.
func (b *Batch) Entry(digest Digest) {
	slot := Slot{Digest: digest, own: run{to: int32(len(b.needs))}}
	if n := len(b.Slots); n > 0 {
		slot.own.from = b.Slots[n-1].own.to
	}
	b.Slots = append(b.Slots, slot)
}

// Get reads the entries and their tokens. That takes one round trip, or two if an entry has members
// that this process did not remember. Entries come first, so those that are hits were all current at one moment.
func (b *Batch) Get(ctx context.Context, epoch int64) (storeID string, err error) {
	b.start(epoch)
	if b.storeID, err = b.client.Do(ctx, b.ops); err != nil {
		return "", err
	}
	fetched, lacksTokens := len(b.ops), false
	for i := range b.Slots {
		lacksTokens = b.open(i) || lacksTokens
	}
	b.spellTokens()
	if lacksTokens {
		if err := b.doAgain(ctx, b.ops[fetched:]); err != nil {
			return "", err
		}
	}
	for i := range b.Slots {
		if slot := &b.Slots[i]; slot.Hit && slot.memberSeal != b.sealOfMembers(slot) {
			slot.Outdated = slot.Body
			slot.Body = ""
			slot.Hit = false
		}
	}
	return b.storeID, nil
}

// start forgets any earlier Get, and makes the operations of the next.
func (b *Batch) start(epoch int64) {
	b.epoch = epoch
	b.guards = b.guards[:b.known]
	b.needs = b.needs[:b.Slots[len(b.Slots)-1].own.to]
	b.filling = filling{}
	b.found = slices.Delete(b.found, 0, len(b.found))
	if b.MakesCopies() {
		b.copying.stamp = b.copying.terms.Log.Stamp()
	}
	for i := range b.Slots {
		slot := &b.Slots[i]
		*slot = Slot{Digest: slot.Digest, own: slot.own}
		if b.client.hints != nil {
			b.addMembers(slot, b.client.hints.of(slot.Digest))
		}
	}
	var sp speller
	entries := len(b.Slots) * entryKeySize
	sp.begin(b.space, entries+len(b.guards)*guardKeySize)
	for i := range b.Slots {
		slot := &b.Slots[i]
		sp.entry(b.guards[b.needs[slot.own.from]].shard, &slot.Digest)
	}
	sp.guards(b.guards, tokenKind)
	b.ops = appendOps(b.ops[:0], store.Op{Kind: store.Get}, sp.String()[:entries], entryKeySize)
	b.ops = appendOps(b.ops, store.Op{Kind: store.Get}, sp.String()[entries:], guardKeySize)
}

// spellTokens adds an operation for each guard that has none yet.
func (b *Batch) spellTokens() {
	if added := b.guards[len(b.ops)-len(b.Slots):]; len(added) > 0 {
		b.ops = appendOps(b.ops, store.Op{Kind: store.Get}, b.space.keys(added, tokenKind), guardKeySize)
	}
}

// open takes a slot's entry for a hit if its own guards are unchanged, and
// reports whether its members' tokens must still be read to be sure.
func (b *Batch) open(i int) (lacksTokens bool) {
	slot, entry := &b.Slots[i], &b.ops[i]
	if !entry.Found || len(entry.Value) < headerSize {
		return false
	}
	slot.Found = true
	// Even an entry that is outdated tells which members to expect.
	c := parseContent(entry.Value[headerSize:])
	isNews := !b.hasMembers(slot, c.members)
	if isNews {
		b.addMembers(slot, c.members)
		b.client.hints.remember(slot.Digest, c.members)
	}
	now, whole := b.sealOf(slot)
	if !whole || c.body == "" {
		return false
	}
	if _, slot.Expiry, slot.Hit = now.open(entry.Value); slot.Hit {
		slot.seal = now
		slot.memberSeal = c.seal
		slot.Body = c.body
	}
	return slot.Hit && isNews && c.members != ""
}

// doAgain runs more operations, which the store of the last ones must answer.
func (b *Batch) doAgain(ctx context.Context, ops []store.Op) error {
	storeID, err := b.client.Do(ctx, ops)
	if err == nil && storeID != b.storeID {
		return errReplaced
	}
	return err
}

func (b *Batch) token(guard int32) *store.Op { return &b.ops[len(b.Slots)+int(guard)] }

// sealOf returns the seal of a slot's own guards, unless a token is missing.
func (b *Batch) sealOf(slot *Slot) (s seal, whole bool) {
	return b.withTokens(newSeal(slot.Digest).withEpoch(b.epoch), slot.own)
}

func (b *Batch) withTokens(s seal, r run) (_ seal, whole bool) {
	for _, guard := range b.positions(r) {
		token := b.token(guard)
		if !token.Found {
			return 0, false
		}
		s = s.withToken(token.Value)
	}
	return s, true
}

// eachGuard calls visit once for each guard that the slots need.
func (b *Batch) eachGuard(slots []int, visit func(guard int32)) {
	seen := make([]bool, len(b.guards))
	for _, i := range slots {
		for _, guard := range slices.Concat(b.positions(b.Slots[i].own), b.positions(b.Slots[i].members)) {
			if !seen[guard] {
				seen[guard] = true
				visit(guard)
			}
		}
	}
}

// Tokens returns those that the slots were read under. It fails if one is missing or fenced.
func (b *Batch) Tokens(slots []int) (tokens []Token, ok bool) {
	for _, i := range slots {
		// Prepare may have replaced a token that a hit shares with a missing slot.
		slot := &b.Slots[i]
		now, whole := b.sealOf(slot)
		if !whole || now != slot.seal || slot.memberSeal == unsealed || slot.memberSeal != b.sealOfMembers(slot) {
			return nil, false
		}
	}
	b.eachGuard(slots, func(guard int32) {
		tokens = append(tokens, Token{Key: b.token(guard).Key, Value: b.token(guard).Value})
	})
	return tokens, true
}
