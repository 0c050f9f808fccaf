// Package lane runs a batch concurrently, for stores whose clients cannot
// pipeline and so pay a round trip for each operation.
package lane

import (
	"cmp"
	"sync"

	"github.com/kasket-go/kasket/store"
)

const (
	maxLanes = 8
	// opsPerLane gives each guard of a write a lane of its own.
	opsPerLane = 2
)

// Split deals ops into a few lanes. Those that share a tag stay together and in order.
func Split(ops []*store.Op) [][]*store.Op {
	limit := min(len(ops)/opsPerLane, maxLanes)
	if limit <= 1 {
		return [][]*store.Op{ops}
	}
	lanes := make([][]*store.Op, limit)
	laneOf := map[string]int{}
	for _, op := range ops {
		tag := store.Tag(op.Key)
		i, ok := laneOf[tag]
		if !ok {
			i = len(laneOf) % limit
			laneOf[tag] = i
		}
		lanes[i] = append(lanes[i], op)
	}
	return lanes[:min(limit, len(laneOf))]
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
