package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/kasket-go/kasket/store"
)

const (
	failuresToSkip = 3
	probeInterval  = time.Second
	// A batch is sent in parts that a store can answer within one deadline.
	readsPerCall, writesPerCall = 4096, 256
)

// ErrSkipped is returned while a failing store is being left alone.
var ErrSkipped = errors.New("skipped after repeated failures")

var errReplaced = errors.New("another server answered in mid-operation")

// Client calls a store with a deadline, and skips it while it keeps failing.
type Client struct {
	Store store.Store
	// OnSkip, if set, is told of each failure that makes the client skip the store.
	OnSkip func(cause error)

	// Traits are the store's.
	Traits store.Traits

	timeout time.Duration
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}] // nil for the in-process store
	lastID  atomic.Pointer[string]
	commits commits
	hints   *hints // nil for the in-process store
}

// NewClient returns a Client of s.
func NewClient(s store.Store, timeout time.Duration) *Client {
	c := &Client{Store: s, Traits: store.TraitsOf(s), timeout: timeout}
	c.lastID.Store(new(""))
	if !c.Traits.InProcess {
		c.hints = newHints()
		c.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
			Timeout:      probeInterval,
			ReadyToTrip:  func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= failuresToSkip },
			IsExcluded:   func(err error) bool { return errors.Is(err, context.Canceled) },
			IsSuccessful: func(err error) bool { return err == nil || errors.Is(err, store.ErrNodeDown) },
		})
	}
	return c
}

// InProcess reports whether the store is this process's memory.
func (c *Client) InProcess() bool { return c.breaker == nil }

// IsSkipping reports whether the store is being left alone.
func (c *Client) IsSkipping() bool {
	return c.breaker != nil && c.breaker.State() == gobreaker.StateOpen
}

// LastID returns the ID of the store that answered last, or "".
func (c *Client) LastID() string { return *c.lastID.Load() }

// Do runs ops, and returns the ID of the store that answered all of them.
func (c *Client) Do(ctx context.Context, ops []store.Op) (id string, err error) {
	size := readsPerCall
	writes := func(op store.Op) bool { return op.Kind != store.Get }
	if len(ops) > writesPerCall && slices.ContainsFunc(ops, writes) {
		size = writesPerCall
	}
	for first := true; first || len(ops) > 0; first = false {
		part := ops[:min(size, len(ops))]
		answered, err := c.call(ctx, part)
		if err == nil && !first && answered != id {
			err = errReplaced
		}
		if err != nil {
			return "", fmt.Errorf("kasket: store: %w", err)
		}
		id, ops = answered, ops[len(part):]
	}
	if id != c.LastID() {
		c.lastID.Store(new(id))
	}
	return id, nil
}

func (c *Client) call(ctx context.Context, ops []store.Op) (id string, err error) {
	if c.InProcess() {
		return c.Store.Do(ctx, ops)
	}
	done, err := c.breaker.Allow()
	if err != nil {
		return "", ErrSkipped
	}
	defer func() {
		if ctx.Err() != nil {
			done(context.Canceled) // the caller gave up, which says nothing of the store
		} else {
			done(err)
		}
		if err != nil && c.OnSkip != nil && (errors.Is(err, store.ErrNodeDown) || c.IsSkipping()) {
			c.OnSkip(err)
		}
	}()
	timeout := c.timeout
	if deadline, ok := ctx.Deadline(); ok {
		// Half of the caller's time is kept for the database.
		timeout = min(timeout, max(time.Until(deadline)/2, timeout/10))
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.Store.Do(limited, ops)
}
