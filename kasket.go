package kasket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/lead"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/internal/txn"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
)

const (
	pluginName               = "kasket"
	defaultMaxCollectionSize = 100
	defaultTimeout           = 250 * time.Millisecond
)

// Config configures a [Cache]. The zero value suits a single process. It is safe
// for several too, but without a shared Store they cache only what is hardly written.
type Config struct {
	// Store holds the cached rows. The default is 256 MiB in this process. With
	// several processes a shared store caches far more; they take about 10
	// seconds to agree before an index is first cached. Whoever opens a store
	// closes it, after the Cache.
	Store store.Store

	// Local declares every table [Declaration.Local].
	Local bool

	// Namespace keeps these entries apart from others in the same store.
	// Processes that use one database should use one namespace.
	Namespace string

	// TTL is the longest that an entry lives, and so the longest that a write
	// which bypasses GORM can go unseen. The default is one minute, and one
	// hour for a table that is followed.
	TTL time.Duration

	// Follow reads the database's log of changes, so that any committed change, by
	// anyone, is seen within 2 seconds, or caching stops by itself. It takes
	// pgfollow.New(dsn) or mysqlfollow.New(dsn). Every process may have it: one
	// leads, and another takes over. db.Use fails, with the SQL to run, if a
	// setting or a right is missing. Once a follower has run, all processes wait
	// for one until "kasket follow --off".
	Follow follow.Source

	// MaxCollectionSize is the most rows that are cached for one value of an
	// index. The default is 100.
	MaxCollectionSize int

	// WriteThrough reads saved rows back into the cache before the write returns, at the
	// cost of queries. Without it only PostgreSQL's updates by key do, which needs no query.
	WriteThrough bool

	// Timeout bounds one call of the store. The default is 250 ms. A caller with
	// a near deadline gives the store only half of its time.
	Timeout time.Duration

	// Strict makes reads and writes return the store's errors instead of going
	// on without it. A write then fails before anything is committed.
	Strict bool

	// SingleProcess does without the control table. Set it only if no other
	// process writes to the database. It needs the in-process store.
	SingleProcess bool

	// SearchPath is for PostgreSQL pools whose connections get their search path
	// from the context, as with pgx's OptionResetSession. It returns the path that
	// the hook sets for ctx, or "" if the hook leaves or restores the default one.
	// Without it, nothing that may differ between callers is cached.
	SearchPath func(ctx context.Context) string

	// VerifyRate is the share of hits, from 0 to 1, that are compared with the
	// database in the background. A difference is reported and repaired.
	VerifyRate float64

	// OnEvent is called for each [Event], from many goroutines and on the path
	// of the query. It must be quick, and must not use the database.
	OnEvent func(context.Context, Event)
}

func (cfg *Config) validate() error {
	switch given := reflect.ValueOf(cfg.Store); {
	case given.Kind() == reflect.Pointer && given.IsNil():
		return fmt.Errorf("Config.Store is a nil %T", cfg.Store)
	case cfg.SingleProcess && cfg.Follow != nil:
		return errors.New("Config.Follow needs the control table, so Config.SingleProcess must not be set")
	case cfg.TTL < 0:
		return fmt.Errorf("Config.TTL is %v; it must be positive, or zero for the default", cfg.TTL)
	case cfg.MaxCollectionSize < 0:
		return fmt.Errorf("Config.MaxCollectionSize is %d; it must be positive, or zero for the default",
			cfg.MaxCollectionSize)
	case cfg.Timeout < 0:
		return fmt.Errorf("Config.Timeout is %v; it must be positive, or zero for the default", cfg.Timeout)
	case !(cfg.VerifyRate >= 0 && cfg.VerifyRate <= 1): // NaN too
		return fmt.Errorf("Config.VerifyRate is %v; it must be from 0 to 1", cfg.VerifyRate)
	case cfg.SingleProcess && cfg.Store != nil && !store.TraitsOf(cfg.Store).InProcess:
		return fmt.Errorf("Config.SingleProcess needs the in-process store, but Config.Store is a %T", cfg.Store)
	}
	cfg.MaxCollectionSize = min(cmp.Or(cfg.MaxCollectionSize, defaultMaxCollectionSize), read.MaxBytes)
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	return nil
}

// ErrNotInUse is returned by the methods of a [Cache] that has not been passed to db.Use, or has been closed.
var ErrNotInUse = errors.New("kasket: the cache is not in use: it needs a successful db.Use, and no Close")

// Cache is the plugin. It serves one *gorm.DB, and is safe for concurrent use.
type Cache struct {
	config Config
	models []any

	lifecycle sync.Mutex
	// running is set from db.Use to Close. Writes are followed after Close too.
	running atomic.Bool
	// root is the handle for the cache's own work.
	root  *gorm.DB
	tasks *tasks.Group
	// ownStore is the in-process store, if the Cache made it.
	ownStore *memstore.Store

	monitor   *monitor.Monitor
	databases *database.Registry
	reads     readSide
	writes    *txn.Host
	adopter   gormx.Adopter
	resolver  gormx.Resolver
	// follower is nil without Config.Follow.
	follower *lead.Follower
}

// Plugin returns a cache for the given models, to be passed to db.Use, which
// reports any mistake in them or in cfg. Each is a struct, a pointer to one, or
// a [Declaration]. A model with kasket tags is cached even if it is not listed.
// Several declarations of one table add up. db.Use may come before or after AutoMigrate.
func Plugin(cfg Config, models ...any) *Cache {
	return &Cache{config: cfg, models: models, monitor: newMonitor(cfg.OnEvent)}
}

