package follow_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestAnOutsideWriteEndsTheCopiesOfAnotherProcess(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		redis, err := redisstore.Open(testenv.StartRedis(t).Addr)
		require.NoError(t, err)
		t.Cleanup(func() { _ = redis.Close() })
		cfg := kasket.Config{Store: redis, Local: true, Timeout: patience, Follow: sourceOf(d)}
		leader := openBlog(t, d)
		leader.Use(cfg)
		reads := []read{post(1), slug("p1"), blog(1)}
		leader.cache(reads...)

		var gets atomic.Int64
		counted := &apptest.Store{Store: redis}
		counted.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
			if apptest.Has(ops, store.Get) {
				gets.Add(1)
			}
			return next(ctx, ops)
		})
		reader := open(t, d)
		reader.Use(kasket.Config{Store: counted, Local: true, Timeout: patience})
		for range 3 {
			reader.await("the reader has copies", func() bool {
				before := gets.Load()
				reader.cache(reads...)
				return gets.Load() == before
			})
			reader.sees("UPDATE posts SET views = views + 1 WHERE id = 1", reads...)
		}
	}, testenv.Postgres, testenv.MariaDB)
}
