package kasket

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/computed"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/value"
)

// Fetch returns the value cached under key, or computes it with load. The value
// expires when any row that load read changes, so nobody maintains revision
// keys, and at the latest after its TTL or that of a table that it read. With no
// queries it is a plain TTL cache.
//
// load must query through the handle that it is given, or one derived from it,
// and key must hold whatever else the value depends on. Calls may nest.
// Concurrent calls in a process share one load. [ExpiresIn], [Refresh] and
// [Bypass] on db apply, the last two to load's queries as well.
//
// Nothing is stored if load fails, writes, or runs a query that cannot be
// cached; the bypass event says why. In a transaction, or without the plugin,
// Fetch just calls load.
//
// A hit equals the value that was computed, and shares no memory with it. So
// Fetch returns an error for a T with functions, channels, interfaces other than
// any, or unexported fields, but for time.Time and types with MarshalBinary. An
// any may hold basic types, time.Time, []byte, []string, []any and
// map[string]any; with another, the value is returned but not stored.
func Fetch[T any](db *gorm.DB, key string, load func(*gorm.DB) (T, error)) (result T, err error) {
	if db == nil || load == nil {
		return result, errors.New("kasket: Fetch needs a handle and a function")
	}
	if db.Error != nil {
		return result, db.Error
	}
	c, ok := db.Plugins[pluginName].(*Cache)
	if !ok || db.DryRun {
		optionsOf(db).recorder.Spoil(reason.Requested)
		return load(db)
	}
	f := &fetch{Cache: c, db: db, options: optionsOf(db), key: key, dest: reflect.ValueOf(&result).Elem(), began: clock.Now()}
	f.load = func(db *gorm.DB) (err error) {
		result, err = load(db)
		return err
	}
	if f.codec, err = c.fetches.codec(f.dest.Type()); err != nil {
		return result, fmt.Errorf("kasket: Fetch cannot store a %s: %w", f.dest.Type(), err)
	}
	err = f.run(db.Statement.Context)
	return result, err
}

// fetches is what calls of Fetch share.
type fetches struct {
	flights query.Flights
	codecs  sync.Map
}

func (fs *fetches) codec(t reflect.Type) (*value.Codec, error) {
	if known, ok := fs.codecs.Load(t); ok {
		return known.(*value.Codec), nil
	}
	codec, err := value.For(t)
	if err == nil {
		fs.codecs.Store(t, codec)
	}
	return codec, err
}

// fetch is one call of Fetch.
type fetch struct {
	*Cache
	options
	db    *gorm.DB
	key   string
	codec *value.Codec
	dest  reflect.Value
	load  func(*gorm.DB) error
	began clock.Instant

	database *database
	slot     computed.Slot
}

func (f *fetch) run(ctx context.Context) error {
	if bypass, err := f.open(ctx); bypass != "" {
		return f.uncached(ctx, bypass, err)
	}
	if f.refresh {
		return f.compute(ctx)
	}
	if done, err := f.lookUp(ctx, EventHit, ""); done {
		return err
	}
	// A value that was under way may be older than a write that this caller has
	// seen, so followers look it up again instead of taking it.
	const rounds = 2 // a value that is never stored must not make callers queue
	for range rounds {
		led := false
		_, err := f.fetches.flights.Do(ctx, f.slot.Digest, func() ([]string, error) {
			if led = true; f.fetches.flights.LandedSince(f.slot.Digest, f.began) {
				if done, err := f.lookUp(ctx, EventMiss, sharedMiss); done {
					return nil, err
				}
			}
			return nil, f.compute(ctx)
		})
		if led || err != nil {
			return err
		}
		if done, err := f.lookUp(ctx, EventMiss, sharedMiss); done {
			return err
		}
	}
	return f.compute(ctx)
}