// Name implements [gorm.Plugin].
func (*Cache) Name() string { return pluginName }

// Initialize implements [gorm.Plugin]; call db.Use instead. It needs the
// database, where it creates the control table, but not the store. After an
// error db is as it was.
func (c *Cache) Initialize(db *gorm.DB) error {
	c.lifecycle.Lock()
	defer c.lifecycle.Unlock()
	if c.root != nil {
		if db.Plugins[pluginName] != gorm.Plugin(c) {
			return errors.New("kasket: a Cache serves one *gorm.DB; call Plugin again for another")
		}
		// dbresolver opens its sources and replicas with a copy of the configuration.
		c.adopter.WrapPools(db)
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), database.Patience)
	defer cancel()
	if err := c.start(ctx, db); err != nil {
		c.stop()
		c.root = nil
		return fmt.Errorf("kasket: %w", err)
	}
	c.running.Store(true)
	c.startBackground(ctx)
	return nil
}

var servers = map[string]sqltext.Server{
	"postgres": sqltext.Postgres, "mysql": sqltext.MySQL, "sqlite": sqltext.SQLite, "sqlite3": sqltext.SQLite,
}

func (c *Cache) start(ctx context.Context, db *gorm.DB) error {
	if err := cmp.Or(c.config.validate(), gormx.CheckPlugins(db)); err != nil {
		return err
	}
	server, ok := servers[db.Name()]
	if !ok {
		return fmt.Errorf("the %s dialect is not supported; PostgreSQL, MySQL, MariaDB and SQLite are", db.Name())
	}
	if source := c.config.Follow; source != nil && source.Dialect() != db.Name() {
		return fmt.Errorf("Config.Follow is for %s, but the database is %s", source.Dialect(), db.Name())
	}
	if _, inTransaction := gormx.Base(db.Statement.ConnPool).(gorm.TxCommitter); inTransaction {
		return errors.New("db.Use needs a connection pool, not a transaction")
	}
	c.root = db.Session(&gorm.Session{NewDB: true, Context: context.Background()})
	c.root.Plugins = nil // any later db.Use writes to the map
	c.tasks = tasks.New()
	c.monitor.LogTo(func(message string) { db.Logger.Warn(context.Background(), "kasket: %s", message) })
	player := rowset.NewPlayer()
	if err := c.openReads(db, player); err != nil {
		return err
	}
	if err := c.openStores(ctx); err != nil {
		return err
	}
	databases, err := database.NewRegistry(ctx, &database.Config{
		Server: server, Namespace: c.config.Namespace, SingleProcess: c.config.SingleProcess,
		WriteThrough: c.config.WriteThrough, SearchPath: c.config.SearchPath, FollowedTTL: c.config.ttlWhileFollowed(),
		Tasks: c.tasks, Monitor: c.monitor, Reads: c.reads.config, Spell: c.reads.server.Spell,
		Keys: func(driver string) read.Keys { return keys{config: c.reads.config, driver: driver} },
	}, gormx.Base(db.ConnPool))
	if err != nil {
		return err
	}
	c.databases = databases
	if err := c.openFollower(ctx); err != nil {
		return err
	}
	c.reads.statements = read.NewStatements(c.reads.config, databases.Main().Catalogs.Latest().Dialect)
	return c.install(db, player)
}

func (c *Cache) openStores(ctx context.Context) error {
	given := c.config.Store
	if checker, ok := given.(store.Checker); ok {
		if err := checker.Check(ctx); err != nil {
			return fmt.Errorf("Config.Store: %w", err)
		}
	}
	local, isShared := given, given != nil && !store.TraitsOf(given).InProcess
	if given == nil || isShared {
		c.ownStore = memstore.New(memstore.Options{})
		local = c.ownStore
	}
	c.reads.config.Hot = read.NewHot(local)
	stores := &c.reads.config.Stores
	stores.Local = guard.NewClient(local, c.config.Timeout)
	stores.Shared = stores.Local
	if isShared {
		stores.Shared = guard.NewClient(given, c.config.Timeout)
		stores.Shared.OnSkip = c.monitor.StoreSkipped
	}
	_, err := stores.Local.Do(ctx, nil) // learns its ID
	return err
}

func (c *Cache) startBackground(ctx context.Context) {
	if c.config.VerifyRate > 0 {
		c.tasks.Go(c.reads.verifier.Run)
	}
	if c.follower != nil {
		c.tasks.Go(c.follower.Run)
	}
	c.watchDeclarations()
	for _, l := range c.reads.loaders {
		if c.databases.Main().Catalogs.Latest().Transient {
			l.Step(ctx) // another connection would open another in-memory database
		} else {
			c.tasks.Go(l.Run)
		}
	}
}

// Close stops the cache's goroutines and lets the next process start caching at
// once. Call it before closing the database. Afterwards reads go to the
// database, and writes still invalidate what other processes have cached.
// Calling it again does nothing.
func (c *Cache) Close() error {
	c.lifecycle.Lock()
	defer c.lifecycle.Unlock()
	if c.running.Swap(false) {
		c.stop()
	}
	return nil
}

func (c *Cache) stop() {
	if c.tasks != nil {
		c.tasks.Close()
	}
	if c.databases != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 2*control.ViewTTL)
		defer cancel()
		c.databases.Close(ctx)
	}
	if c.reads.config != nil {
		c.reads.config.Hot.Close()
	}
	if c.ownStore != nil {
		_ = c.ownStore.Close() // never fails
	}
}
