package read

import (
	"cmp"
	"context"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/guard"
)

// miss gives prepared slots their bodies from the database.
func (r *run) miss(ctx context.Context, slots []int) error {
	expiry := guard.ExpiryIn(r.ttl())
	var fillErr error
	loadAndFill := func() ([]string, error) {
		r.source = Miss
		bodies, err := r.load(ctx, slots)
		if err == nil {
			fillErr = r.fill(ctx, slots, bodies, expiry)
		}
		return bodies, err
	}
	bodies, err := r.share(ctx, slots, loadAndFill)
	if err != nil {
		return err
	}
	for n, i := range slots {
		r.batch.Slots[i].Body = bodies[n]
		r.batch.Slots[i].Expiry = expiry
	}
	return fillErr
}

// share calls load, unless a reader with the same tokens is running the same query.
func (r *run) share(ctx context.Context, slots []int, load func() ([]string, error)) ([]string, error) {
	if r.query.Refresh || r.isFenced(slots) {
		return load()
	}
	r.source = Shared
	flights := &r.reader.flights
	identity := r.batch.Identity(slots)
	return flights.Do(ctx, identity, func() ([]string, error) {
		// The flight that this read just missed has filled the entries.
		if flights.LandedSince(identity, r.query.Began) {
			if bodies, ok := r.batch.Reread(ctx, slots); ok {
				return bodies, nil
			}
		}
		return load()
	})
}

// fill stores the bodies. It returns the store's error only if the caller must see it.
func (r *run) fill(ctx context.Context, slots []int, bodies []string, expiry guard.Expiry) error {
	if !r.reader.database.MayFill() {
		return nil
	}
	began := clock.Now()
	filled := r.query.Outcome.Filled
	kept := make([]int, 0, len(slots))
	entries := make([]string, 0, len(slots))
	for n, body := range bodies {
		if body[0] == cutShort {
			continue
		}
		kept = append(kept, slots[n])
		entries = append(entries, stored(body))
		if body[0] == cacheable && r.batch.Slots[slots[n]].Fillable {
			filled.Entries++
			filled.Bytes += len(body)
		}
	}
	config, longest := r.reader.config, r.ttl()
	jittered := func() time.Duration { return config.Lifetimes.Jitter(longest) }
	if err := r.batch.Fill(ctx, kept, entries, expiry, jittered); err != nil {
		return config.StoreFailed(ctx, r.plan.table.rowName, began, err)
	}
	filled.Took += clock.Since(began)
	r.query.Outcome.Filled = filled
	return nil
}

func (r *run) ttl() time.Duration {
	return r.reader.config.Lifetimes.Entry(r.query.TTL, r.tableTTL())
}

func (r *run) tableTTL() time.Duration { return cmp.Or(r.plan.table.declared.Policy.TTL, r.grant.TTL) }
