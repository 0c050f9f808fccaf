package database

import (
	"context"
	"fmt"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// A pool or a driver's hook can pick a database, a search path or a role from the caller's
// context, as pgx's OptionResetSession allows. A hit takes no connection, so it would not pass there.

// For returns a catalog under the search path that the application sets for a caller.
func (d *Database) For(ctx context.Context, cat *catalog.Catalog) *catalog.Catalog {
	if d.config.SearchPath == nil {
		return cat
	}
	if path := d.config.SearchPath(ctx); path != "" {
		return cat.WithPath(path)
	}
	return cat
}

// PathIsUnknown reports whether only a connection itself can tell what a bare name means to its caller.
func (d *Database) PathIsUnknown() bool {
	return d.Sessions.setup != gormx.Alike && d.config.SearchPath == nil
}

// callersMayDiffer reports whether any query at all may give one caller other rows than the next.
func (d *Database) callersMayDiffer() bool {
	if d.Sessions.setup != gormx.ByContext || d.config.SearchPath != nil {
		return false
	}
	d.config.Monitor.Warn("tenants", "nothing is cached, because the connection pool reads the caller's context, "+
		"and so may give each caller another search path, role or database; if at most the search path differs, "+
		"set Config.SearchPath")
	return true
}

// mayBeAnothers reports whether a name could mean another table to another caller than it
// does in the catalog. t is nil if it means none there.
func (d *Database) mayBeAnothers(ctx context.Context, cat *catalog.Catalog, name sqltext.Name, t *catalog.Table) bool {
	switch {
	case name.Schema != "" || d.Sessions.setup == gormx.Alike:
		return false
	case !cat.HasNamesake(name.Table) && (t == nil || t.Name.Schema == "public"):
		return false
	case d.config.SearchPath != nil:
		return tasks.IsBackground(ctx) // the application's hook knows nothing of such a context
	}
	d.config.Monitor.Warn("tenants", fmt.Sprintf("%q and tables like it are not cached, because the driver has a "+
		"hook that may give each caller another search path; set Config.SearchPath", name.Table))
	return true
}
