package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	// tokenMargin lets a token outlive the entries that depend on it.
	tokenMargin = time.Minute
	// maxWaits is how many commits one read may wait for.
	maxWaits = 2
)

// A fetcher reads the bodies of the given slots from the database.
type fetcher func(ctx context.Context, slots []int) ([]string, error)

// rerun is an error that may not be what the user's own query would give:
// that of another text, or one that came after some rows.
type rerun struct{ error }

// consult gives every slot a body, from the store or else from fetch. If it
// returns false the outcome is final.
func (r *run) consult(ctx context.Context, b *guard.Batch, asked guard.Digest, fetch fetcher) bool {
	if id, err := b.Get(ctx, r.row.Epoch); !r.served(ctx, id, err) {
		return false
	}
	if r.Verify {
		return r.verify(ctx, b, fetch)
	}
	// In a list, a value that cannot be cached is read along with the missing ones.
	isMissing := func(slot guard.Slot) bool {
		return !slot.Hit || r.Refresh || len(b.Slots) > 1 && slot.Body[0] != cacheable && slot.Body[0] != unsplittable
	}
	if slices.ContainsFunc(b.Slots, isMissing) {
		var missing, hits []int
		for i, slot := range b.Slots {
			if isMissing(slot) {
				missing = append(missing, i)
			} else {
				hits = append(hits, i)
			}
		}
		if !r.Refresh && !r.novelty.admit(r.plan.shapeHash, asked) {
			return !r.bypass(reason.Novel)
		}
		if id, err := b.Prepare(ctx, missing, max(r.TTL, r.plan.Table.Policy.TTL)+tokenMargin); !r.served(ctx, id, err) {
			return false
		}
		if r.waits < maxWaits && isFenced(b, missing) && b.AwaitWriter(ctx, missing) {
			r.waits++
			return r.consult(ctx, b, asked, fetch)
		}
		if !r.miss(ctx, b, missing, fetch) || len(hits) > 0 && !r.consistent(ctx, b, hits) {
			return false
		}
	}
	if r.Depend {
		r.Dependency = nil
		if tokens, ok := b.Tokens(); ok {
			t := r.plan.Table
			r.Dependency = &Dependency{t.RowName, r.row.Epoch, t.Policy.Local, tokens}
		}
	}
	return true
}

// served reports whether the store answered, and is one that writers invalidate.
func (r *run) served(ctx context.Context, storeID string, err error) bool {
	if err != nil {
		r.storeFailed(ctx, err)
		return false
	}
	return r.Serves(r.row, storeID) || !r.bypass(reason.Settling)
}

func isFenced(b *guard.Batch, slots []int) bool {
	return slices.ContainsFunc(slots, func(i int) bool { return !b.Slots[i].Fillable })
}

// miss reads prepared slots from the database.
func (r *run) miss(ctx context.Context, b *guard.Batch, slots []int, fetch fetcher) bool {
	r.Verdict = Miss
	load := func() ([]string, error) {
		bodies, err := fetch(ctx, slots)
		if err == nil {
			r.fill(ctx, b, slots, bodies)
		}
		return bodies, err
	}
	var bodies []string
	var err error
	if isFenced(b, slots) || r.Refresh {
		bodies, err = load()
	} else {
		r.Verdict = Shared
		identity := b.Identity(slots)
		bodies, err = r.flights.Do(ctx, identity, func() ([]string, error) {
			// The flight that this read just missed has filled the entries.
			if r.flights.LandedSince(identity, r.Began) {
				if bodies, ok := b.Reread(ctx, slots); ok {
					return bodies, nil
				}
			}
			r.Verdict = Miss
			return load()
		})
	}
	if errors.As(err, new(rerun)) {
		return !r.bypass(reason.Refused) // the user's own query gets the user's own error
	}
	if r.Err = cmp.Or(err, r.Err); r.Err != nil {
		return false
	}
	for n, i := range slots {
		b.Slots[i].Body = bodies[n]
	}
	return true
}

func (r *run) fill(ctx context.Context, b *guard.Batch, slots []int, bodies []string) {
	if r.Diverged() {
		return // the query may have run on the connection that has just changed
	}
	began, entries, ttl := clock.Now(), make([]string, len(bodies)), cmp.Or(r.TTL, r.plan.Table.Policy.TTL)
	filled, size := 0, 0
	for n, body := range bodies {
		if entries[n] = stored(body); body[0] == cacheable && b.Slots[slots[n]].Fillable {
			filled, size = filled+1, size+len(body)
		}
	}
	if err := b.Fill(ctx, slots, entries, func() time.Duration { return Jitter(ttl) }); err != nil {
		r.Err = r.StoreFailed(ctx, r.plan.Table.RowName, began, err)
		return
	}
	r.Filled, r.FilledBytes, r.FillTook = r.Filled+filled, r.FilledBytes+size, r.FillTook+clock.Now().Sub(began)
}

// consistent reports whether the hits of a partly warm list were still current
// when the rest was read. Otherwise a row that moved could show twice, or half
// of a transaction could show, which one query never does.
func (r *run) consistent(ctx context.Context, b *guard.Batch, hits []int) bool {
	ok, err := b.StillHits(ctx, hits)
	if err != nil {
		r.storeFailed(ctx, err)
		return false
	}
	return ok && r.Control.View().Row(r.plan.Table.RowName).Epoch == r.row.Epoch || !r.bypass(reason.Raced)
}

// verify compares the hits with the database. A difference counts only if the
// entry is still a hit afterwards, since a writer deletes tokens before it commits.
func (r *run) verify(ctx context.Context, b *guard.Batch, fetch fetcher) bool {
	var hits, wrong []int
	for i, slot := range b.Slots {
		if slot.Hit && slot.Body[0] == cacheable {
			hits = append(hits, i)
		}
	}
	if len(hits) == 0 {
		return false
	}
	bodies, err := fetch(ctx, hits)
	r.Compared = err == nil
	for n, body := range bodies {
		if !slices.Equal(sortedRows(body), sortedRows(b.Slots[hits[n]].Body)) {
			wrong = append(wrong, hits[n])
		}
	}
	stillServed := func() bool {
		wrong = slices.DeleteFunc(wrong, func(i int) bool { return !r.consistent(ctx, b, []int{i}) })
		return len(wrong) > 0
	}
	// A writer that revokes may do so just after its commit.
	if err != nil || !stillServed() || !tasks.Sleep(ctx, control.ViewTTL/4) {
		return false
	}
	err = r.With(ctx, nil, func(conn gorm.ConnPool) error { return r.Control.Poll(ctx, conn, clock.Now()) })
	if err == nil && stillServed() {
		r.Verdict = Mismatch
	}
	return false
}

func sortedRows(body string) []string {
	var result rowset.Result
	result.Merge(body[1:])
	rows := make([]string, len(result.Rows))
	for i, row := range result.Rows {
		rows[i] = row.Data
	}
	slices.Sort(rows)
	return rows
}
