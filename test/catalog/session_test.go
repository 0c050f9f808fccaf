package catalog_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

func (s *site) sessionAfter(statements ...string) catalog.Session {
	s.t.Helper()
	session, _, err := catalog.ReadSession(s.t.Context(), s.conn(statements...), s.server)
	require.NoError(s.t, err)
	return session
}

func TestASessionShowsTheSettingsThatChangeRows(t *testing.T) {
	settings := map[sqltext.Server][]string{
		sqltext.Postgres: {"SET TIME ZONE 'Asia/Tokyo'", "SET transform_null_equals = on", "SET array_nulls = off"},
		sqltext.MySQL:    {"SET time_zone = '+09:00'", "SET sql_select_limit = 0", "SET div_precision_increment = 1"},
		sqltext.SQLite:   {"PRAGMA case_sensitive_like = 1", "PRAGMA reverse_unordered_selects = 1"},
	}
	unsuitable := map[sqltext.Server][]string{
		sqltext.MySQL:  {"SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "SET autocommit = 0"},
		sqltext.SQLite: {"PRAGMA read_uncommitted = 1"},
	}
	on(t, func(t *testing.T, s *site) {
		usual := s.run(createPosts).load().catalog.Session
		require.Equal(t, usual, s.sessionAfter())
		require.Empty(t, usual.Unsuitable)
		require.False(t, usual.Transient || usual.ReadOnly || usual.ManualCommit)
		require.Equal(t, s.server == sqltext.Postgres, usual.SystemColumns)
		for _, set := range settings[s.server] {
			require.NotEqual(t, usual.Settings, s.sessionAfter(set).Settings, set)
			next, affected, err := s.catalog.ReloadTables(t.Context(), s.conn(set))
			require.NoError(t, err)
			require.Equal(t, usual, next.Session)
			require.Empty(t, namesIn(affected), set)
		}
		for _, set := range unsuitable[s.server] {
			session := s.sessionAfter(set)
			require.NotEmpty(t, session.Unsuitable, set)
			require.Equal(t, strings.Contains(set, "autocommit"), session.ManualCommit)
		}
	})
}

func TestEveryDatabaseInMemoryIsTransient(t *testing.T) {
	for _, dsn := range list(":memory:", "file::memory:?cache=shared", "file:named?mode=memory&cache=shared") {
		require.True(t, open(t, testenv.Database{Kind: testenv.SQLite, DSN: dsn}).load().catalog.Transient, dsn)
	}
}

func TestLiveConnections(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		_, id, err := catalog.ReadSession(t.Context(), s.conn(), s.server)
		require.NoError(t, err)
		live, err := catalog.LiveConnections(t.Context(), s, s.server, list("2000000000", id))
		require.NoError(t, err)
		require.Equal(t, list(id), live)
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestPathsAndNamesakes(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, "CREATE TABLE domains (id bigint)", `CREATE SCHEMA "A, b"`).load()
		require.False(t, s.catalog.HasNamesake("posts") || s.catalog.HasNamesake("domains"))
		s.run(`CREATE TABLE "A, b".posts (id bigint)`).reload()
		require.True(t, s.catalog.HasNamesake("posts"))
		for _, path := range list(`"$user", PUBLIC`, `"A, b" ,public`, `'A, b', pg_temp`, `''`) {
			require.Equal(t, s.sessionAfter("SET search_path = "+path), s.catalog.WithPath(path).Session, path)
			require.Same(t, s.catalog.WithPath(path), s.catalog.WithPath(path))
		}
	}, testenv.Postgres)
}

func TestCrashRecoveryAndStandbysOnPostgres(t *testing.T) {
	server, database := testenv.StartPostgres(t)
	s := open(t, database).run("CREATE ROLE app")
	before := s.sessionAfter("SET ROLE app")
	_, id, err := catalog.ReadSession(t.Context(), s.conn(), s.server)
	require.NoError(t, err)
	pid, err := strconv.Atoi(id)
	require.NoError(t, err)
	backend, err := os.FindProcess(pid)
	require.NoError(t, err)
	require.NoError(t, backend.Kill())
	require.Eventually(t, func() bool {
		after, _, err := catalog.ReadSession(t.Context(), s, s.server)
		return err == nil && after.Instance != before.Instance
	}, time.Minute, 10*time.Millisecond)

	require.NoError(t, os.WriteFile(server.Dir+"/data/standby.signal", nil, 0o644))
	server.Restart()
	standby := open(t, database).load().catalog
	require.True(t, standby.ReadOnly)
	require.Contains(t, standby.Unsuitable, "primary")
}

func TestAUserWhoCannotSeeTriggersIsWarned(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, createLogs).trigger("note", "posts", "DELETE FROM logs")
		require.Empty(t, s.load().catalog.Warnings())
		name := s.catalog.Database
		s.run("CREATE USER "+name, "GRANT SELECT, INSERT, UPDATE, DELETE ON "+name+".* TO "+name)
		defer s.run("DROP USER " + name)
		limited := s.database
		limited.DSN = name + limited.DSN[strings.Index(limited.DSN, "@"):]
		warnings := open(t, limited).load().catalog.Warnings()
		require.Len(t, warnings, 1)
		require.Contains(t, warnings[0], "GRANT TRIGGER ON `"+name)

		s.run("GRANT TRIGGER ON " + name + ".* TO " + name)
		granted := open(t, limited).load()
		require.Empty(t, granted.catalog.Warnings())
		require.Equal(t, list("logs"), granted.reaches("INSERT INTO posts VALUES (1, 1)"))
	}, testenv.MariaDB, testenv.MySQL)
}
