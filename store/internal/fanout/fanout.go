// Package fanout runs a batch concurrently, for stores whose clients cannot
// pipeline and so pay a round trip for each operation.
package fanout

import (
	"cmp"
	"sync"

	"github.com/kasket-go/kasket/store"
)

const (
	maxGroups = 8
	// opsPerGroup gives each guard of a write a group of its own.
	opsPerGroup = 2
)

// Split deals ops into a few groups. Those that share a tag stay together and in order.
func Split(ops []*store.Op) [][]*store.Op {
	limit := min(len(ops)/opsPerGroup, maxGroups)
	if limit <= 1 {
		return [][]*store.Op{ops}
	}
	groups := make([][]*store.Op, limit)
	groupOf := map[string]int{}
	for _, op := range ops {
		tag := store.Tag(op.Key)
		i, ok := groupOf[tag]
		if !ok {
			i = len(groupOf) % limit
			groupOf[tag] = i
		}
		groups[i] = append(groups[i], op)
	}
	return groups[:min(limit, len(groupOf))]
}

// Each calls run for all items at once, waits for them, and returns the first error.
func Each[T any](items []T, run func(T) error) error {
	if len(items) == 1 {
		return run(items[0])
	}
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = run(item) })
	}
	wg.Wait()
	return cmp.Or(errs...)
}
