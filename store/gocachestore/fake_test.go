package gocachestore_test

import (
	"context"
	"errors"
	"sync"
	"time"
)

// option has the shape of gocache's store.Option.
type option func(*options)

type options struct {
	expiration  time.Duration
	synchronous bool
}

func withExpiration(d time.Duration) option { return func(o *options) { o.expiration = d } }
func withSynchronousSet() option            { return func(o *options) { o.synchronous = true } }

// notFound matches by text, as gocache's does.
type notFound struct{}

func (notFound) Error() string       { return "value not found in store" }
func (e notFound) Is(err error) bool { return err.Error() == e.Error() }

// fake is a gocache store that ignores expirations and contexts.
type fake[V any] struct {
	mu     sync.Mutex
	values map[any]V
	quirks[V]
}

type quirks[V any] struct {
	kind string
	// miss, if set, is also the error for deleting an absent key.
	miss error
	// before runs ahead of every call, and may block or fail it.
	before func() error
	// admit decides whether a Set takes effect, and what it returns.
	admit       func(V, options) (bool, error)
	keepDeleted bool
}

func newFake[V any](q quirks[V]) *fake[V] { return &fake[V]{values: map[any]V{}, quirks: q} }

func (f *fake[V]) GetType() string { return f.kind }

func (f *fake[V]) locked(call func() error) error {
	if f.before != nil {
		if err := f.before(); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return call()
}

func (f *fake[V]) Get(_ context.Context, key any) (value V, err error) {
	err = f.locked(func() error {
		var ok bool
		switch value, ok = f.values[key]; {
		case ok:
			return nil
		case f.miss != nil:
			return f.miss
		default:
			return notFound{}
		}
	})
	return value, err
}

func (f *fake[V]) Set(_ context.Context, key any, value V, opts ...option) error {
	var o options
	for _, apply := range opts {
		apply(&o)
	}
	if o.expiration < time.Second || o.expiration > 30*24*time.Hour || o.expiration%time.Second != 0 {
		return errors.New("memcached would misread this expiration")
	}
	return f.locked(func() error {
		if f.admit != nil {
			if ok, err := f.admit(value, o); !ok {
				return err
			}
		}
		f.values[key] = value
		return nil
	})
}

func (f *fake[V]) Delete(_ context.Context, key any) error {
	return f.locked(func() error {
		if _, ok := f.values[key]; !ok {
			return f.miss
		}
		if !f.keepDeleted {
			delete(f.values, key)
		}
		return nil
	})
}

func (f *fake[V]) clear() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.values)
}

// cache wraps a store as gocache's Cache[T] does, returning the zero value
// when the store's has another type.
type cache[T any] struct{ store *fake[any] }

type codec struct{ store *fake[any] }

func (c codec) GetStore() interface{ GetType() string } { return c.store }

func (c cache[T]) GetCodec() codec { return codec(c) }
func (c cache[T]) GetType() string { return "cache" }

func (c cache[T]) Get(ctx context.Context, key any) (T, error) {
	value, err := c.store.Get(ctx, key)
	if bytes, ok := value.([]byte); ok {
		value = string(bytes) // as from Redis
	}
	typed, _ := value.(T)
	return typed, err
}

func (c cache[T]) Set(ctx context.Context, key any, value T, opts ...option) error {
	return c.store.Set(ctx, key, value, opts...)
}

func (c cache[T]) Delete(ctx context.Context, key any) error { return c.store.Delete(ctx, key) }
