package gocachestore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// backend is a Backend without its type parameters and its stores' quirks.
type backend interface {
	get(ctx context.Context, key string) (value []byte, found bool, err error)
	set(ctx context.Context, key string, value []byte, expiration time.Duration) error
	delete(ctx context.Context, key string) error
	// kind is gocache's name for the store, or "".
	kind() string
}

var (
	// gocache's NotFound matches any error with this text.
	errNotFound = errors.New("value not found in store")
	errTooLarge = errors.New("the value is too large for the store")
	errDropped  = errors.New("the store dropped a write")
)

// What stores say in place of a typed error.
var (
	saysAbsent   = []string{"Entry not found", "failed to delete key", "memcache: cache miss"}
	saysTooLarge = []string{"too large", "larger than", "bigger than"}
)

func says(err error, phrases []string) bool {
	return err != nil && slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(err.Error(), p) })
}

func absent(err error) bool { return errors.Is(err, errNotFound) || says(err, saysAbsent) }

type adapter[V, O any] struct {
	Backend[V, O]
	withExpiration func(time.Duration) O
	options        []O
}

func (a adapter[V, O]) get(ctx context.Context, key string) (value []byte, found bool, err error) {
	var got V
	err = call(ctx, func() (err error) {
		got, err = a.Get(ctx, key)
		return err
	})
	if absent(err) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, err
	}
	switch got := any(got).(type) {
	case []byte:
		value = got
	case string:
		value = []byte(got)
	}
	if len(value) == 0 {
		return nil, false, refusal("it does not return the bytes it was given; pass the store itself, or a Cache[any]")
	}
	return value, true, nil
}

func (a adapter[V, O]) set(ctx context.Context, key string, value []byte, expiration time.Duration) error {
	typed, ok := any(value).(V)
	if !ok {
		typed, ok = any(string(value)).(V)
	}
	if !ok {
		return refusal("its values must be of type any, []byte or string")
	}
	err := call(ctx, func() error {
		return a.Set(ctx, key, typed, append(slices.Clip(a.options), a.withExpiration(expiration))...)
	})
	switch {
	case err == nil:
		return nil
	case says(err, []string{string(value), fmt.Sprintf("%d", value)}):
		return errDropped // Ristretto's error quotes the value, which holds rows
	case says(err, saysTooLarge):
		return errTooLarge
	default:
		return err
	}
}

func (a adapter[V, O]) delete(ctx context.Context, key string) error {
	if err := call(ctx, func() error { return a.Delete(ctx, key) }); !absent(err) {
		return err
	}
	return nil
}

func (a adapter[V, O]) kind() string {
	inner := reflect.ValueOf(a.Backend)
	// A Cache shows its store through methods whose types cannot be named here.
	for _, name := range []string{"GetCodec", "GetStore"} {
		method := inner.MethodByName(name)
		if method.IsValid() && method.Type().NumIn() == 0 && method.Type().NumOut() == 1 {
			inner = method.Call(nil)[0]
		}
	}
	if typed, ok := inner.Interface().(interface{ GetType() string }); ok {
		return typed.GetType()
	}
	return ""
}

// call stops an abandoned batch, and keeps a panic from ending the program in
// a goroutine where no caller could recover it. Stores panic on types that
// they were not built for.
func call(ctx context.Context, f func() error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer func() {
		if p := recover(); p != nil {
			const advice = "it must not be nil, and must take string keys and []byte values"
			err = refusal(fmt.Sprintf("it panicked with a %T; %s", p, advice))
		}
	}()
	return f()
}
