// Package fetch caches a computed value under the tokens and epochs of every
// query that went into it, so it expires when one of those entries would.
package fetch

import (
	"context"
	"reflect"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
)

// Database is what a [Fetcher] needs of one database. [read.Database] explains the methods.
type Database interface {
	guard.Nearness
	Space(rowName string) guard.Space
	Admit(ctx context.Context, claim *read.Claim, began clock.Instant) (*read.Grant, *reason.Reason, error)
	Epoch(rowName, storeID string) (epoch int64, ok bool)
}

// Fetcher caches the values that are computed from one database. It is safe for concurrent use.
type Fetcher struct {
	config   *read.Config
	database Database
	claim    read.Claim
	space    guard.Space
	flights  read.Flights[string]
}

// NewFetcher returns the Fetcher of a database.
func NewFetcher(config *read.Config, database Database) *Fetcher {
	anyQuery := control.IndexName(nil)
	return &Fetcher{
		config: config, database: database, space: database.Space(control.ComputedRow),
		claim: read.Claim{
			Table: control.ComputedRow, Lines: []string{anyQuery}, Client: config.Stores.Shared,
		},
	}
}

// Call is one call of Fetch.
type Call struct {
	Key   string
	Began clock.Instant
	// TTL is zero for the configured one.
	TTL time.Duration
	// Refresh computes the value even if it is stored.
	Refresh bool
	// Enclosing is the recorder of the computation that makes the call, or nil.
	Enclosing *Recorder

	// Load computes the value into Dest, and has the recorder told of each query.
	Load  func(*Recorder) error
	Dest  reflect.Value
	Codec *Codec
}

// Bypass computes the value with no help from the cache.
func (c *Call) Bypass(ctx context.Context, m *monitor.Monitor, why *reason.Reason) error {
	c.noteBypass(ctx, m, why)
	return c.Load(c.Enclosing)
}

func (c *Call) noteBypass(ctx context.Context, m *monitor.Monitor, why *reason.Reason) {
	c.Enclosing.Spoil(why)
	c.emit(ctx, m, monitor.Bypass, why.Error())
}

func (c *Call) emit(ctx context.Context, m *monitor.Monitor, kind monitor.Kind, why string) {
	m.Report(ctx, monitor.Event{Kind: kind, Table: control.ComputedName, Reason: why, Duration: clock.Since(c.Began)})
}

// run is a call that may use the cache.
type run struct {
	fetcher *Fetcher
	monitor *monitor.Monitor
	call    *Call
	place   guard.Listed
}

// Fetch puts the value into the call's Dest. The question stands for its key and all that versions it.
func (f *Fetcher) Fetch(ctx context.Context, call *Call, question guard.Digest) error {
	r := &run{fetcher: f, monitor: f.config.Monitor, call: call}
	if call.Enclosing.encloses(call.Key) {
		return call.Bypass(ctx, r.monitor, reason.Recursive)
	}
	grant, why, err := f.database.Admit(ctx, &f.claim, call.Began)
	if err != nil {
		return r.withoutStore(ctx, err)
	}
	if why != nil {
		return call.Bypass(ctx, r.monitor, why)
	}
	r.place = guard.Listed{
		Checker: guard.Checker{Stores: f.config.Stores, Epochs: f.database},
		Table:   control.ComputedRow, Space: f.space, Epoch: grant.Epoch, Digest: question,
	}
	if call.Refresh {
		return r.compute(ctx)
	}
	if settled, err := r.lookUp(ctx, monitor.Hit, ""); settled {
		return err
	}
	return r.share(ctx)
}

// share computes the value, unless another caller is doing so. That value may be
// older than a write which this caller has seen, so it is looked up, not taken.
func (r *run) share(ctx context.Context) error {
	const rounds = 2 // a value that is never stored must not make callers queue
	for range rounds {
		led := false
		_, err := r.fetcher.flights.Do(ctx, r.place.Digest, func() ([]string, error) {
			led = true
			return nil, r.lead(ctx)
		})
		if led || err != nil {
			return err
		}
		if settled, err := r.lookUp(ctx, monitor.Miss, monitor.SharedMiss); settled {
			return err
		}
	}
	return r.compute(ctx)
}

