// Package source keeps what this process knows about one database up to date:
// its catalog, its control table, and the state of the pool's connections.
package source

import (
	"cmp"
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Config is what all sources of a cache share.
type Config struct {
	Server        sqltext.Server
	Namespace     string
	SingleProcess bool
	Strict        bool
	// Shared is the configured store, and Local the one in this process. They may be the same.
	Shared, Local *guard.Client
	Tasks         *tasks.Group
	// Report is told of errors that the caller is spared.
	Report func(ctx context.Context, table string, began clock.Instant, err error)
	// Warn logs advice to the operator.
	Warn func(message string)
}

// Source is one database.
type Source struct {
	*Config
	// Pool reaches the primary.
	Pool    gorm.ConnPool
	Control *control.Control
	// Writers counts the transactions and writes under way, and Locking those
	// that may hold locks.
	Writers, Locking atomic.Int32

	// table is nil if the control table is in memory.
	table *control.SQL
	// home is the schema whose tables go by their bare names.
	home     string
	database string
	owner    string

	catalog atomic.Pointer[catalog.Catalog]
	freshness
	sessions
	blocks
	claiming    tasks.Mutex
	claimFailed atomic.Int64
	warnShared  sync.Once
}

// Open finds or creates the control table of the database that cat describes, and registers there.
func Open(ctx context.Context, cfg *Config, pool gorm.ConnPool, cat *catalog.Catalog) (*Source, error) {
	s := &Source{Config: cfg, Pool: pool, database: cat.Database, claiming: tasks.NewMutex()}
	s.owner = string(s.Space("")) + " "
	s.waiting, s.reloading = tasks.NewMutex(), tasks.NewMutex()
	s.baseline = cat.Session
	s.catalog.Store(cat)
	conn, release, err := Pin(ctx, pool)
	if err != nil {
		return nil, err
	}
	defer release()
	if cfg.SingleProcess || cat.Transient {
		s.Control, s.home = control.New(control.NewMemory()), cmp.Or(cat.Schemas()...)
	} else {
		if s.table, err = control.Ensure(ctx, conn, cat); err != nil {
			return nil, err
		}
		if cat.Server == sqltext.SQLite {
			s.table.Busy = func() bool { return s.Locking.Load() > 0 }
		}
		s.Control, s.home = control.New(s.table), s.table.Schema
	}
	return s, s.Refresh(ctx, conn, clock.Now(), Current)
}

// Close leaves the control table.
func (s *Source) Close(ctx context.Context) error {
	if s.table == nil || s.Writers.Load() > 0 {
		return nil
	}
	return s.With(ctx, nil, func(conn gorm.ConnPool) error {
		return s.Control.Leave(ctx, conn, func() bool { return s.Writers.Load() == 0 })
	})
}

// Pin takes one connection from a pool. Whatever is not a *sql.DB stands for itself.
func Pin(ctx context.Context, pool gorm.ConnPool) (conn gorm.ConnPool, release func(), err error) {
	db, ok := pool.(*sql.DB)
	if !ok {
		return pool, func() {}, nil
	}
	c, err := db.Conn(ctx)
	if err != nil {
		return nil, nil, err
	}
	return c, func() { _ = c.Close() }, nil
}

// With runs use on conn, or on a connection from the pool if that is nil.
func (s *Source) With(ctx context.Context, conn gorm.ConnPool, use func(gorm.ConnPool) error) error {
	if conn == nil {
		conn = s.Pool
	}
	conn, release, err := Pin(ctx, conn)
	if err != nil {
		return err
	}
	defer release()
	return use(conn)
}

// Catalog returns the latest catalog.
func (s *Source) Catalog() *catalog.Catalog { return s.catalog.Load() }

// RowName returns a table's name in the control table.
func (s *Source) RowName(name sqltext.Name) string {
	if name.Schema == s.home {
		return name.Table
	}
	return name.String()
}

// Foreign returns the control table of a schema that has its own, or nil. The
// processes that cache that schema's tables do not read ours.
func (s *Source) Foreign(schema string) *control.SQL {
	if cat := s.Catalog(); s.table != nil && schema != s.home && cat.Knows(schema, control.TableName) {
		return control.In(cat.Session, schema)
	}
	return nil
}

// Space returns where a table's keys are. It has no part that a new build, a
// migration or a failover would change.
func (s *Source) Space(rowName string) guard.Space {
	return guard.NewSpace(s.Namespace, s.database, rowName)
}

// Owner returns how the control table spells a store of this namespace.
func (s *Source) Owner(storeID string) string { return s.owner + storeID }

// IsOwner reports whether owner is how the control table spells that store.
func (s *Source) IsOwner(owner, storeID string) bool {
	id, ok := strings.CutPrefix(owner, s.owner)
	return ok && id == storeID
}
