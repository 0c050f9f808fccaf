package kasket

import (
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/gormx/serve"
)

// Bypass sends a query and its preloads to the database, and leaves the cache alone:
//
//	db.Clauses(kasket.Bypass).First(&user, id)
var Bypass clause.Expression = option(func(o *serve.Options) error {
	o.Bypass = true
	return nil
})

// Refresh reads a query and its preloads from the database, and replaces their entries.
var Refresh clause.Expression = option(func(o *serve.Options) error {
	o.Refresh = true
	return nil
})

// option is a clause that changes the options and adds no SQL.
type option func(*serve.Options) error

func (option) Build(clause.Builder) {}

func (change option) ModifyStatement(stmt *gorm.Statement) {
	o := serve.OptionsOf(stmt.DB)
	if err := change(&o); err != nil {
		_ = stmt.AddError(err)
		return
	}
	gormx.Carry(stmt.DB, o)
}
