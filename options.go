package kasket

import (
	"maps"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/internal/computed"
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

const optionsName = "kasket:options"

// options is what a handle asks of the cache. It travels among the handle's
// plugins, the one place that preloads, WithContext and gorm.G all keep.
type options struct {
	bypass, refresh bool
	ttl             time.Duration
	// recorder is set inside the function of a Fetch.
	recorder *computed.Recorder
}

func (*options) Name() string              { return optionsName }
func (*options) Initialize(*gorm.DB) error { return nil }

func optionsOf(db *gorm.DB) options {
	if len(db.Plugins) > 1 {
		if o, ok := db.Plugins[optionsName].(*options); ok {
			return *o
		}
	}
	return options{}
}

// setOn gives db a configuration of its own that carries the options.
func (o options) setOn(db *gorm.DB) {
	config := *db.Config
	config.Plugins = maps.Clone(config.Plugins)
	config.Plugins[optionsName] = &o
	db.Config = &config
}

// option is a clause that changes the options and adds no SQL.
type option func(*options) error

func (option) Build(clause.Builder) {}

func (change option) ModifyStatement(stmt *gorm.Statement) {
	if o := optionsOf(stmt.DB); stmt.AddError(change(&o)) == nil {
		o.setOn(stmt.DB)
	}
}
