package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/memstore"
	"github.com/kasket-go/kasket/test/testenv"
)

type work = func(*gorm.DB, *rand.Rand) error

// The shapes of row and key other than User's.
type (
	Team struct {
		ID    int64 `kasket:"index"`
		Name  string
		Users []User `gorm:"constraint:-"`
	}
	Setting struct {
		Name  string `gorm:"primaryKey;size:100" kasket:"index"`
		Value int64
	}
	Seat struct {
		TeamID int64 `gorm:"primaryKey;autoIncrement:false" kasket:"index:seat"`
		UserID int64 `gorm:"primaryKey;autoIncrement:false" kasket:"index:seat"`
		Role   string
	}
	// Wide has 61 columns.
	Wide struct {
		ID int64 `kasket:"index"`
		A  Ten   `gorm:"embedded;embeddedPrefix:a_"`
		B  Ten   `gorm:"embedded;embeddedPrefix:b_"`
		C  Ten   `gorm:"embedded;embeddedPrefix:c_"`
		D  Ten   `gorm:"embedded;embeddedPrefix:d_"`
		E  Ten   `gorm:"embedded;embeddedPrefix:e_"`
		F  Ten   `gorm:"embedded;embeddedPrefix:f_"`
	}
	Ten struct {
		S1, S2, S3, S4, S5 string
		N1, N2, N3, N4, N5 int64
	}
)

const few = rows / teamSize

func anyTeam(r *rand.Rand) int64 { return 1 + r.Int64N(few) }

func withShapes(b *testing.B, a app) app {
	text := strings.Repeat("x", 30)
	ten := Ten{text, text, text, text, text, 1, 200, 3000, 40000, 500000}
	seed(b, a.db, few, func(id int64) Team { return Team{Name: email(id)} })
	seed(b, a.db, few, func(id int64) Setting { return Setting{email(id), id} })
	seed(b, a.db, few, func(id int64) Seat { return Seat{id, id, "member"} })
	seed(b, a.db, few, func(int64) Wide { return Wide{0, ten, ten, ten, ten, ten, ten} })
	return a
}

var reads = []struct {
	name string
	work
}{
	{"Preload", func(db *gorm.DB, r *rand.Rand) error {
		return db.Preload("Users").First(new(Team), anyTeam(r)).Error
	}},
	{"Count", func(db *gorm.DB, r *rand.Rand) error {
		return db.Model(&User{}).Where("team_id = ?", anyTeam(r)).Count(new(int64)).Error
	}},
	{"Pluck", func(db *gorm.DB, r *rand.Rand) error {
		return db.Model(&User{}).Where("team_id = ?", anyTeam(r)).Pluck("name", new([]string)).Error
	}},
	{"sorted page", func(db *gorm.DB, r *rand.Rand) error {
		return db.Where("team_id = ? AND active = ?", anyTeam(r), true).
			Order("score DESC").Limit(10).Find(new([]User)).Error
	}},
	{"smaller struct", func(db *gorm.DB, r *rand.Rand) error {
		return db.Model(&User{}).Find(new([]struct{ Name, Email string }), "team_id = ?", anyTeam(r)).Error
	}},
	{"Scan", func(db *gorm.DB, r *rand.Rand) error {
		return db.Model(&User{}).Where(anyTeam(r)).Scan(new(User)).Error
	}},
	{"map", func(db *gorm.DB, r *rand.Rand) error {
		return db.Model(&User{}).First(new(map[string]any), anyTeam(r)).Error
	}},
	{"gorm.G", func(db *gorm.DB, r *rand.Rand) error {
		_, err := gorm.G[User](db).Where("id = ?", anyID(r)).First(context.Background())
		return err
	}},
	{"Fetch", func(db *gorm.DB, r *rand.Rand) error {
		team := anyTeam(r)
		_, err := kasket.Fetch(db, emails[team], func(db *gorm.DB) (names []string, err error) {
			err = db.Model(&User{}).Where("team_id = ?", team).Pluck("name", &names).Error
			return names, err
		})
		return err
	}},
	{"61 columns", func(db *gorm.DB, r *rand.Rand) error { return db.First(new(Wide), anyTeam(r)).Error }},
	{"2 columns, string key", func(db *gorm.DB, r *rand.Rand) error {
		return db.First(new(Setting), "name = ?", emails[anyTeam(r)]).Error
	}},
	{"composite key", func(db *gorm.DB, r *rand.Rand) error {
		id := anyTeam(r)
		return db.First(&Seat{TeamID: id, UserID: id}).Error
	}},
	{"IN of 100 ids", func(db *gorm.DB, r *rand.Rand) error {
		return db.Where("id IN ?", someIDs(r, 100)).Find(new([]User)).Error
	}},
	{"10 ids", byIDs(10)}, {"1000 ids", byIDs(1000)}, {"10000 ids", byIDs(10_000)},
}

