package faulttest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/gocachestore"
)

// gocache has the shape of eko/gocache's memcache store. Its only option is the expiration.
type gocache struct{ client *memcache.Client }

func openGocache(t testing.TB, addr string) store.Store {
	client := memcache.New(addr)
	client.MaxIdleConns, client.Timeout = 16, 5*time.Second
	t.Cleanup(func() { _ = client.Close() })
	return gocachestore.New(gocache{client}, func(expiration time.Duration) time.Duration { return expiration })
}

func (g gocache) Get(_ context.Context, key any) (any, error) {
	item, err := g.client.Get(key.(string))
	if err != nil {
		return nil, err
	}
	return item.Value, nil
}

func (g gocache) Set(_ context.Context, key, value any, expiration ...time.Duration) error {
	bytes, ok := value.([]byte)
	if !ok {
		return errors.New("not bytes")
	}
	item := &memcache.Item{Key: key.(string), Value: bytes}
	for _, d := range expiration {
		item.Expiration = int32(d.Seconds())
	}
	return g.client.Set(item)
}

func (g gocache) Delete(_ context.Context, key any) error { return g.client.Delete(key.(string)) }
