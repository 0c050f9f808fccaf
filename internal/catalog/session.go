package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Querier runs queries: a pool, a connection or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Session is what a connection's settings make of a query.
type Session struct {
	sqltext.Dialect
	// Database is the database's name, which a failover keeps.
	Database string
	// Instance tells one server from another, and changes when it restarts.
	Instance string
	// Path lists the schemas where bare names are looked up, separated by newlines.
	Path string
	// Settings holds the user and the settings that change values.
	Settings string
	// MariaDB is set if the MySQL server is MariaDB.
	MariaDB bool
	// Transient is set for an in-memory database, which no other process can reach.
	Transient bool
	// Unsuitable says why nothing may be cached through this session, and what to change.
	Unsuitable string
	// ReadOnly is set on a standby or replica, where nothing can be written.
	ReadOnly bool
	// ManualCommit is set under MySQL's autocommit=0.
	ManualCommit bool
	// SystemColumns is set if queries may use PostgreSQL's xmax and ctid.
	SystemColumns bool

	user     string
	caseless bool
	charset  string
}

// Each query gives: connection id, database, instance, path, settings, mode, charset.
// The high bits of UUID_SHORT are MySQL's server id and start time.
var sessionQueries = map[sqltext.Server]string{
	sqltext.Postgres: `SELECT pg_backend_pid(), current_database(), extract(epoch FROM pg_postmaster_start_time())::text,
		array_to_string(current_schemas(false), chr(10)),
		concat_ws(' ', current_user, current_setting('TimeZone'), current_setting('DateStyle'), current_setting('IntervalStyle'),
			current_setting('extra_float_digits'), current_setting('bytea_output'), current_setting('client_encoding')),
		CASE current_setting('standard_conforming_strings') WHEN 'on' THEN 'NO_BACKSLASH_ESCAPES' END, '', current_user,
		concat_ws(' ', CASE WHEN pg_is_in_recovery() THEN 'replica' END,
			(SELECT 'distributed' FROM pg_extension WHERE extname = 'citus'))`,
	sqltext.MySQL: `SELECT CONNECTION_ID(), DATABASE(), CONCAT_WS(' ', @@hostname, @@port, @@datadir, UUID_SHORT() >> 24), DATABASE(),
		CONCAT_WS(' ', CURRENT_USER(), @@time_zone, @@sql_mode, @@collation_connection, @@character_set_results),
		CONCAT_WS(',', @@sql_mode, IF(@@lower_case_table_names > 0, 'CASELESS', NULL), @@version), @@character_set_client, '',
		CONCAT_WS(' ', IF(@@read_only IN ('1', 'ON'), 'replica', NULL), IF(@@autocommit, NULL, 'manual'),
			/*!80000 @@transaction_isolation, */ /*M! @@tx_isolation, */ '')`,
	sqltext.SQLite: `SELECT 0, file, '', 'main', '', 'NO_BACKSLASH_ESCAPES,CASELESS', '', '',
		(SELECT 'READ-UNCOMMITTED' FROM pragma_read_uncommitted WHERE read_uncommitted) FROM pragma_database_list WHERE name = 'main'`,
}

// ReadSession returns the settings of a connection, and the server's id for it.
func ReadSession(ctx context.Context, q Querier, server sqltext.Server) (s Session, connection string, err error) {
	err = readStrings(ctx, q, sessionQueries[server], nil, func(row []string) {
		mode := row[5]
		connection, s = row[0], Session{
			Dialect: sqltext.Dialect{
				Server:     server,
				Backslash:  !strings.Contains(mode, "NO_BACKSLASH_ESCAPES"),
				ANSIQuotes: strings.Contains(mode, "ANSI_QUOTES"),
			},
			Database: row[1], Instance: row[2], Path: row[3], Settings: row[4], charset: row[6],
			MariaDB:       strings.Contains(mode, "MariaDB"),
			Transient:     server == sqltext.SQLite && row[1] == "",
			caseless:      strings.Contains(mode, "CASELESS"),
			user:          row[7],
			ReadOnly:      strings.Contains(row[8], "replica"),
			ManualCommit:  strings.Contains(row[8], "manual"),
			SystemColumns: server == sqltext.Postgres && !strings.Contains(row[8], "distributed"),
		}
		switch {
		case s.ReadOnly:
			s.Unsuitable = "the server is a standby or replica, which may lag; connect to the primary"
		case s.ManualCommit:
			s.Unsuitable = "autocommit is off, so every read is inside a transaction; set autocommit=1"
		case strings.Contains(row[8], "READ-UNCOMMITTED"):
			s.Unsuitable = "the session reads uncommitted rows; use READ COMMITTED or a stricter level"
		}
	})
	return s, connection, err
}

// Schemas returns the schemas of Path, in order.
func (s *Session) Schemas() []string {
	return strings.FieldsFunc(s.canonicalPath(), func(r rune) bool { return r == '\n' })
}

func (s *Session) canonicalPath() string {
	if s.Server == sqltext.MySQL {
		return s.canonical(s.Path)
	}
	return s.Path
}

// rejections are errors that MySQL and SQLite raise before they run a statement:
// an unknown name, bad syntax or a missing right.
var rejections = regexp.MustCompile(`^Error (1054|1064|1142|1143|1146|1176)\b|no such (column|table)`)

// Survives reports whether a transaction is surely as it was after a statement failed with err.
func (s *Session) Survives(err error) bool {
	return s.Server != sqltext.Postgres && rejections.MatchString(err.Error())
}

var rollbacks = regexp.MustCompile(`^Error (1020|1213)\b`)

// RollsBack reports whether MySQL ends the transaction on err, and commits later statements one by one.
func (s *Session) RollsBack(err error) bool {
	return err != nil && s.Server == sqltext.MySQL && rollbacks.MatchString(err.Error())
}

// canonical returns the spelling under which the server files a name.
func (s *Session) canonical(name string) string {
	const longestPostgresName = 63
	switch {
	case s.caseless && s.Server == sqltext.MySQL:
		return strings.ToLower(name)
	case s.caseless:
		return sqltext.Lower(name)
	case s.Server == sqltext.Postgres && len(name) > longestPostgresName:
		return strings.ToValidUTF8(name[:longestPostgresName], "")
	}
	return name
}

// readStrings calls each for every row of a query, with "" for NULL.
func readStrings(ctx context.Context, q Querier, query string, args []any, each func([]string)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("reading the catalog: %w", err)
		}
	}()
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	values, targets, row := make([]sql.NullString, len(columns)), make([]any, len(columns)), make([]string, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range values {
			row[i] = value.String
		}
		each(row)
	}
	return rows.Err()
}