// open finds the value's slot, or why there is none.
func (f *fetch) open(ctx context.Context) (bypass string, err error) {
	if f.bypass {
		return reason.Requested, nil
	}
	// dbresolver is asked through the statement, which other goroutines may share.
	db := f.db
	if f.resolverOf(db) != nil {
		db = db.Session(&gorm.Session{Initialized: true})
	}
	if f.database, _, bypass = f.readable(ctx, db, f.began); bypass != "" {
		return bypass, nil
	}
	if f.recorder.Encloses(f.key) {
		return reason.Recursive, nil
	}
	cat := f.database.Catalog()
	question := f.database.reader.AppendSalt(make([]byte, 0, 512), cat)
	question = append(binary.AppendVarint(append(question, f.codec.Fingerprint[:]...), int64(f.ttl)), cat.Path...)
	question = append(append(question, 0), f.key...)
	f.slot, bypass, err = computed.Open(ctx, f.database.Source, question, f.began)
	return bypass, err
}

// uncached calls load with no help from the cache, unless Strict makes a store's error final.
func (f *fetch) uncached(ctx context.Context, why string, storeErr error) error {
	f.recorder.Spoil(why)
	f.emit(ctx, EventBypass, why)
	if storeErr != nil {
		if err := f.database.reader.StoreFailed(ctx, computed.RowName, f.began, storeErr); err != nil {
			return err
		}
	}
	return f.loadWith(f.recorder)
}

func (f *fetch) loadWith(recorder *computed.Recorder) error {
	db := f.db.Session(&gorm.Session{})
	options{bypass: f.bypass, refresh: f.refresh, recorder: recorder}.setOn(db)
	return f.load(db)
}

// lookUp reports whether it has settled the call, and emits the given event for a hit.
func (f *fetch) lookUp(ctx context.Context, kind Kind, why string) (done bool, err error) {
	entry, hit, err := f.slot.Get(ctx)
	if err != nil {
		return true, f.uncached(ctx, reason.Unavailable, err)
	}
	if !hit || f.codec.Decode(entry.Value, f.dest) != nil {
		f.dest.SetZero()
		return false, nil
	}
	f.passUp(entry)
	f.emit(ctx, kind, why)
	return true, nil
}

func (f *fetch) compute(ctx context.Context) error {
	recorder := &computed.Recorder{Parent: f.recorder, Key: f.key, Source: f.database.Source}
	err := f.loadRecorded(recorder)
	recorder.Depend(time.Now().Add(cmp.Or(f.ttl, f.config.TTL)))
	entry, bypass := recorder.Entry()
	f.passUp(entry)
	var unstorable, storeErr error
	if bypass == "" {
		if entry.Value, unstorable = f.codec.Encode(f.dest); unstorable != nil {
			bypass = reason.Unstorable + unstorable.Error()
		}
	}
	fillBegan := clock.Now()
	if bypass == "" {
		bypass, storeErr = f.slot.Put(ctx, entry)
	}
	if bypass != "" {
		f.emit(ctx, EventBypass, bypass)
		return err
	}
	f.emit(ctx, EventMiss, "")
	if storeErr != nil {
		return f.database.reader.StoreFailed(ctx, computed.RowName, f.began, storeErr)
	}
	f.monitor.report(ctx, Event{Kind: EventFill, Table: Computed, Duration: clock.Now().Sub(fillBegan)})
	return nil
}

// loadRecorded spoils the value unless load succeeds. An enclosing function may
// go on after the error or panic, with a result that depends on it.
func (f *fetch) loadRecorded(recorder *computed.Recorder) error {
	succeeded := false
	defer func() {
		if !succeeded {
			recorder.Spoil(reason.Failed)
		}
	}()
	err := f.loadWith(recorder)
	succeeded = err == nil
	return err
}

// passUp makes the enclosing value depend on all that this one does.
func (f *fetch) passUp(entry computed.Entry) {
	switch {
	case f.recorder == nil:
	case f.recorder.Source != f.database.Source:
		f.recorder.Spoil(reason.OtherDatabase)
	default:
		f.recorder.Depend(entry.Expires, entry.Dependencies...)
	}
}

func (f *fetch) emit(ctx context.Context, kind Kind, why string) {
	f.monitor.report(ctx, Event{Kind: kind, Table: Computed, Reason: why, Duration: clock.Now().Sub(f.began)})
}
