package testenv

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// The kinds of [Database].
const (
	SQLite   = "sqlite" // by libtnb's driver, or with the build tag mattn or glebarez by that one
	Postgres = "postgres"
	MariaDB  = "mariadb"
	MySQL    = "mysql"
)

// Database says where a database is. Its fields can be handed to a child process.
type Database struct {
	Kind, DSN string
}

// EachDatabase runs test in parallel on a new database of every kind.
func EachDatabase(t *testing.T, test func(*testing.T, Database)) {
	t.Helper()
	for _, kind := range []string{SQLite, Postgres, MariaDB, MySQL} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, NewDatabase(t, kind))
		})
	}
}

// NewDatabase creates an empty database and drops it at cleanup. Servers are
// named by administrator DSNs in KASKET_POSTGRES (a URL), KASKET_MARIADB and
// KASKET_MYSQL.
func NewDatabase(t testing.TB, kind string) Database {
	t.Helper()
	if kind == SQLite {
		// The test's name is part of the path, and may hold "#" or "%".
		path := url.URL{Path: filepath.Join(t.TempDir(), "test.db")}
		return Database{SQLite, "file:" + path.EscapedPath() + sqliteOptions}
	}
	variable := "KASKET_" + strings.ToUpper(kind)
	admin := Database{kind, os.Getenv(variable)}
	if admin.DSN == "" {
		Missing(t, variable+" is not set")
	}

	name := "kasket_" + strings.ToLower(rand.Text()[:12])
	require.NoError(t, admin.exec("CREATE DATABASE "+name))
	t.Cleanup(func() { require.NoError(t, admin.drop(name)) })
	if kind == Postgres {
		u := admin.url()
		u.Path = "/" + name
		return Database{kind, u.String()}
	}
	cfg := admin.mysqlConfig()
	cfg.DBName = name
	cfg.ParseTime = true
	require.NoError(t, cfg.Apply(mysqldriver.Charset("utf8mb4", "")))
	return Database{kind, cfg.FormatDSN()}
}

// DriverName returns the name to give to [sql.Open].
func (d Database) DriverName() string {
	switch d.Kind {
	case SQLite:
		return sqliteDriverName
	case Postgres:
		return "pgx"
	default:
		return "mysql"
	}
}

// Dialector returns a dialector that opens its own pool.
func (d Database) Dialector() gorm.Dialector { return d.DialectorOn(nil) }

// DialectorOn returns a dialector that uses conn.
func (d Database) DialectorOn(conn gorm.ConnPool) gorm.Dialector {
	switch d.Kind {
	case SQLite:
		return sqliteDialector(d.DSN, conn)
	case Postgres:
		return postgres.New(postgres.Config{DSN: d.DSN, Conn: conn})
	default:
		return mysql.New(mysql.Config{DSN: d.DSN, Conn: conn})
	}
}

// Open connects to the database until cleanup. cfg may be nil, and is not
// changed. Nothing is logged unless it has a Logger.
func (d Database) Open(t testing.TB, cfg *gorm.Config) *gorm.DB {
	t.Helper()
	var own gorm.Config
	if cfg != nil {
		own = *cfg
	}
	if own.Logger == nil {
		own.Logger = logger.Discard
	}
	db, err := gorm.Open(d.Dialector(), &own)
	require.NoError(t, err)
	pool, err := db.DB()
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() }) // it fails on connections that a restart has ended
	return db
}

// Addr returns the server's host:port, or "" for SQLite.
func (d Database) Addr() string {
	switch d.Kind {
	case SQLite:
		return ""
	case Postgres:
		return d.url().Host
	default:
		return d.mysqlConfig().Addr
	}
}

// Via returns the same database reached at addr, such as a [Proxy]'s. SQLite
// has no address, and is returned as it is.
func (d Database) Via(addr string) Database {
	switch d.Kind {
	case SQLite:
		return d
	case Postgres:
		u := d.url()
		u.Host = addr
		return Database{d.Kind, u.String()}
	default:
		cfg := d.mysqlConfig()
		cfg.Addr = addr
		return Database{d.Kind, cfg.FormatDSN()}
	}
}

// As returns the same database, reached as another user of its server.
func (d Database) As(user, password string) Database {
	if d.Kind == Postgres {
		u := d.url()
		u.User = url.UserPassword(user, password)
		return Database{d.Kind, u.String()}
	}
	cfg := d.mysqlConfig()
	cfg.User = user
	cfg.Passwd = password
	return Database{d.Kind, cfg.FormatDSN()}
}

func (d Database) url() *url.URL {
	u, err := url.Parse(d.DSN)
	if err != nil || u.Host == "" {
		panic("testenv: a PostgreSQL DSN must look like postgres://user@host:port/database")
	}
	return u
}

func (d Database) mysqlConfig() *mysqldriver.Config {
	cfg, err := mysqldriver.ParseDSN(d.DSN)
	if err != nil {
		panic("testenv: a MySQL DSN must look like user@tcp(host:port)/")
	}
	return cfg
}

// drop ends the database's sessions first, since a transaction that a failed
// test left open would block it.
func (d Database) drop(name string) error {
	if d.Kind == Postgres {
		err := d.exec("DROP DATABASE " + name + " WITH (FORCE)")
		// The slot of a follower outlasts its connection by a moment.
		for deadline := time.Now().Add(10 * time.Second); err != nil && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
			err = d.exec("DROP DATABASE " + name + " WITH (FORCE)")
		}
		return err
	}
	return d.withPool(func(ctx context.Context, pool *sql.DB) error {
		var sessions sql.NullString
		const list = "SELECT GROUP_CONCAT(id) FROM information_schema.processlist WHERE db = ?"
		if err := pool.QueryRowContext(ctx, list, name).Scan(&sessions); err != nil {
			return err
		}
		for id := range strings.FieldsFuncSeq(sessions.String, func(r rune) bool { return r == ',' }) {
			_, _ = pool.ExecContext(ctx, "KILL "+id) // it may have ended by now
		}
		_, err := pool.ExecContext(ctx, "DROP DATABASE "+name)
		return err
	})
}

func (d Database) exec(query string) error {
	return d.withPool(func(ctx context.Context, pool *sql.DB) error {
		_, err := pool.ExecContext(ctx, query)
		return err
	})
}

func (d Database) withPool(use func(context.Context, *sql.DB) error) error {
	pool, err := sql.Open(d.DriverName(), d.DSN)
	if err != nil {
		return err
	}
	defer pool.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return use(ctx, pool)
}
