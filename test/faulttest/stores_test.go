package faulttest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

// fault is a way to break something, and to repair it.
type fault struct {
	name          string
	cause, repair func()
}

// redisFaults returns the faults of a Redis that one worker reaches through a proxy.
func redisFaults(f *fleet, redis *testenv.Server, proxy *testenv.Proxy) []fault {
	command := func(words string) func() { return func() { testenv.Redis(f, redis, strings.Fields(words)...) } }
	return []fault{
		{"killed", redis.Kill, redis.Restart},
		{"frozen", redis.Freeze, redis.Thaw},
		{"out of memory", command("CONFIG SET maxmemory-policy noeviction maxmemory 1"),
			command("CONFIG SET maxmemory 0")},
		{"evicting", func() { evict(f, redis) }, command("CONFIG SET maxmemory 0")},
		{"cut off from one worker", proxy.Cut, proxy.Restore},
		{"stalled for one worker", proxy.Stall, proxy.Restore},
		{"restarted from an old snapshot", func() {
			command("SAVE")()
			f.run(faultTime)
			redis.Restart()
			require.NotContains(f, testenv.Redis(f, redis, "INFO", "persistence"), "rdb_last_load_keys_loaded:0\r")
		}, nothing},
	}
}

// evict crowds out keys at random, fences too, for a while.
func evict(f *fleet, redis *testenv.Server) {
	testenv.Redis(f, redis, "CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", "12mb")
	testenv.Redis(f, redis, "CONFIG", "RESETSTAT")
	for i, began := 0, time.Now(); time.Since(began) < faultTime || i < 30; i++ {
		testenv.Redis(f, redis, "SETRANGE", "ballast"+strings.Repeat("+", i), "1000000", "x")
		time.Sleep(50 * time.Millisecond)
	}
	require.NotContains(f, testenv.Redis(f, redis, "INFO", "stats"), "evicted_keys:0\r")
}

// behindProxy adds a worker that writes, and reaches the store through a proxy.
func (f *fleet) behindProxy(redis *testenv.Server, changes ...func(*spec)) *testenv.Proxy {
	proxy := testenv.NewProxy(f, redis.Addr)
	f.setWriting(true, f.start(append(changes, func(s *spec) { s.Store = "redis://" + proxy.Addr })...))
	f.awaitHits()
	return proxy
}

func TestAFleetOutlivesAFaultOfRedis(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		t.Parallel()
		for i, named := range redisFaults(nil, nil, nil) {
			t.Run(named.name, func(t *testing.T) {
				f, redis := onRedis(t, servers[i%len(servers)])
				proxy := set(f).launch(1).behindProxy(redis)
				c := redisFaults(f, redis, proxy)[i]
				f.suffer(c.name, c.cause, c.repair)
				f.run(faultTime)
				f.finish()
			})
		}
	})
}

// The reader notices nothing wrong with its store, and has only the database to tell it.
func TestAReaderHearsOfAWriterThatAloneIsCutOff(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		f, redis := onRedis(t, testenv.Postgres)
		set(f).start()
		f.awaitHits()
		proxy := f.behindProxy(redis, onlyWrites)
		f.suffer("cut off from the writer", proxy.Cut, proxy.Restore)
		f.run(faultTime)
		f.finish()
	})
}

func TestAFleetStartsWhileItsStoreIsDown(t *testing.T) {
	f, redis := onRedis(t, testenv.MariaDB)
	f.suffer("down at the start", func() {
		redis.Kill()
		f.setWriting(true, f.start(), f.start())
	}, redis.Restart)
	f.finish()
}

// The replica is promoted without the last invalidations, and the old master keeps answering for a while.
func TestAFleetOutlivesASentinelFailover(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		t.Parallel()
		sentinel := testenv.StartSentinel(t)
		f := set(newFleet(t, testenv.NewDatabase(t, testenv.Postgres), sentinel.URL)).launch(2)
		f.suffer("failover", func() {
			sentinel.Replica.Freeze()
			testenv.Redis(t, sentinel.Master, "CLIENT", "KILL", "TYPE", "replica")
			f.run(time.Second)
			sentinel.Replica.Thaw()
			sentinel.Failover()
		}, nothing)
		f.suffer("failover from a dead master", func() {
			sentinel.AwaitReplica()
			sentinel.Master.Kill()
		}, sentinel.Failover)
		f.finish()
	})
}

func onCluster(t *testing.T, kind string) (*fleet, *testenv.Cluster) {
	t.Parallel()
	cluster := testenv.StartCluster(t)
	return newFleet(t, testenv.NewDatabase(t, kind), cluster.URL), cluster
}

func TestAFleetOutlivesTheLossOfAClusterNode(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		f, cluster := onCluster(t, testenv.MySQL)
		set(f).launch(2)
		node := cluster.Owner(cluster.UsedSlots()[0])
		f.suffer("node lost", node.Kill, node.Restart)
		f.run(faultTime)
		f.finish()
	})
}

func TestAFleetOutlivesMovingSlots(t *testing.T) {
	eitherWay(t, func(t *testing.T, set func(*fleet) *fleet) {
		f, cluster := onCluster(t, testenv.MariaDB)
		set(f).launch(2)
		f.suffer("slots moved", func() {
			for _, slot := range cluster.UsedSlots()[:4] {
				next := (slices.Index(cluster.Masters, cluster.Owner(slot)) + 1) % len(cluster.Masters)
				cluster.MoveSlot(slot, cluster.Masters[next], func() { f.run(0) })
			}
		}, nothing)
		f.run(faultTime)
		f.finish()
	})
}

func TestAFleetOutlivesAMemcachedNodeThatLeavesAndReturns(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]string{"empty": testenv.Postgres, "with its old entries": testenv.MySQL} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := testenv.StartMemcached(t)
			address := "memcached://" + node.Addr + "," + testenv.StartMemcached(t).Addr
			f := newFleet(t, testenv.NewDatabase(t, kind), address).launch(2)
			if name == "empty" {
				f.suffer("node killed", node.Kill, node.Restart)
			} else {
				f.suffer("node frozen", node.Freeze, node.Thaw)
			}
			f.run(faultTime)
			f.finish()
		})
	}
}
