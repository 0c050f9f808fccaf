package rowset

import (
	"math"
	"sync/atomic"
)

// Memo keeps a row as it was first decoded. It is safe for concurrent use.
type Memo struct {
	// Used is charged for the memory.
	Used *atomic.Int64

	// decoder is zero at first, then filling, and then the ID of the decoder that has set value.
	decoder atomic.Uint64
	value   any
}

const filling = math.MaxUint64

// Of returns what the decoder with this ID has kept, or nil. The caller must not change it, or hand out its pointers.
func (m *Memo) Of(decoder uint64) any {
	if m == nil || m.decoder.Load() != decoder {
		return nil
	}
	return m.value
}

// Keep keeps the result of value, which takes about size bytes, unless the Memo is nil or has one. decoder is positive.
func (m *Memo) Keep(decoder uint64, size int, value func() any) {
	if m == nil {
		return
	}
	if first := m.decoder.CompareAndSwap(0, filling); first {
		m.value = value()
		m.Used.Add(int64(size))
		m.decoder.Store(decoder)
	}
}
