package bench

import (
	"cmp"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memcachestore"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/testenv"
)

const (
	rows     = 10_000
	teamSize = 20
)

// User has twelve columns and three indexes.
type User struct {
	ID        int64
	Email     string `gorm:"size:100;uniqueIndex" kasket:"index"`
	TeamID    int64  `gorm:"index" kasket:"index"`
	Name      string `gorm:"size:100"`
	Title     string `gorm:"size:100"`
	Bio       string `gorm:"size:200"`
	Age       int32
	Score     float64 `gorm:"type:double precision"`
	Active    bool
	Logins    int64
	CreatedAt time.Time
	UpdatedAt time.Time
}

func newUser(id int64) User {
	return User{
		Email: email(id), TeamID: (id-1)/teamSize + 1, Name: fmt.Sprint("User Number ", id),
		Title: "Senior Engineer", Bio: strings.Repeat("Likes caches. ", 5),
		Age: int32(20 + id%50), Score: float64(id) / 7, Active: id%3 > 0, Logins: id % 1000,
	}
}

func email(id int64) string { return fmt.Sprint("user", id, "@example.com") }

var emails = func() (all [rows + 1]string) {
	for id := range all {
		all[id] = email(int64(id))
	}
	return all
}()

func anyID(r *mathrand.Rand) int64 { return 1 + r.Int64N(rows) }

func someIDs(r *mathrand.Rand, n int) []int64 {
	// A stride that is coprime with the row count gives distinct ids out of order.
	ids := make([]int64, n)
	first := anyID(r)
	for i := range ids {
		ids[i] = (first+int64(i)*7919)%rows + 1
	}
	return ids
}

// app is a database of its own, since two caches on one would form a fleet.
type app struct {
	db    *gorm.DB
	name  string
	cache *kasket.Cache
}

func newApp(b *testing.B, kind, name string) app {
	b.Helper()
	a := openApp(b, testenv.NewDatabase(b, kind), name)
	seed(b, a.db, rows, newUser)
	return a
}

func openApp(b *testing.B, database testenv.Database, name string) app {
	b.Helper()
	db := database.Open(b, nil)
	pool, err := db.DB()
	require.NoError(b, err)
	pool.SetMaxOpenConns(16)
	pool.SetMaxIdleConns(16)
	return app{db: db, name: name}
}

func seed[T any](b *testing.B, db *gorm.DB, n int64, row func(id int64) T) {
	b.Helper()
	require.NoError(b, db.AutoMigrate(new(T)))
	var batch []T
	for id := int64(1); id <= n; id++ {
		batch = append(batch, row(id))
		if len(batch) == 500 || id == n {
			require.NoError(b, db.Create(batch).Error)
			batch = nil
		}
	}
	if db.Name() == "postgres" {
		require.NoError(b, db.Exec("ANALYZE").Error)
	}
}

func (a app) with(b *testing.B, cfg kasket.Config, models ...any) app {
	b.Helper()
	cfg.Namespace = cmp.Or(cfg.Namespace, rand.Text())
	cfg.TTL = time.Hour // so that a long run stays warm
	a.cache = kasket.Plugin(cfg, models...)
	require.NoError(b, a.db.Use(a.cache))
	b.Cleanup(func() { _ = a.cache.Close() })
	return a
}

// cachedApp returns an app with the plugin and a warm cache.
func cachedApp(b *testing.B, kind, name string, cfg kasket.Config) app {
	b.Helper()
	return newApp(b, kind, name).with(b, cfg).heat(b)
}

// beside returns another handle on a PostgreSQL app's pool, without the plugin.
func (a app) beside(b *testing.B, name string) app {
	b.Helper()
	pool, err := a.db.DB()
	require.NoError(b, err)
	db, err := gorm.Open(testenv.Database{Kind: testenv.Postgres}.DialectorOn(pool), &gorm.Config{Logger: a.db.Logger})
	require.NoError(b, err)
	return app{db: db, name: name}
}

// warm fills the entries of every user's indexes.
func (a app) warm(b *testing.B) app {
	b.Helper()
	for first := int64(1); first <= rows; first += 500 {
		var ids, teams []int64
		for id := first; id < first+500; id++ {
			ids = append(ids, id)
			teams = append(teams, (id-1)/teamSize+1)
		}
		for column, values := range map[string]any{"id": ids, "team_id": teams, "email": emails[first : first+500]} {
			require.NoError(b, a.db.Find(&[]User{}, column+" IN ?", values).Error)
		}
	}
	return a
}

// heat is warm, and then reads each entry so often that a process which can keeps its rows decoded.
func (a app) heat(b *testing.B) app { return a.warm(b).warm(b).warm(b) }

// settle waits until reads by each index hit, which in a fleet takes about ten seconds.
func (a app) settle(b *testing.B) app {
	b.Helper()
	require.Eventually(b, a.hitsEachIndex, time.Minute, 100*time.Millisecond)
	return a
}

func (a app) hitsEachIndex() bool {
	rate := a.hitRate(0)
	for _, condition := range []User{{ID: 1}, {Email: emails[1]}, {TeamID: 1}} {
		a.db.Find(&[]User{}, condition)
	}
	return rate() == 1
}

// each makes the same work a contender on each app.
func each(work func(*gorm.DB, *mathrand.Rand) error, apps ...app) (all []contender) {
	for _, a := range apps {
		all = append(all, contender{a.name, func(r *mathrand.Rand) error { return work(a.db, r) }})
	}
	return all
}

// hitRate returns a function that tells the share of reads since then that were hits.
// A shared miss, which sends no query either, counts as the given number of hits.
func (a app) hitRate(shared int64) func() float64 {
	count := func() (hits, all int64) {
		for _, s := range a.cache.Stats() {
			hits += s.Hits.Count + shared*s.SharedMisses.Count
			all += s.Hits.Count + s.Misses.Count + s.SharedMisses.Count
			for _, n := range s.Bypasses {
				all += n
			}
		}
		return hits, all
	}
	hitsBefore, allBefore := count()
	return func() float64 {
		hits, all := count()
		return float64(hits-hitsBefore) / float64(all-allBefore)
	}
}

// raceHits is a race in which the last app must have been hitting.
func raceHits(b *testing.B, goroutines int, cached app, contenders ...contender) {
	b.Helper()
	rate := cached.hitRate(0)
	race(b, goroutines, contenders...)
	require.Greater(b, rate(), 0.99, "%+v", cached.cache.Stats())
}

func address(b *testing.B, variable string) string {
	if os.Getenv(variable) == "" {
		testenv.Missing(b, variable)
	}
	return os.Getenv(variable)
}

func closing[S store.Store](b *testing.B, s S, err error) S {
	require.NoError(b, err)
	b.Cleanup(func() { _ = s.Close() })
	return s
}

func openRedis(b *testing.B) store.Store {
	s, err := redisstore.Open(address(b, "KASKET_REDIS"))
	return closing(b, s, err)
}

func openMemcached(b *testing.B) store.Store {
	s, err := memcachestore.Open(address(b, "KASKET_MEMCACHED"))
	return closing(b, s, err)
}
