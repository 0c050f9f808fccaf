package memcachestore

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/kasket-go/kasket/store"
)

// maxTTL is the longest expiry that memcached does not take for a date.
const maxTTL = 30 * 24 * time.Hour

func writes(op *store.Op) bool { return op.Kind != store.Get && op.Kind != store.Held }

func (c *conn) run(ops []*store.Op) error {
	for len(ops) > 0 {
		var err error
		n := leadingReads(ops)
		if n > 0 {
			err = c.read(ops[:n])
		} else {
			n = 1
			err = c.write(ops[0])
		}
		if err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

// leadingReads counts the operations that can share one request.
func leadingReads(ops []*store.Op) int {
	if n := slices.IndexFunc(ops, writes); n >= 0 {
		ops = ops[:n]
	}
	if !slices.ContainsFunc(ops, func(op *store.Op) bool { return op.Kind == store.Held }) {
		return len(ops)
	}
	// GetMulti keeps one answer for a repeated key, which could move the read
	// of a token to after the check of its fence.
	seen := make(map[string]bool, len(ops))
	for n, op := range ops {
		if seen[op.Key] {
			return n
		}
		seen[op.Key] = true
	}
	return len(ops)
}

// read relies on memcached looking up the keys of a request in order.
func (c *conn) read(ops []*store.Op) error {
	keys := make([]string, len(ops))
	for i, op := range ops {
		keys[i] = op.Key
	}
	items, err := c.client.GetMulti(keys)
	if err != nil {
		return err
	}
	for _, op := range ops {
		item := items[op.Key]
		switch {
		case op.Kind == store.Held:
			op.Found, err = c.held(item)
			if err != nil {
				return err
			}
		case item == nil:
			op.Value, op.Found = "", false
		default:
			op.Value, op.Found = string(item.Value), true
		}
	}
	return nil
}

func (c *conn) write(op *store.Op) error {
	switch op.Kind {
	case store.Set:
		return c.set(op)
	case store.GetOrSet:
		return c.getOrSet(op)
	case store.Delete:
		return c.delete(op.Key)
	case store.Hold:
		return c.hold(op.Key, op.Value, op.TTL)
	case store.Release:
		return c.release(op.Key, op.Value)
	default:
		return fmt.Errorf("unknown operation %d", op.Kind)
	}
}

func (c *conn) set(op *store.Op) error {
	if op.TTL < time.Second {
		return c.delete(op.Key) // an expiry of 0 would mean never
	}
	err := c.client.Set(&memcache.Item{Key: op.Key, Value: []byte(op.Value), Expiration: atMost(op.TTL)})
	if tooLarge(err) {
		return nil
	}
	return err
}

func (c *conn) getOrSet(op *store.Op) error {
	item := &memcache.Item{Key: op.Key, Value: []byte(op.Value), Expiration: max(atMost(op.TTL), 1)}
	err := c.client.Add(item)
	if errors.Is(err, memcache.ErrNotStored) {
		item, err = c.client.GetAndTouch(op.Key, item.Expiration)
	}
	switch {
	case err == nil:
		op.Value = string(item.Value)
	case errors.Is(err, memcache.ErrCacheMiss), tooLarge(err):
		op.Value = ""
	default:
		return err
	}
	return nil
}

func (c *conn) delete(key string) error {
	if err := c.client.Delete(key); !errors.Is(err, memcache.ErrCacheMiss) {
		return err
	}
	return nil
}

// tooLarge leaves the limit to the server, where -I sets it. The server skips
// such a value, so the connection stays usable.
func tooLarge(err error) bool {
	return err != nil && strings.Contains(err.Error(), "object too large")
}

func atMost(ttl time.Duration) int32 { return int32(min(ttl, maxTTL) / time.Second) }

// atLeast allows for memcached's clock, which holds whole seconds and is set
// once a second, and so can lag by nearly two.
func atLeast(ttl time.Duration) int32 {
	const lag = 2 * time.Second
	if ttl > maxTTL-lag {
		return 0 // never
	}
	return int32((ttl + lag + time.Second - 1) / time.Second)
}
