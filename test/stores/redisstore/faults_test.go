package redisstore_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

// neverGivesUp leaves only a call's own deadline to end its wait.
const neverGivesUp = "?dial_timeout=1h&write_timeout=1h"

// returns fails the test if calls hangs.
func returns(t *testing.T, calls func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		calls()
	}()
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatal("a call hangs")
	}
}

func TestServerDownAtStart(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	s := open(t, "redis://"+server.Addr)
	_, _, err := try(s, patience, get("k"))
	require.ErrorContains(t, err, "refused")
	require.NotErrorIs(t, err, store.ErrNodeDown)

	server.Restart()
	_, ops := await(t, s, set("k", "v"), get("k"))
	assert.Equal(t, "v", ops[1].Value)
}

func TestServerFrozenAtStart(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Freeze()
	s := open(t, "redis://"+server.Addr+neverGivesUp)
	returns(t, func() {
		_, _, err := try(s, brief, get("k"))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
	server.Thaw()
	do(t, s, get("k"))
}

func TestFrozenServerHoldsNoCallBeyondItsDeadline(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, "redis://"+server.Addr+neverGivesUp)
	before, _ := do(t, s, set("a", "a"), set("b", "b"))

	server.Freeze()
	returns(t, func() {
		_, _, err := try(s, brief, set("big", strings.Repeat("x", 16<<20)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		var wg sync.WaitGroup
		for range 3000 { // more than rueidis can queue
			wg.Go(func() {
				_, _, err := try(s, 10*brief, get("a"))
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			})
		}
		wg.Wait()
	})

	server.Thaw()
	after, ops := do(t, s, get("b"))
	assert.Equal(t, before, after)
	assert.Equal(t, "b", ops[0].Value)
}

func TestCancellationEndsACallWithoutDeadline(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, "redis://"+server.Addr+neverGivesUp)
	do(t, s)
	server.Freeze()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(brief, cancel)
	returns(t, func() {
		_, err := s.Do(ctx, []store.Op{get("k")})
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestLostBatchIsNotSentAgain(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	s := open(t, "redis://"+proxy.Addr)
	do(t, s)

	proxy.Stall()
	restored := make(chan struct{})
	time.AfterFunc(5*brief, func() {
		defer close(restored)
		proxy.Cut()
		proxy.Restore()
	})
	_, _, err := try(s, patience, store.Op{Kind: store.GetOrSet, Key: "token", Value: "t", TTL: time.Hour})
	<-restored
	require.Error(t, err)
	_, ops := await(t, s, get("token"))
	assert.False(t, ops[0].Found)
}

func TestOutOfMemory(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--maxmemory-policy", "noeviction")
	s := open(t, "redis://"+server.Addr)
	do(t, s, set("token", "t"), hold("fence", "first", time.Hour))
	testenv.Redis(t, server, "CONFIG", "SET", "maxmemory", "1")

	for _, key := range []string{"fence", "new"} {
		_, _, err := try(s, patience, hold(key, "second", time.Hour))
		require.ErrorContains(t, err, "OOM")
	}
	held := store.Op{Kind: store.Held, Key: "fence"}
	release := store.Op{Kind: store.Release, Key: "fence", Value: "first"}
	_, ops := do(t, s, get("token"), del("token"), get("token"), held, release, held)
	assert.Equal(t, []bool{true, false, true, false}, []bool{ops[0].Found, ops[2].Found, ops[3].Found, ops[5].Found})
	do(t, open(t, "redis://"+server.Addr), get("token"))
}

// Not parallel, so that every new goroutine is the store's.
func TestCloseLeavesNoGoroutine(t *testing.T) {
	server := testenv.StartRedis(t)
	url := "redis://" + server.Addr + neverGivesUp
	before := goleak.IgnoreCurrent()

	healthy, stuck := open(t, url), open(t, url)
	do(t, healthy, get("k"))
	require.NoError(t, healthy.Close())
	do(t, stuck, get("k"))
	server.Freeze()
	connecting := open(t, url)

	var waiting sync.WaitGroup
	for _, s := range []store.Store{stuck, stuck, connecting} {
		waiting.Go(func() {
			_, _, err := try(s, time.Hour, get("k"))
			assert.Error(t, err)
		})
	}
	_, _, err := try(stuck, brief, get("k"))
	require.Error(t, err)
	returns(t, func() {
		assert.NoError(t, stuck.Close())
		assert.NoError(t, connecting.Close())
		waiting.Wait()
	})
	goleak.VerifyNone(t, before)

	_, _, err = try(healthy, patience)
	assert.ErrorContains(t, err, "closed")
}
