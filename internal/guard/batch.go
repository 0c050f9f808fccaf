package guard

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"sync"
	"time"

	"github.com/kasket-go/kasket/store"
)

// Batch is one reader's pass over some entries of one index. Each depends on one
// table, by guards that the reader knows beforehand.
type Batch struct {
	// Slots holds the entries, in the order of the calls of Entry.
	Slots []Slot

	client *Client
	space  Space
	index  Index
	epoch  int64

	guards []Guard
	// needs holds positions in guards; each slot has a run of them.
	needs []int32
	// copies holds, for each shard, the position of the index's guard plus one.
	copies [shards]int32
	// ops gets each slot's entry, and then each guard's token.
	ops []store.Op
}

// Slot is one entry of a batch.
type Slot struct {
	Digest Digest
	// Body and Expiry are the entry's, if Hit.
	Body   string
	Expiry Expiry
	Hit    bool
	// Fillable is set by Prepare if no writer is about to commit.
	Fillable bool

	from, to int32
	seal     seal
}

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
	*b = Batch{Slots: b.Slots[:0], guards: b.guards[:0], needs: b.needs[:0], ops: b.ops[:0]}
	batches.Put(b)
}

// Need makes the next entry depend on g, and on the guard of its whole index.
func (b *Batch) Need(g Guard) {
	if b.copies[g.shard] == 0 {
		b.guards = append(b.guards, Guard{uint64(b.index), g.shard})
		b.copies[g.shard] = int32(len(b.guards))
	}
	b.needs = append(b.needs, b.copies[g.shard]-1, int32(len(b.guards)))
	b.guards = append(b.guards, g)
}

// Entry adds a slot that depends on the guards needed since the last one.
func (b *Batch) Entry(digest Digest) {
	slot := Slot{Digest: digest, to: int32(len(b.needs))}
	if n := len(b.Slots); n > 0 {
		slot.from = b.Slots[n-1].to
	}
	b.Slots = append(b.Slots, slot)
}

// Get reads the entries and their tokens in one round trip. Entries come first,
// so those that are hits were all current at one moment.
func (b *Batch) Get(ctx context.Context, epoch int64) (storeID string, err error) {
	b.epoch = epoch
	b.makeOps()
	storeID, err = b.client.Do(ctx, b.ops)
	if err != nil {
		return "", err
	}
	for i := range b.Slots {
		slot := &b.Slots[i]
		if !b.ops[i].Found {
			continue
		}
		if now, whole := b.sealOf(slot); whole {
			slot.seal = now
			slot.Body, slot.Expiry, slot.Hit = now.open(b.ops[i].Value)
		}
	}
	return storeID, nil
}

func (b *Batch) makeOps() {
	var sp speller
	entries := len(b.Slots) * entryKeySize
	sp.begin(b.space, entries+len(b.guards)*guardKeySize)
	for i := range b.Slots {
		slot := &b.Slots[i]
		sp.entry(b.guards[b.needs[slot.from]].shard, &slot.Digest)
	}
	sp.guards(b.guards, tokenKind)
	b.ops = appendOps(b.ops[:0], store.Op{Kind: store.Get}, sp.String()[:entries], entryKeySize)
	b.ops = appendOps(b.ops, store.Op{Kind: store.Get}, sp.String()[entries:], guardKeySize)
}

func (b *Batch) token(guard int32) *store.Op { return &b.ops[len(b.Slots)+int(guard)] }

// sealOf returns the seal of a slot's one dependency, unless a token is missing.
func (b *Batch) sealOf(slot *Slot) (s seal, whole bool) {
	s = newSeal(slot.Digest).withEpoch(b.epoch)
	for _, guard := range b.needs[slot.from:slot.to] {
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
		for _, guard := range b.needs[b.Slots[i].from:b.Slots[i].to] {
			if !seen[guard] {
				seen[guard] = true
				visit(guard)
			}
		}
	}
}

