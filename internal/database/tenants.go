package database

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// A driver's hook can set a connection's search path from the caller's context, as
// pgx's OptionResetSession allows. A hit takes no connection, so it would not pass the hook.

// readsContext reports whether taking a connection from the pool looks up a value in the caller's context.
func readsContext(db *sql.DB) bool {
	spy := &spyContext{Context: context.Background()}
	ctx, cancel := context.WithTimeout(spy, Patience)
	defer cancel()
	// Hooks differ in whether they run for a new connection or for one that has been used.
	const attempts = 3
	for range attempts {
		if conn, err := db.Conn(ctx); err == nil {
			_ = conn.Close()
		}
	}
	return spy.asked.Load()
}

type spyContext struct {
	context.Context
	asked atomic.Bool
}

// instruments are the packages whose keys in a context only observe a call.
var instruments = []string{
	"internal/", "net/", "runtime/", "go.opentelemetry.io/", "go.opencensus.io/", "go.elastic.co/",
	"github.com/DataDog/", "gopkg.in/DataDog/", "github.com/getsentry/", "github.com/newrelic/",
	"github.com/opentracing/", "github.com/aws/aws-xray-sdk-go",
}

func (s *spyContext) Value(key any) any {
	keyType := reflect.TypeOf(key)
	if keyType != nil && keyType.Kind() == reflect.Pointer {
		keyType = keyType.Elem()
	}
	observes := func(prefix string) bool { return keyType != nil && strings.HasPrefix(keyType.PkgPath()+"/", prefix) }
	if !slices.ContainsFunc(instruments, observes) {
		s.asked.Store(true)
	}
	return nil
}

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
func (d *Database) PathIsUnknown() bool { return d.Sessions.perContext && d.config.SearchPath == nil }

// mayBeAnothers reports whether a name could mean another table to another caller than it does in the catalog.
func (d *Database) mayBeAnothers(ctx context.Context, cat *catalog.Catalog, name sqltext.Name, t *catalog.Table) bool {
	switch {
	case name.Schema != "" || !d.Sessions.perContext:
		return false
	case t.Name.Schema == "public" && !cat.HasNamesake(name.Table):
		return false
	case d.config.SearchPath != nil:
		return tasks.IsBackground(ctx) // the application's hook knows nothing of such a context
	}
	d.config.Monitor.Warn("tenants", fmt.Sprintf("%q and tables like it are not cached, because the driver sets "+
		"connections up from the caller's context, and so may give each caller another search path; "+
		"set Config.SearchPath", name.Table))
	return true
}
