package catalog

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// stranger is a server that answers one query, with its version, and no other.
type stranger struct {
	version  []driver.Value
	answered bool
}

var errUnknownQuery = errors.New("unknown query")

func (s *stranger) Connect(context.Context) (driver.Conn, error) { return s, nil }
func (s *stranger) Driver() driver.Driver                        { return nil }
func (s *stranger) Prepare(string) (driver.Stmt, error)          { return nil, errUnknownQuery }
func (s *stranger) Begin() (driver.Tx, error)                    { return nil, errUnknownQuery }
func (s *stranger) Close() error                                 { return nil }
func (s *stranger) Columns() []string                            { return make([]string, len(s.version)) }

func (s *stranger) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	if s.answered {
		return nil, errUnknownQuery
	}
	return s, nil
}

func (s *stranger) Next(row []driver.Value) error {
	if s.answered {
		return io.EOF
	}
	s.answered = true
	copy(row, s.version)
	return nil
}

func TestLoadNamesAServerThatIsNotSupported(t *testing.T) {
	for _, c := range []struct {
		server                 sqltext.Server
		version, comment, want string
	}{
		{sqltext.MySQL, "8.0.11-TiDB-v8.1.0", "", "TiDB"},
		{sqltext.MySQL, "8.0.30-Vitess", "", "Vitess"},
		{sqltext.MySQL, "5.7.25", "OceanBase_CE 4.2.1", "OceanBase"},
		{sqltext.MySQL, "5.6.51-log", "", "MySQL 5.6.51"},
		{sqltext.MySQL, "5.5.5-10.2.44-MariaDB", "", "MariaDB 10.2.44"},
		{sqltext.Postgres, "CockroachDB CCL v24.1.0", "", "CockroachDB"},
		{sqltext.Postgres, "PostgreSQL 15.2-YB-2.25.0.0-b0 on x86_64", "", "YugabyteDB"},
		{sqltext.Postgres, "PostgreSQL 8.0.2 on i686-pc-linux-gnu, Redshift 1.0.7", "", "Redshift"},
		{sqltext.Postgres, "Newcomer 20.1", "", "Newcomer"},
		{sqltext.Postgres, "PostgreSQL 11.22 on x86_64", "", "PostgreSQL 11.22"},
		{sqltext.SQLite, "3.8.2", "", "SQLite 3.8.2"},

		// These get as far as the next query.
		{sqltext.MySQL, "9.1.0", "MySQL Community Server", errUnknownQuery.Error()},
		{sqltext.MySQL, "11.4.2-MariaDB-log", "", errUnknownQuery.Error()},
		{sqltext.Postgres, "PostgreSQL 18beta1 on aarch64", "", errUnknownQuery.Error()},
	} {
		pool := sql.OpenDB(&stranger{version: []driver.Value{c.version, c.comment}})
		_, err := Load(t.Context(), pool, c.server)
		require.ErrorContains(t, err, c.want, c.version)
		require.NoError(t, pool.Close())
	}
}

func TestMySQLGrantsMatchDatabasesByPattern(t *testing.T) {
	warning := mysqlRights([]string{
		"GRANT SELECT ON *.* TO `app`@`%` IDENTIFIED BY PASSWORD '*SECRET'",
		"GRANT ALL PRIVILEGES ON `shop\\_%`.* TO `app`@`%`",
		`GRANT INSERT, TRIGGER ON "blog".* TO "app"@"%"`,
		"GRANT INSERT ON `wiki`.* TO `app`@`%`",
		"GRANT TRIGGER ON `wiki`.`pages` TO `app`@`%`",
	})
	require.Empty(t, warning("shop_1"))
	require.Empty(t, warning("blog"))
	require.Contains(t, warning("wiki"), "the triggers of wiki")
	require.Contains(t, warning("shops"), "triggers and foreign keys")
}
