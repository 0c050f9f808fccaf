// Package apptest is a small application for tests: a handle with the plugin,
// and beside it a plain one that serves as the oracle.
package apptest

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/test/testenv"
)

// App is one process of an application.
type App struct {
	T        testing.TB
	Database testenv.Database
	// DB has the plugin once Use has been called. Plain never has.
	DB, Plain *gorm.DB
	Pool      *sql.DB
	Cache     *kasket.Cache
	// Wire sees what DB sends to the database.
	Wire *Wire

	mu     sync.Mutex
	events []kasket.Event
	// warnings is what DB's logger was told, unless the test gave its own.
	warnings []string
}

// Open returns an App without the plugin yet. cfg may be nil.
func Open(t testing.TB, database testenv.Database, cfg *gorm.Config) *App {
	t.Helper()
	pool, wire := OpenWired(t, database)
	a := OpenOn(t, database, pool, cfg)
	a.Wire = wire
	return a
}

// OpenOn is Open on the test's own pool, whose statements the Wire does not see.
func OpenOn(t testing.TB, database testenv.Database, pool *sql.DB, cfg *gorm.Config) *App {
	t.Helper()
	a := &App{T: t, Database: database, Plain: database.Open(t, nil), Pool: pool, Wire: new(Wire)}
	var own gorm.Config
	if cfg != nil {
		own = *cfg
	}
	if own.Logger == nil {
		own.Logger = warningRecorder{Interface: logger.Discard, app: a}
	}
	var err error
	a.DB, err = gorm.Open(database.DialectorOn(pool), &own)
	require.NoError(t, err)
	return a
}

// New returns an App with the models migrated, and the plugin in its default configuration.
func New(t testing.TB, database testenv.Database, models ...any) *App {
	t.Helper()
	return Open(t, database, nil).Migrate(models...).Use(kasket.Config{}, models...)
}

// Migrate creates tables through the plain handle.
func (a *App) Migrate(models ...any) *App {
	a.T.Helper()
	require.NoError(a.T, a.Plain.AutoMigrate(models...))
	return a
}

// Use adds the plugin, and closes it when the test ends.
func (a *App) Use(cfg kasket.Config, models ...any) *App {
	a.T.Helper()
	own := cfg.OnEvent
	cfg.OnEvent = func(ctx context.Context, e kasket.Event) {
		a.mu.Lock()
		a.events = append(a.events, e)
		a.mu.Unlock()
		if own != nil {
			own(ctx, e)
		}
	}
	a.Cache = kasket.Plugin(cfg, models...)
	require.NoError(a.T, a.DB.Use(a.Cache))
	a.T.Cleanup(func() { require.NoError(a.T, a.Cache.Close()) })
	return a
}

// Must fails the test if a statement did.
func (a *App) Must(db *gorm.DB) *gorm.DB {
	a.T.Helper()
	require.NoError(a.T, db.Error)
	return db
}

// Events returns the events of the given kinds, or of all, since it was last called.
func (a *App) Events(kinds ...kasket.Kind) []kasket.Event {
	a.mu.Lock()
	defer a.mu.Unlock()
	events := a.events
	a.events = nil
	return slices.DeleteFunc(events, func(e kasket.Event) bool {
		return len(kinds) > 0 && !slices.Contains(kinds, e.Kind)
	})
}

// Read runs a query on a handle.
type Read func(*gorm.DB) Answer

// Answer is all that a caller can see of a query.
type Answer struct {
	Value        any
	RowsAffected int64
	Err          string
}

// Into returns the Read of a query into a new T.
func Into[T any](query func(db *gorm.DB, dest *T) *gorm.DB) Read {
	return func(db *gorm.DB) Answer {
		var dest T
		result := query(db, &dest)
		answer := Answer{Value: dest, RowsAffected: result.RowsAffected}
		if result.Error != nil {
			answer.Err = result.Error.Error()
		}
		return answer
	}
}

// First returns the Read of db.First with inline conditions.
func First[T any](conditions ...any) Read {
	return Into(func(db *gorm.DB, dest *T) *gorm.DB { return db.First(dest, conditions...) })
}

// Find returns the Read of db.Find with inline conditions. The oracle is asked
// for primary-key order, which kasket promises where SQL leaves it open.
func Find[T any](conditions ...any) Read {
	return Into(func(db *gorm.DB, dest *[]T) *gorm.DB {
		if db.Plugins["kasket"] == nil {
			stmt := gorm.Statement{DB: db}
			if stmt.Parse(dest) == nil {
				for _, column := range stmt.Schema.PrimaryFieldDBNames {
					db = db.Order(stmt.Quote(column))
				}
			}
		}
		return db.Find(dest, conditions...)
	})
}

// Same checks that a read answers as plain GORM does, and returns its hit, miss and bypass events.
func (a *App) Same(read Read) []kasket.Event {
	a.T.Helper()
	a.Events()
	got := read(a.DB)
	events := a.Events(kasket.EventHit, kasket.EventMiss, kasket.EventBypass)
	require.Equal(a.T, read(a.Plain), got, "events: %v", events)
	return events
}

// Hit checks that each read is right, and does not reach the database.
func (a *App) Hit(reads ...Read) {
	a.T.Helper()
	for i, read := range reads {
		a.Wire.Queries()
		events := a.Same(read)
		require.NotEmpty(a.T, events, "read %d", i)
		require.Empty(a.T, a.Wire.Queries(), "read %d: %v", i, events)
		for _, e := range events {
			require.Equal(a.T, kasket.EventHit, e.Kind, "read %d: %v", i, e)
		}
	}
}

// Miss checks that each read is right and misses, and then that it hits.
func (a *App) Miss(reads ...Read) {
	a.T.Helper()
	for i, read := range reads {
		events := a.Same(read)
		missed := slices.ContainsFunc(events, func(e kasket.Event) bool { return e.Kind == kasket.EventMiss })
		require.True(a.T, missed, "read %d: %v", i, events)
		a.Hit(read)
	}
}

// Warm checks that each read is right, and then that it hits.
func (a *App) Warm(reads ...Read) {
	a.T.Helper()
	for _, read := range reads {
		a.Same(read)
		a.Hit(read)
	}
}

// Bypass checks that each read is right, and bypasses twice for the reason with this label.
func (a *App) Bypass(label string, reads ...Read) {
	a.T.Helper()
	for i, read := range slices.Concat(reads, reads) {
		a.Wire.Queries()
		events := a.Same(read)
		require.NotEmpty(a.T, events, "read %d", i%len(reads))
		require.Regexp(a.T, fmt.Sprintf("^%s %s: ", kasket.EventBypass, label),
			fmt.Sprint(events[0].Kind, " ", events[0].Reason), "read %d", i%len(reads))
		require.NotEmpty(a.T, a.Wire.Queries(), "read %d", i%len(reads))
	}
}

// BePatient is for tests in real time that expect each read to hit or miss. On an overloaded machine reads
// would give up waiting for kasket's housekeeping, and bypass. Call it before any test runs.
func BePatient() { database.ExtraPatience = 20 * time.Second }
