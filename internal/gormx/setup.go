package gormx

import (
	"context"
	"database/sql"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
)

// Setup is how far a pool may give its callers connections that differ.
type Setup uint8

// The setups.
const (
	// Alike means that nothing was found that tells callers apart.
	Alike Setup = iota
	// Hooked means that the application's code runs whenever a connection is taken.
	Hooked
	// ByContext means that the pool or its driver looks up a value in the caller's context.
	ByContext
)

// SetupOf tries a pool, whose *sql.DB is db, with a context that notes what it is asked for.
func SetupOf(pool gorm.ConnPool, db *sql.DB, patience time.Duration) Setup {
	spy := &spyContext{Context: context.Background()}
	ctx, cancel := context.WithTimeout(spy, patience)
	defer cancel()
	// Hooks differ in whether they run for a new connection or for one that has been used.
	const attempts = 3
	for range attempts {
		if conn, err := db.Conn(ctx); err == nil {
			_ = conn.Close()
		}
	}
	if _, isPlain := pool.(*sql.DB); !isPlain {
		_ = pool.QueryRowContext(ctx, "SELECT 1").Scan(new(int)) // only what the wrapper asks matters
	}
	switch {
	case spy.asked.Load():
		return ByContext
	case hasResetHook(db):
		return Hooked
	}
	return Alike
}

// hasResetHook reports whether pgx has been given OptionResetSession. Such a hook may go by the context's type.
func hasResetHook(db *sql.DB) bool {
	connector := private(reflect.ValueOf(db), "connector")
	if !connector.IsValid() {
		return false
	}
	fields := reflect.Indirect(connector.Elem().Elem())
	if fields.Kind() != reflect.Struct {
		return false
	}
	hook := fields.FieldByName("ResetSession")
	if hook.Kind() != reflect.Func || hook.IsNil() {
		return false
	}
	file, _ := runtime.FuncForPC(hook.Pointer()).FileLine(hook.Pointer())
	return !strings.HasSuffix(file, "/stdlib/sql.go")
}

type spyContext struct {
	context.Context
	asked atomic.Bool
}

// instruments are the packages whose keys in a context only observe a call. Baggage is the application's own.
var instruments = []string{
	"internal/", "net/", "runtime/", "go.opentelemetry.io/", "go.opencensus.io/", "go.elastic.co/",
	"github.com/DataDog/", "gopkg.in/DataDog/", "github.com/getsentry/", "github.com/newrelic/",
	"github.com/opentracing/", "github.com/aws/aws-xray-sdk-go",
}

func (s *spyContext) Value(key any) any {
	var owner string
	if keyType := reflect.TypeOf(key); keyType != nil && keyType.Kind() == reflect.Pointer {
		owner = keyType.Elem().PkgPath() + "/"
	} else if keyType != nil {
		owner = keyType.PkgPath() + "/"
	}
	observes := func(prefix string) bool { return strings.HasPrefix(owner, prefix) }
	if !slices.ContainsFunc(instruments, observes) || strings.HasSuffix(owner, "/baggage/") {
		s.asked.Store(true)
	}
	return nil
}
