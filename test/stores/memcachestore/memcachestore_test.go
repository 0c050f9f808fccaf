package memcachestore_test

import (
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memcachestore"
	"github.com/kasket-go/kasket/store/storetest"
	"github.com/kasket-go/kasket/test/testenv"
)

const (
	patience = 20 * time.Second
	pause    = 20 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t testing.TB, addrs ...string) *memcachestore.Store {
	t.Helper()
	s, err := memcachestore.Open(addrs...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func try(s store.Store, timeout time.Duration, ops ...store.Op) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return s.Do(ctx, ops)
}

func do(t testing.TB, s store.Store, ops ...store.Op) string {
	t.Helper()
	id, err := try(s, patience, ops...)
	require.NoError(t, err)
	return id
}

// batch returns n operations, each with a tag of its own.
func batch(kind store.Kind, n int) []store.Op {
	ops := make([]store.Op, n)
	for i := range ops {
		ops[i] = store.Op{Kind: kind, Key: "{" + strconv.Itoa(i) + "}k", Value: "v", TTL: time.Hour}
	}
	return ops
}

func found(t *testing.T, s store.Store, kind store.Kind, key string) bool {
	t.Helper()
	ops := []store.Op{{Kind: kind, Key: key}}
	do(t, s, ops...)
	return ops[0].Found
}

func awaitRecovery(t *testing.T, s store.Store) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := try(s, time.Second, batch(store.Get, 64)...)
		return err == nil
	}, patience, pause)
}

func direct(t *testing.T, server *testenv.Server) *memcache.Client {
	client := memcache.New(server.Addr)
	client.Timeout = patience
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// keyOn returns a stored key that lives on server.
func keyOn(t *testing.T, s store.Store, server *testenv.Server) string {
	t.Helper()
	ops := batch(store.Set, 64)
	client := direct(t, server)
	do(t, s, ops...)
	for _, op := range ops {
		if _, err := client.Get(op.Key); err == nil {
			return op.Key
		}
	}
	t.Fatal("the server has no share of the keys")
	return ""
}

func TestContract(t *testing.T) {
	t.Parallel()
	for _, servers := range []int{1, 3} {
		t.Run(strconv.Itoa(servers), func(t *testing.T) {
			t.Parallel()
			var addrs []string
			for range servers {
				addrs = append(addrs, testenv.StartMemcached(t).Addr)
			}
			storetest.Run(t, func(t *testing.T) store.Store { return open(t, addrs...) }, storetest.DropsLargeValues)
		})
	}
}

func TestAnAddressIsRequired(t *testing.T) {
	t.Parallel()
	_, err := memcachestore.Open()
	require.ErrorContains(t, err, "no address")
}

func TestSpellingsOfAListReachOneStore(t *testing.T) {
	t.Parallel()
	a, b := testenv.StartMemcached(t).Addr, testenv.StartMemcached(t).Addr
	want := do(t, open(t, a, b))
	for _, list := range []string{a + "," + b, " " + b + ", " + a + ",\n", "MEMCACHED://" + a + "," + b + "/"} {
		assert.Equal(t, want, do(t, open(t, list)), list)
	}
}

func TestStartsWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	server := testenv.StartMemcached(t)
	server.Kill()
	s := open(t, server.Addr)
	_, err := try(s, patience)
	require.ErrorIs(t, err, store.ErrNodeDown)

	server.Restart()
	awaitRecovery(t, s)
	require.NoError(t, s.Close())
	_, err = try(s, patience)
	require.ErrorContains(t, err, "closed")
}

func TestIDFollowsServersNotAddresses(t *testing.T) {
	t.Parallel()
	a, b, c := testenv.StartMemcached(t).Addr, testenv.StartMemcached(t).Addr, testenv.StartMemcached(t).Addr
	alias := testenv.NewProxy(t, a).Addr
	id := do(t, open(t, a, b), batch(store.Set, 64)...)

	for _, addrs := range [][]string{{b, a}, {b, alias}, {a, alias, b, b}} {
		gets := batch(store.Get, 64)
		require.Equal(t, id, do(t, open(t, addrs...), gets...))
		for _, op := range gets {
			require.True(t, op.Found, "%s was routed elsewhere", op.Key)
		}
	}
	for _, addrs := range [][]string{{a}, {a, c}, {a, b, c}} {
		require.NotEqual(t, id, do(t, open(t, addrs...)))
	}
}

