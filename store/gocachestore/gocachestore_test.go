package gocachestore_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/gocachestore"
	"github.com/kasket-go/kasket/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open[V any](t *testing.T, b gocachestore.Backend[V, option], opts ...option) *gocachestore.Store {
	s := gocachestore.New(b, withExpiration, opts...)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func do(t *testing.T, s store.Store, ops ...store.Op) string {
	t.Helper()
	id, err := s.Do(t.Context(), ops)
	require.NoError(t, err)
	return id
}

func found(t *testing.T, s store.Store, kind store.Kind, key string) bool {
	t.Helper()
	ops := []store.Op{{Kind: kind, Key: key}}
	do(t, s, ops...)
	return ops[0].Found
}

func TestContract(t *testing.T) {
	t.Parallel()
	for name, opener := range map[string]func(*testing.T) store.Store{
		"Cache of strings": func(t *testing.T) store.Store { return open(t, cache[string]{newFake(quirks[any]{})}) },
		"like bigcache": func(t *testing.T) store.Store {
			return open(t, newFake(quirks[[]byte]{
				miss: errors.New("Entry not found"),
				admit: func(value []byte, _ options) (bool, error) {
					return len(value) < 1<<20, errors.New("entry is bigger than max shard size")
				},
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, opener, storetest.FencesLapse, storetest.NoAtomicAdd, storetest.DropsLargeValues)
		})
	}
}

func ristretto() *fake[any] {
	return newFake(quirks[any]{admit: func(_ any, o options) (bool, error) { return o.synchronous, nil }})
}

func TestUnsafeStoresAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	kind := func(name string) *fake[any] { return newFake(quirks[any]{kind: name}) }
	for reason, s := range map[string]*gocachestore.Store{
		"chain refills":            open(t, kind("chain")),
		"fills missing keys":       open(t, kind("loadable")),
		"hides what it wraps":      open(t, kind("metric")),
		"client-side cache":        open(t, cache[any]{kind("rueidis")}),
		"drops or delays writes":   open(t, ristretto()),
		"drops or delays deletes":  open(t, newFake(quirks[any]{keepDeleted: true})),
		"does not return the byte": open(t, cache[[]byte]{kind("redis")}),
		"must be of type":          open(t, newFake(quirks[int]{})),
		"must not be nil":          open[any](t, nil),
	} {
		require.ErrorContains(t, s.Check(t.Context()), reason)
		require.ErrorIs(t, s.Check(t.Context()), store.ErrUnsuitable)
		_, err := s.Do(t.Context(), nil)
		require.ErrorContains(t, err, reason)
	}
}

func TestExtraOptionsReachTheStore(t *testing.T) {
	t.Parallel()
	s := open(t, ristretto(), withSynchronousSet())
	require.NoError(t, s.Check(t.Context()))
	require.NotEmpty(t, do(t, s))
}

func TestUnreachableStoreIsJudgedWhenItAnswers(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	errDown := errors.New("connection refused")
	before := func() error {
		if !up.Load() {
			return errDown
		}
		return nil
	}
	good := open(t, newFake(quirks[any]{before: before}))
	bad := open(t, newFake(quirks[any]{before: before, keepDeleted: true}))
	require.NoError(t, good.Check(t.Context()))
	require.NoError(t, bad.Check(t.Context()))
	_, err := good.Do(t.Context(), nil)
	require.ErrorIs(t, err, errDown)

	up.Store(true)
	require.NotEmpty(t, do(t, good))
	_, err = bad.Do(t.Context(), nil)
	require.ErrorContains(t, err, "cannot be used")
}

func TestFrozenStoreMeetsTheDeadlineAndTheBatchStops(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var frozen atomic.Bool
		thaw := make(chan struct{})
		s := open(t, newFake(quirks[any]{before: func() error {
			if frozen.Load() {
				<-thaw
			}
			return nil
		}}))
		do(t, s, store.Op{Kind: store.Set, Key: "{a}1", Value: "v", TTL: time.Hour})

		frozen.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		ops := []store.Op{{Key: "{a}1"}, {Kind: store.Set, Key: "{a}2", Value: "v", TTL: time.Hour}}
		_, err := s.Do(ctx, ops)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		close(thaw)
		synctest.Wait()
		require.False(t, ops[0].Found, "ops were written after Do returned")
		require.False(t, found(t, s, store.Get, "{a}2"))
	})
}

func TestIDIsKeptInTheStore(t *testing.T) {
	t.Parallel()
	shared := newFake(quirks[any]{})
	a, b := open(t, shared), open(t, shared)
	old := do(t, a)
	require.Equal(t, old, do(t, b))
	require.NotEqual(t, old, do(t, open(t, newFake(quirks[any]{}))))

	shared.clear()
	fresh := do(t, a)
	require.NotEqual(t, old, fresh)
	_, err := b.Do(t.Context(), []store.Op{{Kind: store.Delete, Key: "k"}})
	require.ErrorContains(t, err, "emptied or replaced")
	require.Equal(t, fresh, do(t, b))
}

func TestHoldsOfAllProcessesLastThenLapse(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		shared := newFake(quirks[any]{})
		a, b := open(t, shared), open(t, shared)
		do(t, a, store.Op{Kind: store.Hold, Key: "f", Value: "slow", TTL: time.Hour})
		do(t, b, store.Op{Kind: store.Hold, Key: "f", Value: "quick", TTL: time.Second},
			store.Op{Kind: store.Release, Key: "f", Value: "quick"})

		time.Sleep(time.Hour)
		require.True(t, found(t, a, store.Held, "f"))
		require.True(t, found(t, b, store.Held, "f"))
		time.Sleep(2 * time.Minute)
		require.False(t, found(t, a, store.Held, "f"))
		require.False(t, found(t, b, store.Held, "f"))
	})
}

func TestFullStoreFailsHoldsAndKeepsRowsOutOfErrors(t *testing.T) {
	t.Parallel()
	var full, loud bool
	s := open(t, newFake(quirks[any]{admit: func(value any, _ options) (bool, error) {
		if loud {
			return false, fmt.Errorf("an error has occurred while setting value '%v'", value)
		}
		return !full, nil
	}}))
	do(t, s)

	full = true
	_, err := s.Do(t.Context(), []store.Op{{Kind: store.Hold, Key: "f", Value: "w", TTL: time.Hour}})
	require.EqualError(t, err, "gocachestore: the store dropped a write")
	loud = true
	_, err = s.Do(t.Context(), []store.Op{{Kind: store.Set, Key: "k", Value: "a row", TTL: time.Hour}})
	require.EqualError(t, err, "gocachestore: the store dropped a write")
}
