package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/memstore"
	"github.com/kasket-go/kasket/test/testenv"
)

func byKey(db *gorm.DB, r *rand.Rand) error { return db.First(new(User), anyID(r)).Error }

func byEmail(db *gorm.DB, r *rand.Rand) error {
	return db.First(new(User), "email = ?", emails[anyID(r)]).Error
}

func byTeam(db *gorm.DB, r *rand.Rand) error {
	return db.Find(new([]User), "team_id = ?", 1+r.Int64N(rows/teamSize)).Error
}

func byIDs(n int) func(*gorm.DB, *rand.Rand) error {
	return func(db *gorm.DB, r *rand.Rand) error { return db.Find(new([]User), someIDs(r, n)).Error }
}

var sameIDs = someIDs(rand.New(rand.NewPCG(1, 1)), 100)

// bySameIDs stays in the CPU's cache, as hot rows do.
func bySameIDs(db *gorm.DB, _ *rand.Rand) error { return db.Find(new([]User), sameIDs).Error }

func update(db *gorm.DB, r *rand.Rand) error {
	return app{db: db}.write(anyID(r), r)
}

// updateAndRead has PostgreSQL's updates written through, which they are only while their table is read.
func updateAndRead(db *gorm.DB, r *rand.Rand) error {
	id, a := anyID(r), app{db: db}
	return errors.Join(a.write(id, r), a.read(id, r))
}

func uncached(db *gorm.DB, r *rand.Rand) error {
	id := anyID(r)
	return db.First(new(User), "id BETWEEN ? AND ?", id, id).Error
}

// zipf holds the cumulative weights of ids whose popularity falls as 1/rank^1.1.
var zipf = func() (weights []float64) {
	sum := 0.0
	for rank := range rows {
		sum += math.Pow(float64(rank+1), -1.1)
		weights = append(weights, sum)
	}
	return weights
}()

func popularID(r *rand.Rand) int64 {
	return int64(1 + sort.SearchFloat64s(zipf, r.Float64()*zipf[rows-1]))
}

// The shares of writes in the mixed loads.
const someWrites, fewWrites = 0.05, 0.001

// mixed is reads by key, and a share of updates by key.
func mixed(writes float64, read, write func(id int64, r *rand.Rand) error) operation {
	return func(r *rand.Rand) error {
		if r.Float64() < writes {
			return write(popularID(r), r)
		}
		return read(popularID(r), r)
	}
}

func (a app) read(id int64, _ *rand.Rand) error { return a.db.First(new(User), id).Error }

func (a app) write(id int64, r *rand.Rand) error {
	return a.db.Model(&User{ID: id}).Update("logins", r.Int64N(1000)).Error
}

func raceMixed(b *testing.B, plain, cached app, others ...contender) {
	cached.warm(b)
	hits, spared := cached.hitRate(0), cached.hitRate(1)
	contenders := []contender{
		{plain.name, mixed(someWrites, plain.read, plain.write)},
		{cached.name, mixed(someWrites, cached.read, cached.write)},
	}
	race(b, 16, append(contenders, others...)...)
	report(b, cached.name, "%10.1f%% of reads were hits, and %.1f%% sent no query", 100*hits(), 100*spared())
}

func goRedis(b *testing.B) *redis.Client { return goRedisAt(b, address(b, "KASKET_REDIS")) }

func goRedisAt(b *testing.B, url string) *redis.Client {
	options, err := redis.ParseURL(url)
	require.NoError(b, err)
	client := redis.NewClient(options)
	b.Cleanup(func() { _ = client.Close() })
	return client
}

// cacheAside is what people write by hand: a go-redis GET and JSON.
func cacheAside(b *testing.B) contender {
	client := goRedis(b)
	ctx := b.Context()
	for id := int64(1); id <= rows; id++ {
		user := newUser(id)
		user.ID = id
		user.CreatedAt = time.Now()
		user.UpdatedAt = time.Now()
		encoded, err := json.Marshal(user)
		require.NoError(b, err)
		require.NoError(b, client.Set(ctx, fmt.Sprint("user:", id), encoded, time.Hour).Err())
	}
	return contender{"cache-aside", func(r *rand.Rand) error {
		encoded, err := client.Get(ctx, "user:"+strconv.FormatInt(anyID(r), 10)).Bytes()
		if err != nil {
			return err
		}
		return json.Unmarshal(encoded, new(User))
	}}
}

// finders reads through a Finder, by any key and by one that stays in the CPU's cache.
func finders(b *testing.B, a app) []contender {
	users, err := kasket.NewFinder[User](a.db)
	require.NoError(b, err)
	ctx := b.Context()
	first := func(id int64) error {
		_, err := users.First(ctx, id)
		return err
	}
	return []contender{
		{"any key", func(r *rand.Rand) error { return first(anyID(r)) }},
		{"100 hot keys", func(r *rand.Rand) error { return first(sameIDs[r.IntN(len(sameIDs))]) }},
	}
}

func finderOfMany(b *testing.B, a app) contender {
	users, err := kasket.NewFinder[User](a.db)
	require.NoError(b, err)
	return contender{"finder", func(r *rand.Rand) error {
		_, err := users.Find(b.Context(), someIDs(r, 100))
		return err
	}}
}

