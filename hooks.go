package kasket

import (
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/reason"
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
	c.adopter = gormx.Adopter{Wrap: c.writes.Wrap, OnWrite: onWrite}
	reads := gormx.ReadHook{Instead: c.onRead, Beneath: c.onReadBeneath, Displaced: c.onDisplaced}
	if err := reads.Install(db); err != nil {
		return err
	}
	c.adopter.WrapPools(db)
	return errors.Join(c.adopter.Install(db), c.resolver.Install(db, &c.adopter))
}

// onRead answers a query if it can. The built SQL is what the database would see, however the query was spelled.
func (c *Cache) onRead(db *gorm.DB, rowChain bool) (answered bool) {
	s := c.reads.builder.Build(db)
	return db.Error != nil || c.serve(db, s, db.Statement.Vars, c.reads.deliverer.DeliveryOf(db, rowChain))
}

// onReadBeneath answers a query that another plugin's callback has sent.
func (c *Cache) onReadBeneath(
	db *gorm.DB, rowChain bool, text string, args []any, take func(*rowset.Values, error),
) (answered bool) {
	how := c.reads.deliverer.DeliveryOf(db, rowChain)
	how.Take = take
	return c.serve(db, c.reads.lookUp(db.Statement, text), args, how)
}

func (c *Cache) onDisplaced(callback string) {
	c.monitor.Warn(callback, fmt.Sprintf("the callback %s was replaced after db.Use, so its reads are not cached; "+
		"replace it before db.Use, or have the new one call the old", callback))
}

// onWrite keeps a function that writes from being cached by Fetch.
func onWrite(db *gorm.DB) { optionsOf(db).recorder.Spoil(reason.Wrote) }
