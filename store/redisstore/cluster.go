package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/fanout"
)

// part is one master's share of a batch.
type part struct {
	master *master
	ops    []store.Op
}

// place is where the op with an index goes.
type place struct {
	master, index int
	slot          int64
}

// doCluster sends each master its part, all at once. A lost master does not
// keep the others from running theirs.
func (v *view) doCluster(ctx context.Context, ops []store.Op) error {
	places, err := v.place(ops)
	if err != nil {
		return err
	}
	sorted := make([]store.Op, len(ops))
	var parts []part
	start := 0
	for i, p := range places {
		sorted[i] = ops[p.index]
		if i+1 == len(places) || places[i+1].master != p.master {
			parts = append(parts, part{master: &v.masters[p.master], ops: sorted[start : i+1]})
			start = i + 1
		}
	}
	if len(parts) == 0 { // an empty batch asks one master that is up
		up := slices.IndexFunc(v.masters, func(m master) bool { return m.down() == nil })
		parts = []part{{master: &v.masters[max(up, 0)]}}
	}
	if err := v.runParts(ctx, parts); err != nil {
		return err
	}
	for i, p := range places {
		ops[p.index] = sorted[i]
	}
	return nil
}

// place orders ops by master and slot, keeping the order within a slot.
func (v *view) place(ops []store.Op) ([]place, error) {
	places := make([]place, len(ops))
	for i := range ops {
		slot := slotOf(ops[i].Key)
		r, _ := slices.BinarySearchFunc(v.ranges, slot, func(r slotRange, slot int64) int {
			return cmp.Compare(r.last, slot)
		})
		if r == len(v.ranges) || slot < v.ranges[r].first {
			return nil, fmt.Errorf("slot %d has no master: %w", slot, store.ErrNodeDown)
		}
		places[i] = place{master: v.owners[r], index: i, slot: slot}
	}
	slices.SortFunc(places, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.master, b.master), cmp.Compare(a.slot, b.slot), cmp.Compare(a.index, b.index))
	})
	return places, nil
}

func (v *view) runParts(ctx context.Context, parts []part) error {
	// Before anything is sent, because errOutdated starts the batch over.
	for _, p := range parts {
		if err := v.awaitLink(ctx, p.master); err != nil {
			return err
		}
	}
	if len(parts) == 1 { // spares a hit the closure's allocation
		return v.run(ctx, parts[0].master, parts[0].ops)
	}
	return fanout.Each(parts, func(p part) error { return v.run(ctx, p.master, p.ops) })
}

func slotOf(key string) int64 {
	cmd := rueidis.Completed{}.SetSlot(key)
	return int64(cmd.Slot())
}
