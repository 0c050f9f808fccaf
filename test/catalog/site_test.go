package catalog_test

import (
	"context"
	"database/sql"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

// site is a database, and a catalog of it that counts its statements.
type site struct {
	t          *testing.T
	database   testenv.Database
	server     sqltext.Server
	pool       *sql.DB
	catalog    *catalog.Catalog
	statements int
}

func on(t *testing.T, test func(*testing.T, *site), kinds ...string) {
	t.Helper()
	if len(kinds) == 0 {
		kinds = []string{testenv.SQLite, testenv.Postgres, testenv.MariaDB, testenv.MySQL}
	}
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) { test(t, open(t, testenv.NewDatabase(t, kind))) })
	}
}

func open(t *testing.T, d testenv.Database) *site {
	t.Helper()
	pool, err := d.Open(t, nil).DB()
	require.NoError(t, err)
	s := &site{t: t, database: d, server: sqltext.MySQL, pool: pool}
	switch d.Kind {
	case testenv.Postgres:
		s.server = sqltext.Postgres
	case testenv.SQLite:
		s.server = sqltext.SQLite
	}
	return s
}

func (s *site) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	s.statements++
	return s.pool.QueryContext(ctx, query, args...)
}

func (s *site) run(statements ...string) *site {
	s.t.Helper()
	for _, statement := range statements {
		_, err := s.pool.ExecContext(s.t.Context(), statement)
		require.NoError(s.t, err, statement)
	}
	return s
}

// conn returns a connection of its own, on which the statements have run.
func (s *site) conn(statements ...string) *sql.Conn {
	s.t.Helper()
	conn, err := open(s.t, s.database).pool.Conn(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	for _, statement := range statements {
		_, err := conn.ExecContext(s.t.Context(), statement)
		require.NoError(s.t, err, statement)
	}
	return conn
}

func (s *site) load() *site {
	s.t.Helper()
	var err error
	s.catalog, err = catalog.Load(s.t.Context(), s, s.server)
	require.NoError(s.t, err)
	return s
}

// reload returns the names of the tables that Reload reports, or "*" for all.
func (s *site) reload() []string {
	s.t.Helper()
	s.statements = 0
	next, affected, err := s.catalog.Reload(s.t.Context(), s)
	require.NoError(s.t, err)
	s.catalog = next
	return namesIn(affected)
}

func (s *site) requireUnchanged() {
	s.t.Helper()
	// Other tests create functions, which a MySQL server lists for all its databases.
	before := s.catalog
	for range 5 {
		before = s.catalog
		require.Empty(s.t, s.reload())
		if before == s.catalog || s.server != sqltext.MySQL {
			break
		}
	}
	require.Same(s.t, before, s.catalog)
	require.Equal(s.t, 1, s.statements)
}

func (s *site) table(name string) *catalog.Table {
	s.t.Helper()
	table, err := s.catalog.Resolve(s.t.Context(), s, sqltext.ParseName(name))
	require.NoError(s.t, err)
	return table
}

func (s *site) parse(text string) *sqltext.Statement { return sqltext.Parse(s.catalog.Dialect, text) }

func (s *site) affected(text string) catalog.Affected {
	s.t.Helper()
	affected, err := s.catalog.AffectedTables(s.t.Context(), s, s.parse(text))
	require.NoError(s.t, err)
	return affected
}

// reaches returns the names of the tables that a statement may change besides its own, or "*" for all.
func (s *site) reaches(text string) []string {
	s.t.Helper()
	return namesIn(s.affected(text))
}

func namesIn(affected catalog.Affected) (names []string) {
	if affected.Anything {
		return []string{"*"}
	}
	tables := slices.Clone(affected.Tables)
	for _, family := range affected.Families {
		tables = append(tables, family.Members()...)
	}
	for _, table := range tables {
		names = append(names, table.Name.Table)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// trigger has each insert into table run a write.
func (s *site) trigger(name, table, write string) {
	s.t.Helper()
	create := "CREATE TRIGGER " + name + " AFTER INSERT ON " + table + " FOR EACH ROW "
	if s.server == sqltext.Postgres {
		s.run("CREATE FUNCTION "+name+"() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "+write+"; RETURN NEW; END $$",
			create+"EXECUTE FUNCTION "+name+"()")
	} else {
		s.run(create + "BEGIN " + write + "; END")
	}
}

// newSchema returns the name of another schema, or database.
func (s *site) newSchema(postgresName string) string {
	s.t.Helper()
	if s.server == sqltext.Postgres {
		s.run("CREATE SCHEMA " + postgresName)
		return postgresName
	}
	return open(s.t, testenv.NewDatabase(s.t, s.database.Kind)).load().catalog.Database
}

func list(names ...string) []string { return names }

const (
	createPosts = "CREATE TABLE posts (id bigint PRIMARY KEY, n bigint)"
	createLogs  = "CREATE TABLE logs (id bigint PRIMARY KEY, n bigint)"
)

func cascading(table, parent string) string {
	return "CREATE TABLE " + table + " (id bigint PRIMARY KEY, parent bigint, " +
		"FOREIGN KEY (parent) REFERENCES " + parent + " (id) ON DELETE CASCADE)"
}
