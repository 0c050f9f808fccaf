package faulttest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestAFrozenStoreIsSkippedAfterTheFirstTimeouts(t *testing.T) {
	play(t, func(s *scene) {
		const timeout = 50 * time.Millisecond
		p := s.joinWith(kasket.Config{Timeout: timeout}, byShelf())
		p.Warm(item(1))
		p.store.Around(func(ctx context.Context, _ []store.Op, _ apptest.Do) (string, error) {
			<-ctx.Done()
			return "", ctx.Err()
		})
		for range 3 {
			require.Equal(s, timeout, timed(func() { p.Same(item(1)) }))
		}
		require.Zero(s, timed(func() {
			p.Bypass("unavailable", item(1), shelf(0))
			p.bump(1)
			p.Same(item(1))
		}))
		time.Sleep(2 * time.Second)
		require.Equal(s, timeout, timed(func() { p.Bypass("unavailable", item(1), shelf(0)) }), "one probe")
		p.store.Around(nil)
		require.LessOrEqual(s, s.settle(item(1), p), 2*time.Second)
	})
}

// keysOf returns the keys that a process touches during do.
func (p *process) keysOf(do func()) (keys []string) {
	p.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		for _, op := range ops {
			keys = append(keys, op.Key)
		}
		return next(ctx, ops)
	})
	defer p.store.Around(nil)
	do()
	return keys
}

func (s *scene) do(op store.Op) store.Op {
	ops := []store.Op{op}
	_, err := s.store.Do(s.Context(), ops)
	require.NoError(s, err)
	return ops[0]
}

func TestJunkInTheStoreIsAMiss(t *testing.T) {
	play(t, func(s *scene) {
		p := s.join()
		p.Warm(shelf(0), shelf(2))
		otherEntry := s.do(store.Op{Key: p.keysOf(func() { p.Hit(shelf(2)) })[0]}).Value
		keys := p.keysOf(func() { p.Hit(shelf(0)) })
		require.Len(s, keys, 3+groupSize, "an entry, two tokens, and one for each member")
		for _, key := range keys {
			for _, spoil := range []func(string) string{
				func(v string) string { return v[:1] },
				func(v string) string { return v[:len(v)/2] },
				func(v string) string { return v[:len(v)-1] },
				func(v string) string { return v[:len(v)-1] + string([]byte{v[len(v)-1] ^ 1}) },
				func(v string) string { return v + "x" },
				func(string) string { return strings.Repeat("\xff", 300) },
				func(string) string { return otherEntry },
				func(string) string { return "" },
			} {
				s.do(store.Op{Kind: store.Set, Key: key, Value: spoil(s.do(store.Op{Key: key}).Value), TTL: time.Hour})
				require.False(s, p.hits(shelf(0)))
				p.bump(1)
				s.do(store.Op{Kind: store.Delete, Key: key})
				p.Miss(shelf(0))
			}
		}
	})
}

// One story is told again and again, and each time another key is lost before another operation.
func TestAnyKeyMayBeEvictedAtAnyMoment(t *testing.T) {
	playOn(t, testenv.SQLite, func(s *scene) {
		reader, writer := s.pair(item(1))
		var (
			mu           sync.Mutex
			evictions    = map[string]store.Op{}
			step, moment int
			victim       string
		)
		evicting := func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			for i, op := range ops {
				if step++; step == moment {
					s.do(evictions[victim])
				}
				switch op.Kind {
				case store.Hold:
					evictions[op.Key] = store.Op{Kind: store.Release, Key: op.Key, Value: op.Value}
				case store.Get:
					evictions[op.Key] = store.Op{Kind: store.Delete, Key: op.Key}
				}
				ops[i] = s.do(op)
			}
			return next(ctx, nil)
		}
		reader.store.Around(evicting)
		writer.store.Around(evicting)
		story := func() {
			step = 0
			w := writer.startBump(1)
			reader.Same(item(1))
			w.finish()
			reader.Same(item(1))
			reader.Same(item(1))
		}
		story()
		steps, keys := step, slices.Collect(maps.Keys(evictions))
		require.GreaterOrEqual(s, len(keys), 4)
		for _, victim = range keys {
			for moment = 1; moment <= steps; moment++ {
				story()
			}
		}
		moment = 0
		reader.Warm(item(1))
	})
}

func TestAnOutageTouchesNoKeyOfAnotherApplication(t *testing.T) {
	t.Parallel()
	database, redis := testenv.NewDatabase(t, testenv.SQLite), testenv.StartRedis(t)
	seed(t, database)
	testenv.Redis(t, redis, "SET", "items:1", "theirs")
	proxy := testenv.NewProxy(t, redis.Addr)
	cfg := kasket.Config{Store: openStore(t, "redis://"+proxy.Addr)}
	p := &process{App: apptest.Open(t, database, nil).Use(cfg, byShelf())}
	hits := func() bool { return p.hits(item(1)) }
	await(t, "the item is cached", hits)
	proxy.Cut()
	p.bump(1)
	proxy.Restore()
	await(t, "hits resume", hits)
	require.NoError(t, p.Cache.Flush(t.Context()))
	require.Equal(t, "theirs", testenv.Redis(t, redis, "GET", "items:1"))
	require.NotRegexp(t, "cmdstat_(keys|scan|flush)", testenv.Redis(t, redis, "INFO", "commandstats"))
}

// The replica is another database, which never catches up.
func TestALaggingReplicaNeverFillsTheCache(t *testing.T) {
	t.Parallel()
	primary, replica := testenv.NewDatabase(t, testenv.Postgres), testenv.NewDatabase(t, testenv.Postgres)
	seed(t, primary)
	pool, err := seed(t, replica).DB()
	require.NoError(t, err)
	p := &process{App: apptest.Open(t, primary, nil).Use(kasket.Config{}, byShelf())}
	replicas := []gorm.Dialector{replica.DialectorOn(pool)}
	require.NoError(t, p.DB.Use(dbresolver.Register(dbresolver.Config{Replicas: replicas})))
	await(t, "the item is cached", func() bool { return p.hits(item(1)) })
	p.bump(1)
	require.Equal(t, Item{ID: 1}, item(1)(p.DB.Clauses(kasket.Bypass)).Value, "the replica")
	await(t, "the new item is cached", func() bool { return p.hits(item(1)) })
}
