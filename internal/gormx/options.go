package gormx

import (
	"maps"

	"gorm.io/gorm"
)

const carrierName = "kasket:options"

// carrier takes a handle's options along as if they were a plugin. The plugins
// are the one place that preloads, WithContext and gorm.G all keep.
type carrier[T any] struct{ options T }

func (*carrier[T]) Name() string              { return carrierName }
func (*carrier[T]) Initialize(*gorm.DB) error { return nil }

// Carry gives db a configuration of its own, with options that handles derived from it keep.
func Carry[T any](db *gorm.DB, options T) {
	config := *db.Config
	config.Plugins = make(map[string]gorm.Plugin, len(db.Plugins)+1)
	maps.Copy(config.Plugins, db.Plugins)
	config.Plugins[carrierName] = &carrier[T]{options}
	db.Config = &config
}

// Carried returns the options of a handle that has the plugin, or else the zero T.
func Carried[T any](db *gorm.DB) (options T) {
	if len(db.Plugins) > 1 {
		if c, ok := db.Plugins[carrierName].(*carrier[T]); ok {
			return c.options
		}
	}
	return options
}
