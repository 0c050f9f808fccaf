package read

import (
	"context"
	"slices"

	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
)

// isLocal reports whether a table is to be kept in each process's memory.
func (c *Config) isLocal(policy *declare.Policy) bool { return c.Local || policy.Local }

// ClientOf returns the store of a table's entries. A local table's stay in a shared one that can keep copies fresh.
func (c *Config) ClientOf(policy *declare.Policy) *guard.Client {
	return c.Stores.Of(c.isLocal(policy) && !c.Stores.HasLogs())
}

// readCopies reports whether copies have given every slot a body. If not, it has the batch make them.
func (r *run) readCopies(ctx context.Context) (found bool) {
	q, terms := r.query, r.grant.Near
	if !terms.Allow(q.Began) {
		return false
	}
	// A dependency is made of tokens, which only the store has.
	if !q.Refresh && !q.Depend {
		storeID, ok := r.batch.GetCopies(ctx, terms, r.grant.Epoch, q.Began)
		if ok && r.reader.database.Serves(r.grant.Owner, storeID) && !slices.ContainsFunc(r.batch.Slots, r.isMissing) {
			return true
		}
	}
	terms.Follow(ctx, q.Began)
	r.batch.MakeCopies(terms, r.ttl())
	return false
}

// endCopies lets every process see what a caller has had refreshed. Loading a table leaves them to expire.
func (r *run) endCopies(ctx context.Context) error {
	if !r.query.Refresh || r.query.FillOnly || r.grant.Near.Log == nil {
		return nil
	}
	return r.batch.EndCopies(ctx, r.grant.Near)
}
