package read

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/tasks"
)

const (
	// pendingSamples bounds the hits that wait to be verified. More are dropped.
	pendingSamples = 256
	verifyTimeout  = 30 * time.Second

	outsideWrite = "mismatch: an entry differed from the database, so the table was expired; " +
		"look for writes that bypass GORM"
)

// Verifier compares a share of the hits with the database, and repairs what differs.
type Verifier struct {
	rate    float64
	samples chan sample
}

type sample struct {
	// values is the hit's context without its end. A driver may choose the tenant by it.
	values context.Context
	reader *Reader
	query  *Query
}

// NewVerifier returns a Verifier of that share of the hits, from 0 to 1.
func NewVerifier(rate float64) *Verifier {
	return &Verifier{rate: rate, samples: make(chan sample, pendingSamples)}
}

// Offer may keep a copy of a hit for Run.
func (v *Verifier) Offer(ctx context.Context, r *Reader, hit *Query) {
	if v.rate == 0 || rand.Float64() >= v.rate {
		return
	}
	q := *hit
	q.Outcome = Outcome{}
	// The caller may change what its arguments point to.
	q.Args = make([]any, len(hit.Args))
	for i, arg := range hit.Args {
		q.Args[i] = copyOf(arg)
	}
	select {
	case v.samples <- sample{context.WithoutCancel(ctx), r, &q}:
	default:
	}
}

func copyOf(arg any) any {
	if elements, ok := catalog.SliceValues(arg); ok {
		for i, element := range elements {
			elements[i] = copyOf(element)
		}
		return elements
	}
	value, _ := catalog.DriverValue(arg)
	if b, ok := value.([]byte); ok {
		return bytes.Clone(b)
	}
	return value
}

// Run verifies hits until ctx ends.
func (v *Verifier) Run(ctx context.Context) {
	for {
		select {
		case s := <-v.samples:
			limited, cancel := context.WithTimeout(s.values, verifyTimeout)
			stop := context.AfterFunc(ctx, cancel)
			s.reader.verify(limited, s.query)
			stop()
			cancel()
		case <-ctx.Done():
			return
		}
	}
}

func (r *Reader) verify(ctx context.Context, q *Query) {
	if !r.database.MayFill() {
		return
	}
	q.Began = clock.Now()
	run := run{reader: r, query: q, plan: q.plan}
	sealing := q.plan.exactSealing
	if run.triesLookup() {
		sealing = q.plan.lookup.sealing
	}
	err := run.readArguments()
	if err == nil {
		err = run.begin(ctx, sealing)
	}
	if err != nil {
		run.conclude(ctx, err)
		return
	}
	defer run.batch.Release()
	wrong, err := run.compare(ctx)
	if err != nil {
		run.conclude(ctx, err)
		return
	}
	tally, event := q.subject()
	if run.staysWrong(ctx, wrong) {
		// Whatever changed this row unseen may have changed others.
		event.Err = r.database.Expire(ctx, q.plan.table.declared.Catalog)
		event.Kind = monitor.Mismatch
		event.Reason = outsideWrite
		r.config.Monitor.Emit(ctx, tally, event)
	}
	tally.Verified()
}

var errNothingToCompare = errors.New("the query's entries are gone")

// compare returns the slots whose entries differ from the database.
func (r *run) compare(ctx context.Context) (wrong []int, err error) {
	ask := r.askExact
	if r.triesLookup() {
		ask = r.askLookup
	}
	if err := ask(ctx); err != nil {
		return nil, err
	}
	if err := r.get(ctx); err != nil {
		return nil, err
	}
	var hits []int
	for i, slot := range r.batch.Slots {
		if slot.Hit && slot.Body[0] == cacheable {
			hits = append(hits, i)
		}
	}
	if len(hits) == 0 {
		return nil, errNothingToCompare
	}
	loaded, err := r.load(ctx, hits)
	for n := range loaded {
		body := loaded[n].Body
		wasRead := body[0] != cutShort && body[0] != denied
		if wasRead && !slices.Equal(sortedRows(body), sortedRows(r.batch.Slots[hits[n]].Body)) {
			wrong = append(wrong, hits[n])
		}
	}
	return wrong, err
}

// staysWrong reports whether a wrong entry is still a hit. Only then did a write
// go unseen, since a writer deletes tokens before it commits.
func (r *run) staysWrong(ctx context.Context, wrong []int) bool {
	isHit := func(slot int) bool { return r.checkUnchanged(ctx, []int{slot}) == nil }
	if !slices.ContainsFunc(wrong, isHit) {
		return false
	}
	// A writer that revokes may do so just after its commit.
	tasks.Sleep(ctx, control.ViewTTL/4)
	if err := r.reader.database.PollNow(ctx); err != nil || ctx.Err() != nil {
		return false
	}
	return slices.ContainsFunc(wrong, isHit)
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