// BenchmarkReads measures hits through the other interfaces, and misses.
func BenchmarkReads(b *testing.B) {
	plain := withShapes(b, newApp(b, testenv.Postgres, "PostgreSQL"))
	cached := func(name string, cfg kasket.Config) app {
		return withShapes(b, newApp(b, testenv.Postgres, name)).with(b, cfg).heat(b)
	}
	remote := cached("Redis", kasket.Config{Store: openRedis(b)})
	apps := []app{
		plain, cached("in-process", kasket.Config{}), remote,
		cached("Local", kasket.Config{Store: openRedis(b), Local: true}),
	}
	for _, read := range reads {
		b.Run(read.name, func(b *testing.B) {
			// Random draws reach nearly all of the few keys; the lists are warm already.
			if !strings.HasSuffix(read.name, " ids") {
				r := rand.New(rand.NewPCG(0, 0))
				for _, a := range slices.Repeat(apps[1:], 8*few) {
					require.NoError(b, read.work(a.db, r))
				}
			}
			raceHits(b, 1, remote, each(read.work, apps...)...)
		})
	}
	var absent atomic.Int64
	miss := func(db *gorm.DB, _ *rand.Rand) error { return db.Find(new(User), rows+absent.Add(1)).Error }
	b.Run("miss", func(b *testing.B) { race(b, 1, each(miss, apps...)...) })
	missMany := func(db *gorm.DB, r *rand.Rand) error { return byIDs(100)(db.Clauses(kasket.Refresh), r) }
	b.Run("miss of 100 ids", func(b *testing.B) { race(b, 1, each(missMany, apps...)...) })
}

var inserted atomic.Int64

func insert(n int) work {
	return func(db *gorm.DB, _ *rand.Rand) error {
		users := make([]User, n)
		for i := range users {
			users[i] = newUser(rows + inserted.Add(1))
		}
		return db.Create(users).Error
	}
}

func save(db *gorm.DB, r *rand.Rand) error {
	id := anyID(r)
	user := newUser(id)
	user.ID = id
	user.Logins = r.Int64N(1000)
	user.CreatedAt = db.NowFunc()
	return db.Save(&user).Error
}

func bulkUpdate(n int64) work {
	return func(db *gorm.DB, r *rand.Rand) error {
		first := 1 + r.Int64N(rows-n)
		return db.Model(&User{}).Where("id >= ? AND id < ?", first, first+n).Update("logins", r.Int64N(1000)).Error
	}
}

// BenchmarkWrites measures what invalidation adds.
func BenchmarkWrites(b *testing.B) {
	apps := []app{
		newApp(b, testenv.Postgres, "PostgreSQL"),
		cachedApp(b, testenv.Postgres, "in-process", kasket.Config{}),
		cachedApp(b, testenv.Postgres, "Redis", kasket.Config{Store: openRedis(b)}),
	}
	b.Run("Save", func(b *testing.B) { race(b, 1, each(save, apps...)...) })
	b.Run("write-through", func(b *testing.B) {
		cached := cachedApp(b, testenv.Postgres, "in-process", kasket.Config{WriteThrough: true})
		race(b, 1, each(update, apps[0], cached)...)
	})
	for _, n := range []int64{100, 5000} {
		b.Run(fmt.Sprint("update of ", n), func(b *testing.B) { race(b, 1, each(bulkUpdate(n), apps...)...) })
	}
	for _, n := range []int{1, 100, 1000} {
		b.Run(fmt.Sprint("insert of ", n), func(b *testing.B) { race(b, 1, each(insert(n), apps...)...) })
	}
}

