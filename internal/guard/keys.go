package guard

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"strings"

	"github.com/kasket-go/kasket/store"
)

// Builds invalidate each other through these keys in a rolling deploy, so their
// form must not change: k1:{<table><shard>}<kind><id>.
const (
	prefix                          = "k1:{"
	tokenKind, fenceKind, entryKind = 't', 'f', 'e'

	// The sizes are those of base64.
	spaceSize                  = 12
	headSize                   = len(prefix) + spaceSize + len("0}t")
	guardKeySize, entryKeySize = headSize + 11, headSize + 22
)

// Space names one table's keys in a store.
type Space string

// NewSpace returns the space of a table. The parts must be the same in every process.
func NewSpace(parts ...string) Space {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return Space(base64.RawURLEncoding.EncodeToString(sum[:spaceSize*3/4]))
}

// speller writes many keys into one string, to allocate once.
type speller struct {
	strings.Builder
	key [entryKeySize]byte
}

func (sp *speller) begin(s Space, size int) {
	sp.Grow(size)
	copy(sp.key[copy(sp.key[:], prefix):], s)
}

func (sp *speller) spell(shard uint8, kind byte, id []byte, size int) {
	sp.key[headSize-3], sp.key[headSize-2], sp.key[headSize-1] = "0123456789abcdef"[shard], '}', kind
	base64.RawURLEncoding.Encode(sp.key[headSize:], id)
	sp.Write(sp.key[:size])
}

func (sp *speller) entry(shard uint8, digest *Digest) {
	sp.spell(shard, entryKind, digest[:], entryKeySize)
}

func (sp *speller) guards(guards []Guard, kind byte) {
	for _, g := range guards {
		var id [8]byte
		binary.BigEndian.PutUint64(id[:], g.id)
		sp.spell(g.shard, kind, id[:], guardKeySize)
	}
}

// keys returns one kind of key for each guard, one after another.
func (s Space) keys(guards []Guard, kind byte) string {
	var sp speller
	sp.begin(s, len(guards)*guardKeySize)
	sp.guards(guards, kind)
	return sp.String()
}

// entryKey returns the key of an entry that has no guard of its own.
func (s Space) entryKey(digest Digest) string { return s.entryKeyIn(digest[0]%shards, digest) }

func (s Space) entryKeyIn(shard uint8, digest Digest) string {
	var sp speller
	sp.begin(s, entryKeySize)
	sp.entry(shard, &digest)
	return sp.String()
}

// appendOps appends a copy of op for each of the keys, which have the given size.
func appendOps(ops []store.Op, op store.Op, keys string, size int) []store.Op {
	for ; keys != ""; keys = keys[size:] {
		op.Key = keys[:size]
		ops = append(ops, op)
	}
	return ops
}

// MarkerKey returns the key of a flag that processes leave for each other.
func (s Space) MarkerKey(name string) string { return prefix + string(s) + "0}m" + name }
