package redisstore_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/redisstore"
)

const (
	// patience bounds what must happen, on a machine that may be very busy.
	patience = 30 * time.Second
	// brief is the deadline of calls that are expected to run out of time.
	brief = 50 * time.Millisecond
	tick  = 10 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(tb testing.TB, url string) *redisstore.Store {
	tb.Helper()
	s, err := redisstore.Open(url)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, s.Close()) })
	return s
}

func try(s store.Store, timeout time.Duration, ops ...store.Op) (string, []store.Op, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	id, err := s.Do(ctx, ops)
	return id, ops, err
}

// do runs a batch that must succeed at once.
func do(tb testing.TB, s store.Store, ops ...store.Op) (string, []store.Op) {
	tb.Helper()
	id, ops, err := try(s, patience, ops...)
	require.NoError(tb, err)
	return id, ops
}

// await repeats a batch until it succeeds.
func await(tb testing.TB, s store.Store, ops ...store.Op) (id string, results []store.Op) {
	tb.Helper()
	require.EventuallyWithT(tb, func(c *assert.CollectT) {
		var err error
		id, results, err = try(s, patience, ops...)
		assert.NoError(c, err)
	}, patience, tick)
	return id, results
}

// awaitNewID waits until s and a store opened now can both read key, and agree
// on an ID that is none of the old ones.
func awaitNewID(t *testing.T, s store.Store, url, key string, old ...string) (id string) {
	t.Helper()
	fresh := open(t, url)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var err error
		id, _, err = try(s, patience, get(key))
		require.NoError(c, err)
		other, _, err := try(fresh, patience, get(key))
		require.NoError(c, err)
		assert.Equal(c, other, id)
		assert.NotContains(c, old, id)
	}, patience, tick)
	return id
}

func get(key string) store.Op { return store.Op{Kind: store.Get, Key: key} }
func del(key string) store.Op { return store.Op{Kind: store.Delete, Key: key} }

func set(key, value string) store.Op {
	return store.Op{Kind: store.Set, Key: key, Value: value, TTL: time.Hour}
}

func hold(key, writer string, ttl time.Duration) store.Op {
	return store.Op{Kind: store.Hold, Key: key, Value: writer, TTL: ttl}
}

func tagged(n int, name string) string { return "k1:{tag" + strconv.Itoa(n) + "}" + name }
