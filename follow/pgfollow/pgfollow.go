// Package pgfollow lets kasket follow PostgreSQL's logical replication stream:
//
//	kasket.Config{Follow: pgfollow.New(dsn)}
//
// The server needs wal_level=logical, and the user the REPLICATION attribute. The slot is
// temporary, so it retains no WAL once its leader is gone. The publication is created and
// kept up to date if the user owns the tables, and lists only those that it cannot harm.
package pgfollow

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kasket-go/kasket/follow"
)

// applicationName is how the follower shows in pg_stat_activity and pg_stat_replication.
const applicationName = "kasket_follower"

// New returns a source for Config.Follow. The DSN is a URL or a list of keywords, as for pgx.
// It must lead straight to the primary, not through a pooler. db.Use reports any mistake in it.
func New(dsn string) follow.Source { return source{dsn: func() string { return dsn }} }

// source keeps its DSN in a function, so that printing a Config shows no password.
type source struct{ dsn func() string }

// Dialect implements [follow.Source].
func (source) Dialect() string { return "postgres" }

// Open implements [follow.Source].
func (s source) Open(control follow.Table) (follow.Stream, error) {
	if s.dsn() == "" {
		return nil, errors.New("the DSN is empty")
	}
	config, err := pgx.ParseConfig(s.dsn())
	if err != nil {
		// The error itself quotes the DSN.
		return nil, errors.New("the DSN is invalid; it must look like postgres://user:password@host:5432/name")
	}
	delete(config.RuntimeParams, "replication")
	config.RuntimeParams["application_name"] = applicationName
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(flushCommits))
	db.SetMaxIdleConns(3)
	return &stream{config: config, db: db, publication: newPublication(db, control)}, nil
}

// flushCommits has beats flush the WAL. The server streams nothing before that.
func flushCommits(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx,
		"SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'")
	return err
}

// stream implements [follow.Stream].
type stream struct {
	config      *pgx.ConnConfig
	db          *sql.DB
	publication *publication
	// conn is the replication connection. It is nil until Lead.
	conn *pgconn.PgConn
	// received is the position up to which the stream has been read.
	received atomic.Uint64
}

func (s *stream) DB() *sql.DB { return s.db }

func (s *stream) User(ctx context.Context) (user string, err error) {
	err = s.db.QueryRowContext(ctx, "SELECT quote_ident(current_user)").Scan(&user)
	return user, err
}

func (s *stream) Lead(ctx context.Context, tables []follow.Table) error {
	var slot string
	var taken bool
	// Asking first keeps errors out of the server's log.
	err := s.db.QueryRowContext(ctx, `
		SELECT name, EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = name)
		FROM (SELECT 'kasket_' || left(md5(current_database() || '.' || $1), 16) AS name) slot`,
		s.publication.control.Schema).Scan(&slot, &taken)
	switch {
	case err != nil:
		return err
	case taken:
		return follow.ErrTaken
	}
	// Tables that are published ahead of the slot need no care for open transactions.
	if err := s.publication.update(ctx, tables); err != nil {
		return err
	}
	const duplicateObject = "42710"
	if err = s.startReplication(ctx, slot); sqlState(err) == duplicateObject {
		return follow.ErrTaken
	}
	return err
}

func (s *stream) Cover(ctx context.Context, tables []follow.Table) (map[follow.Table]follow.Coverage, error) {
	return s.publication.cover(ctx, tables)
}

func (s *stream) Close() {
	if s.conn != nil {
		_ = s.conn.Conn().Close() // which drops the slot
	}
	_ = s.db.Close()
}

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func quote(t follow.Table) string { return pgx.Identifier{t.Schema, t.Name}.Sanitize() }

// needs returns the error for a missing setting or right.
func needs(problem, sql string) error { return fmt.Errorf("%s. Run:\n%s", problem, sql) }
