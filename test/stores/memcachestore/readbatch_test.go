package memcachestore_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

const readers = 64

func TestConcurrentReadsShareRequestsButNotCancellation(t *testing.T) {
	t.Parallel()
	addr, requests := countRequests(t, testenv.StartMemcached(t).Addr)
	s := open(t, addr)
	sets := batch(store.Set, readers)
	for i := range sets {
		sets[i].Value = strconv.Itoa(i)
	}
	do(t, s, sets...)
	const rounds = 100
	var wg sync.WaitGroup
	for i, set := range sets {
		wg.Go(func() {
			for range rounds {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				if i == 0 {
					go cancel()
				}
				ops := []store.Op{{Key: set.Key + "absent"}, {Key: set.Key}}
				_, err := s.Do(ctx, ops)
				cancel()
				if i != 0 && assert.NoError(t, err) {
					want := []store.Op{{Key: set.Key + "absent"}, {Key: set.Key, Found: true, Value: set.Value}}
					assert.Equal(t, want, ops)
				}
			}
		})
	}
	wg.Wait()
	require.Less(t, requests.Load(), int64((readers-1)*rounds))
}

// Any other error would get the whole store skipped.
func TestEveryReaderOfAFrozenNodeBlamesThatNode(t *testing.T) {
	t.Parallel()
	server := testenv.StartMemcached(t)
	s := open(t, server.Addr)
	do(t, s)
	server.Freeze()
	var wg sync.WaitGroup
	for i := range readers {
		wg.Go(func() {
			_, err := try(s, time.Duration(200-i)*time.Millisecond, batch(store.Get, 1)...)
			assert.ErrorIs(t, err, store.ErrNodeDown)
		})
	}
	wg.Wait()
}
