// Package mysqlfollow lets kasket follow the binlog of MySQL or MariaDB:
//
//	kasket.Config{Follow: mysqlfollow.New(dsn)}
//
// The server needs a binlog of rows, and the user REPLICATION SLAVE and REPLICATION
// CLIENT. Any row image and any row metadata will do. Nothing is created on the server.
package mysqlfollow

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/kasket-go/kasket/follow"
)

// New returns a source for Config.Follow. The DSN is as for go-sql-driver/mysql, and
// must lead straight to the primary, not through a proxy. db.Use reports any mistake in it.
func New(dsn string) follow.Source { return source{dsn: func() string { return dsn }} }

// source keeps its DSN in a function, so that printing a Config shows no password.
type source struct{ dsn func() string }

// Dialect implements [follow.Source].
func (source) Dialect() string { return "mysql" }

var errBadDSN = errors.New("the DSN is invalid; it must look like user:password@tcp(host:3306)/name")

// Open implements [follow.Source].
func (s source) Open(control follow.Table) (follow.Stream, error) {
	// The driver's errors may quote parts of a password.
	config, err := mysql.ParseDSN(s.dsn())
	if err != nil || s.dsn() == "" || strings.Contains(config.Net, "/") || strings.HasPrefix(config.Passwd, "//") {
		return nil, errBadDSN
	}
	config.Logger = new(mysql.NopLogger)
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errBadDSN
	}
	db := sql.OpenDB(connector)
	db.SetMaxIdleConns(3)
	return &stream{config: config, db: db, control: control, schemas: new(schemas)}, nil
}

// stream implements [follow.Stream].
type stream struct {
	config  *mysql.Config
	db      *sql.DB
	control follow.Table
	schemas *schemas

	// lock is the connection that holds the lead, and binlog what is read. Lead sets both.
	lock   *sql.Conn
	binlog *binlog
	// filter says which schemas the server leaves out of its binlog.
	filter filter
}

func (s *stream) DB() *sql.DB { return s.db }

func (s *stream) User(ctx context.Context) (string, error) {
	var account string
	if err := s.db.QueryRowContext(ctx, "SELECT CURRENT_USER()").Scan(&account); err != nil {
		return "", err
	}
	at := max(strings.LastIndex(account, "@"), 0)
	return quote(account[:at]) + "@" + quote(strings.TrimPrefix(account[at:], "@")), nil
}

func (s *stream) Lead(ctx context.Context, tables []follow.Table) (err error) {
	if s.lock, err = s.db.Conn(ctx); err != nil {
		return err
	}
	// The server thus frees the lock of a leader that is frozen or cut off.
	if _, err := s.lock.ExecContext(ctx, "SET SESSION wait_timeout = 5"); err != nil {
		return err
	}
	// The name of a lock may have 64 characters.
	name := fmt.Sprintf("kasket follower %.16x", sha256.Sum256([]byte(s.control.Schema)))
	var won bool
	err = s.lock.QueryRowContext(ctx, "SELECT GET_LOCK(?, 0)", name).Scan(&won)
	switch {
	case err != nil:
		return err
	case !won:
		return follow.ErrTaken
	}
	s.schemas.watch(append(slices.Clip(tables), s.control))
	s.binlog, err = s.openBinlog(ctx)
	return err
}

// keepLock keeps the lock's connection from timing out while a beat waits behind a large transaction.
func (s *stream) keepLock(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for s.lock.PingContext(ctx) == nil { // Cover reports a failure
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// Cover reports on whole schemas, since the binlog has every table.
func (s *stream) Cover(ctx context.Context, tables []follow.Table) (map[follow.Table]follow.Coverage, error) {
	// A lock lasts as long as its connection.
	if err := s.lock.PingContext(ctx); err != nil {
		return nil, fmt.Errorf("the lead is lost: %w", err)
	}
	coverage := map[follow.Table]follow.Coverage{}
	for _, schema := range s.schemas.watch(append(slices.Clip(tables), s.control)) {
		coverage[follow.Table{Schema: schema}] = follow.Coverage{WhyNot: s.filter.whyNot(schema)}
	}
	return coverage, nil
}

// AwaitVisible cannot tell, so kasket expires each change again after its next beat.
func (*stream) AwaitVisible(context.Context, []uint32) error { return nil }

func (s *stream) Close() {
	if s.binlog != nil {
		s.binlog.close()
	}
	if s.lock != nil {
		_ = s.lock.Close()
	}
	_ = s.db.Close()
}

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
