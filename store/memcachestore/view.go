package memcachestore

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/store"
)

// view is what a process believes its servers to be. The routing and the
// store's id both follow from the servers' ids alone, and an operation runs
// only on a connection to the server with the expected id. So two processes
// that report one id reach the same server for a key, even if a view is out
// of date.
type view struct {
	id       string
	servers  []string      // each node's server id; "" if never learned
	shares   []int         // nodes in the order of their server ids
	batchers []readBatcher // one for each node
}

func newView(servers []string) *view {
	v := &view{servers: servers, batchers: make([]readBatcher, len(servers))}
	for n := range servers {
		v.shares = append(v.shares, n)
	}
	slices.SortStableFunc(v.shares, func(a, b int) int { return cmp.Compare(servers[a], servers[b]) })
	// Two spellings of one server are one node.
	v.shares = slices.CompactFunc(v.shares, func(a, b int) bool { return servers[a] != "" && servers[a] == servers[b] })

	ids := make([]string, len(v.shares))
	for i, n := range v.shares {
		ids[i] = servers[n]
	}
	// A change to route, or to the format of fences, needs a new prefix.
	v.id = "memcached1-" + digest(ids)
	return v
}

// route returns the node that holds key.
func (v *view) route(key string) int {
	return v.shares[xxh3.HashString(store.Tag(key))%uint64(len(v.shares))]
}

func digest(words []string) string {
	sum := sha256.Sum256([]byte(strings.Join(words, " ")))
	return hex.EncodeToString(sum[:12])
}