func (r *run) lead(ctx context.Context) error {
	if r.fetcher.flights.LandedSince(r.place.Digest, r.call.Began) {
		if settled, err := r.lookUp(ctx, monitor.Miss, monitor.SharedMiss); settled {
			return err
		}
	}
	return r.compute(ctx)
}

// withoutStore computes the value after a store's error, unless Strict makes that final.
func (r *run) withoutStore(ctx context.Context, storeErr error) error {
	r.call.noteBypass(ctx, r.monitor, reason.Unavailable)
	if err := r.storeFailed(ctx, storeErr); err != nil {
		return err
	}
	return r.call.Load(r.call.Enclosing)
}

func (r *run) storeFailed(ctx context.Context, err error) error {
	return r.fetcher.config.StoreFailed(ctx, control.ComputedRow, r.call.Began, err)
}

// lookUp reports whether it has settled the call, and emits the given event if it found the value.
func (r *run) lookUp(ctx context.Context, kind monitor.Kind, why string) (settled bool, err error) {
	entry, hit, err := r.get(ctx)
	if err != nil {
		return true, r.withoutStore(ctx, err)
	}
	if !hit {
		return false, nil
	}
	if err := r.call.Codec.Decode(entry.Body, r.call.Dest); err != nil {
		r.call.Dest.SetZero()
		return false, nil //nolint:nilerr // The value is computed again.
	}
	if enclosing := r.call.Enclosing; enclosing != nil {
		// Another process's clock may be ahead, but no value has more than a whole TTL left.
		enclosing.depend(r.fetcher, min(entry.Expiry, r.fullLife()), entry.Dependencies...)
	}
	r.call.emit(ctx, r.monitor, kind, why)
	return true, nil
}

// get returns the entry from its copy, or else from the store. A copy has only a body.
func (r *run) get(ctx context.Context) (entry guard.Entry, hit bool, err error) {
	own := r.place.Copy(r.fetcher.database)
	if r.call.Enclosing == nil { // or it needs the tokens
		if entry.Body, hit = own.Get(ctx, r.call.Began); hit {
			return entry, true, nil
		}
	}
	if entry, hit, err = r.place.Get(ctx); hit {
		own.Keep(entry, r.ttl())
	}
	return entry, hit, err
}

func (r *run) ttl() time.Duration { return r.fetcher.config.Lifetimes.Entry(r.call.TTL, 0) }

func (r *run) fullLife() guard.Expiry { return guard.ExpiryIn(r.ttl()) }

func (r *run) compute(ctx context.Context) error {
	recorder := &Recorder{parent: r.call.Enclosing, key: r.call.Key, fetcher: r.fetcher}
	loadErr := r.load(recorder)
	recorder.depend(r.fetcher, r.fullLife())
	entry, why := recorder.entry()
	r.call.Enclosing.depend(r.fetcher, entry.Expiry, entry.Dependencies...)
	if why == nil {
		why = r.encodeInto(&entry)
	}
	if why != nil {
		r.call.emit(ctx, r.monitor, monitor.Bypass, why.Error())
		return loadErr
	}
	began := clock.Now()
	ttl := r.fetcher.config.Lifetimes.Jitter(max(entry.Expiry.Left(), time.Millisecond))
	err := r.place.Put(ctx, entry, ttl)
	if err == nil && r.call.Refresh {
		err = r.place.Copy(r.fetcher.database).End(ctx, entry.Dependencies)
	}
	r.call.emit(ctx, r.monitor, monitor.Miss, "")
	if err != nil {
		return r.storeFailed(ctx, err)
	}
	r.monitor.Report(ctx, monitor.Event{Kind: monitor.Fill, Table: control.ComputedName, Duration: clock.Since(began)})
	return nil
}

// load spoils the value unless its function succeeds. An enclosing function may
// go on after the error or panic, with a result that depends on it.
func (r *run) load(recorder *Recorder) error {
	succeeded := false
	defer func() {
		if !succeeded {
			recorder.Spoil(reason.Failed)
		}
	}()
	err := r.call.Load(recorder)
	succeeded = err == nil
	return err
}

// encodeInto gives the entry the value as its body, or says why that cannot be stored.
func (r *run) encodeInto(entry *guard.Entry) *reason.Reason {
	body, err := r.call.Codec.Encode(r.call.Dest)
	if err != nil {
		return reason.Unstorable(err)
	}
	entry.Body = body
	if entry.Size() > read.MaxBytes {
		return reason.TooBig
	}
	return nil
}