func TestReplacedServerNeverAnswersUnderTheOldID(t *testing.T) {
	t.Parallel()
	server := testenv.StartMemcached(t)
	s := open(t, server.Addr)
	old := do(t, s)
	server.Restart()
	for range 5 {
		id, _ := try(s, patience, batch(store.Delete, 1)...)
		require.NotEqual(t, old, id)
	}
	awaitRecovery(t, s)
	require.Equal(t, do(t, open(t, server.Addr)), do(t, s, batch(store.Get, 1)...))
}

func TestProcessesAgreeAfterAServerLosesItsID(t *testing.T) {
	t.Parallel()
	a, b := testenv.StartMemcached(t), testenv.StartMemcached(t)
	s := open(t, a.Addr, b.Addr)
	old := do(t, s)
	key := keyOn(t, s, a)
	require.NoError(t, direct(t, b).FlushAll())

	fresh := do(t, open(t, a.Addr, b.Addr))
	require.NotEqual(t, old, fresh)
	require.Eventually(t, func() bool {
		id, _ := try(s, time.Second, store.Op{Key: key}) // never touches the flushed server
		return id == fresh
	}, patience, pause)
}

func TestFrozenNodeIsSkippedAndComesBack(t *testing.T) {
	t.Parallel()
	live, frozen := testenv.StartMemcached(t), testenv.StartMemcached(t)
	s := open(t, live.Addr, frozen.Addr)
	id := do(t, s)
	near, far := keyOn(t, s, live), keyOn(t, s, frozen)

	frozen.Freeze()
	for range 3 {
		_, err := try(s, 50*time.Millisecond, store.Op{Key: far})
		require.ErrorIs(t, err, store.ErrNodeDown)
	}
	_, err := try(s, patience, store.Op{Kind: store.Delete, Key: far})
	require.ErrorIs(t, err, store.ErrNodeDown)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	require.Equal(t, id, do(t, s, store.Op{Key: near}))
	require.Equal(t, id, do(t, s))

	frozen.Thaw()
	awaitRecovery(t, s)
	require.Equal(t, id, do(t, s))
	require.True(t, found(t, s, store.Get, far))
}

func TestProcessStartedDuringAnOutageJoinsTheOthers(t *testing.T) {
	t.Parallel()
	live, dead := testenv.StartMemcached(t), testenv.StartMemcached(t)
	s := open(t, live.Addr, dead.Addr)
	id := do(t, s)
	near, far := keyOn(t, s, live), keyOn(t, s, dead)
	dead.Kill()

	var late *memcachestore.Store
	deadline := time.Now().Add(patience)
	for { // until the next probe leaves a roster
		late = open(t, live.Addr, dead.Addr)
		if do(t, late) == id {
			break
		}
		require.True(t, time.Now().Before(deadline), "the ids still differ")
		time.Sleep(10 * pause)
	}
	require.True(t, found(t, late, store.Get, near))
	_, err := try(late, patience, store.Op{Key: far})
	require.ErrorIs(t, err, store.ErrNodeDown)
}

func TestCancelledCallsDoNotCountAgainstANode(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartMemcached(t).Addr)
	s := open(t, proxy.Addr)
	do(t, s)
	proxy.Stall()
	for range 5 {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Millisecond, cancel)
		_, err := s.Do(ctx, batch(store.Get, 1))
		require.ErrorIs(t, err, context.Canceled)
		require.NotErrorIs(t, err, store.ErrNodeDown)
	}
}

// relay proxies addr, and sends the commands through the writer that wrap returns.
func relay(t *testing.T, addr string, wrap func(server io.Writer) io.Writer) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", addr)
			if err != nil {
				_ = client.Close() // the store's probe may come as the test ends
				continue
			}
			go func() { _, _ = io.Copy(client, server) }()
			go func() {
				defer server.Close()
				_, _ = io.Copy(wrap(server), client)
			}()
		}
	}()
	return l.Addr().String()
}

// countRequests proxies addr, and counts the commands that name a tagged key.
func countRequests(t *testing.T, addr string) (string, *atomic.Int64) {
	count := new(atomic.Int64)
	wrap := func(server io.Writer) io.Writer { return io.MultiWriter(commandCounter{count}, server) }
	return relay(t, addr, wrap), count
}

type commandCounter struct{ count *atomic.Int64 }

