package rowset

import (
	"reflect"
	"sync/atomic"
)

// Memo keeps a row as it was first decoded. It is safe for concurrent use.
type Memo struct {
	// Used is charged for the memory.
	Used *atomic.Int64

	state   atomic.Uint32
	decoder uint64
	value   reflect.Value
}

// The states of a Memo, in order.
const (
	memoEmpty = iota
	memoFilling
	memoFull
)

// Of returns what the decoder with this ID has kept. The caller must not change it, or hand out its pointers.
func (m *Memo) Of(decoder uint64) (value reflect.Value, ok bool) {
	if m == nil || m.state.Load() != memoFull || m.decoder != decoder {
		return value, false
	}
	return m.value, true
}

// Keep keeps the result of value, which takes about size bytes, unless the Memo is nil or has one.
func (m *Memo) Keep(decoder uint64, size int, value func() reflect.Value) {
	if m == nil {
		return
	}
	if first := m.state.CompareAndSwap(memoEmpty, memoFilling); first {
		m.decoder = decoder
		m.value = value()
		m.Used.Add(int64(size))
		m.state.Store(memoFull)
	}
}
