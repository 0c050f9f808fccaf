package kasket

import (
	"bytes"
	"context"
	"math/rand/v2"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/source"
)

// pendingSamples bounds the hits that wait to be verified. More are dropped.
const pendingSamples = 256

const outsideWrite = "mismatch: an entry differed from the database, so the table was expired; look for writes that bypass GORM"

// sample is a hit to be compared with the database.
type sample struct {
	database *database
	plan     *readPlan
	request  query.Request
}

func (c *Cache) sample(r *read) {
	if c.config.VerifyRate == 0 || rand.Float64() >= c.config.VerifyRate {
		return
	}
	s := sample{r.database, r.plan, r.request}
	// The caller may change what its arguments point to.
	s.request.Args = make([]any, len(r.request.Args))
	for i, arg := range r.request.Args {
		value, _ := catalog.DriverValue(arg)
		if b, ok := value.([]byte); ok {
			value = bytes.Clone(b)
		}
		s.request.Args[i] = value
	}
	select {
	case c.samples <- s:
	default:
	}
}

func (c *Cache) startVerifier() {
	c.sources.Tasks.Go(func(ctx context.Context) {
		for {
			select {
			case s := <-c.samples:
				c.verify(ctx, s)
			case <-ctx.Done():
				return
			}
		}
	})
}

func (c *Cache) verify(ctx context.Context, s sample) {
	ctx, cancel := context.WithTimeout(ctx, source.Patience)
	defer cancel()
	d, table := s.database, s.plan.Table
	s.request.Began, s.request.Verify, s.request.Depend = clock.Now(), true, false
	if d.InTransaction() || d.Diverged() || d.Ready(ctx, nil, s.request.Began, source.Current) != nil {
		return
	}
	var out query.Outcome
	d.reader.Read(ctx, s.plan.Plan, &s.request, &out)
	if out.Verdict == query.Mismatch {
		// Whatever changed this row unseen may have changed others.
		var all change.Set
		all.AddWhole(table.Table)
		err := d.Expire(ctx, d.Pool, all, nil)
		c.monitor.report(ctx, Event{Kind: EventMismatch, Table: table.RowName, Index: s.plan.Index, Reason: outsideWrite, Err: err})
	}
	if out.Compared {
		s.plan.tally.verified.Add(1)
	}
}
