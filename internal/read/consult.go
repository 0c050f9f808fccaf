package read

import (
	"context"
	"errors"
	"slices"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
)

// maxWaits is how often one read may start again, after a commit or after another's query.
const maxWaits = 2

// consult gives every slot of the batch a body, from the store or else from the database.
func (r *run) consult(ctx context.Context) error {
	if found := r.readCopies(ctx); found {
		return nil
	}
	for waits := 0; ; waits++ {
		if err := r.get(ctx); err != nil {
			return err
		}
		if r.values.inUse && !r.query.Refresh && slices.ContainsFunc(r.batch.Slots, r.isRuledOut) {
			return errNeedsExact
		}
		if !slices.ContainsFunc(r.batch.Slots, r.isMissing) {
			break
		}
		if found, err := r.follow(ctx); found || err != nil {
			return err
		}
		missing, hits := r.partition()
		if err := r.prepare(ctx, missing); err != nil {
			return err
		}
		if waits < maxWaits && r.batch.IsFenced(missing) {
			committed := r.batch.AwaitWriter(ctx, missing)
			if committed {
				continue
			}
		}
		err := r.miss(ctx, missing, waits < maxWaits)
		if errors.Is(err, errLanded) {
			continue
		}
		if err != nil {
			return err
		}
		// Unless the hits were still current when the rest was read, a row that moved
		// could show twice, or half of a transaction could show. One query never does that.
		if err := r.checkUnchanged(ctx, hits); err != nil {
			return err
		}
		break
	}
	if r.query.Depend {
		r.noteDependency()
	}
	return nil
}

// get reads the entries with their tokens.
func (r *run) get(ctx context.Context) error {
	storeID, err := r.batch.Get(ctx, r.grant.Epoch)
	if err := r.checkStore(storeID, err); err != nil {
		return err
	}
	if !r.query.Refresh {
		r.batch.CopyHits()
	}
	return nil
}

// prepare takes the tokens of the missing slots, and looks at their fences.
func (r *run) prepare(ctx context.Context, missing []int) error {
	if !r.query.Refresh {
		admitted := r.reader.admission.admit(r.plan.shapeHash, r.asked)
		if !admitted {
			return reason.Novel
		}
	}
	ttl := r.reader.config.Lifetimes.Token(r.query.TTL, r.plan.table.ttl(r.grant))
	storeID, err := r.batch.Prepare(ctx, missing, r.sealing.members, ttl)
	return r.checkStore(storeID, err)
}

// checkStore fails unless the store answered, and is one that writers invalidate.
func (r *run) checkStore(storeID string, err error) error {
	switch {
	case err != nil:
		return storeError{err}
	case !r.reader.database.Serves(r.grant.Owner, storeID):
		return reason.Settling
	}
	return nil
}

func (r *run) isMissing(slot guard.Slot) bool {
	if !slot.Hit || r.query.Refresh {
		return true
	}
	// In a list, a value that cannot be cached is read along with the missing ones.
	return len(r.batch.Slots) > 1 && slot.Body[0] != cacheable
}

func (r *run) isRuledOut(slot guard.Slot) bool { return slot.Hit && r.needsExact(slot.Body) }

func (r *run) partition() (missing, hits []int) {
	for i, slot := range r.batch.Slots {
		if r.isMissing(slot) {
			missing = append(missing, i)
		} else {
			hits = append(hits, i)
		}
	}
	return missing, hits
}

// dependency returns what some slots were read under, or nil if a writer was at work.
func (r *run) dependency(slots []int) *guard.Dependency {
	tokens, ok := r.batch.Tokens(slots)
	if !ok {
		return nil
	}
	claim := &r.sealing.claim
	return &guard.Dependency{Table: claim.Table, Epoch: r.grant.Epoch, Local: claim.Local, Tokens: tokens}
}

// checkUnchanged fails unless slots that were hits still are.
func (r *run) checkUnchanged(ctx context.Context, hits []int) error {
	if len(hits) == 0 {
		return nil
	}
	dependency := r.dependency(hits)
	if dependency == nil {
		return reason.Raced
	}
	unchanged, err := r.reader.checker.Unchanged(ctx, guard.Dependencies{*dependency})
	switch {
	case err != nil:
		return storeError{err}
	case !unchanged:
		return reason.Raced
	}
	return nil
}

// noteDependency tells the caller what the answer depends on, and how long its oldest entry has left.
func (r *run) noteDependency() {
	out := &r.query.Outcome
	// Another process's clock may be ahead, but no entry has more than a whole TTL left.
	out.Expiry = guard.ExpiryIn(r.ttl())
	all := make([]int, len(r.batch.Slots))
	for i, slot := range r.batch.Slots {
		all[i] = i
		out.Expiry = min(out.Expiry, slot.Expiry)
	}
	out.Dependency = nil
	if r.reader.database.MayFill() {
		out.Dependency = r.dependency(all)
	}
}
