package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/internal/tasks"
)

// reattachInterval spaces out attempts on a database that answers but cannot be used.
const reattachInterval = 5 * time.Second

// Registry finds the database behind each pool.
type Registry struct {
	config *Config
	main   *Database
	// attachments holds an *attachment for each other *sql.DB.
	attachments sync.Map

	mu     sync.Mutex
	all    []*Database
	closed bool
}

// attachment is the opening of one pool's database, which a statement asks for when it first meets the pool.
type attachment struct {
	job      tasks.Job
	database atomic.Pointer[Database]
	failure  atomic.Pointer[failure]
}

// failure is why a database could not be opened.
type failure struct {
	cause error
	at    clock.Instant
	// lasting is set if the database did answer.
	lasting bool
}

func (f *failure) Error() string { return f.cause.Error() }
func (f *failure) Unwrap() error { return f.cause }

// IsLasting reports whether err says that a database answers, but that kasket cannot use it.
func IsLasting(err error) bool {
	var f *failure
	return errors.As(err, &f) && f.lasting
}

// NewRegistry opens the database of the application's main pool.
func NewRegistry(ctx context.Context, config *Config, pool gorm.ConnPool) (*Registry, error) {
	if _, err := gormx.DBOf(pool); err != nil || !reflect.ValueOf(pool).Comparable() {
		return nil, fmt.Errorf("the connection pool is a %T; it must be a *sql.DB, "+
			"or a pointer with a GetDBConn method", pool)
	}
	config.copies = near.NewCopies(near.MaxBytes)
	r := &Registry{config: config}
	var err error
	r.main, err = r.attach(ctx, pool)
	return r, err
}

func (r *Registry) attach(ctx context.Context, pool gorm.ConnPool) (*Database, error) {
	cat, err := catalog.Load(ctx, pool, r.config.Server)
	if err != nil {
		return nil, err
	}
	db, err := gormx.DBOf(pool)
	if err != nil {
		return nil, err
	}
	at := place{pool: pool, db: db, catalog: cat, setup: gormx.SetupOf(pool, db, Patience)}
	if d := r.first(at.isServedBy); d != nil {
		return d, nil
	}
	d, err := open(ctx, r.config, at, r.first(at.sharesTablesWith))
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	d.Conns.closed.Store(r.closed)
	r.all = append(r.all, d)
	return d, nil
}

// place is where a pool leads.
type place struct {
	pool    gorm.ConnPool
	db      *sql.DB
	catalog *catalog.Catalog
	setup   gormx.Setup
}

func (p place) isServedBy(d *Database) bool {
	return p.sharesTablesWith(d) && d.Catalogs.Latest().Session == p.catalog.Session && d.Sessions.setup == p.setup
}

func (p place) sharesTablesWith(d *Database) bool {
	other := d.Catalogs.Latest()
	return other.Instance == p.catalog.Instance && other.Database == p.catalog.Database && !p.catalog.Transient
}

// first returns the first open database that matches, or nil.
func (r *Registry) first(matches func(*Database) bool) *Database {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.all, matches); i >= 0 {
		return r.all[i]
	}
	return nil
}

// Main returns the database of the handle that was given to db.Use.
func (r *Registry) Main() *Database { return r.main }

// All returns the databases that have been met, but for replicas.
func (r *Registry) All() []*Database {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.all), func(d *Database) bool { return d.Catalogs.Latest().ReadOnly })
}

// find returns the database behind a pool, a connection or a transaction, or else what will open it.
func (r *Registry) find(base gorm.ConnPool) (*Database, *attachment) {
	if base == r.main.Conns.Pool {
		return r.main, nil
	}
	db, err := gormx.DBOf(base)
	if err != nil || db == r.main.Conns.db {
		return r.main, nil
	}
	known, ok := r.attachments.Load(db)
	if !ok {
		known, _ = r.attachments.LoadOrStore(db, r.newAttachment(db))
	}
	a := known.(*attachment)
	return a.database.Load(), a
}

func (r *Registry) newAttachment(db *sql.DB) *attachment {
	a := new(attachment)
	a.job = tasks.Job{Group: r.config.Tasks, Timeout: Patience, Work: func(ctx context.Context) error {
		if a.database.Load() != nil || a.isResting() {
			return nil
		}
		d, err := r.attach(ctx, db)
		if err != nil {
			a.failure.Store(&failure{cause: err, at: clock.Now(), lasting: db.PingContext(ctx) == nil})
			return nil
		}
		a.database.Store(d)
		return nil
	}}
	return a
}

// isResting reports whether it is too soon to try again. A database that is merely down is tried at once.
func (a *attachment) isResting() bool {
	last := a.failure.Load()
	return last != nil && last.lasting && clock.Since(last.at) < reattachInterval
}

// Known returns the database behind a pool if it is open, and otherwise nil.
func (r *Registry) Known(base gorm.ConnPool) *Database {
	d, _ := r.find(base)
	return d
}

// ForRead is like Known, but has the database opened, and waits a moment for that.
func (r *Registry) ForRead(ctx context.Context, base gorm.ConnPool) *Database {
	d, a := r.find(base)
	if d != nil || a.isResting() {
		return d
	}
	place := tasks.Background
	if r.main.Conns.alwaysTakesTurns() {
		place = tasks.Here
	}
	a.job.Ask(ctx, place).Wait(ctx, Writer.limit())
	return a.database.Load()
}

// ForWrite returns the database behind a pool, however long it takes to open: a write needs its control table.
func (r *Registry) ForWrite(ctx context.Context, base gorm.ConnPool) (*Database, error) {
	d, a := r.find(base)
	if d != nil {
		return d, nil
	}
	a.job.Ask(ctx, tasks.Here).Wait(ctx, 2*Patience)
	if d := a.database.Load(); d != nil {
		return d, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if last := a.failure.Load(); last != nil {
		return nil, last
	}
	return nil, context.DeadlineExceeded
}

// Close leaves each database's control table. The background must have ended.
func (r *Registry) Close(ctx context.Context) {
	r.mu.Lock()
	r.closed = true
	all := slices.Clone(r.all)
	r.mu.Unlock()
	for _, d := range all {
		began := clock.Now()
		if err := d.close(ctx); err != nil {
			// At worst the next process waits a little before it caches.
			r.config.Monitor.Failed(ctx, "", began, err)
		}
	}
}
