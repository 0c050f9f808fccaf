package read

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/guard"
)

// errLanded means that a flight which this read just missed has filled its entries.
var errLanded = errors.New("the entries have just been filled")

// miss gives prepared slots their bodies from the database. With mayRetry it may return errLanded instead.
func (r *run) miss(ctx context.Context, slots []int, mayRetry bool) error {
	r.query.Outcome.Cold = !slices.ContainsFunc(slots, func(i int) bool { return r.batch.Slots[i].Found })
	expiry := guard.ExpiryIn(r.ttl())
	var fillErr error
	loadAndFill := func() ([]guard.Loaded, error) {
		r.source = Miss
		loaded, err := r.load(ctx, slots)
		if err == nil {
			fillErr = r.fill(ctx, slots, loaded, expiry)
		}
		return loaded, err
	}
	loaded, err := r.share(ctx, slots, mayRetry, loadAndFill)
	if err != nil {
		return err
	}
	for n, i := range slots {
		r.batch.Slots[i].Body = loaded[n].Body
		r.batch.Slots[i].Expiry = expiry
	}
	return fillErr
}

// share calls load, unless a reader with the same tokens is running the same query.
func (r *run) share(ctx context.Context, slots []int, mayRetry bool, load Load[guard.Loaded]) ([]guard.Loaded, error) {
	// Only the reader that loads takes the tokens of the members, which a dependency needs.
	if r.query.Refresh || r.query.Depend || r.batch.IsFenced(slots) {
		return load()
	}
	r.source = Shared
	flights := &r.reader.flights
	identity := r.batch.Identity(slots)
	return flights.Do(ctx, identity, func() ([]guard.Loaded, error) {
		if mayRetry && flights.LandedSince(identity, r.query.Began) {
			return nil, errLanded
		}
		return load()
	})
}

// fill stores what was loaded. It returns the store's error only if the caller must see it.
func (r *run) fill(ctx context.Context, slots []int, loaded []guard.Loaded, expiry guard.Expiry) error {
	if !r.reader.database.MayFill() {
		return nil
	}
	began := clock.Now()
	kept := make([]int, 0, len(slots))
	entries := make([]guard.Loaded, 0, len(slots))
	for n, l := range loaded {
		if l.Body[0] != cutShort {
			kept = append(kept, slots[n])
			entries = append(entries, guard.Loaded{Body: stored(l.Body), Members: l.Members})
		}
	}
	config, longest := r.reader.config, r.ttl()
	jittered := func() time.Duration { return config.Lifetimes.Jitter(longest) }
	err := r.batch.Fill(ctx, kept, entries, expiry, jittered)
	if err == nil {
		err = r.endCopies(ctx)
	}
	if err != nil {
		return config.StoreFailed(ctx, r.plan.table.rowName, began, err)
	}
	filled := &r.query.Outcome.Filled
	for n, entry := range entries {
		if entry.Body[0] == cacheable && r.batch.Slots[kept[n]].Fillable {
			filled.Entries++
			filled.Bytes += len(entry.Body)
		}
	}
	filled.Took += clock.Since(began)
	return nil
}

func (r *run) ttl() time.Duration {
	return r.reader.config.Lifetimes.Entry(r.query.TTL, r.plan.table.ttl(r.grant))
}

// ttl returns the table's own TTL, or zero for the configured one.
func (t *table) ttl(grant *Grant) time.Duration { return cmp.Or(t.declared.Policy.TTL, grant.TTL) }
