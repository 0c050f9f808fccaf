package faulttest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// It is not parallel, so that all new goroutines are its own.
func TestNoGoroutineOutlivesClose(t *testing.T) {
	database := testenv.NewDatabase(t, testenv.SQLite)
	redis := testenv.StartRedis(t)
	memcached := testenv.StartMemcached(t)
	seed(t, database)
	for _, address := range []string{"", redisURL(redis), "memcached://" + memcached.Addr} {
		p := &process{App: apptest.Open(t, database, nil)}
		before := goleak.IgnoreCurrent()
		opened := openStore(t, address)
		p.Use(kasket.Config{Store: opened, VerifyRate: 1, WriteThrough: true}, byShelf().WholeTable())
		await(t, "the item is cached", func() bool { return p.hits(item(1)) })
		p.bump(1)
		require.NoError(t, p.Cache.Dirty(p.DB.Model(&Item{}), func() error { return bump(p.Plain, 1) }))
		p.Same(item(1))
		require.NoError(t, p.Cache.Close())
		if opened != nil {
			require.NoError(t, opened.Close())
		}
		goleak.VerifyNone(t, before)
	}
}
