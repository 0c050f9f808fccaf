package api_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// In these applications one handle leads to other rows for each caller.

type callerKey struct{}

func callerOf(ctx context.Context) string {
	name, _ := ctx.Value(callerKey{}).(string)
	return name
}

func asCaller(db *gorm.DB, name string) *gorm.DB {
	return db.WithContext(context.WithValue(context.Background(), callerKey{}, name))
}

// blogTitled returns an app without the plugin yet, on PostgreSQL, whose first post has this title.
func blogTitled(t *testing.T, title string) *app {
	a := seedPosts(apptest.Open(t, testenv.NewDatabase(t, testenv.Postgres), nil).Migrate(&m.Post{}))
	a.Must(retitle(a.Plain, 1, title))
	return a
}

// poolsByCaller is a pool that cannot begin transactions.
type poolsByCaller map[string]*sql.DB

func (p poolsByCaller) GetDBConn() (*sql.DB, error) { return p[""], nil }

func (p poolsByCaller) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return p[callerOf(ctx)].PrepareContext(ctx, query)
}

func (p poolsByCaller) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return p[callerOf(ctx)].ExecContext(ctx, query, args...)
}

func (p poolsByCaller) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return p[callerOf(ctx)].QueryContext(ctx, query, args...)
}

func (p poolsByCaller) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return p[callerOf(ctx)].QueryRowContext(ctx, query, args...)
}

func TestAPoolThatRoutesByContextMixesNoDatabases(t *testing.T) {
	t.Parallel()
	home := blogTitled(t, "home")
	pools := &poolsByCaller{"": home.Pool, "a": blogTitled(t, "a").Pool, "b": blogTitled(t, "b").Pool}
	db, err := gorm.Open(home.Database.DialectorOn(pools), &gorm.Config{Logger: home.DB.Logger})
	require.NoError(t, err)
	home.DB = db
	home.Use(kasket.Config{})
	require.Equal(t, "a", titleOf(t, asCaller(db, "a"), 1))
	require.Equal(t, "b", titleOf(t, asCaller(db, "b"), 1))
	home.Must(retitle(db, 2, "new"))
	require.Equal(t, "new", titleOf(t, db, 2))
}

func TestACallbackMaySwapThePool(t *testing.T) {
	t.Parallel()
	a, other := blogTitled(t, "home").Use(kasket.Config{}), blogTitled(t, "other")
	swap, chains := func(db *gorm.DB) { db.Statement.ConnPool = other.Pool }, a.DB.Callback()
	require.NoError(t, errors.Join(
		chains.Query().Before("gorm:query").Register("swap", swap),
		chains.Raw().Before("gorm:raw").Register("swap", swap),
		chains.Update().Before("gorm:update").Register("swap", swap),
	))
	require.Equal(t, "other", titleOf(t, a.DB, 1))
	run(a, "UPDATE posts SET title = 'exec'")
	require.Equal(t, "exec", titleOf(t, a.DB, 1))
	a.Must(retitle(a.DB.Session(&gorm.Session{SkipDefaultTransaction: true}), 1, "update"))
	require.Equal(t, "update", titleOf(t, a.DB, 1))
}

func TestAConnectionOfASwappedPoolIsFollowed(t *testing.T) {
	t.Parallel()
	a, other := blogTitled(t, "home").Use(kasket.Config{}), blogTitled(t, "other")
	db := a.DB.WithContext(context.Background())
	db.Statement.ConnPool = other.Pool
	require.Equal(t, "other", titleOf(t, db, 1))
	require.NoError(t, db.Connection(func(c *gorm.DB) error { return c.Exec("UPDATE posts SET title = 'new'").Error }))
	require.Equal(t, "new", titleOf(t, other.Plain, 1))
	require.Equal(t, "new", titleOf(t, db, 1))
}

// poolThatSets returns a pool whose driver sets a parameter for each caller, or else to a default.
func poolThatSets(t *testing.T, d database, parameter, otherwise string) *sql.DB {
	cfg, err := pgx.ParseConfig(d.DSN)
	require.NoError(t, err)
	hook := func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SET "+parameter+" "+cmp.Or(callerOf(ctx), otherwise))
		return err
	}
	pool := stdlib.OpenDB(*cfg, stdlib.OptionAfterConnect(hook), stdlib.OptionResetSession(hook))
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func TestAHookOfAResolversSourceMixesNoSchemas(t *testing.T) {
	t.Parallel()
	a, schemas := blogTitled(t, "home"), []string{"a", "b"}
	for _, schema := range schemas {
		a.Must(a.Plain.Exec(fmt.Sprintf(`CREATE SCHEMA %[1]s; CREATE TABLE %[1]s.posts (LIKE posts INCLUDING ALL);
			INSERT INTO %[1]s.posts SELECT * FROM posts; UPDATE %[1]s.posts SET title = '%[1]s'`, schema)))
	}
	source := a.Database.DialectorOn(poolThatSets(t, a.Database, "search_path TO", "DEFAULT"))
	require.NoError(t, a.DB.Use(dbresolver.Register(dbresolver.Config{Sources: []gorm.Dialector{source}})))
	a.Use(kasket.Config{})
	for _, schema := range schemas {
		require.Equal(t, schema, titleOf(t, asCaller(a.DB, schema), 1))
	}
}

func TestAHookThatSetsARoleShowsNoRowToOneWithoutRights(t *testing.T) {
	t.Parallel()
	d := blogTitled(t, "secret").Database
	a := apptest.OpenOn(t, d, poolThatSets(t, d, "ROLE", "NONE"), nil).Use(kasket.Config{})
	require.Equal(t, "secret", titleOf(t, a.DB, 1))
	require.ErrorContains(t, asCaller(a.DB, "pg_signal_backend").First(&m.Post{}, 1).Error, "permission denied")
}

func TestASingleProcessSeesWritesThroughItsOtherPool(t *testing.T) {
	t.Parallel()
	a := blogTitled(t, "old")
	other := a.Database
	other.DSN += "&timezone=Asia/Tokyo"
	pool, _ := apptest.OpenWired(t, other)
	jobs := dbresolver.Config{Sources: []gorm.Dialector{other.DialectorOn(pool)}}
	require.NoError(t, a.DB.Use(dbresolver.Register(jobs, "jobs")))
	a.Use(kasket.Config{SingleProcess: true}).Warm(post(1))
	a.Must(retitle(a.DB.Clauses(dbresolver.Use("jobs")), 1, "new"))
	require.Equal(t, "new", titleOf(t, a.DB, 1))
}
