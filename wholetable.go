package kasket

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/warm"
)

// WholeTable is for reference data such as plans, routes and flags. The table
// is loaded in the background at start-up, so that the first plain lookup on
// its indexes is a hit, and again before its entries expire. A row that is
// written in between is cached on its next read. Any other deterministic query
// on the table is cached too, until the table's next write.
func (d *Declaration) WholeTable() *Declaration {
	d.spec.Whole = true
	return d
}

// ChunkSize sets how many rows a WholeTable loads at a time: 1,000 by default,
// and at most 10,000. An index value with more rows is cached on demand.
func (d *Declaration) ChunkSize(rows int) *Declaration {
	d.spec.ChunkSize = rows
	inRange := rows > 0 && rows <= read.MaxValues
	return d.require(inRange, "ChunkSize(%d): the size must be from 1 to %d", rows, read.MaxValues)
}

// ReloadBefore sets how long before its first entry can expire a WholeTable is
// loaded again. The default is a tenth of its TTL. If the TTL has no room for the
// lead, the table is loaded twice in each TTL.
func (d *Declaration) ReloadBefore(lead time.Duration) *Declaration {
	d.spec.ReloadBefore = lead
	return d.require(lead > 0, "ReloadBefore(%v): the duration must be positive", lead)
}

func (c *Cache) newLoaders() (loaders []*warm.Loader) {
	host := warm.Host{Config: c.reads.config, Locate: c.warmerOf, Capacity: c.capacity, Interval: reloadInterval}
	for _, d := range c.reads.config.Declarations.Listed() {
		if d.Spec.Whole {
			loaders = append(loaders, warm.NewLoader(host, d))
		}
	}
	return loaders
}

func (c *Cache) capacity(ctx context.Context, client *guard.Client) (bytes int64) {
	for _, node := range c.nodes(ctx, client) {
		bytes += node.MaxBytes
	}
	return bytes
}

// Reload loads the named whole tables from the database, or all if none is
// named, and returns when they are loaded. It expires them first, in every
// process, so it also picks up writes that bypassed GORM, deletions included.
// It fails while the cache is paused, and for a table that is too big.
func (c *Cache) Reload(ctx context.Context, tables ...string) error {
	if !c.running.Load() {
		return ErrNotInUse
	}
	loaders := c.reads.loaders
	if len(tables) > 0 {
		loaders = nil
	}
	for _, name := range tables {
		table := sqltext.ParseName(name)
		at := slices.IndexFunc(c.reads.loaders, func(l *warm.Loader) bool { return l.Declared.Names(table) })
		if at < 0 {
			return fmt.Errorf("kasket: Reload: %q is not declared with WholeTable", name)
		}
		loaders = append(loaders, c.reads.loaders[at])
	}
	for _, l := range loaders {
		if err := l.Reload(ctx); err != nil {
			return failed("Reload of "+l.Declared.Name.String(), err)
		}
	}
	return nil
}

// warmerOf returns the Warmer of the database that has a declared table.
func (c *Cache) warmerOf(ctx context.Context, declared *declare.Declared) (*warm.Warmer, *reason.Reason) {
	at, why := c.reads.server.Locate(ctx, c.reads.models.Blank(ctx, declared.Schema).Table(declared.Name.String()))
	if why != nil {
		return nil, why
	}
	return at.Database.Warmer, nil
}
