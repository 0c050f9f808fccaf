package kasket

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/commit"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Invalidate expires, in every process, rows that were changed outside GORM:
//
//	cache.Invalidate(db.Model(&Account{ID: 1}))
//	cache.Invalidate(db.Model(&Post{}).Where("blog_id = ?", 7))
//
// It expires the index values that the scope fixes, and the rows that have them.
// The rows' old values in other indexes are gone, so those indexes expire whole.
// If a unique value has passed from one row to another, name both by primary key.
// A scope that fixes no index expires the table. In a transaction it takes effect
// at the commit, and not at all after a rollback.
func (c *Cache) Invalidate(scope *gorm.DB) error {
	return failed("Invalidate", c.invalidate(scope))
}

// failed names the method in an error that does not name the package already.
func failed(method string, err error) error {
	if err == nil || strings.HasPrefix(err.Error(), pluginName+": ") {
		return err
	}
	return fmt.Errorf("kasket: %s: %w", method, err)
}

func (c *Cache) invalidate(scope *gorm.DB) error {
	s, err := c.scope(scope)
	if err != nil {
		return err
	}
	var changes change.Set
	changes.Add(s.Changed(s.ctx, s.pool))
	return s.database.Expire(s.ctx, s.pool, changes, nil)
}

// Dirty runs a write that is made outside GORM, and keeps the promise for it:
// once Dirty has returned, no process reads what the scope's rows held before.
// The write must have committed when it returns; its error is returned. It is
// not run if the scope is bad or the cache is not in use.
//
// A scope that names rows by primary key leaves lookups of other keys cached. Any
// other expires the table. So do the tables that its triggers and foreign keys change.
func (c *Cache) Dirty(scope *gorm.DB, write func() error) error {
	if write == nil {
		return errors.New("kasket: Dirty: the write is nil")
	}
	s, err := c.scope(scope)
	if err != nil {
		return failed("Dirty", err)
	}
	anyWrite := &sqltext.Statement{Write: s.Call.Statement.Write, Targets: []sqltext.Target{{Name: s.Call.Statement.Write.Table, Ops: sqltext.AnyOp}}}
	reach, err := s.database.Catalog().AffectedTables(s.ctx, s.pool, anyWrite)
	if err != nil {
		return failed("Dirty", err)
	}
	var changes change.Set
	changes.Add(s.ByKey(s.ctx, s.pool))
	reach.Direct = nil
	changes.AddAffected(reach)
	return s.database.Expire(s.ctx, s.pool, changes, write)
}

var errNoTable = errors.New("the scope must name one table, by db.Model or db.Table")

// scoped is a scope with the place where it applies.
type scoped struct {
	change.Scope
	ctx      context.Context
	database *database
	pool     gorm.ConnPool
}

func (c *Cache) scope(db *gorm.DB) (s scoped, err error) {
	switch {
	case !c.running.Load():
		return s, ErrNotInUse
	case db == nil || db.Statement == nil:
		return s, errors.New("the scope is nil")
	case db.Statement.Model == nil && db.Statement.Table == "" && db.Statement.TableExpr == nil:
		return s, errNoTable
	}
	// A DELETE names rows in every way that GORM has, and a dry run only builds it.
	dry := db.Session(&gorm.Session{DryRun: true, SkipHooks: true, SkipDefaultTransaction: true, AllowGlobalUpdate: true, Logger: logger.Discard}).
		Unscoped().Delete(db.Statement.Model)
	if dry.Error != nil {
		return s, dry.Error
	}
	stmt := dry.Statement
	s.Call = &change.Call{Statement: c.reads.statements.Parse(stmt.SQL.String()), Args: stmt.Vars, Model: stmt.Schema}
	if s.Call.Statement.Write == nil || s.Call.Statement.Params != len(s.Call.Args) {
		return s, errNoTable
	}
	s.ctx, s.pool = stmt.Context, stmt.ConnPool
	if s.database, err = c.databaseOf(s.ctx, s.pool); err != nil {
		return s, err
	}
	d := s.database
	if commit.Base(s.pool) == d.Pool {
		if err := d.Ready(s.ctx, nil, clock.Now(), source.Current); err != nil {
			return s, err
		}
	}
	if s.Table, err = resolve(s.ctx, s.pool, d.Catalog(), s.Call.Statement.Write.Table); s.Table == nil {
		return s, errors.Join(err, noSuchTable(s.Call.Statement.Write.Table.String()))
	}
	s.Dialect, s.Indexes = d.Catalog().Dialect, d.Indexes(s.Table, d.Declared(s.Table, s.Call.Model))
	return s, nil
}

