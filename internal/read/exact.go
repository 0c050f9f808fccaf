package read

import (
	"context"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
)

// readExact answers from the one entry of this text and these arguments.
func (r *run) readExact(ctx context.Context) error {
	if err := r.begin(ctx, r.plan.exactSealing); err != nil {
		return err
	}
	defer r.batch.Release()
	if err := r.askExact(ctx); err != nil {
		return err
	}
	if err := r.consult(ctx); err != nil {
		return err
	}
	result := &r.query.Outcome.Result
	*result = rowset.Result{Rows: result.Rows[:0]}
	return r.merge(result, r.batch.Slots[0].Body)
}

// askExact puts that entry into the batch.
func (r *run) askExact(ctx context.Context) (err error) {
	r.asked, err = r.plan.ask(&r.plan.exact, r.query)
	if err != nil {
		return err
	}
	text := append(make([]byte, 0, 128), r.asked[:]...)
	for tuple := range r.fixed.Count {
		g, longer, ok := r.guardOf(ctx, tuple, text)
		if !ok {
			return reason.Argument
		}
		r.batch.Need(g)
		text = longer
	}
	r.batch.Entry(guard.NewDigest(text))
	return nil
}

func (r *run) loadExact(ctx context.Context) ([]guard.Loaded, error) {
	values, err := rowset.Query(ctx, r.query.Primary, r.query.Statement.Text.SQL, r.query.Args)
	if err != nil && values != nil && values.Count > 0 {
		return nil, reason.Refused // the caller's own query gives it the rows before the error
	}
	if err != nil {
		return nil, err
	}
	r.reader.descriptions.SetIfAbsent(r.plan.columns, values.Described)
	result, err := rowset.Encode(values, r.plan.table.declared.Layout.Columns)
	if err != nil {
		return []guard.Loaded{{Body: string(exotic)}}, nil //nolint:nilerr // The mark tells later reads to bypass.
	}
	q := r.plan.parsed.Select
	hasEveryKey := q.Plain && !q.Counts && len(result.Rows) == r.fixed.Count
	body := r.plan.table.body(ctx, result, r.maxRows()*r.fixed.Count)
	return []guard.Loaded{{Body: body, Members: r.unlessComplete(hasEveryKey)}}, nil
}
