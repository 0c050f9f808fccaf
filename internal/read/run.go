package read

import (
	"context"
	"errors"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
)

// run is one read in progress. Its steps end it by returning an error: a
// *reason.Reason to bypass, a storeError, or the database's own.
type run struct {
	reader *Reader
	query  *Query
	plan   *plan
	// fixed is the plan's, with the elements of this query's arrays.
	fixed *catalog.Fixed

	// sealing is that of the batch, and grant is for its claim.
	sealing *sealing
	grant   *Grant
	// batch holds the entries that are being read, and asked is their question without the index's values.
	batch *guard.Batch
	asked guard.Digest
	// values is set while the batch is a lookup's.
	values lookupValues

	// source is Hit, Miss or Shared: where the entries came from.
	source State
	// unstored is why the result's rows are not in the store, if they are not.
	unstored *reason.Reason
}

// storeError is the failure of a call of the store.
type storeError struct{ cause error }

func (e storeError) Error() string { return e.cause.Error() }

// errNeedsExact means that a lookup's entries cannot answer this read after all.
var errNeedsExact = errors.New("the read needs an exact entry")

// Read sets the Outcome of a query, whose Statement must have no Never.
func (r *Reader) Read(ctx context.Context, q *Query) {
	p := r.planOf(ctx, q.Statement.bare, q.Catalog)
	if p.table != nil {
		q.plan = p
	}
	if p.bypass != nil {
		q.Decline(p.bypass)
		return
	}
	if q.Depend && p.parsed.Select.UsesNow {
		q.Decline(reason.Volatile) // no token changes when the time does
		return
	}
	run := run{reader: r, query: q, plan: p, source: Hit}
	if q.Describe {
		run.conclude(ctx, run.answerDescribed(ctx))
	} else {
		run.conclude(ctx, run.answer(ctx))
	}
}

func (r *run) answer(ctx context.Context) error {
	if err := r.readArguments(); err != nil {
		return err
	}
	if r.triesLookup() {
		if err := r.readLookup(ctx); !errors.Is(err, errNeedsExact) {
			return err
		}
		r.query.Exact = true
	}
	if r.plan.parsed.Select.UsesNow {
		return reason.Undecided
	}
	return r.readExact(ctx)
}

func (r *run) triesLookup() bool { return r.plan.lookup != nil && !r.query.Exact }

// begin starts on an empty batch, which the caller must release, if the control table allows that sealing.
func (r *run) begin(ctx context.Context, s *sealing) error {
	err := r.admit(ctx, s)
	if err == nil {
		r.newBatch()
	}
	return err
}

// admit fails unless the control table allows a sealing.
func (r *run) admit(ctx context.Context, s *sealing) error {
	grant, why, err := r.reader.database.Admit(ctx, &s.claim, r.query.Began)
	switch {
	case err != nil:
		return storeError{err}
	case why != nil:
		return why
	}
	r.sealing = s
	r.grant = grant
	r.unstored = nil
	return nil
}

func (r *run) newBatch() {
	r.batch = guard.NewBatch(r.plan.table.client, r.plan.table.space, r.grant.Guards)
	r.values = lookupValues{}
}

// readArguments finds the values that the query fixes, unless an argument rules caching out.
func (r *run) readArguments() error {
	if len(r.query.Args) != r.plan.parsed.Params {
		return reason.Unrecognised
	}
	for _, param := range r.plan.timeParams {
		if saysNow(r.query.Args[param]) {
			return reason.Volatile
		}
	}
	r.fixed = &r.plan.fixed
	if !r.fixed.HasArrays() {
		return nil
	}
	opened, ok := r.fixed.WithArrays(r.query.Args, MaxValues)
	switch {
	case opened.Count > MaxValues:
		return reason.LongList
	case !ok:
		return reason.Argument
	}
	r.fixed = &opened
	return nil
}

// conclude turns what ended the run into the query's outcome.
func (r *run) conclude(ctx context.Context, ending error) {
	q, out := r.query, &r.query.Outcome
	switch ending := ending.(type) { //nolint:errorlint // The steps never wrap these.
	case nil:
		out.State = r.source
		if r.unstored != nil {
			out.State = Uncached
			out.Reason = r.unstored
			out.Dependency = nil
		}
	case *reason.Reason:
		q.Decline(ending)
	case storeError:
		q.Decline(reason.Unavailable)
		out.Err = r.reader.config.StoreFailed(ctx, r.plan.table.rowName, q.Began, ending.cause)
		if out.Err != nil {
			out.State = StoreDown
		}
	default:
		out.State = Failed
		out.Err = ending
		out.Dependency = nil
	}
}

// load reads the bodies of some slots from the database.
func (r *run) load(ctx context.Context, slots []int) ([]guard.Loaded, error) {
	if r.values.inUse {
		return r.loadValues(ctx, slots)
	}
	return r.loadExact(ctx)
}
