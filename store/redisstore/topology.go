package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/rueidis"
)

var errClosed = errors.New("store is closed")

// topology follows the masters in the background, and publishes a new view
// whenever it learns something. It owns all of the store's goroutines.
type topology struct {
	option rueidis.ClientOption
	view   atomic.Pointer[view]
	pacer  *pacer

	stop    context.CancelFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	layout layout
	nodes  map[string]*node
	states map[*node]state
}

func startTopology(option rueidis.ClientOption) *topology {
	ctx, stop := context.WithCancel(context.Background())
	t := &topology{option: option, pacer: newPacer(), stop: stop, states: map[*node]state{}}
	t.view.Store(&view{outdated: make(chan struct{})})
	t.workers.Go(func() { t.follow(ctx) })
	return t
}

// await returns the current view, once it has an ID.
func (t *topology) await(ctx context.Context) (*view, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for {
		v := t.view.Load()
		if v.id != "" || v.err != nil {
			return v, v.err
		}
		select {
		case <-v.outdated:
		case <-ctx.Done():
			return nil, fmt.Errorf("connecting: %w", ctx.Err())
		}
	}
}

func (t *topology) close() {
	t.stop()
	t.workers.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.publish(&view{err: errClosed})
}

// follow keeps the layout up to date. While nobody tells it, the last one stands.
func (t *topology) follow(ctx context.Context) {
	locator := newLocator(t.option)
	defer locator.drop()
	for ctx.Err() == nil {
		found, err := locator.locate(ctx)
		if err != nil {
			t.setLost(err)
			t.pacer.backOff(ctx)
			continue
		}
		t.setLayout(ctx, found)
		if found.deployment == single {
			return
		}
		t.pacer.rest(ctx, nil)
		if slices.ContainsFunc(t.view.Load().masters, func(m master) bool { return m.err != nil }) {
			locator.drop() // another server may know of a failover
		}
	}
}

func (t *topology) setLost(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.nodes) == 0 {
		t.publish(&view{err: err})
	}
}

func (t *topology) setLayout(ctx context.Context, found layout) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.Equal(found.ranges, t.layout.ranges) {
		return
	}
	old := t.nodes
	t.layout = found
	t.nodes = map[string]*node{}
	for _, r := range found.ranges {
		if old[r.addr] != nil {
			t.nodes[r.addr] = old[r.addr]
			delete(old, r.addr)
		} else if t.nodes[r.addr] == nil {
			t.nodes[r.addr] = t.startNode(ctx, r.addr)
		}
	}
	t.publish(t.buildView())
	for _, n := range old {
		n.stop()
		delete(t.states, n)
	}
}

func (t *topology) startNode(ctx context.Context, addr string) *node {
	ctx, stop := context.WithCancel(ctx)
	n := &node{addr: addr, deployment: t.layout.deployment, option: &t.option, pacer: newPacer(), stop: stop}
	t.workers.Go(func() {
		n.watch(ctx, func(s state) {
			t.mu.Lock()
			defer t.mu.Unlock()
			if ctx.Err() == nil {
				t.states[n] = s
				t.publish(t.buildView())
				t.pacer.hurry() // whatever broke the last link may have moved the master
			}
		})
	})
	return n
}

// buildView needs mu.
func (t *topology) buildView() *view {
	v := &view{layout: t.layout, relocate: t.pacer.hurry}
	for _, r := range t.layout.ranges {
		n := t.nodes[r.addr]
		i := slices.IndexFunc(v.masters, func(m master) bool { return m.node == n })
		if i < 0 {
			i = len(v.masters)
			v.masters = append(v.masters, master{node: n, state: t.states[n]})
		}
		v.owners = append(v.owners, i)
	}
	v.id = v.computeID(t.option.SelectDB)
	return v
}

// publish needs mu.
func (t *topology) publish(v *view) {
	v.outdated = make(chan struct{})
	previous := t.view.Swap(v)
	close(previous.outdated)
}
