// Package redisstore keeps kasket's data in Redis 6.2 or later, or in a
// compatible server such as Valkey: one server, Sentinel or Cluster.
//
// rueidis speaks the protocol and pipelines concurrent calls. It is not left to
// route, reconnect or follow redirections, because it would not tell who
// answered, and the store's ID must name exactly that server.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

// checkTimeout is how long a server that hangs can delay db.Use.
const checkTimeout = 400 * time.Millisecond

// Store is a [store.Store] on Redis. It talks only to masters.
//
// Its ID changes when a master restarts, is replaced or starts a new
// replication history, and in a Cluster also when a slot moves or a master is
// lost or regained. Every process follows within about a second.
type Store struct {
	topology *topology
}

var (
	_ store.Store     = (*Store)(nil)
	_ store.Inspector = (*Store)(nil)
	_ store.Checker   = (*Store)(nil)
	_ store.Describer = (*Store)(nil)
)

// Open is [New] with the options of a URL:
//
//	redis://user:password@host:6379/0
//	rediss://host:6379                                  TLS
//	unix:///run/redis.sock?db=0
//	redis://node1:6379?addr=node2:6379                  Cluster
//	redis://host1:26379?addr=host2:26379&master_set=m   Sentinel
//
// The scheme and the port may be left out, and several hosts may be listed with
// commas. Surrounding space is ignored.
//
// Besides the parameters of [rueidis.ParseURL] it takes sentinel_username and
// sentinel_password. With rediss, the sentinels are reached over TLS too.
func Open(url string) (*Store, error) {
	option, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return New(option)
}

// New returns a store that connects in the background, so it succeeds while the
// server is down. It fails only on bad options. The store must be closed.
//
// It honours the options for addresses, credentials, TLS, dialing, the database,
// the client's name, the protocol, buffers and flushing. Those for retries,
// replicas, client-side caching, pools and topology refreshes are ignored. A
// server that takes longer than Dialer.Timeout (default 2 s) to connect or to
// identify itself counts as down until it answers again.
func New(option rueidis.ClientOption) (*Store, error) {
	option, err := checkOptions(option)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return &Store{topology: startTopology(option)}, nil
}

// Do implements [store.Store]. It waits for a connection that is being made,
// and fails at once on a server that is known to be down. In a Cluster, errors
// that concern only some nodes or slots wrap [store.ErrNodeDown]. Errors that
// last until someone changes the server or the URL wrap [store.ErrUnsuitable].
func (s *Store) Do(ctx context.Context, ops []store.Op) (string, error) {
	for {
		v, err := s.topology.await(ctx)
		if err == nil {
			err = v.do(ctx, ops)
		}
		if err == nil {
			return v.id, nil
		}
		if !errors.Is(err, errOutdated) {
			return "", fmt.Errorf("redisstore: %w", err)
		}
	}
}

// Check implements [store.Checker]. It refuses a server that gives no run_id,
// which no setting can mend. A wrong password, a missing right or a replica may
// be put right while the application runs, so only Do reports those.
func (s *Store) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	v, err := s.topology.await(ctx)
	if err != nil {
		return nil // nothing is known against the server
	}
	for _, m := range v.masters {
		if errors.Is(m.err, errNoRunID) {
			return fmt.Errorf("redisstore: %s: %w", m.addr, m.err)
		}
	}
	return nil
}

// Traits implements [store.Describer].
func (*Store) Traits() store.Traits { return store.Traits{Swaps: true, Logs: true} }

// Close closes the connections, which fails the calls in progress and all later
// ones. Closing again does nothing.
func (s *Store) Close() error {
	s.topology.close()
	return nil
}
