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

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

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
)

// Open is [New] with the options of a URL:
//
//	redis://user:password@host:6379/0
//	rediss://host:6379                                  TLS
//	unix:///run/redis.sock?db=0
//	redis://node1:6379?addr=node2:6379                  Cluster
//	redis://host1:26379?addr=host2:26379&master_set=m   Sentinel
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
	if err := validate(option); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return &Store{topology: startTopology(option)}, nil
}

// Do implements [store.Store]. It waits for a connection that is being made,
// and fails at once on a server that is known to be down. In a Cluster, errors
// that concern only some nodes or slots wrap [store.ErrNodeDown].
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

// Close closes the connections, which fails the calls in progress and all later
// ones. Closing again does nothing.
func (s *Store) Close() error {
	s.topology.close()
	return nil
}
