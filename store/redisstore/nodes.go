package redisstore

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

// Nodes implements [store.Inspector]. It describes the masters, or gives the
// configured addresses with an error while it knows of none.
func (s *Store) Nodes(ctx context.Context) []store.Node {
	v, err := s.topology.await(ctx)
	if err != nil {
		return []store.Node{{Address: strings.Join(s.topology.option.InitAddress, ","), Err: err}}
	}
	nodes := make([]store.Node, len(v.masters))
	var wg sync.WaitGroup
	for i := range v.masters {
		wg.Go(func() { nodes[i] = v.masters[i].describe(ctx) })
	}
	wg.Wait()
	return nodes
}

func (m *master) describe(ctx context.Context) store.Node {
	text, err := m.info(ctx)
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(text.field(name), 10, 64) // zero if not told
		return n
	}
	return store.Node{
		Address:     m.addr,
		Version:     cmp.Or(text.field("valkey_version"), text.field("redis_version")),
		Err:         err,
		Bytes:       number("used_memory"),
		MaxBytes:    number("maxmemory"),
		Evictions:   number("evicted_keys"),
		Expirations: number("expired_keys"),
	}
}

func (m *master) info(ctx context.Context) (info, error) {
	if err := m.down(); err != nil {
		return "", err
	}
	replies, err := m.link.sendShared(ctx, []rueidis.Completed{m.link.shared.client.B().Info().Build()})
	if err != nil {
		return "", err
	}
	text, err := replies[0].ToString()
	return info(text), err
}
