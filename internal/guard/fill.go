package guard

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"time"

	"github.com/kasket-go/kasket/store"
)

// Members says which members the database's answer may give a batch's entries.
type Members uint8

// The kinds of members.
const (
	// NoMembers is for entries that depend on their own guards alone.
	NoMembers Members = iota
	// NewKeys is for entries by key. One that lacks a row has the guard of new keys as its member.
	NewKeys
	// AnyKeys is for lists.
	AnyKeys
)

// A reader cannot take the token of a member that it does not know of before its query. So each
// shard has a sentinel: a token that every writer of that shard deletes before it lifts a fence.
// The reader takes the sentinels before its query. Afterwards it takes the member's token, checks
// the fence, and then finds the sentinel unchanged. A writer that has committed since the query
// began would still hold the fence, or else have deleted the sentinel.
var sentinels = NewIndex("sentinel").AllValues()

// lateTime is how long the sentinels can be trusted. A writer that dies after its
// commit deletes none, so the reader must look before that writer's fence has lapsed.
const lateTime = FenceTime / 2

// filling is what Prepare leaves for Fill.
type filling struct {
	began    time.Time
	tokenTTL time.Duration
	// prepared finds the guards whose tokens were taken before the query.
	prepared map[Guard]int32
	// watched holds the tokens of the sentinels, or else that of new keys.
	watched []store.Op
}

// Prepare comes before the database is read for the given slots. It takes the
// tokens, and only then checks the fences, even if the tokens were there:
//
//  1. a reader sees no fence;
//  2. a writer holds the fence and deletes the token;
//  3. the reader sets a token and fills the old row;
//  4. the writer commits and dies. The entry stays a hit.
func (b *Batch) Prepare(ctx context.Context, slots []int, kind Members, tokenTTL time.Duration) (string, error) {
	var guards []int32
	b.eachGuard(slots, func(guard int32) { guards = append(guards, guard) })
	if kind == NewKeys {
		b.guards = append(b.guards, b.newKeys())
		b.spellTokens()
		guards = append(guards, int32(len(b.guards)-1))
	}
	f := &b.filling
	f.began = time.Now()
	f.tokenTTL = tokenTTL
	ops := b.takingOps(guards)
	if kind == AnyKeys {
		ops = appendOps(ops, store.Op{Kind: store.GetOrSet}, b.space.keys(sentinels, tokenKind), guardKeySize)
		offerTokens(ops[2*len(guards):], tokenTTL)
	}
	storeID, err := b.client.Do(ctx, ops)
	if err != nil {
		return "", err
	}
	b.storeID = storeID
	b.noteTaken(guards, ops)
	f.watched = ops[2*len(guards):]
	if kind == NewKeys {
		f.watched = ops[len(guards)-1:][:1]
	}
	f.prepared = map[Guard]int32{}
	for _, guard := range guards {
		if int(guard) >= b.known {
			f.prepared[b.guards[guard]] = guard
		}
	}
	for _, i := range slots {
		slot := &b.Slots[i]
		slot.seal, slot.Fillable = b.sealOf(slot)
		slot.memberSeal = unsealed
	}
	return storeID, nil
}

// takingOps returns the operations that take the guards' tokens, followed by those that check their fences.
func (b *Batch) takingOps(guards []int32) []store.Op {
	ops := make([]store.Op, 2*len(guards), 2*len(guards)+shards)
	tokens, fences := ops[:len(guards)], ops[len(guards):]
	for i, guard := range guards {
		tokens[i] = store.Op{Kind: store.GetOrSet, Key: b.token(guard).Key}
		fences[i] = store.Op{Kind: store.Held, Key: b.space.keys(b.guards[guard:][:1], fenceKind)}
	}
	offerTokens(tokens, b.filling.tokenTTL)
	return ops
}

// offerTokens gives each operation a new token to store.
func offerTokens(ops []store.Op, ttl time.Duration) {
	const tokenSize = 8
	random := make([]byte, tokenSize*len(ops))
	_, _ = rand.Read(random) // never fails
	for i := range ops {
		ops[i].Value = string(random[i*tokenSize:][:tokenSize])
		ops[i].TTL = ttl
	}
}

// noteTaken keeps the results of takingOps. A token that is fenced counts as missing.
func (b *Batch) noteTaken(guards []int32, ops []store.Op) {
	for i, guard := range guards {
		token, fence := b.token(guard), &ops[len(guards)+i]
		token.Value = ops[i].Value
		token.Found = token.Value != "" && !fence.Found
	}
}