func (c commandCounter) Write(p []byte) (int, error) {
	c.count.Add(int64(strings.Count(string(p), "gets {")))
	return len(p), nil
}

func TestReadsTakeOneRoundTripPerNode(t *testing.T) {
	t.Parallel()
	a, toA := countRequests(t, testenv.StartMemcached(t).Addr)
	b, toB := countRequests(t, testenv.StartMemcached(t).Addr)
	s := open(t, a, b)
	do(t, s, batch(store.Set, 500)...)
	gets := append(batch(store.Get, 500), batch(store.Get, 500)...)
	do(t, s, gets...)
	for _, op := range gets {
		require.True(t, op.Found)
	}
	require.Equal(t, [2]int64{1, 1}, [2]int64{toA.Load(), toB.Load()})
}

func TestExpiryLimits(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.StartMemcached(t).Addr)
	const year = 365 * 24 * time.Hour
	do(t, s,
		store.Op{Kind: store.Set, Key: "brief", Value: "v", TTL: time.Millisecond},
		store.Op{Kind: store.Set, Key: "entry", Value: "v", TTL: year},
		store.Op{Kind: store.GetOrSet, Key: "token", Value: "v", TTL: year},
		store.Op{Kind: store.Hold, Key: "fence", Value: "w", TTL: year})
	require.False(t, found(t, s, store.Get, "brief"), "a TTL under a second became forever")
	require.True(t, found(t, s, store.Get, "entry"))
	require.True(t, found(t, s, store.Get, "token"))
	require.True(t, found(t, s, store.Held, "fence"))
}

func TestCrowdedFenceKeepsEveryWriter(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.StartMemcached(t).Addr)
	everyone := func(kind store.Kind) {
		var wg sync.WaitGroup
		for i := range 60 {
			wg.Go(func() {
				_, err := try(s, patience, store.Op{Kind: kind, Key: "f", Value: strconv.Itoa(i), TTL: time.Hour})
				assert.NoError(t, err)
			})
		}
		wg.Wait()
	}
	do(t, s, store.Op{Kind: store.Hold, Key: "f", Value: "first", TTL: time.Hour})
	everyone(store.Hold)
	everyone(store.Release)
	require.True(t, found(t, s, store.Held, "f"))
	do(t, s, store.Op{Kind: store.Release, Key: "f", Value: "first"})
	require.False(t, found(t, s, store.Held, "f"))
}

func TestFullServerRefusesHolds(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.StartMemcached(t, "-M", "-m", "2").Addr)
	ops := batch(store.Hold, 10000)
	for i := range ops {
		ops[i].Value = strings.Repeat("w", 1000)
	}
	_, err := try(s, patience, ops...)
	require.ErrorContains(t, err, "out of memory")
	require.NotErrorIs(t, err, store.ErrNodeDown)
	require.True(t, found(t, s, store.Held, ops[0].Key))
}

func TestNodes(t *testing.T) {
	t.Parallel()
	live, dead := testenv.StartMemcached(t, "-m", "32"), testenv.StartMemcached(t)
	dead.Kill()
	s := open(t, live.Addr, dead.Addr)
	do(t, s)
	nodes := map[string]store.Node{}
	for _, n := range store.Inspector(s).Nodes(t.Context()) {
		nodes[n.Address] = n
	}
	require.ErrorIs(t, nodes[dead.Addr].Err, store.ErrNodeDown)
	require.NoError(t, nodes[live.Addr].Err)
	require.Regexp(t, `^1\.`, nodes[live.Addr].Version)
	require.Positive(t, nodes[live.Addr].Bytes)
	require.EqualValues(t, 32<<20, nodes[live.Addr].MaxBytes)
}

func BenchmarkDo(b *testing.B) {
	s := open(b, testenv.StartMemcached(b).Addr)
	do(b, s, batch(store.Set, 300)...)
	var write []store.Op
	for _, token := range batch(store.Delete, 100) {
		fence := store.Op{Kind: store.Hold, Key: token.Key + "f", Value: "w", TTL: time.Minute}
		release := fence
		release.Kind = store.Release
		token.Key += "t"
		write = append(write, fence, token, release)
	}
	for name, ops := range map[string][]store.Op{
		"Get3": batch(store.Get, 3), "Get300": batch(store.Get, 300), "Write3": write[:3], "Write300": write,
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				do(b, s, ops...)
			}
		})
	}
}
