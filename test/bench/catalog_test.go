package bench_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

const catalogColumns = " (id bigint PRIMARY KEY, owner bigint, name varchar(40), body text, at timestamp NULL)"

// largeSchema is a database of many tables, schemas or partitions.
type largeSchema struct {
	b      *testing.B
	server sqltext.Server
	pool   *sql.DB
	// used lists the tables that the application works with.
	used       []sqltext.Name
	statements int
}

func (l *largeSchema) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	l.statements++
	return l.pool.QueryContext(ctx, query, args...)
}

func (l *largeSchema) exec(format string, args ...any) {
	_, err := l.pool.Exec(fmt.Sprintf(format, args...))
	require.NoError(l.b, err)
}

func (l *largeSchema) tables(n int) {
	if l.server == sqltext.SQLite {
		l.exec("BEGIN")
		defer l.exec("COMMIT")
	}
	for i := range n {
		l.exec("CREATE TABLE t%d"+catalogColumns, i)
		if l.server == sqltext.MySQL {
			// Dropping them with their database would outlast its deadline.
			l.b.Cleanup(func() { l.exec("DROP TABLE t%d", i) })
		}
		if i < 50 {
			l.used = append(l.used, sqltext.Name{Table: fmt.Sprint("t", i)})
		}
	}
}

func (l *largeSchema) tenants(n int) {
	prefix := fmt.Sprint("kasket_tenant_", time.Now().UnixNano(), "_")
	for i := range n {
		name := sqltext.Name{Schema: fmt.Sprint(prefix, i), Table: "posts"}
		l.exec("CREATE SCHEMA %s", name.Schema)
		if l.server == sqltext.MySQL {
			l.b.Cleanup(func() { l.exec("DROP SCHEMA %s", name.Schema) })
		}
		l.exec("CREATE TABLE %s"+catalogColumns, name)
		l.used = append(l.used, name)
	}
}

func (l *largeSchema) partitions(n int) {
	l.used = []sqltext.Name{{Table: "posts"}}
	if l.server == sqltext.MySQL {
		l.exec("CREATE TABLE posts"+catalogColumns+" PARTITION BY HASH (id) PARTITIONS %d", n)
		return
	}
	l.exec("CREATE TABLE posts" + catalogColumns + " PARTITION BY LIST (id)")
	for i := range n {
		l.exec("CREATE TABLE p%d PARTITION OF posts FOR VALUES IN (%[1]d)", i)
	}
}

// BenchmarkCatalog times a Reload that finds no change. It also reports the time to load all that
// is used, the time and statements of a Reload after one ALTER, and the time to follow an update.
func BenchmarkCatalog(b *testing.B) {
	shapes := []struct {
		name   string
		sizes  []int
		create func(*largeSchema, int)
	}{
		{"tables", []int{500, 5000}, (*largeSchema).tables},
		{"tenants", []int{100, 1000}, (*largeSchema).tenants},
		{"partitions", []int{100, 1000}, (*largeSchema).partitions},
	}
	servers := map[string]sqltext.Server{
		testenv.SQLite: sqltext.SQLite, testenv.Postgres: sqltext.Postgres,
		testenv.MariaDB: sqltext.MySQL, testenv.MySQL: sqltext.MySQL,
	}
	for _, kind := range []string{testenv.SQLite, testenv.Postgres, testenv.MariaDB, testenv.MySQL} {
		for _, shape := range shapes {
			if kind == testenv.SQLite && shape.name != "tables" {
				continue
			}
			for _, size := range shape.sizes {
				b.Run(fmt.Sprintf("%s/%s=%d", kind, shape.name, size), func(b *testing.B) {
					pool, err := testenv.NewDatabase(b, kind).Open(b, nil).DB()
					require.NoError(b, err)
					l := &largeSchema{b: b, server: servers[kind], pool: pool}
					shape.create(l, size)
					l.measure()
				})
			}
		}
	}
}

func (l *largeSchema) measure() {
	b, ctx := l.b, l.b.Context()
	milliseconds := func(since time.Time) float64 { return time.Since(since).Seconds() * 1000 }
	began := time.Now()
	c, err := catalog.Load(ctx, l, l.server)
	require.NoError(b, err)
	for _, name := range l.used {
		_, err := c.Resolve(ctx, l, name)
		require.NoError(b, err)
	}
	load := milliseconds(began)

	for b.Loop() {
		c, _, err = c.Reload(ctx, l)
		require.NoError(b, err)
	}
	b.ReportMetric(load, "load-ms")

	l.exec("ALTER TABLE %s ADD COLUMN extra bigint", l.used[0])
	l.statements = 0
	began = time.Now()
	c, _, err = c.Reload(ctx, l)
	require.NoError(b, err)
	b.ReportMetric(milliseconds(began), "change-ms")
	b.ReportMetric(float64(l.statements), "change-statements")

	const writes = 10000
	update := sqltext.Parse(c.Dialect, "UPDATE "+l.used[0].String()+" SET owner = 1 WHERE id = 1")
	began = time.Now()
	for range writes {
		_, err = c.AffectedTables(ctx, l, update)
	}
	b.ReportMetric(float64(time.Since(began).Nanoseconds())/writes, "write-ns")
	require.NoError(b, err)
}
