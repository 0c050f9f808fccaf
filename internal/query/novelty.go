package query

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/guard"
)

// trusted is how many different filter arguments a shape of query may cache at first sight.
const trusted = 32

// novelty keeps arguments that never repeat, such as time.Now() in a filter,
// from filling the store. Both tables are lossy, which costs at most a miss.
type novelty struct {
	seen  [1 << 15]atomic.Uint32
	spent [1 << 12]atomic.Uint32
}

// admit reports whether a question deserves an entry. Values of the index are no part of it.
func (n *novelty) admit(shape uint64, asked guard.Digest) bool {
	slot, mark := binary.LittleEndian.Uint16(asked[:]), binary.LittleEndian.Uint32(asked[2:])
	if n.seen[int(slot)%len(n.seen)].Swap(mark) == mark {
		return true
	}
	spent := &n.spent[shape%uint64(len(n.spent))]
	return spent.Load() < trusted && spent.Add(1) > 0
}
