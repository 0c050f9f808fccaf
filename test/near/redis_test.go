package near

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/apptest"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestCopiesAreFreshOnEveryKindOfRedis(t *testing.T) {
	single := func(t *testing.T) string { return "redis://" + testenv.StartRedis(t).Addr }
	for _, c := range []struct {
		name, database string
		start          func(*testing.T) string
	}{
		{"single", testenv.Postgres, single},
		{"Sentinel", testenv.SQLite, func(t *testing.T) string { return testenv.StartSentinel(t).URL }},
		{"Cluster", testenv.MySQL, func(t *testing.T) string { return testenv.StartCluster(t).URL }},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			database, url := testenv.NewDatabase(t, c.database), c.start(t)
			seed(t, database)
			reader := joinRedis(t, database, url)
			reader.awaitCopies()
			writer := joinRedis(t, database, url)
			for range 10 {
				reader.awaitCopies()
				require.NoError(t, bump(writer.DB))
				reader.same(everyRead...)
			}
			require.Regexp(t, "^near ", reader.owner())
		})
	}
}

func joinRedis(t *testing.T, database testenv.Database, url string) *process {
	s, err := redisstore.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return open(t, database, s, kasket.Config{Local: true, Timeout: 10 * time.Second}, &Item{})
}

// awaitCopies checks every read until it is a near hit, which on a busy machine may take a while.
func (p *process) awaitCopies() {
	for _, read := range everyRead {
		p.await(read)
	}
}

func (p *process) await(read apptest.Read) {
	for deadline := time.Now().Add(time.Minute); !p.isNear(read); time.Sleep(time.Millisecond) {
		require.True(p.T, time.Now().Before(deadline), "the read is never a near hit")
	}
}

func TestAFleetsFindersAreNeverStale(t *testing.T) {
	t.Parallel()
	database, url := testenv.NewDatabase(t, testenv.Postgres), "redis://"+testenv.StartRedis(t).Addr
	seed(t, database)
	fleet := []*process{joinRedis(t, database, url), joinRedis(t, database, url), joinRedis(t, database, url)}
	for _, p := range fleet {
		p.same(lookups...)
	}
	for _, p := range fleet {
		for _, read := range lookups {
			p.await(read)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var committed atomic.Int64
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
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
			}
		})
	}
	for version := int64(1); version <= 60; version++ {
		db := fleet[version%3].DB.Session(&gorm.Session{SkipDefaultTransaction: version%2 == 0})
		require.NoError(t, db.Model(&Item{ID: 1}).Updates(Item{Version: version, Shelf: version%2 + 1}).Error)
		committed.Store(version)
		time.Sleep(5 * time.Millisecond)
	}
	require.NotZero(t, fleet[0].Cache.Stats()["items"].Hits.Count)
}
