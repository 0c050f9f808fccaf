package memstore_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
	"github.com/kasket-go/kasket/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(tb testing.TB, maxBytes int64) *memstore.Store {
	s := memstore.New(memstore.Options{MaxBytes: maxBytes})
	tb.Cleanup(func() { assert.NoError(tb, s.Close()) })
	return s
}

func do(tb testing.TB, s store.Store, ops ...store.Op) []store.Op {
	if _, err := s.Do(tb.Context(), ops); err != nil {
		tb.Fatal(err)
	}
	return ops
}

func key(table string, kind byte, n int) string {
	return fmt.Sprintf("k1:{%s%x}%c%022d", table, n%16, kind, n)
}

func set(key, value string, ttl time.Duration) store.Op {
	return store.Op{Kind: store.Set, Key: key, Value: value, TTL: ttl}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) store.Store { return memstore.New(memstore.Options{}) })
}

func TestEachStoreHasItsOwnID(t *testing.T) {
	a, err := open(t, 0).Do(t.Context(), nil)
	require.NoError(t, err)
	b, err := open(t, 0).Do(t.Context(), nil)
	require.NoError(t, err)
	assert.NotEqual(t, a, b)
}

func TestMaxBytesBoundsTheRealHeap(t *testing.T) {
	const limit = 8 << 20
	for _, size := range []int{8, 130, 1100, 33000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			before := liveHeap()
			s := open(t, limit)
			for n := range 2 * limit / (size + 200) {
				// Key and value are slices of a buffer that must not be kept.
				k := key("posts", 'e', n)
				buf := k + strings.Repeat("x", size+500)
				op := set(buf[:len(k)], buf[len(k):][:size], time.Hour)
				do(t, s, op)
				if n%2 == 0 {
					op.Kind = store.GetOrSet
					do(t, s, op)
				}
			}
			used := liveHeap() - before
			node := s.Nodes(t.Context())[0]
			t.Logf("heap is %.2f of the limit", float64(used)/limit)
			assert.LessOrEqual(t, used, int64(limit+limit/50))
			assert.Greater(t, used, int64(limit*3/4))
			assert.InEpsilon(t, limit, node.Bytes, 0.01)
			assert.Positive(t, node.Evictions)
		})
	}
}

func TestFenceSurvivesAFullStore(t *testing.T) {
	s := open(t, 4096)
	fence := key("posts", 'f', 0)
	do(t, s, store.Op{Kind: store.Hold, Key: fence, Value: "w", TTL: time.Hour})
	for n := range 1000 {
		do(t, s, set(key("posts", 'e', n), "row", time.Hour))
	}
	assert.True(t, do(t, s, store.Op{Kind: store.Held, Key: fence})[0].Found)
}

func TestLapsedFencesAreFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, 0)
		before := liveHeap()
		for n := range 50_000 {
			do(t, s, store.Op{Kind: store.Hold, Key: key("posts", 'f', n), Value: "crashed", TTL: time.Second})
		}
		require.Greater(t, liveHeap()-before, int64(4<<20))
		time.Sleep(3 * time.Second)
		assert.Less(t, liveHeap()-before, int64(256<<10))
	})
}

func TestValueLargerThanTheStoreIsDropped(t *testing.T) {
	s := open(t, 4096)
	huge := strings.Repeat("x", 5000)
	ops := do(t, s,
		set("k", "old", time.Hour), set("k", huge, time.Hour), store.Op{Kind: store.Get, Key: "k"},
		store.Op{Kind: store.GetOrSet, Key: "k", Value: huge, TTL: time.Hour})
	assert.False(t, ops[2].Found)
	assert.Empty(t, ops[3].Value)
}

func TestTTLIsExactAndGetOrSetExtendsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, 0)
		found := func() bool { return do(t, s, store.Op{Kind: store.Get, Key: "k"})[0].Found }
		for range 3 {
			do(t, s, store.Op{Kind: store.GetOrSet, Key: "k", Value: "v", TTL: 2500 * time.Millisecond})
			time.Sleep(2500*time.Millisecond - 1)
			require.True(t, found())
		}
		time.Sleep(time.Nanosecond)
		assert.False(t, found())
	})
}

func TestRemovedCountsEntriesByTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, 64<<10)
		for n := range 5 {
			token := store.Op{Kind: store.GetOrSet, Key: key("users", 't', n), Value: "token", TTL: time.Second}
			do(t, s, set(key("users", 'e', n), "row", time.Second), token)
		}
		do(t, s, store.Op{Kind: store.Delete, Key: key("users", 'e', 0)})
		time.Sleep(5 * time.Second)
		assert.Equal(t, []store.Node{{Address: "in-process", MaxBytes: 64 << 10, Expirations: 9}}, s.Nodes(t.Context()))

		var kept int64
		for n := range 1000 {
			do(t, s, set(key("posts", 'e', n), "row", time.Hour))
		}
		for n := range 1000 {
			if do(t, s, store.Op{Kind: store.Get, Key: key("posts", 'e', n)})[0].Found {
				kept++
			}
		}
		for table, want := range map[string][2]int64{"users": {0, 4}, "posts": {1000 - kept, 0}, "other": {}} {
			evictions, expirations := s.Removed(table)
			assert.Equal(t, want, [2]int64{evictions, expirations}, table)
		}
	})
}

func TestDoFailsAfterClose(t *testing.T) {
	s := open(t, 0)
	require.NoError(t, s.Close())
	_, err := s.Do(t.Context(), nil)
	require.Error(t, err)
	assert.Error(t, s.Nodes(t.Context())[0].Err)
}

// hits stores n rows, and returns for each the batch that reads it.
func hits(tb testing.TB, s store.Store, n int) [][]store.Op {
	batches := make([][]store.Op, n)
	for i := range batches {
		for _, k := range []string{key("posts", 't', n+i%16), key("posts", 't', i), key("posts", 'e', i)} {
			do(tb, s, set(k, "value", time.Hour))
			batches[i] = append(batches[i], store.Op{Kind: store.Get, Key: k})
		}
	}
	return batches
}

func TestHitDoesNotAllocate(t *testing.T) {
	s := open(t, 0)
	ops := hits(t, s, 1)[0]
	assert.Zero(t, testing.AllocsPerRun(1000, func() { do(t, s, ops...) }))
	assert.True(t, ops[2].Found)
}

func BenchmarkHit(b *testing.B) {
	s := open(b, 0)
	batches := hits(b, s, 10_000)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		ops := make([]store.Op, 3)
		for i := 0; pb.Next(); i++ {
			copy(ops, batches[i%len(batches)])
			do(b, s, ops...)
		}
	})
}
