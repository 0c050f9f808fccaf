package guard

import (
	"encoding/binary"

	"github.com/maypok86/otter/v2"
)

// A list of rows depends on the guard of its value, which a row takes when it enters, and on the
// guard of each member's key. So a write by key need not know which lists its row is in.

// members holds the ids of some guards of values, one after another.
type members string

const idSize = 8

func membersOf(guards []Guard) members {
	ids := make([]byte, 0, len(guards)*idSize)
	for _, g := range guards {
		ids = binary.LittleEndian.AppendUint64(ids, g.id)
	}
	return members(ids)
}

func (m members) count() int { return len(m) / idSize }

func (m members) at(i int) Guard {
	return valueGuard(binary.LittleEndian.Uint64([]byte(m[i*idSize:][:idSize])))
}

// The seals of members that are no hash.
const (
	// unsealed stands for members whose tokens are not all there, and is never stored with a body.
	unsealed seal = iota
	noMembers
)

// content is what an entry of a [Batch] holds. Without a body it only tells which members to expect.
type content struct {
	members members
	seal    seal
	body    string
}

const countSize = 4

func (c content) String() string {
	head := binary.LittleEndian.AppendUint32(nil, uint32(c.members.count()))
	if c.members != "" {
		head = binary.LittleEndian.AppendUint64(append(head, c.members...), uint64(c.seal))
	}
	return string(head) + c.body
}

// parseContent returns the zero content for a text that is cut short.
func parseContent(text string) content {
	if len(text) < countSize {
		return content{}
	}
	size, rest := uint64(binary.LittleEndian.Uint32([]byte(text[:countSize])))*idSize, text[countSize:]
	switch {
	case size == 0:
		return content{seal: noMembers, body: rest}
	case uint64(len(rest)) < size+checksumSize:
		return content{}
	}
	return content{
		members: members(rest[:size]),
		seal:    seal(binary.LittleEndian.Uint64([]byte(rest[size:][:checksumSize]))),
		body:    rest[size+checksumSize:],
	}
}

func (b *Batch) hasMembers(slot *Slot, m members) bool {
	positions := b.positions(slot.members)
	if len(positions) != m.count() {
		return false
	}
	for i, guard := range positions {
		if b.guards[guard] != m.at(i) {
			return false
		}
	}
	return true
}

// addMembers gives a slot other members, whose tokens have not been read.
func (b *Batch) addMembers(slot *Slot, m members) {
	slot.members.from = int32(len(b.needs))
	for i := range m.count() {
		b.needs = append(b.needs, b.addGuard(m.at(i)))
	}
	slot.members.to = int32(len(b.needs))
}

// addGuard returns a position for g. Many slots in a row may have the guard of new keys, which they share.
func (b *Batch) addGuard(g Guard) int32 {
	if last := len(b.guards) - 1; b.guards[last] != g || g != b.newKeys() {
		b.guards = append(b.guards, g)
	}
	return int32(len(b.guards) - 1)
}

func (b *Batch) newKeys() Guard { return b.index.NewKeys() }

func (b *Batch) sealOfMembers(slot *Slot) seal {
	s, whole := b.withTokens(noMembers, slot.members)
	if !whole {
		return unsealed
	}
	return s
}

// hints remembers the members of entries, so that one round trip gets an entry and all its tokens.
type hints struct{ cache *otter.Cache[Digest, members] }

func newHints() *hints {
	const mostBytes, overhead = 32 << 20, 100
	return &hints{otter.Must(&otter.Options[Digest, members]{
		MaximumWeight: mostBytes,
		Weigher:       func(_ Digest, m members) uint32 { return uint32(overhead + len(m)) },
		Executor:      func(task func()) { task() },
	})}
}

func (h *hints) of(entry Digest) members {
	m, _ := h.cache.GetIfPresent(entry)
	return m
}

// remember does nothing if h is nil.
func (h *hints) remember(entry Digest, m members) {
	switch {
	case h == nil:
	case m == "":
		h.cache.Invalidate(entry)
	default:
		h.cache.Set(entry, members([]byte(m))) // a copy, or it would keep the whole entry in memory
	}
}
