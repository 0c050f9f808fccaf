package read

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/maypok86/otter/v2"

	"github.com/kasket-go/kasket/internal/guard"
)

// descriptions holds what the driver told of the columns of each select list, such
// as the names of their types. Few callers can see that, and it would make every
// entry larger. So each process learns it from its own misses.
type descriptions = otter.Cache[guard.Digest, []*sql.ColumnType]

func newDescriptions() *descriptions {
	const columnsRemembered = 100_000
	return otter.Must(&otter.Options[guard.Digest, []*sql.ColumnType]{
		MaximumWeight: columnsRemembered,
		Weigher:       func(_ guard.Digest, columns []*sql.ColumnType) uint32 { return uint32(len(columns) + 1) },
		Executor:      inline,
	})
}

// description returns the key under which the driver's description of a query's own columns is kept.
func (p *plan) description() guard.Digest {
	return guard.NewDigest(fmt.Appendf(nil, "%s %q", p.table.salt, p.sql))
}

// answerDescribed is answer for a caller that can see the columns' types. If
// other processes have filled all the entries, it reads the database once.
func (r *run) answerDescribed(ctx context.Context) error {
	if r.triesLookup() && r.plan.lookup.evaluation.counts {
		// The members do not tell how the driver describes a count.
		r.query.Exact = r.described() == nil
	}
	if err := r.answer(ctx); err != nil {
		return err
	}
	described := r.described()
	if described == nil {
		r.query.Refresh = true
		if err := r.answer(ctx); err != nil {
			return err
		}
		described = r.described()
	}
	r.query.Outcome.Result.Described = described
	return nil
}

// described returns the description of the result's columns, or nil if this process has not seen it.
func (r *run) described() []*sql.ColumnType {
	if !r.triesLookup() || r.plan.lookup.evaluation.counts {
		own, _ := r.reader.descriptions.GetIfPresent(r.plan.columns)
		return own
	}
	all, _ := r.reader.descriptions.GetIfPresent(r.plan.table.members.description)
	positions := r.plan.lookup.evaluation.positions
	if positions == nil {
		return all
	}
	selected := make([]*sql.ColumnType, len(positions))
	for i, at := range positions {
		if at >= len(all) {
			return nil
		}
		selected[i] = all[at]
	}
	return selected
}
