package memcachestore

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/store/internal/fanout"
)

const (
	idKey        = "kasket:server"
	rosterPrefix = "kasket:roster:"

	probeInterval = time.Second
	probeTimeout  = 500 * time.Millisecond
)

// watch probes every node until ctx ends. That finds a skipped node alive
// again at no caller's expense, keeps the ids from being evicted, and brings
// all processes to one view, whichever nodes their own keys are on.
func (s *Store) watch(ctx context.Context) {
	s.survey(ctx)
	close(s.surveyed)
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.survey(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) survey(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Each node counts its own failures.
	_ = fanout.Each(s.nodes, func(n *node) error {
		return n.try(ctx, func(c *conn) error {
			if err := s.identify(n, c); err != nil {
				return err
			}
			return s.shareRoster(c)
		})
	})
}

// currentID asks the nodes who they are. One answer is enough.
func (s *Store) currentID(ctx context.Context) (string, error) {
	var answered atomic.Bool
	err := fanout.Each(s.nodes, func(n *node) error {
		err := n.call(ctx, func(c *conn) error { return s.identify(n, c) })
		if err == nil {
			answered.Store(true)
		}
		return err
	})
	if !answered.Load() {
		return "", err
	}
	return s.view.Load().id, nil
}

// verify checks that c reaches the server that v expects. A connection cannot
// change servers, so it is asked only if it is new or they disagree.
func (s *Store) verify(n *node, c *conn, v *view) error {
	want := v.servers[n.index]
	if c.server == "" || c.server != want {
		if err := s.identify(n, c); err != nil {
			return err
		}
	}
	if c.server != want {
		return errChanged
	}
	return nil
}

// identify reads the server's id, giving it one if it has none. It refuses a
// server without CAS, on which no fence could be changed.
func (s *Store) identify(n *node, c *conn) error {
	offer := newCommand(add, item{key: idKey, value: rand.Text()}, 0)
	read := newCommand(gets, item{key: idKey}, 0)
	err := c.exchange(read)
	if err == nil && !read.items[0].found {
		err = c.exchange(offer, read)
	}
	switch id := read.items[0]; {
	case err != nil:
		return err
	case !id.found:
		return errChanged
	case id.casID == 0:
		return errNoCAS
	}
	c.server = read.items[0].value
	s.learn(func(servers []string) { servers[n.index] = c.server })
	return nil
}

// shareRoster keeps the ids of all servers on each of them, so that a process
// that starts while one is down has the same view as those already running.
// It is only a hint: a wrong one gives another view, and so another id.
func (s *Store) shareRoster(c *conn) error {
	if len(s.nodes) == 1 {
		return nil
	}
	stored, err := c.get(s.rosterKey)
	if err != nil {
		return err
	}
	roster := strings.Fields(stored[0].value)
	if len(roster) == len(s.nodes) {
		s.learn(func(servers []string) {
			for i, id := range servers {
				if id == "" {
					servers[i] = roster[i]
				}
			}
		})
	}
	servers := s.view.Load().servers
	if slices.Contains(servers, "") || slices.Equal(servers, roster) {
		return nil
	}
	return c.exchange(newCommand(set, item{key: s.rosterKey, value: strings.Join(servers, " ")}, 0))
}

func (s *Store) learn(change func(servers []string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.view.Load().servers
	servers := slices.Clone(known)
	change(servers)
	if !slices.Equal(servers, known) {
		s.view.Store(newView(servers))
	}
}
