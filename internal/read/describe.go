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

// selectList is the same for plans that share entries.
func (p *plan) selectList() guard.Digest {
	texts := []string{p.sql}
	if p.lookup != nil {
		texts = p.parsed.Select.Head.Parts
	}
	return guard.NewDigest(fmt.Appendf(nil, "%s %q", p.table.salt, texts))
}

// answerDescribed is answer for a caller that can see the columns' types. If
// other processes have filled all the entries, it reads the database once.
func (r *run) answerDescribed(ctx context.Context) error {
	if err := r.answer(ctx); err != nil {
		return err
	}
	described, known := r.reader.descriptions.GetIfPresent(r.plan.columns)
	if !known {
		r.query.Refresh = true
		if err := r.answer(ctx); err != nil {
			return err
		}
		described, _ = r.reader.descriptions.GetIfPresent(r.plan.columns)
	}
	r.query.Outcome.Result.Described = described
	return nil
}