// Prepare comes before the database is read for the given slots. It takes the
// tokens, and only then checks the fences, even if the tokens were there:
//
//  1. a reader sees no fence;
//  2. a writer holds the fence and deletes the token;
//  3. the reader sets a token and fills the old row;
//  4. the writer commits and dies. The entry stays a hit.
func (b *Batch) Prepare(ctx context.Context, slots []int, tokenTTL time.Duration) (storeID string, err error) {
	var guards []int32
	b.eachGuard(slots, func(guard int32) { guards = append(guards, guard) })
	const tokenSize = 8
	random := make([]byte, tokenSize*len(guards))
	_, _ = rand.Read(random) // never fails
	ops := make([]store.Op, 2*len(guards))
	tokens, fences := ops[:len(guards)], ops[len(guards):]
	for i, guard := range guards {
		fresh := string(random[i*tokenSize:][:tokenSize])
		tokens[i] = store.Op{Kind: store.GetOrSet, Key: b.token(guard).Key, Value: fresh, TTL: tokenTTL}
		fences[i] = store.Op{Kind: store.Held, Key: b.space.keys(b.guards[guard:][:1], fenceKind)}
	}
	storeID, err = b.client.Do(ctx, ops)
	if err != nil {
		return "", err
	}
	for i, guard := range guards {
		token := b.token(guard)
		token.Value, token.Found = tokens[i].Value, tokens[i].Value != "" && !fences[i].Found
	}
	for _, i := range slots {
		slot := &b.Slots[i]
		slot.seal, slot.Fillable = b.sealOf(slot)
	}
	return storeID, nil
}

// Identity is equal for readers that ask the same under the same tokens and
// epoch. Only they may share a query: it began after those tokens were taken.
func (b *Batch) Identity(slots []int) Digest {
	var question []byte
	for _, i := range slots {
		question = append(question, b.Slots[i].Digest[:]...)
		question = binary.LittleEndian.AppendUint64(question, uint64(b.Slots[i].seal))
	}
	return NewDigest(question)
}

// Reread returns the entries of prepared slots, if all have been filled since Get.
func (b *Batch) Reread(ctx context.Context, slots []int) ([]string, bool) {
	ops, bodies := make([]store.Op, len(slots)), make([]string, len(slots))
	for n, i := range slots {
		ops[n] = store.Op{Kind: store.Get, Key: b.ops[i].Key}
	}
	if _, err := b.client.Do(ctx, ops); err != nil {
		return nil, false
	}
	for n, i := range slots {
		body, _, ok := b.Slots[i].seal.open(ops[n].Value)
		if !ok || !ops[n].Found {
			return nil, false
		}
		bodies[n] = body
	}
	return bodies, true
}

// Fill stores bodies in those of the prepared slots that are fillable. Each gets its own result of ttl.
func (b *Batch) Fill(ctx context.Context, slots []int, bodies []string, expiry Expiry, ttl func() time.Duration) error {
	ops := make([]store.Op, 0, len(slots))
	for n, i := range slots {
		if slot := &b.Slots[i]; slot.Fillable {
			entry := slot.seal.close(bodies[n], expiry)
			ops = append(ops, store.Op{Kind: store.Set, Key: b.ops[i].Key, Value: entry, TTL: ttl()})
		}
	}
	if len(ops) == 0 {
		return nil
	}
	_, err := b.client.Do(ctx, ops)
	return err
}

// Tokens returns those that the slots were read under. It fails if one is missing or fenced.
func (b *Batch) Tokens(slots []int) (tokens []Token, ok bool) {
	for _, i := range slots {
		// Prepare may have replaced a token that a hit shares with a missing slot.
		if now, whole := b.sealOf(&b.Slots[i]); !whole || now != b.Slots[i].seal {
			return nil, false
		}
	}
	b.eachGuard(slots, func(guard int32) {
		tokens = append(tokens, Token{Key: b.token(guard).Key, Value: b.token(guard).Value})
	})
	return tokens, true
}