// raceLocal measures Local on Redis. Two caches stand for two processes, each with its own client.
func raceLocal(b *testing.B, plain app) {
	join := func(a app) app {
		cfg := kasket.Config{Store: openRedis(b), Namespace: b.Name()}
		return a.with(b, cfg, kasket.Model(&User{}).Local())
	}
	base := newApp(b, testenv.Postgres, "kasket")
	both := []app{join(base.beside(b, base.name)), join(base.beside(b, base.name))}
	// The second one's claim may end what the first has cached.
	both[0].hitsEachIndex()
	both[1].settle(b).heat(b)
	both[0].settle(b).heat(b)
	b.Run("by key", func(b *testing.B) { raceHits(b, 1, both[0], each(byKey, plain, both[0])...) })
	b.Run("99.9% reads", func(b *testing.B) {
		var loads []operation
		for _, a := range both {
			loads = append(loads, mixed(fewWrites, a.read, a.write))
		}
		hits := both[0].hitRate(0)
		race(b, 16,
			contender{plain.name, mixed(fewWrites, plain.read, plain.write)},
			contender{base.name, func(r *rand.Rand) error { return loads[r.IntN(len(loads))](r) }},
		)
		report(b, base.name, "%10.1f%% of reads were hits", 100*hits())
	})
	b.Run("update", func(b *testing.B) { race(b, 1, each(update, plain, both[0])...) })
}

// BenchmarkGoals measures the figures of the README.
func BenchmarkGoals(b *testing.B) {
	plain := newApp(b, testenv.Postgres, "PostgreSQL")
	b.Run("in-process", func(b *testing.B) { raceInProcess(b, plain) })
	b.Run("Redis", func(b *testing.B) { raceRedis(b, plain) })
	b.Run("Local", func(b *testing.B) { raceLocal(b, plain) })
	b.Run("memcached", func(b *testing.B) {
		cached := cachedApp(b, testenv.Postgres, "kasket", kasket.Config{Store: openMemcached(b)})
		floor := newStoreFloor(b, plain, openMemcached(b))
		b.Run("mixed", func(b *testing.B) { raceMixed(b, plain, cached, floor.mixed(floor.read)...) })
	})
}

func raceInProcess(b *testing.B, plain app) {
	cached := cachedApp(b, testenv.Postgres, "kasket", kasket.Config{})
	reads, writes := newMemoryFloor(b), newStoreFloor(b, plain, closing(b, memstore.New(memstore.Options{}), nil))
	chain := noOp(b)
	hits := func(name string, contenders ...contender) {
		b.Run(name, func(b *testing.B) { raceHits(b, 1, cached, contenders...) })
	}
	hits("by key", append(each(byKey, chain, cached, plain), reads.byKey())...)
	hits("finder", slices.Concat(each(byKey, chain), finders(b, cached), []contender{reads.finder()})...)
	hits("by unique column", each(byEmail, chain, cached, plain)...)
	hits("20 rows", each(byTeam, plain, cached)...)
	hits("100 ids", append(each(byIDs(100), plain, cached), finderOfMany(b, cached), reads.byIDs(100))...)
	hits("the same 100 ids", each(bySameIDs, plain, cached)...)
	b.Run("not cached", func(b *testing.B) {
		// The same database and connection, with and without the plugin.
		race(b, 1, each(uncached, cached.beside(b, plain.name), cached)...)
	})
	b.Run("update", func(b *testing.B) { race(b, 1, append(each(update, plain, cached), writes.update())...) })
	b.Run("update and read", func(b *testing.B) { race(b, 1, each(updateAndRead, plain, cached)...) })
	b.Run("mixed", func(b *testing.B) { raceMixed(b, plain, cached, writes.mixed(reads.read)...) })
}

func raceRedis(b *testing.B, plain app) {
	cached := cachedApp(b, testenv.Postgres, "kasket", kasket.Config{Store: openRedis(b)})
	floor := newStoreFloor(b, plain, openRedis(b))
	hit := slices.Concat([]contender{cacheAside(b)}, each(byKey, cached, plain), []contender{floor.byKey()})
	b.Run("serial", func(b *testing.B) { raceHits(b, 1, cached, hit...) })
	b.Run("64 goroutines", func(b *testing.B) { raceHits(b, 64, cached, hit...) })
	b.Run("100 ids", func(b *testing.B) {
		raceHits(b, 1, cached, append(each(byIDs(100), plain, cached), floor.byIDs(100))...)
	})
	b.Run("the same 100 ids", func(b *testing.B) { raceHits(b, 1, cached, each(bySameIDs, plain, cached)...) })
	b.Run("update and read", func(b *testing.B) { race(b, 1, each(updateAndRead, plain, cached)...) })
	b.Run("mixed", func(b *testing.B) { raceMixed(b, plain, cached, floor.mixed(floor.read)...) })
	updates := append(each(update, plain, cached), floor.update(), twoPings(b, plain))
	b.Run("update", func(b *testing.B) { race(b, 1, updates...) })
	b.Run("update among several processes", func(b *testing.B) {
		cached.beside(b, "another process").with(b, kasket.Config{})
		race(b, 1, updates...)
	})
}
