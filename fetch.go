package kasket

import (
	"errors"
	"fmt"
	"reflect"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/gormx/serve"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Fetch returns the value cached under key, or computes it with load. The value
// expires when any row that load read changes, so nobody maintains revision
// keys, and at the latest after its TTL or that of an entry that it read. With no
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
	asked := serve.OptionsOf(db)
	c, ok := db.Plugins[pluginName].(*Cache)
	if !ok || db.DryRun {
		asked.Recorder.Spoil(reason.Requested)
		return load(db)
	}
	call := &fetch.Call{
		Key: key, Began: clock.Now(), TTL: asked.TTL, Refresh: asked.Refresh, Enclosing: asked.Recorder,
		Dest: reflect.ValueOf(&result).Elem(),
	}
	call.Load = func(recorder *fetch.Recorder) (err error) {
		inner := db.Session(&gorm.Session{})
		gormx.Carry(inner, serve.Options{Bypass: asked.Bypass, Refresh: asked.Refresh, Recorder: recorder})
		result, err = load(inner)
		return err
	}
	call.Codec, err = c.reads.codecs.Of(call.Dest.Type())
	if err != nil {
		return result, fmt.Errorf("kasket: Fetch cannot store a %s: %w", call.Dest.Type(), err)
	}
	err = c.fetch(db, call, asked)
	return result, err
}

func (c *Cache) fetch(db *gorm.DB, call *fetch.Call, asked serve.Options) error {
	ctx := db.Statement.Context
	if why := c.reads.server.WhyNot(asked); why != nil {
		return call.Bypass(ctx, c.monitor, why)
	}
	// dbresolver is asked through the statement, which other goroutines may share.
	if c.resolver.InUse(db) {
		db = db.Session(&gorm.Session{Initialized: true})
	}
	at, why := c.reads.server.Enter(ctx, db, sqltext.Name{}, call.Began)
	if why != nil {
		return call.Bypass(ctx, c.monitor, why)
	}
	return at.Database.Fetcher.Fetch(ctx, call, at.Database.Keys.(keys).value(&at.Catalog.Session, call))
}
