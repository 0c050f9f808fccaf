package kasket

import (
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/gormx"
)

// Bypass sends a query and its preloads to the database, and leaves the cache alone:
//
//	db.Clauses(kasket.Bypass).First(&user, id)
var Bypass clause.Expression = option(func(o *options) error {
	o.bypass = true
	return nil
})

// Refresh reads a query and its preloads from the database, and replaces their entries.
var Refresh clause.Expression = option(func(o *options) error {
	o.refresh = true
	return nil
})

// options is what a handle asks of the cache.
type options struct {
	bypass, refresh bool
	ttl             time.Duration
	// recorder is set inside the function of a Fetch.
	recorder *fetch.Recorder
}

func optionsOf(db *gorm.DB) options { return gormx.Carried[options](db) }

// option is a clause that changes the options and adds no SQL.
type option func(*options) error

func (option) Build(clause.Builder) {}

func (change option) ModifyStatement(stmt *gorm.Statement) {
	o := optionsOf(stmt.DB)
	if err := change(&o); err != nil {
		_ = stmt.AddError(err)
		return
	}
	gormx.Carry(stmt.DB, o)
}