// isFenced leaves out the guard of new keys, which a table's every insert holds.
func (b *Batch) isFenced(guard int32) bool {
	return !b.token(guard).Found && b.guards[guard] != b.newKeys()
}

// IsFenced reports whether a writer is about to change one of the prepared slots.
func (b *Batch) IsFenced(slots []int) (fenced bool) {
	b.eachGuard(slots, func(guard int32) { fenced = fenced || b.isFenced(guard) })
	return fenced
}

// Identity is equal for readers that ask the same under the same tokens and
// epoch. Only they may share a query: it began after those tokens were taken.
func (b *Batch) Identity(slots []int) Digest {
	var question []byte
	for _, i := range slots {
		question = append(question, b.Slots[i].Digest[:]...)
		question = binary.LittleEndian.AppendUint64(question, uint64(b.Slots[i].seal))
	}
	for _, token := range b.filling.watched {
		if token.Value == "" {
			question = append(question, rand.Text()...)
		}
		question = append(question, token.Value...)
	}
	return NewDigest(question)
}

// Loaded is what the database has answered for one slot.
type Loaded struct {
	Body    string
	Members []Guard
}

// Fill stores what was loaded for those of the prepared slots that are fillable. Each gets its own result of ttl.
// Afterwards a slot is Fillable only if its body was stored.
func (b *Batch) Fill(ctx context.Context, slots []int, loaded []Loaded, expiry Expiry, ttl func() time.Duration) error {
	if err := b.takeMembers(ctx, slots, loaded); err != nil {
		return err
	}
	ops := make([]store.Op, 0, len(slots))
	for n, i := range slots {
		slot := &b.Slots[i]
		if !slot.Fillable {
			continue
		}
		slot.memberSeal = b.sealOfMembers(slot)
		c := content{members: membersOf(loaded[n].Members), seal: slot.memberSeal, body: loaded[n].Body}
		if c.seal == unsealed {
			c.body = "" // the next reader takes these members' tokens in time
			slot.Fillable = false
		}
		b.client.hints.remember(slot.Digest, c.members)
		entry := slot.seal.close(c.String(), expiry)
		ops = append(ops, store.Op{Kind: store.Set, Key: b.ops[i].Key, Value: entry, TTL: ttl()})
	}
	if len(ops) == 0 {
		return nil
	}
	if _, err := b.client.Do(ctx, ops); err != nil {
		return err
	}
	b.copyFilled(slots, loaded, expiry)
	return nil
}

// takeMembers gives the slots their members, and takes the tokens of those that were not expected.
func (b *Batch) takeMembers(ctx context.Context, slots []int, loaded []Loaded) error {
	var late []int32
	for n, i := range slots {
		slot := &b.Slots[i]
		if !slot.Fillable {
			continue
		}
		slot.members.from = int32(len(b.needs))
		for _, g := range loaded[n].Members {
			guard, expected := b.filling.prepared[g]
			if !expected {
				guard = int32(len(b.guards))
				b.guards = append(b.guards, g)
				late = append(late, guard)
			}
			b.needs = append(b.needs, guard)
		}
		slot.members.to = int32(len(b.needs))
	}
	b.spellTokens()
	if len(late) == 0 || len(b.filling.watched) != shards {
		return nil
	}
	return b.takeLate(ctx, late)
}

func (b *Batch) takeLate(ctx context.Context, guards []int32) error {
	ops, before := b.takingOps(guards), b.filling.watched
	for _, sentinel := range before {
		ops = append(ops, store.Op{Kind: store.Get, Key: sentinel.Key})
	}
	if err := b.doAgain(ctx, ops); err != nil {
		return err
	}
	b.noteTaken(guards, ops)
	after := ops[len(ops)-shards:]
	isTooLate := time.Since(b.filling.began) > lateTime
	for _, guard := range guards {
		shard := b.guards[guard].shard
		if isTooLate || !after[shard].Found || after[shard].Value != before[shard].Value {
			b.token(guard).Found = false
		}
	}
	return nil
}

// sentinelsOf returns the sentinels of the shards of some sorted guards.
func sentinelsOf(guards []Guard) []Guard {
	found := make([]Guard, len(guards))
	for i, g := range guards {
		found[i] = sentinels[g.shard]
	}
	return slices.Compact(found)
}