// resolve finds a table whose name a person typed, in whatever letter case.
func resolve(ctx context.Context, pool gorm.ConnPool, cat *catalog.Catalog, name sqltext.Name) (*catalog.Table, error) {
	t, err := cat.Resolve(ctx, pool, name)
	if t != nil || err != nil {
		return t, err
	}
	return cat.Resolve(ctx, pool, sqltext.ParseName(strings.ToLower(name.String())))
}

func noSuchTable(name string) error { return fmt.Errorf("there is no table %q", name) }

// Flush expires the named tables in every process, or everything if none is
// named. [Computed] names the values of [Fetch]. With several processes it takes
// about a second, and caching resumes after about 12.
func (c *Cache) Flush(ctx context.Context, tables ...string) error {
	unknown := slices.Clone(tables)
	err := c.everywhere(ctx, "Flush", func(d *database, conn gorm.ConnPool) (clock.Instant, error) {
		if len(tables) == 0 {
			return d.Flush(ctx, conn, nil)
		}
		d.CatalogChanged(false) // the tables may be new
		if err := d.Refresh(ctx, conn, clock.Now(), source.Current); err != nil {
			return 0, err
		}
		rows, elsewhere := []string{}, clock.Instant(0)
		for _, name := range tables {
			t, err := resolve(ctx, conn, d.Catalog(), sqltext.ParseName(name))
			switch {
			case err != nil:
				return 0, err
			case name == Computed:
				rows = append(rows, monitor.ComputedRow)
			case t != nil && d.Foreign(t.Name.Schema) != nil:
				if _, err := d.Foreign(t.Name.Schema).RevokeListed(ctx, conn, t.Name.Table); err != nil {
					return 0, err
				}
				elsewhere = clock.Now().Add(control.ViewTTL)
			case t != nil:
				rows = append(rows, d.RowName(t.Name))
			default:
				continue
			}
			unknown = slices.DeleteFunc(unknown, func(other string) bool { return other == name })
		}
		safeAt, err := d.Flush(ctx, conn, rows)
		return max(safeAt, elsewhere), err
	})
	if err == nil && len(unknown) > 0 {
		return fmt.Errorf("kasket: Flush: %w", noSuchTable(unknown[0]))
	}
	return err
}

// Pause sends all reads of every process to the database, until [Cache.Resume].
// It outlasts restarts. Everything is flushed, so writes that bypass GORM are safe meanwhile.
func (c *Cache) Pause(ctx context.Context) error {
	return c.everywhere(ctx, "Pause", func(d *database, conn gorm.ConnPool) (clock.Instant, error) {
		if err := d.Control.SetPaused(ctx, conn, true); err != nil {
			return 0, err
		}
		return d.Flush(ctx, conn, nil)
	})
}

// Resume ends a [Cache.Pause], in every process.
func (c *Cache) Resume(ctx context.Context) error {
	return c.everywhere(ctx, "Resume", func(d *database, conn gorm.ConnPool) (clock.Instant, error) {
		if err := d.Control.SetPaused(ctx, conn, false); err != nil {
			return 0, err
		}
		return 0, d.Control.Poll(ctx, conn, clock.Now())
	})
}

// everywhere acts on each database, and waits until the instant that the action returns.
func (c *Cache) everywhere(ctx context.Context, method string, act func(*database, gorm.ConnPool) (clock.Instant, error)) error {
	if !c.running.Load() {
		return ErrNotInUse
	}
	var wait time.Duration
	for _, d := range c.all() {
		err := d.With(ctx, nil, func(conn gorm.ConnPool) error {
			safeAt, err := act(d, conn)
			wait = max(wait, safeAt.Sub(clock.Now()))
			return err
		})
		if err != nil {
			return failed(method, err)
		}
	}
	if wait > 0 && !tasks.Sleep(ctx, wait) {
		return failed(method, ctx.Err())
	}
	return nil
}
