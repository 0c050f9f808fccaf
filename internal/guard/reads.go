package guard

import "github.com/kasket-go/kasket/store"

// AppendReads appends the reads by which Get found a slot to be a hit: its entry and all its
// tokens. For as long as they would give the same values, and the epoch lasts, it still is one.
func (b *Batch) AppendReads(reads []store.Op, slot int) []store.Op {
	reads = append(reads, b.ops[slot])
	for _, r := range [...]run{b.Slots[slot].own, b.Slots[slot].members} {
		for _, guard := range b.positions(r) {
			reads = append(reads, *b.token(guard))
		}
	}
	return reads
}
