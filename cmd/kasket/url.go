package main

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/libtnb/sqlite"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// servers is keyed by URL scheme, or by the name of a dialect.
var servers = map[string]sqltext.Server{
	"postgres": sqltext.Postgres, "postgresql": sqltext.Postgres,
	"mysql": sqltext.MySQL, "mariadb": sqltext.MySQL,
	"sqlite": sqltext.SQLite, "sqlite3": sqltext.SQLite, "file": sqltext.SQLite,
}

// The openers do not connect, and their errors do not quote the URL.
var openers = map[sqltext.Server]func(url string) (*sql.DB, error){
	sqltext.Postgres: openPostgres,
	sqltext.MySQL:    openMySQL,
	sqltext.SQLite:   openSQLite,
}

func serverOf(raw string) (sqltext.Server, error) {
	if raw == "" {
		return 0, misuse("no database was given: use --database, KASKET_DATABASE_URL or DATABASE_URL")
	}
	scheme, _, found := strings.Cut(raw, ":")
	server, known := servers[strings.ToLower(scheme)]
	if !found || !known {
		return 0, misuse("the database URL must start with postgres, postgresql, mysql, mariadb, " +
			"sqlite or file, and a colon")
	}
	return server, nil
}

func parseServerURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	// An unescaped / ? or # ends the host early, and a driver would print the pieces of the password as names.
	if err != nil || u.Opaque != "" || strings.Contains(cmp.Or(u.RawPath, u.EscapedPath())+u.RawQuery+u.Fragment, "@") {
		return nil, misuse("the database URL is malformed; characters such as @ / ? # and %% " +
			"in a name or password must be percent-encoded")
	}
	return u, nil
}

func openPostgres(raw string) (*sql.DB, error) {
	u, err := parseServerURL(raw)
	if err != nil {
		return nil, err
	}
	config, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, misuse("the database URL is invalid: %w",
			cmp.Or(errors.Unwrap(err), errors.New("check its parameters")))
	}
	// Named statements would outlive the command on a connection of PgBouncer's.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	return stdlib.OpenDB(*config), nil
}

// mysqlConfig takes the driver's parameters, and socket for the path of a Unix socket.
func mysqlConfig(raw string) (*mysql.Config, error) {
	u, err := parseServerURL(raw)
	if err != nil {
		return nil, err
	}
	params := u.Query()
	socket, password := params.Get("socket"), params.Get("password")
	params.Del("socket")
	params.Del("password")
	// The driver does not unescape a list of character sets.
	config, err := mysql.ParseDSN("tcp(" + u.Host + ")/?" + strings.ReplaceAll(params.Encode(), "%2C", ","))
	if err != nil {
		return nil, misuse("the database URL is invalid: %w", err)
	}
	if config.DBName = strings.TrimPrefix(u.Path, "/"); config.DBName == "" {
		return nil, misuse("the database URL must end in the name of a database")
	}
	if socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	inURL, _ := u.User.Password()
	config.User, config.Passwd = u.User.Username(), cmp.Or(inURL, password)
	return config, nil
}

func openMySQL(raw string) (*sql.DB, error) {
	config, err := mysqlConfig(raw)
	if err != nil {
		return nil, err
	}
	config.Logger = new(mysql.NopLogger)
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, misuse("the database URL is invalid: %w", err)
	}
	return sql.OpenDB(connector), nil
}

// openSQLite ignores parameters: they belong to the application's driver, and some would change the file.
func openSQLite(raw string) (*sql.DB, error) {
	_, path, _ := strings.Cut(raw, ":")
	path, _, _ = strings.Cut(strings.TrimPrefix(path, "//"), "?")
	if unescaped, err := url.PathUnescape(path); err == nil {
		path = unescaped
	}
	if path == "" || path == ":memory:" {
		return nil, misuse("the database URL must name a file")
	}
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot open the database: %w", err)
	}
	return sql.Open(sqlite.DriverName, "file:"+url.PathEscape(path)+"?mode=rw&_pragma=busy_timeout(10000)")
}
