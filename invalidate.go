package kasket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/gormx"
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
	rows, err := c.scopeOf(scope)
	if err == nil {
		err = c.writes.Invalidate(rows)
	}
	return failed("Invalidate", err)
}

// failed names the method in an error that does not name the package already.
func failed(method string, err error) error {
	if err == nil || strings.HasPrefix(err.Error(), pluginName+": ") {
		return err
	}
	return fmt.Errorf("kasket: %s: %w", method, err)
}

func (c *Cache) scopeOf(db *gorm.DB) (gormx.Scope, error) {
	if !c.running.Load() {
		return gormx.Scope{}, ErrNotInUse
	}
	return gormx.ScopeOf(db)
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
	rows, err := c.scopeOf(scope)
	if err != nil {
		return failed("Dirty", err)
	}
	refusal, err := c.writes.Dirty(rows, write)
	return cmp.Or(failed("Dirty", refusal), err)
}

// Flush expires the named tables in every process, or everything if none is
// named. [Computed] names the values of [Fetch]. With several processes it takes
// about a second, and caching resumes after about 12.
func (c *Cache) Flush(ctx context.Context, tables ...string) error {
	if len(tables) == 0 {
		return c.operate(ctx, "Flush", (*control.Admin).FlushAll)
	}
	unknown := slices.Clone(tables)
	err := c.everywhere(ctx, func(d *database.Database) (clock.Instant, error) {
		unknownHere, safeAt, err := d.Flush(ctx, tables)
		unknown = slices.DeleteFunc(unknown, func(name string) bool { return !slices.Contains(unknownHere, name) })
		return safeAt, err
	})
	if err == nil && len(unknown) > 0 {
		err = &control.NoTableError{Name: unknown[0]}
	}
	return failed("Flush", err)
}

// Pause sends all reads of every process to the database, until [Cache.Resume].
// It outlasts restarts. Everything is flushed, so writes that bypass GORM are safe meanwhile.
func (c *Cache) Pause(ctx context.Context) error {
	return c.operate(ctx, "Pause", (*control.Admin).Pause)
}

// Resume ends a [Cache.Pause], in every process.
func (c *Cache) Resume(ctx context.Context) error {
	return c.operate(ctx, "Resume", (*control.Admin).Resume)
}

func (c *Cache) operate(ctx context.Context, method string, act func(*control.Admin, context.Context) error) error {
	return failed(method, c.everywhere(ctx, func(d *database.Database) (clock.Instant, error) {
		return d.Operate(ctx, func(admin *control.Admin, _ *control.View) (bool, error) {
			return false, act(admin, ctx)
		})
	}))
}

// everywhere acts on each database, and waits until the instant that the action returns.
func (c *Cache) everywhere(ctx context.Context, act func(*database.Database) (clock.Instant, error)) error {
	if !c.running.Load() {
		return ErrNotInUse
	}
	until := clock.Now()
	for _, d := range c.databases.All() {
		safeAt, err := act(d)
		if err != nil {
			return err
		}
		if safeAt != 0 {
			until = max(until, safeAt)
		}
	}
	if wait := until.Sub(clock.Now()); wait > 0 && !tasks.Sleep(ctx, wait) {
		return ctx.Err()
	}
	return nil
}
