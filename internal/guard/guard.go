// Package guard is the protocol that keeps entries fresh in a store.
//
// A guard stands for one value of an index, or for all of them. It has two keys:
// a random token, and a fence that holds the writers about to commit. An entry
// is sealed with the tokens that it was read under, and is a hit only while
// they are still there.
//
// A writer holds the fence and deletes the token just before COMMIT, and deletes
// the token again and releases the fence after it. A reader that misses takes
// the token, then checks the fence, then reads the database. So a reader that
// saw the old row either met the fence or holds a token that gets deleted.
package guard

import (
	"crypto/sha256"

	"github.com/zeebo/xxh3"
)

// shards is the number of tags that a table's keys are spread over. Each has
// its own copy of an index's guard, so that no key is hot.
const shards = 16

// Guard is one guard of a space.
type Guard struct {
	id    uint64
	shard uint8
}

// ID tells apart the guards of one index's values.
func (g Guard) ID() uint64 { return g.id }

// Index makes the guards of one index.
type Index uint64

// NewIndex returns the Index of that name.
func NewIndex(name string) Index { return Index(xxh3.HashString(name)) }

// Value returns the guard of one folded value. Two values may share a guard.
func (ix Index) Value(folded []byte) Guard {
	return valueGuard(xxh3.HashSeed(folded, uint64(ix)))
}

func valueGuard(id uint64) Guard { return Guard{id, uint8(id % shards)} }

// NewKeys returns the guard of the values that the database is yet to generate. No folded value is like it.
func (ix Index) NewKeys() Guard { return ix.Value([]byte("\xffnew keys")) }

// AllValues returns the copies of the guard that stands for the whole index.
func (ix Index) AllValues() []Guard {
	copies := make([]Guard, shards)
	for shard := range copies {
		copies[shard] = Guard{uint64(ix), uint8(shard)}
	}
	return copies
}

// Digest identifies the question that an entry answers. Users choose parts of
// the question, so it is cryptographic: a collision would serve another's rows.
type Digest [16]byte

// NewDigest returns the digest of a question.
func NewDigest(question []byte) Digest {
	sum := sha256.Sum256(question)
	return Digest(sum[:16])
}
