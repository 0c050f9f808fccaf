package bench

import (
	"crypto/rand"
	mathrand "math/rand/v2"
	"sort"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/testenv"
)

// inFleet returns a warm app on Redis that knows of a second process, so that it takes leases and its writes wait.
func inFleet(b *testing.B, name string, local bool) app {
	a := newApp(b, testenv.Postgres, name)
	other := a.beside(b, "another process")
	cfg := kasket.Config{Local: local, Namespace: rand.Text(), TTL: time.Hour, Timeout: 10 * time.Second}
	join := func(member *app) {
		cfg.Store = openRedis(b)
		member.cache = kasket.Plugin(cfg)
		require.NoError(b, member.db.Use(member.cache))
		b.Cleanup(func() { _ = member.cache.Close() })
	}
	join(&a)
	a.warm(b) // while it is alone, which spares the wait for its claims
	join(&other)
	for range 3 {
		time.Sleep(time.Second)
		require.NoError(b, other.read(1, nil))
		require.NoError(b, a.read(1, nil))
	}
	return a
}

// readMostly is 99.9% reads and 0.1% updates by key.
func readMostly(a app) contender {
	return contender{a.name, func(r *mathrand.Rand) error {
		id := int64(1 + sort.SearchFloat64s(zipf, r.Float64()*zipf[rows-1]))
		if r.IntN(1000) == 0 {
			return a.write(id, r)
		}
		return a.read(id, r)
	}}
}

// BenchmarkLocal measures copies in front of Redis, in one of two processes.
func BenchmarkLocal(b *testing.B) {
	plain := newApp(b, testenv.Postgres, "PostgreSQL")
	inProcess := cachedApp(b, testenv.Postgres, "in-process", kasket.Config{TTL: time.Hour})
	shared, local := inFleet(b, "Redis", false), inFleet(b, "Local", true)
	b.Run("by key", func(b *testing.B) {
		raceHits(b, 1, local.warm(b), each(byKey, plain, shared, inProcess, local)...)
	})
	b.Run("99.9% reads", func(b *testing.B) {
		race(b, 16, readMostly(plain), readMostly(shared), readMostly(local.warm(b)))
	})
	b.Run("update", func(b *testing.B) { race(b, 1, each(update, plain, shared, local)...) })
}
