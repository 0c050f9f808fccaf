// Package read answers queries from the cache. It decides once for each text
// which guards and entries a query needs, and then runs the reader's side of the
// guard protocol.
//
// A lookup asks for the stored rows with some values of an index. It has one
// entry for each value, which holds all rows with that value, its members. First,
// Find, IN, Preload, Pluck and Count share it, and evaluate.go makes their results
// of it. Any other query, and any lookup whose result is in doubt, has one exact
// entry: the database's own answer, under the guards of the values that it fixes.
package read

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/filter"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/hot"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Database is what a [Reader] needs of one database.
type Database interface {
	// Resolve returns the table that a name means, or else why reads of it must
	// bypass, such as reason.NoTable. A reason that lasts is remembered for as
	// long as the catalog is. It is on the path of a query, so it should do no I/O.
	Resolve(ctx context.Context, cat *catalog.Catalog, name sqltext.Name) (*catalog.Table, *reason.Reason)
	// RowName returns a table's name in the control table.
	RowName(table sqltext.Name) string
	// Space returns where the keys of the table with that row are.
	Space(rowName string) guard.Space

	// Admit returns the terms on which a read that began at the given time may use
	// its store, or else why it must bypass. An error is the store's.
	Admit(ctx context.Context, claim *Claim, began clock.Instant) (*Grant, *reason.Reason, error)
	// Serves reports whether a Grant's owner lets readers use the store that has just answered.
	Serves(owner, storeID string) bool
	// Epoch returns a table's present epoch, if readers may now use the store with this ID for it.
	Epoch(rowName, storeID string) (epoch int64, ok bool)
	// MayFill reports whether any connection of the pool would have given the rows that were just read.
	MayFill() bool

	// PollNow reads the control table now. Like Expire, it is called only in the background.
	PollNow(ctx context.Context) error
	// Expire ends all of a table's entries, in every process.
	Expire(ctx context.Context, table *catalog.Table) error
}

// Claim is what a reader needs the control table to say.
type Claim struct {
	// Table is the row's name.
	Table string
	// Lines holds those that the read depends on: its own, and then that of the rows if it is a list.
	// Later holds others to claim along with them.
	Lines, Later []string
	Client       *guard.Client
	// Local is set if the store is private on purpose. Near asks for copies of a shared store's entries instead.
	Local, Near bool

	// Granted is for Admit, which may remember its last answer there.
	Granted atomic.Pointer[Grant]
}

// Grant is what the control table says of a table that may be read from the cache. It does not change.
type Grant struct {
	Epoch int64
	Owner string
	// Lines holds the claim's as they are listed, which names their guards.
	Lines [2]string
	// TTL is for tables that declare none. It is zero for the configured one.
	TTL time.Duration
	// Near is set if the table has copies, whichever process asked for them.
	Near near.Terms
	// Guards makes those of the first line.
	Guards guard.Index
	// View and StoreID are what it was worked out from.
	View    uint64
	StoreID string
}

// Lifetimes decides how long keys live. The TTL that a query asks for, and the one that is declared, may be zero.
type Lifetimes interface {
	// Entry returns the longest that an entry may live.
	Entry(asked, declared time.Duration) time.Duration
	// Jitter returns the TTL to store one entry with.
	Jitter(longest time.Duration) time.Duration
	// Token returns the TTL of the tokens that such an entry depends on.
	Token(asked, declared time.Duration) time.Duration
}

// Keys says what versions the entries of one database.
type Keys interface {
	// Table returns a text that differs wherever a table's entries must not be shared.
	Table(session *catalog.Session, table *declare.Table) string
	// Driver returns the result of [SampleDriver].
	Driver() string
}

// Config is what all readers of a cache share.
type Config struct {
	Declarations *declare.Set
	Stores       guard.Stores
	Monitor      *monitor.Monitor
	Lifetimes    Lifetimes
	// Hot may be nil.
	Hot *hot.Tier
	// MaxRows is the most rows that are cached for one value.
	MaxRows int
	// Strict makes a store's error the caller's.
	Strict bool
	// Local makes every table local.
	Local bool
}

// StoreFailed reports a store's error, and returns it if the caller must see it.
func (c *Config) StoreFailed(ctx context.Context, rowName string, began clock.Instant, err error) error {
	if ctx.Err() != nil {
		return nil // the database will say so
	}
	if !errors.Is(err, guard.ErrSkipped) {
		c.Monitor.Failed(ctx, rowName, began, err)
	}
	if c.Strict {
		return err
	}
	return nil
}

// Reader answers reads on one database. It is safe for concurrent use.
type Reader struct {
	id       uint64
	config   *Config
	database Database
	keys     Keys
	checker  guard.Checker
	times    filter.Times

	planner planner
	flights Flights[guard.Loaded]
	// storers holds a *Storer for each sqltext.Name.
	storers      sync.Map
	admission    admission
	descriptions *descriptions
}

// NewReader returns the Reader of a database.
func NewReader(config *Config, database Database, keys Keys) *Reader {
	return &Reader{
		config: config, database: database, keys: keys, checker: guard.Checker{Stores: config.Stores, Epochs: database},
		id: rand.Uint64(), planner: newPlanner(), descriptions: newDescriptions(), times: timesOf(keys.Driver()),
	}
}
