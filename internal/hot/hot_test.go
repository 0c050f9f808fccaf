package hot

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/watch"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
)

func keyOf(text string) *Key { return new(NewKey(guard.Digest{}, 0, []byte(text))) }

func newTier(maxBytes int64) *Tier { return New(maxBytes, func() {}) }

func unproven([]watch.Key) Proof { return Proof{} }

func bodyOf(data string) string {
	return string(rowset.Result{Header: rowset.Header{Types: "\x01"}, Rows: []rowset.Row{{Data: data}}}.Append(nil))
}

func TestAKeyIsAdmittedAtSecondSight(t *testing.T) {
	tier := newTier(1 << 20)
	require.False(t, tier.Admits(keyOf("a"), "body"))
	require.True(t, tier.Admits(keyOf("a"), "body"))
	require.False(t, tier.Admits(keyOf("a"), strings.Repeat("x", 1<<19)))
}

// A list is read without its store only if all of its values have entries.
func TestEveryKeyOfALongListIsAdmitted(t *testing.T) {
	tier := newTier(1 << 20)
	for i := range 1000 {
		tier.Admits(keyOf(fmt.Sprint(i)), "body")
	}
	for i := range 1000 {
		require.True(t, tier.Admits(keyOf(fmt.Sprint(i)), "body"))
	}
}

func TestValuesOfEveryLengthStayApart(t *testing.T) {
	tier := newTier(1 << 20)
	for length := range 40 {
		key := keyOf(strings.Repeat("\x00", length))
		require.Nil(t, tier.Find(key))
		tier.Keep(key, bodyOf(fmt.Sprint(length)), unproven)
	}
	for length := range 40 {
		require.Equal(t, bodyOf(fmt.Sprint(length)), tier.Find(keyOf(strings.Repeat("\x00", length))).Body)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	const limit, size, count = 1 << 20, 1 << 10, 5000
	tier, kept := newTier(limit), 0
	for i := range count {
		tier.Keep(keyOf(fmt.Sprint(i)), bodyOf(strings.Repeat("x", size)), unproven)
	}
	for i := range count {
		if tier.Find(keyOf(fmt.Sprint(i))) != nil {
			kept++
		}
	}
	require.Positive(t, kept)
	require.Less(t, kept*size, limit)
}

func TestAProofEndsWithAnyChange(t *testing.T) {
	for _, change := range []store.Op{
		{Kind: store.Delete}, {Kind: store.Set, Value: "new", TTL: time.Hour},
		{Kind: store.Swap, Old: "old", Value: "new", TTL: time.Hour},
	} {
		s := memstore.New(memstore.Options{})
		defer s.Close()
		written := []store.Op{{Kind: store.Set, Key: "token", Value: "old", TTL: 30 * time.Second}}
		_, err := s.Do(t.Context(), written)
		require.NoError(t, err)
		now := clock.Now()
		e := newTier(1<<20).Keep(keyOf("a"), bodyOf("1"), func(room []watch.Key) Proof {
			w, life := s.Watch(written, room)
			return Proof{Epoch: 2, Until: now.Add(life), Watch: w}
		})
		require.True(t, e.IsProven(2, now))
		require.False(t, e.IsProven(4, now))
		require.False(t, e.IsProven(2, now.Add(30*time.Second)))

		change.Key = "token"
		_, err = s.Do(t.Context(), []store.Op{change})
		require.NoError(t, err)
		require.False(t, e.IsProven(2, now))
		w, _ := s.Watch(written, nil)
		require.False(t, w.Holds())
	}
}
