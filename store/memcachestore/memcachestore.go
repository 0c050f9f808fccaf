// Package memcachestore keeps kasket's cache in one or many memcached servers,
// version 1.5.3 or later.
//
// Each server has a fixed share of the keys. While one is down its share fails
// at once with [store.ErrNodeDown], and is never moved to the others.
//
// Servers are told apart by a random id that each keeps, not by address. One
// that restarts or is flushed gets a new id, which makes this a new store with
// an empty cache. Give the servers' own addresses: a proxy that spreads or
// replicates keys hides which server answered.
package memcachestore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/fanout"
)

// Store is a [store.Store] and a [store.Inspector] on memcached.
type Store struct {
	nodes     []*node // in address order
	rosterKey string

	mu   sync.Mutex // held to replace view
	view atomic.Pointer[view]

	surveyed chan struct{} // closed once every node was tried
	closed   <-chan struct{}
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

var (
	_ store.Store     = (*Store)(nil)
	_ store.Inspector = (*Store)(nil)
	_ store.Describer = (*Store)(nil)
)

// Open returns a store on the servers at addrs, in any order. Each is a
// host:port, the absolute path of a Unix socket, or a list of those with commas.
// The port defaults to 11211. Surrounding space and a memcached:// prefix are
// ignored. The servers need not be up.
func Open(addrs ...string) (*Store, error) {
	addrs, err := parseAddresses(addrs)
	if err != nil {
		return nil, fmt.Errorf("memcachestore: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{
		rosterKey: rosterPrefix + digest(addrs),
		surveyed:  make(chan struct{}),
		closed:    ctx.Done(),
		stop:      stop,
	}
	for i, addr := range addrs {
		s.nodes = append(s.nodes, newNode(i, addr))
	}
	s.view.Store(newView(make([]string, len(addrs))))
	s.watchers.Go(func() { s.watch(ctx) })
	return s, nil
}

// Traits implements [store.Describer].
func (*Store) Traits() store.Traits { return store.Traits{InProcess: false} }

// Do implements [store.Store]. A batch takes one round trip to each server that it
// touches, or two if it releases fences, and more where writers meet. Errors
// that last until someone changes a server wrap [store.ErrUnsuitable].
func (s *Store) Do(ctx context.Context, ops []store.Op) (string, error) {
	if err := s.awaitSurvey(ctx); err != nil {
		return "", err
	}
	if len(ops) == 0 {
		return s.currentID(ctx)
	}
	v := s.view.Load()
	send := s.send
	if mayJoin(ops) {
		send = s.sendTogether
	}
	if err := send(ctx, v, ops); err != nil {
		return "", err
	}
	return v.id, nil
}

func (s *Store) send(ctx context.Context, v *view, ops []store.Op) error {
	return fanout.Each(s.plan(v, ops), func(p part) error {
		return p.node.call(ctx, func(c *conn) error {
			if err := s.verify(p.node, c, v); err != nil {
				return err
			}
			return c.run(p.ops)
		})
	})
}

func (s *Store) awaitSurvey(ctx context.Context) error {
	select {
	case <-s.closed:
		return errClosed
	default:
	}
	select {
	case <-s.surveyed:
		return ctx.Err()
	case <-ctx.Done():
		return fmt.Errorf("memcachestore: %w: connecting: %w", store.ErrNodeDown, ctx.Err())
	}
}

// part is the operations of a batch that go to one node.
type part struct {
	node *node
	ops  []*store.Op
}

func (s *Store) plan(v *view, ops []store.Op) []part {
	shares := make([][]*store.Op, len(s.nodes))
	for i := range ops {
		n := v.route(ops[i].Key)
		shares[n] = append(shares[n], &ops[i])
	}
	var parts []part
	for n, share := range shares {
		if len(share) > 0 {
			parts = append(parts, part{s.nodes[n], share})
		}
	}
	return parts
}

// Close implements [store.Store]. It may be called again.
func (s *Store) Close() error {
	s.stop()
	s.watchers.Wait()
	for _, n := range s.nodes {
		n.close()
	}
	return nil
}
