package memcachestore

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/kasket-go/kasket/store"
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

func holderOf(hold *store.Op) holder { return holder{Writer: []byte(hold.Value), TTL: hold.TTL} }

const (
	leasePrefix = "kasket:lease:"
	// pruneAbove is how many holders a fence gathers before lapsed ones are looked for.
	pruneAbove = 32
)

var errBadFence = errors.New("a fence's key holds something else")

// finishHolds joins the fences that could not be added, and reports whether there were any.
func (c *conn) finishHolds(holds []*store.Op, adds []*command) (joined bool, err error) {
	for i, op := range holds {
		if adds[i].stored {
			continue
		}
		joined = true
		if err := c.join(op.Key, holderOf(op)); err != nil {
			return false, err
		}
	}
	return joined, nil
}

// join tries until no other writer has come first.
func (c *conn) join(key string, own holder) error {
	for {
		fences, err := c.get(key)
		if err != nil {
			return err
		}
		holders, err := decode(fences[0])
		if err == nil && len(holders) > pruneAbove {
			holders, err = c.live(holders)
		}
		if err != nil {
			return err
		}
		holders = append(holders, own)
		write := add
		if fences[0].found {
			write = compareAndSwap
			if err := c.giveLeases(holders); err != nil {
				return err
			}
		}
		cmd := writeFence(write, fences[0], holders)
		if err := c.exchange(cmd); err != nil || cmd.stored {
			return err
		}
	}
}

// giveLeases gives a lease to the holders that have none. A first holder's age
// is not known, so its TTL starts again, this once.
func (c *conn) giveLeases(holders []holder) error {
	var sets []*command
	for i := range holders {
		if h := &holders[i]; h.Lease == "" {
			h.Lease = rand.Text()
			sets = append(sets, newCommand(set, item{key: leasePrefix + h.Lease}, atLeast(h.TTL)))
		}
	}
	return c.exchange(sets...)
}

// finishReleases takes the writers out of fences that have just been read.
func (c *conn) finishReleases(releases []*store.Op, fences []item) error {
	var swaps []*command
	var changing []*store.Op
	for i, op := range releases {
		holders, err := decode(fences[i])
		if err != nil {
			return err
		}
		others := slices.DeleteFunc(holders, func(h holder) bool { return string(h.Writer) == op.Value })
		if len(others) < len(holders) { // any other write would extend a lone holder
			swaps = append(swaps, writeFence(compareAndSwap, fences[i], others))
			changing = append(changing, op)
		}
	}
	if err := c.exchange(swaps...); err != nil {
		return err
	}
	var overtaken []*store.Op
	for i, op := range changing {
		if !swaps[i].stored {
			overtaken = append(overtaken, op)
		}
	}
	return c.run(overtaken)
}

// finishHelds finds whether fences that have just been read have a holder that has not lapsed.
func (c *conn) finishHelds(helds []*store.Op, fences []item) error {
	for i, op := range helds {
		holders, err := decode(fences[i])
		if err == nil {
			holders, err = c.live(holders)
		}
		if err != nil {
			return err
		}
		op.Found = len(holders) > 0
	}
	return nil
}

func (c *conn) live(holders []holder) ([]holder, error) {
	var keys []string
	for _, h := range holders {
		if h.Lease != "" {
			keys = append(keys, leasePrefix+h.Lease)
		}
	}
	leases, err := c.get(keys...)
	lapsed := map[string]bool{}
	for _, lease := range leases {
		lapsed[lease.key] = !lease.found
	}
	return slices.DeleteFunc(holders, func(h holder) bool { return lapsed[leasePrefix+h.Lease] }), err
}

// writeFence returns the command that gives a fence these holders.
func writeFence(v verb, fence item, holders []holder) *command {
	var longest time.Duration
	for _, h := range holders {
		longest = max(longest, h.TTL)
	}
	expiration := atLeast(longest)
	if len(holders) == 0 {
		expiration = -1 // expired already: a delete that honours CAS
	}
	value, _ := json.Marshal(holders) // their fields always can be
	fence.value = string(value)
	return newCommand(v, fence, expiration)
}

func decode(fence item) (holders []holder, err error) {
	if fence.found && json.Unmarshal([]byte(fence.value), &holders) != nil {
		return nil, errBadFence
	}
	return holders, nil
}
