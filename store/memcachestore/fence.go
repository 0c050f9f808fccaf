package memcachestore

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// A fence is a list of holders, changed with CAS. Only the server's expiry
// ends a hold, so no clocks are compared. The first holder lasts as long as
// the fence's key. Once a second joins, every change renews that key, so each
// holder gets a lease: a key of its own that nobody renews.
type holder struct {
	Writer []byte        `json:"w"`
	TTL    time.Duration `json:"t"`
	Lease  string        `json:"l,omitempty"`
}

const (
	leasePrefix = "kasket:lease:"
	// pruneAbove is how many holders a fence gathers before lapsed ones are looked for.
	pruneAbove = 32
)

var errBadFence = errors.New("a fence's key holds something else")

func (c *conn) hold(key, writer string, ttl time.Duration) error {
	own := holder{Writer: []byte(writer), TTL: ttl}
	for {
		fence := &memcache.Item{Key: key}
		if err := encode(fence, []holder{own}); err != nil {
			return err
		}
		if err := c.client.Add(fence); !errors.Is(err, memcache.ErrNotStored) {
			return err
		}
		if err := c.lease(&own); err != nil {
			return err
		}
		if err := c.join(key, own); !errors.Is(err, memcache.ErrCacheMiss) {
			return err
		}
	}
}

func (c *conn) join(key string, own holder) error {
	return c.update(key, func(holders []holder) (_ []holder, err error) {
		if len(holders) > pruneAbove {
			holders, err = c.live(holders)
			if err != nil {
				return nil, err
			}
		}
		for i := range holders {
			if err := c.lease(&holders[i]); err != nil {
				return nil, err
			}
		}
		return append(holders, own), nil
	})
}

func (c *conn) release(key, writer string) error {
	errAbsent := memcache.ErrCacheMiss
	err := c.update(key, func(holders []holder) ([]holder, error) {
		others := slices.DeleteFunc(holders, func(h holder) bool { return string(h.Writer) == writer })
		if len(others) == len(holders) {
			return nil, errAbsent // a write would extend a lone holder
		}
		return others, nil
	})
	if errors.Is(err, errAbsent) {
		return nil
	}
	return err
}

// held reports whether fence, which may be nil, has a holder that has not lapsed.
func (c *conn) held(fence *memcache.Item) (bool, error) {
	if fence == nil {
		return false, nil
	}
	holders, err := decode(fence)
	if err != nil {
		return false, err
	}
	holders, err = c.live(holders)
	return len(holders) > 0, err
}

// update changes an existing fence, trying again when another writer came first.
func (c *conn) update(key string, change func([]holder) ([]holder, error)) error {
	for {
		fence, err := c.client.Get(key)
		if err != nil {
			return err
		}
		holders, err := decode(fence)
		if err != nil {
			return err
		}
		holders, err = change(holders)
		if err != nil {
			return err
		}
		if err := encode(fence, holders); err != nil {
			return err
		}
		if err := c.client.CompareAndSwap(fence); !errors.Is(err, memcache.ErrCASConflict) {
			return err
		}
	}
}

// lease gives h a lease if it has none. A first holder's age is not known, so
// its TTL starts again, this once.
func (c *conn) lease(h *holder) error {
	if h.Lease != "" {
		return nil
	}
	h.Lease = rand.Text()
	return c.client.Set(&memcache.Item{Key: leasePrefix + h.Lease, Expiration: atLeast(h.TTL)})
}

func (c *conn) live(holders []holder) ([]holder, error) {
	var keys []string
	for _, h := range holders {
		if h.Lease != "" {
			keys = append(keys, leasePrefix+h.Lease)
		}
	}
	leases, err := c.client.GetMulti(keys) // sends nothing for no keys
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(holders, func(h holder) bool {
		return h.Lease != "" && leases[leasePrefix+h.Lease] == nil
	}), nil
}

func encode(fence *memcache.Item, holders []holder) (err error) {
	var longest time.Duration
	for _, h := range holders {
		longest = max(longest, h.TTL)
	}
	fence.Expiration = atLeast(longest)
	if len(holders) == 0 {
		fence.Expiration = -1 // expired already: a delete that honours CAS
	}
	fence.Value, err = json.Marshal(holders)
	return err
}

func decode(fence *memcache.Item) ([]holder, error) {
	var holders []holder
	if err := json.Unmarshal(fence.Value, &holders); err != nil {
		return nil, errBadFence
	}
	return holders, nil
}
