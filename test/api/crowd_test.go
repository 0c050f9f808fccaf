package api_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

const crowdedPool = 4

// crowd has 200 goroutines each run a transaction on db.Connection, in a fleet and on a small pool.
func crowd(t *testing.T, d database) *app {
	const goroutines = 200
	shared := apptest.NewStore(t)
	reader := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{})).Use(kasket.Config{Store: shared})
	hitsSoon(reader, post(1))
	a := apptest.Open(t, d, nil)
	a.Pool.SetMaxOpenConns(crowdedPool)
	a.Use(kasket.Config{Store: shared.Another()})
	var limitChanged atomic.Bool
	a.Wire.Before(func(context.Context, string) error {
		if a.Pool.Stats().MaxOpenConnections != crowdedPool {
			limitChanged.Store(true)
		}
		return nil
	})
	// The claim is not for the writer's store, so writes must reach the control table.
	elsewhere := apptest.Open(t, d, nil).Use(kasket.Config{})
	elsewhere.Same(post(1))

	a.DB = within(t, 40*time.Second, a.DB) // or writers that queue for a spare connection would take minutes
	failures := make(chan error, goroutines)
	var workers sync.WaitGroup
	for i := range goroutines {
		workers.Go(func() {
			err := unseenTransactions["on db.Connection"](a, nil, func(tx *gorm.DB) error {
				return tx.Model(&m.Post{ID: int64(1 + i%6)}).Update("views", gorm.Expr("views + 1")).Error
			})
			if err != nil {
				failures <- err
			}
		})
	}
	workers.Wait()
	if failed := len(failures); failed > 0 {
		t.Errorf("%d writes failed, the first with: %v", failed, <-failures)
	}
	require.False(t, limitChanged.Load(), "the pool's limit changed")
	require.Zero(t, a.Pool.Stats().MaxIdleClosed, "the pool's limit of idle connections changed")
	reader.Same(post(1))
	elsewhere.Same(post(1))
	return a
}

func TestNoWriteFailsForWantOfAConnection(t *testing.T) {
	on(t, func(t *testing.T, d database) { crowd(t, d) }, testenv.Postgres, testenv.MySQL)
}

func TestNoPreparedStatementIsLeftBehindPgbouncer(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		const connections = 2 * crowdedPool
		a := crowd(t, testenv.StartPgbouncer(t, d, connections))
		require.NoError(t, a.Cache.Close())
		// Open transactions take every connection that pgbouncer has.
		for range connections {
			tx := a.Must(a.Plain.Begin())
			defer tx.Rollback()
			var left []string
			a.Must(tx.Raw("SELECT statement FROM pg_prepared_statements").Scan(&left))
			require.Empty(t, left)
		}
	}, testenv.Postgres)
}
