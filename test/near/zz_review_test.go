package near

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// secondPool gives a process a source for the same database, with more in its DSN, and returns how to use that.
func (p *process) secondPool(t *testing.T, more string) func(*gorm.DB) *gorm.DB {
	other := p.Database
	other.DSN += more
	pool, _ := apptest.OpenWired(t, other)
	cfg := dbresolver.Config{Sources: []gorm.Dialector{other.DialectorOn(pool)}}
	require.NoError(t, p.DB.Use(dbresolver.Register(cfg, "second")))
	return func(db *gorm.DB) *gorm.DB {
		if db.Plugins["kasket"] == nil {
			return db
		}
		return db.Clauses(dbresolver.Use("second"))
	}
}

const otherPath = "&search_path=public,pg_catalog"

func TestReviewDecodedRowsOfOnePoolAreFreshForAnother(t *testing.T) {
	database := testenv.NewDatabase(t, testenv.Postgres)
	seed(t, database)
	p := joinRedis(t, database, "redis://"+testenv.StartRedis(t).Addr)
	second := p.secondPool(t, otherPath)
	through := func(db *gorm.DB) apptest.Answer { return item(1)(second(db)) }
	other := func(db *gorm.DB) apptest.Answer { return item(5)(second(db)) }
	for _, read := range []apptest.Read{other, item(1)} {
		for hits, deadline := 0, time.Now().Add(40*time.Second); hits < 5; time.Sleep(time.Millisecond) {
			require.True(t, time.Now().Before(deadline), "never a near hit")
			if p.isNear(read) {
				hits++
			}
		}
	}
	require.NoError(t, bump(second(p.DB)))
	time.Sleep(200 * time.Millisecond)
	// Another row gives the second pool a new lease. The first pool is idle, so its log is not read.
	for range 20 {
		other(p.DB)
	}
	p.same(through)
}

func TestReviewAFleetsFindersAreNeverStale(t *testing.T) {
	database, url := testenv.NewDatabase(t, testenv.Postgres), "redis://"+testenv.StartRedis(t).Addr
	seed(t, database)
	fleet := []*process{joinRedis(t, database, url), joinRedis(t, database, url), joinRedis(t, database, url)}
	for _, p := range fleet {
		p.same(lookups...)
	}
	for _, p := range fleet {
		for _, read := range lookups {
			require.Eventually(t, func() bool { return p.isNear(read) }, time.Minute, 5*time.Millisecond)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	var committed, reads atomic.Int64
	var readers sync.WaitGroup
	for _, p := range fleet {
		byKey, err := kasket.NewFinder[Item](p.DB)
		require.NoError(t, err)
		byShelf, err := kasket.NewFinder[Item](p.DB, "shelf")
		require.NoError(t, err)
		readers.Go(func() {
			for ; ctx.Err() == nil; p.Events() {
				least := committed.Load()
				row, err := byKey.First(t.Context(), 1)
				if err != nil || row.Version < least {
					t.Errorf("read %d after %d: %v", row.Version, least, err)
				}
				rows, err := byShelf.Find(t.Context(), []int{1, 2})
				if err != nil || len(rows) != 6 {
					t.Errorf("read %v: %v", rows, err)
				}
				for _, row := range rows {
					if row.ID == 1 && row.Version < least {
						t.Errorf("listed %d after %d", row.Version, least)
					}
				}
				reads.Add(2)
			}
		})
	}
	for version := int64(1); ctx.Err() == nil; version++ {
		db := fleet[version%3].DB.Session(&gorm.Session{SkipDefaultTransaction: version%2 == 0})
		require.NoError(t, db.Model(&Item{ID: 1}).Updates(Item{Version: version, Shelf: version%2 + 1}).Error)
		committed.Store(version)
		time.Sleep(5 * time.Millisecond)
	}
	readers.Wait()
	t.Log(reads.Load(), "reads,", committed.Load(), "writes,", fleet[0].Cache.Stats()["items"].Hits.Count, "hits in one process")
}
