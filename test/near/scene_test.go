package near

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

const (
	delay      = 2 * time.Millisecond
	viewTTL    = time.Second
	settleTime = 10 * time.Second
)

// started is the real time, which no scene can read.
var started = time.Now()

// Item starts as six rows: 1 to 3 on shelf 1, and 4 to 6 on shelf 2.
type Item struct {
	ID      int64
	Code    string `gorm:"size:20;uniqueIndex" kasket:"index"`
	Shelf   int64  `kasket:"index"`
	Version int64
}

func seed(t *testing.T, database testenv.Database) {
	db := database.Open(t, nil)
	require.NoError(t, db.AutoMigrate(&Item{}))
	for i, code := range strings.Fields("a b c d e f") {
		require.NoError(t, db.Create(&Item{Code: code, Shelf: int64(i/3 + 1)}).Error)
	}
}

func item(id int) apptest.Read { return apptest.First[Item](id) }

func shelf(id int) apptest.Read { return where("shelf = ?", id) }

func where(condition string, value any) apptest.Read {
	return apptest.Into(func(db *gorm.DB, items *[]Item) *gorm.DB {
		return db.Order("id").Find(items, condition, value)
	})
}

// fetched returns the same read as the value of Fetch.
func fetched(key string, read apptest.Read) apptest.Read {
	return func(db *gorm.DB) apptest.Answer {
		items, err := kasket.Fetch(db, key, func(db *gorm.DB) ([]Item, error) { return read(db).Value.([]Item), nil })
		if err != nil {
			return apptest.Answer{Err: err.Error()}
		}
		return apptest.Answer{Value: items}
	}
}

// lookups has one read of each kind that lets a write by key be fenced before it runs.
var lookups = []apptest.Read{
	item(1), item(7), shelf(1), shelf(2), apptest.First[Item]("code = ?", "a"),
	where("id IN ?", []int{1, 2, 4, 7}), fetched("shelf", shelf(1)),
}

// everyRead adds one with an exact entry, for which writes must learn their rows.
var everyRead = append(slices.Clone(lookups), apptest.Into(func(db *gorm.DB, sum *[]int64) *gorm.DB {
	return db.Model(&Item{}).Where("shelf = ?", 1).Select("max(version)").Find(sum)
}))

func bump(db *gorm.DB) error {
	return db.Model(&Item{ID: 1}).Update("version", gorm.Expr("version + 1")).Error
}

// bumpAlone commits by itself.
func bumpAlone(db *gorm.DB) error {
	return bump(db.Session(&gorm.Session{SkipDefaultTransaction: true}))
}

func bumpInTransaction(db *gorm.DB) error { return db.Transaction(bump) }

// scene is a database with items and a store with a log, under a fake clock.
type scene struct {
	*testing.T
	database testenv.Database
	store    *logged
}

func play(t *testing.T, script func(*scene)) {
	t.Parallel()
	database := testenv.NewDatabase(t, testenv.Postgres)
	synctest.Test(t, func(t *testing.T) {
		// The fake clock starts in 2000, and no program expects a time before its own start.
		time.Sleep(time.Until(started) + time.Hour)
		seed(t, database)
		script(&scene{t, database, &logged{Store: apptest.NewStore(t).Store, holds: map[hold]bool{}}})
	})
}

// process is one process of the application.
type process struct {
	*apptest.App
	// way leads to the store. gets counts the calls that ask it for entries, and gate stops one with a Set.
	way  *apptest.Store
	gets atomic.Int64
	gate atomic.Pointer[apptest.Gate]
}

func open(t *testing.T, database testenv.Database, s store.Store, cfg kasket.Config, models ...any) *process {
	p := &process{way: &apptest.Store{Store: s}}
	p.way.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		if len(ops) > 1 && apptest.Has(ops, store.Get) {
			p.gets.Add(1)
		}
		if gate := p.gate.Load(); gate != nil && apptest.Has(ops, store.Set) {
			gate.Pass()
		}
		return next(ctx, ops)
	})
	cfg.Store = p.way
	p.App = apptest.Open(t, database, nil).Use(cfg, models...)
	return p
}

func (s *scene) join() *process {
	return open(s.T, s.database, s.store, kasket.Config{}, kasket.Model(&Item{}).Local())
}

// pair returns two processes that know of each other. The reader has copies for the reads, and a new lease.
func (s *scene) pair(reads ...apptest.Read) (reader, writer *process) {
	reader = s.join()
	reader.Warm(append(reads, item(6))...)
	writer = s.join()
	s.elapse(3*viewTTL, reader, writer)
	reader.copy(reads...)
	return reader, writer
}

// elapse lets time pass while the processes keep reading.
func (s *scene) elapse(d time.Duration, processes ...*process) {
	for range d / viewTTL {
		time.Sleep(viewTTL)
		for _, p := range processes {
			p.Same(item(6))
		}
		synctest.Wait()
	}
}

// isNear checks that a read is right, and reports whether it was a hit that asked the store for no entry.
func (p *process) isNear(read apptest.Read) bool {
	p.T.Helper()
	before := p.gets.Load()
	events := p.Same(read)
	isNoHit := func(e kasket.Event) bool { return e.Kind != kasket.EventHit }
	return len(events) > 0 && !slices.ContainsFunc(events, isNoHit) && p.gets.Load() == before
}

// copy checks that each read is right, until it is a near hit, and then so often that its rows are kept decoded.
func (p *process) copy(reads ...apptest.Read) {
	p.T.Helper()
	for i, read := range reads {
		for tries := 0; !p.isNear(read); tries++ {
			require.Less(p.T, tries, 4, "read %d is never a near hit", i)
		}
		for range 2 {
			require.True(p.T, p.isNear(read), "read %d", i)
		}
	}
}

func (p *process) same(reads ...apptest.Read) {
	p.T.Helper()
	for _, read := range reads {
		p.Same(read)
	}
}

func (p *process) owner() (owner string) {
	p.Must(p.Plain.Raw("SELECT owner FROM kasket_control WHERE name = 'items'").Scan(&owner))
	return owner
}

// startUntil runs a write until it is about to send a statement with this prefix, and returns what lets it end.
func (p *process) startUntil(prefix string, write func(*gorm.DB) error) (finish func()) {
	gate := apptest.NewGate(p.T)
	p.Wire.Before(func(_ context.Context, sql string) error {
		if strings.HasPrefix(sql, prefix) {
			gate.Pass()
		}
		return nil
	})
	wait := apptest.Go(func() error { return write(p.DB) })
	gate.Await()
	return func() {
		gate.Open()
		require.NoError(p.T, wait())
	}
}

func timed(t testing.TB, db *gorm.DB, write func(*gorm.DB) error) time.Duration {
	began := time.Now()
	require.NoError(t, write(db))
	return time.Since(began)
}
