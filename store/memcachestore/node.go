package memcachestore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/health"
)

// maxConns is for one process and server. memcached allows 1,024 in all by default.
const maxConns = 32

// node is one address, with its connections and its health.
type node struct {
	index  int
	addr   string
	health health.Tracker
	slots  chan struct{} // one for each connection in use

	mu     sync.Mutex
	idle   []*conn
	closed bool
}

func newNode(index int, addr string) *node {
	return &node{index: index, addr: addr, slots: make(chan struct{}, maxConns)}
}

// call is try, unless the node is being skipped.
func (n *node) call(ctx context.Context, use func(*conn) error) error {
	if n.health.Skipped() {
		return fmt.Errorf("memcachestore: %s: %w", n.addr, store.ErrNodeDown)
	}
	return n.try(ctx, use)
}

// try lends a connection to use, and records whether the server answered.
func (n *node) try(ctx context.Context, use func(*conn) error) error {
	err := n.lend(ctx, use)
	if unanswered(err) {
		n.health.Failed()
	} else if !errors.Is(err, context.Canceled) {
		n.health.Answered()
	}
	return describe(n.addr, err)
}

func (n *node) lend(ctx context.Context, use func(*conn) error) error {
	select {
	case n.slots <- struct{}{}:
		defer func() { <-n.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c, err := n.take(ctx)
	if err != nil {
		return err
	}

	// Closing the socket ends the call.
	stop := context.AfterFunc(ctx, c.close)
	err = use(c)
	interrupted := !stop()
	switch {
	case interrupted:
		if err != nil {
			return ctx.Err()
		}
	case err == nil:
		n.put(c)
	default:
		c.close()
		if unanswered(err) {
			n.dropIdle() // or each would fail a call of its own
		}
	}
	return err
}

func (n *node) take(ctx context.Context) (*conn, error) {
	n.mu.Lock()
	if last := len(n.idle) - 1; last >= 0 {
		c := n.idle[last]
		n.idle = n.idle[:last]
		n.mu.Unlock()
		return c, nil
	}
	n.mu.Unlock()
	return dial(ctx, n.addr)
}

func (n *node) put(c *conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		c.close()
		return
	}
	n.idle = append(n.idle, c)
}

func (n *node) dropIdle() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.idle {
		c.close()
	}
	n.idle = nil
}

func (n *node) close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.dropIdle()
}
