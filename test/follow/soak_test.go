package follow_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

var asCandidate = flag.Bool("candidate", false, "run as a child process of the soak")

func openRedis(t testing.TB, addr string) *redisstore.Store {
	s, err := redisstore.Open("redis://" + addr)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// TestCandidate is a process with a follower. It tells whoever connects whether it leads.
func TestCandidate(t *testing.T) {
	if !*asCandidate {
		t.Skip("the soak runs this")
	}
	d, redis, addr := database{Kind: flag.Arg(0), DSN: flag.Arg(1)}, flag.Arg(2), flag.Arg(3)
	cache := kasket.Plugin(kasket.Config{Follow: sourceOf(d), Store: openRedis(t, redis)})
	require.NoError(t, d.Open(t, nil).Use(cache))
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	for {
		conn, err := listener.Accept()
		require.NoError(t, err)
		status, err := cache.Status(t.Context())
		fmt.Fprint(conn, err == nil && status.Follower.Leading && !status.Follower.Behind)
		conn.Close()
	}
}

// candidate is such a process, which reaches the database through its proxy.
type candidate struct {
	process *testenv.Server
	proxy   *testenv.Proxy
}

func startCandidate(t *testing.T, d database, redis string) candidate {
	self, err := os.Executable()
	require.NoError(t, err)
	proxy := testenv.NewProxy(t, d.Addr())
	return candidate{proxy: proxy, process: testenv.Start(t, self, func(port int, _ string) []string {
		return []string{
			"-test.run=^TestCandidate$", "-candidate",
			d.Kind, d.Via(proxy.Addr).DSN, redis, fmt.Sprint("127.0.0.1:", port),
		}
	})}
}

func (c candidate) leads() bool {
	conn, err := net.Dial("tcp", c.process.Addr)
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	answer, _ := io.ReadAll(conn)
	return string(answer) == "true"
}

// TestSoak has outside writes and reads go on through every fault. No read may be too far behind.
func TestSoak(t *testing.T) {
	t.Parallel()
	for _, kind := range servers {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			soak(t, kind)
		})
	}
}

func soak(t *testing.T, kind string) {
	server, d := startServer(t, kind)
	redis := testenv.StartRedis(t).Addr
	a := openBlog(t, d)
	var hits atomic.Int64
	a.Cache = kasket.Plugin(kasket.Config{Store: openRedis(t, redis), OnEvent: func(_ context.Context, e kasket.Event) {
		if e.Kind == kasket.EventHit {
			hits.Add(1)
		}
	}})
	require.NoError(t, a.DB.Use(a.Cache))
	t.Cleanup(func() { require.NoError(t, a.Cache.Close()) })
	a.Must(a.DB.First(&m.Post{}, 1)) // a process that is still alone claims at once
	candidates := []candidate{startCandidate(t, d, redis), startCandidate(t, d, redis)}
	awaitLeader := func() (leader candidate) {
		a.await("a process leads", func() bool {
			leader = candidates[rand.IntN(len(candidates))]
			return leader.leads()
		})
		return leader
	}
	// Enough hits for the reader to have run into any that is stale.
	awaitHits := func() {
		time.Sleep(bound)
		before := hits.Load()
		a.await("reads hit", func() bool { return hits.Load() > before+20 })
	}
	awaitLeader()
	a.awaitFollowed("posts")
	defer startTraffic(a)()
	awaitHits()

	faults := []func(leader candidate) (mend func()){
		func(c candidate) func() { c.process.Kill(); return c.process.Restart },
		func(c candidate) func() { c.process.Freeze(); return c.process.Thaw },
		func(c candidate) func() { c.proxy.Stall(); return c.proxy.Restore },
		func(c candidate) func() { c.proxy.Cut(); return c.proxy.Restore },
		func(candidate) func() { server.Restart(); return func() {} },
	}
	end := time.Now()
	if os.Getenv("KASKET_SOAK") != "" {
		end = end.Add(10 * time.Minute)
	}
	for i := 0; i < len(faults) || time.Now().Before(end); i++ {
		mend := faults[i%len(faults)](awaitLeader())
		awaitHits() // so the other has taken over
		mend()
	}
	awaitHits()
	t.Logf("%d hits", hits.Load())
}

// startTraffic raises the views of posts from outside, and checks what reads make of that.
func startTraffic(a app) (stop func()) {
	const posts = 6
	// due holds the views that were committed a bound ago.
	var due [posts + 1]atomic.Int64
	ctx, cancel := context.WithCancel(context.Background())
	var all sync.WaitGroup
	all.Go(func() {
		for views := int64(1); ctx.Err() == nil; views++ {
			id := 1 + rand.IntN(posts)
			if a.Plain.Exec("UPDATE posts SET views = ? WHERE id = ?", views, id).Error == nil {
				time.AfterFunc(bound, func() { due[id].Store(views) })
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	all.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			id := 1 + rand.IntN(posts)
			least := due[id].Load()
			var p m.Post
			if a.DB.First(&p, id).Error == nil && !assert.GreaterOrEqual(a.T, p.Views, least, "post %d is stale", id) {
				return
			}
		}
	})
	return func() {
		cancel()
		all.Wait()
	}
}