// BenchmarkServers measures MySQL and memcached.
func BenchmarkServers(b *testing.B) {
	compare := func(b *testing.B, plain, cached app) {
		b.Run("by key", func(b *testing.B) { raceHits(b, 1, cached, each(byKey, plain, cached)...) })
		b.Run("64 goroutines", func(b *testing.B) { raceHits(b, 64, cached, each(byKey, plain, cached)...) })
		b.Run("by unique column", func(b *testing.B) { raceHits(b, 1, cached, each(byEmail, plain, cached)...) })
		b.Run("100 ids", func(b *testing.B) { raceHits(b, 1, cached, each(byIDs(100), plain, cached)...) })
		b.Run("update", func(b *testing.B) { race(b, 1, each(update, plain, cached)...) })
		b.Run("Save", func(b *testing.B) { race(b, 1, each(save, plain, cached)...) })
		b.Run("mixed", func(b *testing.B) { raceMixed(b, plain, cached) })
		b.Run("insert", func(b *testing.B) { race(b, 1, each(insert(1), plain, cached)...) })
	}
	b.Run("MySQL", func(b *testing.B) {
		compare(b, newApp(b, testenv.MySQL, "MySQL"), cachedApp(b, testenv.MySQL, "in-process", kasket.Config{}))
	})
	b.Run("memcached", func(b *testing.B) {
		plain := newApp(b, testenv.Postgres, "PostgreSQL")
		compare(b, plain, cachedApp(b, testenv.Postgres, "memcached", kasket.Config{Store: openMemcached(b)}))
	})
}

// Item has eleven columns and one index.
type Item struct {
	ID int64
	Ten
}

// BenchmarkMillion loads a whole table of 1,000 and of 1,000,000 rows, and
// shows that a hit and a write cost about the same in both.
func BenchmarkMillion(b *testing.B) {
	var hits, writes []contender
	for _, n := range []int64{1000, 1_000_000} {
		a := wholeTableOf(b, n)
		hit := func(db *gorm.DB, r *rand.Rand) error { return db.First(new(Item), 1+r.Int64N(n)).Error }
		write := func(db *gorm.DB, r *rand.Rand) error {
			return db.Model(&Item{ID: 1 + r.Int64N(n)}).Update("n1", r.Int64()).Error
		}
		hits = append(hits, each(hit, a)...)
		writes = append(writes, each(write, a)...)
	}
	b.Run("hit", func(b *testing.B) { race(b, 1, hits...) })
	b.Run("update", func(b *testing.B) { race(b, 1, writes...) })
}

// wholeTableOf returns an app that has loaded n items, and reports what that cost.
func wholeTableOf(b *testing.B, n int64) app {
	a := app{db: testenv.NewDatabase(b, testenv.Postgres).Open(b, nil), name: fmt.Sprint(n, " rows")}
	require.NoError(b, a.db.AutoMigrate(&Item{}))
	require.NoError(b, a.db.Exec(`INSERT INTO items (id, s1, s2, s3, s4, s5, n1, n2, n3, n4, n5)
		SELECT n, 'name ' || n, md5(n::text), 'Senior Engineer', '', 'active', n, n, n, n, n
		FROM generate_series(1, ?::int) n`, n).Error)
	require.NoError(b, a.db.Exec("ANALYZE").Error)

	loaded := make(chan kasket.Event, 1)
	before := heap()
	a = a.with(b, kasket.Config{
		Store: closing(b, memstore.New(memstore.Options{MaxBytes: 2 << 30}), nil),
		OnEvent: func(_ context.Context, e kasket.Event) {
			if e.Kind == kasket.EventLoad {
				loaded <- e
			}
		},
	}, kasket.Model(&Item{}).WholeTable())
	e := <-loaded
	require.Empty(b, e.Reason)
	report(b, a.name, "loaded in %v, %d bytes of heap for each row", e.Duration, (heap()-before)/n)
	return a
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
