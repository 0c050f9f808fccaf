package read

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/guard"
)

// trusted is how many different filter arguments a shape of query may cache at first sight.
const trusted = 32

// admission keeps arguments that never repeat, such as time.Now() in a filter,
// from filling the store. Both tables are lossy, which costs at most a miss.
type admission struct {
	seen  [1 << 15]atomic.Uint32
	spent [1 << 12]atomic.Uint32
}

// admit reports whether a question deserves an entry. Values of the index are no part of it.
func (a *admission) admit(shape uint64, asked guard.Digest) bool {
	slot, mark := binary.LittleEndian.Uint16(asked[:]), binary.LittleEndian.Uint32(asked[2:])
	previous := a.seen[int(slot)%len(a.seen)].Swap(mark)
	if previous == mark {
		return true
	}
	spent := &a.spent[shape%uint64(len(a.spent))]
	if spent.Load() >= trusted {
		return false
	}
	spent.Add(1)
	return true
}
