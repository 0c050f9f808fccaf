package memcachestore

import (
	"fmt"
	"slices"
	"time"

	"github.com/kasket-go/kasket/store"
)

// maxTTL is the longest expiry that memcached does not take for a date.
const maxTTL = 30 * 24 * time.Hour

// run runs ops in order. They share a round trip as far as mayFollow lets them.
func (c *conn) run(ops []*store.Op) error {
	for len(ops) > 0 {
		var (
			commands []*command
			steps    []step
		)
		for len(ops) > 0 && mayFollow(steps, ops[0].Kind) {
			s, err := stepOf(ops)
			if err != nil {
				return err
			}
			commands = append(commands, s.commands...)
			steps = append(steps, s)
			ops = ops[len(s.ops):]
		}
		if err := c.exchange(commands...); err != nil {
			return err
		}
		if err := c.finish(steps); err != nil {
			return err
		}
	}
	return nil
}

// step is some operations of one kind, and the commands that begin them.
type step struct {
	kind     store.Kind
	ops      []*store.Op
	commands []*command
}

// mayFollow reports whether an operation may be sent before some steps are finished.
// Deletes may follow Holds, because they can be sent again if a fence was not yet up.
func mayFollow(steps []step, next store.Kind) bool {
	return !slices.ContainsFunc(steps, func(s step) bool {
		return s.kind == store.Release || s.kind == store.Hold && next != store.Delete
	})
}

// stepOf returns the step of the first operations.
func stepOf(ops []*store.Op) (step, error) {
	s := step{kind: ops[0].Kind, ops: ops}
	if n := slices.IndexFunc(ops, func(op *store.Op) bool { return op.Kind != s.kind }); n >= 0 {
		s.ops = ops[:n]
	}
	if s.kind == store.Get || s.kind == store.Held || s.kind == store.Release {
		read := &command{verb: gets, items: make([]item, len(s.ops))}
		for i, op := range s.ops {
			read.items[i].key = op.Key
		}
		s.commands = []*command{read}
		return s, nil
	}
	for _, op := range s.ops {
		key, value := item{key: op.Key}, item{key: op.Key, value: op.Value}
		switch {
		case s.kind == store.Delete, s.kind == store.Set && op.TTL < time.Second: // an expiry of 0 would mean never
			s.commands = append(s.commands, newCommand(remove, key, 0))
		case s.kind == store.Set:
			s.commands = append(s.commands, newCommand(set, value, atMost(op.TTL)))
		case s.kind == store.GetOrSet:
			expiration := max(atMost(op.TTL), 1)
			s.commands = append(s.commands,
				newCommand(add, value, expiration), newCommand(getAndTouch, key, expiration))
		case s.kind == store.Hold:
			s.commands = append(s.commands, writeFence(add, key, []holder{holderOf(op)}))
		default:
			return s, fmt.Errorf("unknown operation %d", s.kind)
		}
	}
	return s, nil
}

// finish takes the replies to some steps, and does what they leave to do.
func (c *conn) finish(steps []step) (err error) {
	wasLate := false
	for _, s := range steps {
		switch s.kind {
		case store.Get:
			for i, it := range s.commands[0].items {
				s.ops[i].Value, s.ops[i].Found = it.value, it.found
			}
		case store.GetOrSet:
			for i, op := range s.ops {
				op.Value = s.commands[2*i+1].items[0].value
			}
		case store.Held:
			err = c.finishHelds(s.ops, s.commands[0].items)
		case store.Release:
			err = c.finishReleases(s.ops, s.commands[0].items)
		case store.Hold:
			wasLate, err = c.finishHolds(s.ops, s.commands)
		case store.Delete:
			if wasLate {
				err = c.exchange(s.commands...)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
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
