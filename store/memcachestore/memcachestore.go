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
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/fanout"
)

var (
	errClosed  = errors.New("memcachestore: closed")
	errChanged = errors.New("the server was restarted or replaced")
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

// Open returns a store on the servers at addrs, in any order. Each is a
// host:port or the absolute path of a Unix socket. The servers need not be up.
func Open(addrs ...string) (*Store, error) {
	if len(addrs) == 0 {
		return nil, errors.New("memcachestore: no address")
	}
	for i, addr := range addrs {
		if !validAddress(addr) {
			// Not quoted, in case it is a URL with a password.
			return nil, fmt.Errorf("memcachestore: address %d is neither host:port nor the absolute path of a socket", i+1)
		}
	}
	addrs = slices.Compact(slices.Sorted(slices.Values(addrs)))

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

func validAddress(addr string) bool {
	if strings.HasPrefix(addr, "/") {
		return true
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil || strings.ContainsAny(host, "@/, ") {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0
}

// Do implements [store.Store]. A batch of reads takes one round trip to each
// server that it touches.
func (s *Store) Do(ctx context.Context, ops []store.Op) (string, error) {
	if err := s.awaitSurvey(ctx); err != nil {
		return "", err
	}
	if len(ops) == 0 {
		return s.currentID(ctx)
	}
	v, send := s.view.Load(), s.send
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

// part is the operations of a batch that share a connection.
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
		switch {
		case len(share) == 0:
		case !slices.ContainsFunc(share, writes):
			parts = append(parts, part{s.nodes[n], share})
		default:
			for _, ops := range fanout.Split(share) {
				parts = append(parts, part{s.nodes[n], ops})
			}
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
