package query

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Reader answers reads on one source.
type Reader struct {
	*source.Source
	// MaxRows is the most rows that are cached for one value.
	MaxRows int

	// build stands for the library's version and the driver's settings.
	build   string
	flights Flights
	novelty novelty
}

// probes show how a driver sends a time and what it makes of some types.
var probes = map[sqltext.Server]string{
	sqltext.Postgres: `SELECT CAST($1 AS timestamp)::text, TIMESTAMP '2000-07-01 12:00:00.5', TIMESTAMPTZ '2000-07-01 12:00:00+05:45', 1.5::float4, 1.5`,
	sqltext.MySQL:    `SELECT CAST(? AS CHAR), CAST('2000-07-01 12:00:00.5' AS DATETIME(3)), 1, 1.5e0`,
	sqltext.SQLite:   `SELECT CAST(? AS TEXT), '2000-07-01 12:00:00.5'`,
}

// NewReader returns a Reader whose entries no other version, and no driver with other settings, will use.
func NewReader(ctx context.Context, s *source.Source, version string, maxRows int) (*Reader, error) {
	values, err := rowset.Query(ctx, s.Pool, probes[s.Server], []any{time.Date(2000, 7, 1, 12, 0, 0, 0, time.FixedZone("", 3600))})
	if err != nil {
		return nil, err
	}
	values.Columns = nil
	sample, err := rowset.Encode(values, nil)
	if err != nil {
		sample.Names = fmt.Sprint(values.Types, values.Rows)
	}
	return &Reader{Source: s, MaxRows: maxRows, build: version + string(sample.Append(nil))}, nil
}

// AppendSalt appends what sets this process's entries apart, whatever their table.
func (r *Reader) AppendSalt(dst []byte, cat *catalog.Catalog) []byte {
	return appendValue(appendValue(appendValue(dst, r.build), cat.Instance), cat.Settings)
}

// Request is one read.
type Request struct {
	// Primary is the pool to fill from.
	Primary gorm.ConnPool
	Args    []any
	Began   clock.Instant
	// TTL is zero for the table's.
	TTL time.Duration
	// Refresh reads the database even if there is an entry.
	Refresh bool
	// Verify compares the entries with the database instead of answering.
	Verify bool
	// Exact keeps the query from sharing entries.
	Exact bool
	// Depend asks for the answer's Dependency.
	Depend bool

	scratch [96]byte
}

// Verdict is how a read was served.
type Verdict uint8

// The verdicts.
const (
	Hit Verdict = iota
	Miss
	// Shared is a miss that waited for another's query.
	Shared
	Bypass
	// Mismatch means that Verify found a wrong entry.
	Mismatch
)

// Outcome is the result of a read. Unless it has Answered or Err, the caller runs the query.
type Outcome struct {
	Verdict Verdict
	// Reason says why, for Bypass.
	Reason   string
	Result   rowset.Result
	Answered bool
	// Err is the database's, or the store's under Strict.
	Err error
	// Compared is set if Verify found an entry to compare.
	Compared bool
	// Filled is the number of entries stored, and FillTook the time that took.
	Filled, FilledBytes int
	FillTook            time.Duration
	// Dependency is set if it was asked for and no writer was at work.
	Dependency *Dependency
}

// Dependency is what must stay the same for an answer to stay right.
type Dependency struct {
	Table  string
	Epoch  int64
	Local  bool
	Tokens []guard.Token
}

// run is one read in progress.
type run struct {
	*Reader
	*Request
	*Outcome
	plan  *Plan
	row   *control.Row
	waits int
}

// Read answers a request into out, whose Result.Rows may bring spare capacity.
func (r *Reader) Read(ctx context.Context, p *Plan, req *Request, out *Outcome) {
	run := &run{Reader: r, Request: req, Outcome: out, plan: p}
	row, bypass, err := r.Admit(ctx, &p.claim, req.Began)
	switch run.row = row; {
	case err != nil:
		run.storeFailed(ctx, err)
	case bypass != "":
		run.bypass(bypass)
	case len(req.Args) != p.statement.Params:
		run.bypass(reason.Unrecognised)
	case p.lookup == nil || req.Exact || !run.readLookup(ctx):
		run.readExact(ctx)
	}
}

func (r *run) bypass(why string) (done bool) {
	r.Verdict, r.Reason, r.Dependency = Bypass, why, nil
	return true
}

func (r *run) storeFailed(ctx context.Context, err error) {
	r.bypass(reason.Unavailable)
	r.Err = r.StoreFailed(ctx, r.plan.Table.RowName, r.Began, err)
}

// StoreFailed reports a store's error, and returns it if the caller must see it.
func (r *Reader) StoreFailed(ctx context.Context, table string, began clock.Instant, err error) error {
	if ctx.Err() != nil {
		return nil // the database will say so
	}
	if !errors.Is(err, guard.ErrSkipped) {
		r.Report(ctx, table, began, err)
	}
	if r.Strict {
		return err
	}
	return nil
}

// readExact answers from the one entry of this text and these arguments.
func (r *run) readExact(ctx context.Context) {
	p := r.plan
	asked, bypass := p.ask(&p.exact, r.Request)
	if bypass != "" {
		r.bypass(bypass)
		return
	}
	b := guard.NewBatch(p.Table.client, p.Table.space, p.guards)
	defer b.Release()
	text := append(make([]byte, 0, 128), asked[:]...)
	for tuple := range p.pins.Count {
		g, longer, ok := p.pin(ctx, r.Request, tuple, text)
		if !ok {
			r.bypass(reason.Argument)
			return
		}
		b.Need(g)
		text = longer
	}
	b.Entry(guard.NewDigest(text))
	result := rowset.Result{Rows: r.Result.Rows[:0]}
	if r.consult(ctx, b, asked, r.fetchExact) && r.merge(&result, b.Slots[0].Body) {
		r.Result, r.Answered = result, true
	}
}

func (r *run) fetchExact(ctx context.Context, _ []int) ([]string, error) {
	values, err := rowset.Query(ctx, r.Primary, r.plan.sql, r.Args)
	if err != nil && values != nil && values.Count > 0 {
		return nil, rerun{err}
	} else if err != nil {
		return nil, err
	}
	result, err := rowset.Encode(values, r.plan.Table.ColumnNames)
	if err != nil {
		return []string{string(exotic)}, nil //nolint:nilerr // The mark tells later reads to bypass.
	}
	return []string{r.body(ctx, result, r.maxRows()*r.plan.pins.Count)}, nil
}

// maxRows returns the most rows that one value's entry may hold.
func (r *run) maxRows() int {
	if r.plan.Table.Policy.Whole {
		return max(r.MaxRows, MaxBytes/4) // the size is the limit
	}
	return r.MaxRows
}

// Jitter shortens ttl by up to a tenth, so that entries filled together do not expire together.
func Jitter(ttl time.Duration) time.Duration { return ttl - rand.N(ttl/10+1) }
