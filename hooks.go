package kasket

import (
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/gormx/serve"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/txn"
)

// install hooks the cache into GORM. Reads are answered in the callback that would
// query. Writes are caught on the pool and the transaction, which no callback can go around.
func (c *Cache) install(db *gorm.DB, player *rowset.Player) error {
	c.writes = &txn.Host{
		Databases: c.databases, Player: player, Parse: c.reads.statements.Parse, Warn: c.monitor.Warn,
		IsDeclared: c.reads.config.Declarations.Declares,
		CanReturn:  slices.Contains(db.Callback().Update().Clauses, "RETURNING"),
		CanHook:    gormx.CheckInsides(),
	}
	if c.config.WriteThrough {
		c.writes.Committed = c.writeThrough
	}
	c.adopter = gormx.Adopter{Wrap: c.writes.Wrap, OnWrite: serve.OnWrite}
	if err := c.reads.server.Install(db, c.databases, c.reads.statements, c.onDisplaced); err != nil {
		return err
	}
	c.adopter.WrapPools(db)
	return errors.Join(c.adopter.Install(db), c.resolver.Install(db, &c.adopter))
}

func (c *Cache) onDisplaced(callback string) {
	c.monitor.Warn(callback, fmt.Sprintf("the callback %s was replaced after db.Use, so its reads are not cached; "+
		"replace it before db.Use, or have the new one call the old", callback))
}
