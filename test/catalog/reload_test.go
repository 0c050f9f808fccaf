package catalog_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestWithoutAChangeReloadSendsOneStatement(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, createLogs, cascading("comments", "posts"), "CREATE VIEW live AS SELECT * FROM posts")
		s.trigger("note", "posts", "DELETE FROM logs")
		s.load().requireUnchanged()

		s.run("INSERT INTO posts VALUES (1, 1)")
		s.conn("CREATE TEMPORARY TABLE posts (id bigint PRIMARY KEY, body text DEFAULT NULL)")
		if s.server == sqltext.MySQL {
			s.run("ANALYZE TABLE posts")
		} else {
			s.run("ANALYZE", "VACUUM")
		}
		s.requireUnchanged()
	})
}

func TestReloadKeepsUnchangedTables(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, createLogs, cascading("comments", "logs")).load()
		before, logs := s.catalog, s.table("logs")
		s.run("ALTER TABLE posts ADD COLUMN extra bigint")
		require.Equal(t, list("posts"), s.reload())
		require.LessOrEqual(t, s.statements, 4)
		require.Same(t, logs, s.table("logs"))
		require.NotNil(t, s.table("posts").Column("extra"))
		s.requireUnchanged()

		old, err := before.Resolve(t.Context(), nil, sqltext.Name{Table: "posts"})
		require.NoError(t, err)
		require.Nil(t, old.Column("extra"))
		reloaded := s.table("posts").Signature
		require.Equal(t, reloaded, s.load().table("posts").Signature, "processes must agree")

		s.run("DROP TABLE posts")
		require.Equal(t, list("posts"), s.reload())
		require.Nil(t, s.table("posts"))
	})
}

func TestReloadReportsWhatWritesMayHaveMissed(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, createLogs, "CREATE TABLE bystanders (id bigint)").load()
		s.run(cascading("comments", "posts"))
		require.Equal(t, list("comments", "posts"), s.reload())
		s.trigger("note", "comments", "DELETE FROM logs")
		require.Equal(t, list("comments", "logs"), s.reload())

		s.run("ALTER TABLE posts RENAME TO articles").reload()
		require.Equal(t, list("comments"), s.reaches("DELETE FROM articles"))
		s.run("ALTER TABLE comments RENAME TO remarks").reload()
		require.Equal(t, list("remarks"), s.reaches("DELETE FROM articles"))
		s.requireUnchanged()

		switch s.server {
		case sqltext.Postgres:
			s.run("CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM logs'")
			require.Equal(t, list("logs"), s.reload())
			s.run("CREATE OR REPLACE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS " +
				"'BEGIN DELETE FROM bystanders; RETURN NEW; END'")
			require.Equal(t, list("bystanders"), s.reload())
		case sqltext.MySQL:
			s.run("CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM logs; RETURN 1; END")
			require.Equal(t, list("logs"), s.reload())
		}
	})
}

func TestRewritesAreNoticedOnPostgres(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createLogs, "CREATE TYPE mood AS ENUM ('sad')", "CREATE TABLE posts (id bigint, n bigint, m mood)").load()
		for _, statement := range list("TRUNCATE posts", "ALTER TABLE posts ALTER n TYPE bigint USING n + 1",
			"ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'") {
			require.Equal(t, list("posts"), s.run(statement).reload(), statement)
		}
	}, testenv.Postgres)
}

func TestReloadInATransactionLeavesTheCatalogAsItWas(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts).load()
		conn := s.conn("BEGIN", "ALTER TABLE posts ADD COLUMN extra bigint")
		if s.server == sqltext.Postgres {
			s.requireUnchanged() // it does not wait for the lock
			_, err := conn.ExecContext(t.Context(), "SET LOCAL search_path = nowhere")
			require.NoError(t, err)
		}
		inside, _, err := s.catalog.ReloadTables(t.Context(), conn)
		require.NoError(t, err)
		posts, err := inside.Resolve(t.Context(), nil, sqltext.Name{Table: "posts"})
		require.NoError(t, err)
		require.NotNil(t, posts.Column("extra"))

		_, err = conn.ExecContext(t.Context(), "ROLLBACK")
		require.NoError(t, err)
		require.Nil(t, s.table("posts").Column("extra"))
		s.requireUnchanged()
	}, testenv.SQLite, testenv.Postgres)
}

func TestOneMoreSchemaTakesOneStatement(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts).load()
		var last sqltext.Name
		for i := range 6 {
			last = sqltext.Name{Schema: s.newSchema(fmt.Sprint("tenant", i)), Table: "posts"}
			s.run("CREATE TABLE " + last.String() + " (id bigint)").reload()
			var notLoaded *catalog.NotLoadedError
			_, err := s.catalog.Resolve(t.Context(), nil, last)
			require.ErrorAs(t, err, &notLoaded)
			_, err = s.catalog.AffectedTables(t.Context(), nil, s.parse("DELETE FROM "+last.String()))
			require.ErrorAs(t, err, &notLoaded)

			s.statements = 0
			require.NoError(t, s.catalog.LoadSchema(t.Context(), s, notLoaded.Schema))
			require.Equal(t, last, s.table(last.String()).Name)
			require.Equal(t, 1, s.statements)
			s.requireUnchanged()
		}
		require.Equal(t, list("posts"), s.run("ALTER TABLE "+last.String()+" ADD COLUMN extra bigint").reload())
		require.NotNil(t, s.table(last.String()).Column("extra"))
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestAwkwardNames(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.load()
		for _, name := range list(`it's`, `a"b`, `a\b`, "Été", "a.b, c") {
			quoted := s.catalog.Dialect.Quote(name)
			s.run("CREATE TABLE " + quoted + " (id bigint)").reload()
			require.Len(t, s.run("ALTER TABLE "+quoted+" ADD COLUMN extra bigint").reload(), 1, name)
			s.requireUnchanged()
		}
	})
}

func TestReloadDoesNotWaitForALockedTable(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, "INSERT INTO posts VALUES (1, 1)", cascading("comments", "posts")).load()
		lock := "'" + s.catalog.Database + "'"
		holder := s.conn("DO GET_LOCK(" + lock + ", 60)")
		done := make(chan error)
		go func() {
			_, err := s.pool.Exec("CREATE TABLE copied AS SELECT id, GET_LOCK(" + lock + ", 60) AS held FROM posts")
			done <- err
		}()
		require.Eventually(t, func() bool {
			const waiting = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User lock'"
			return s.pool.QueryRow(waiting).Scan(new(int)) == nil
		}, time.Minute, 5*time.Millisecond)

		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		next, affected, err := s.catalog.Reload(ctx, s)
		require.NoError(t, err)
		require.Empty(t, namesIn(affected))
		s.catalog = next
		require.Equal(t, list("comments"), s.reaches("DELETE FROM posts"))

		_, err = holder.ExecContext(t.Context(), "DO RELEASE_LOCK("+lock+")")
		require.NoError(t, err)
		require.NoError(t, <-done)
		s.reload()
		require.Empty(t, s.table("copied").Uncacheable)
		s.requireUnchanged()
	}, testenv.MariaDB, testenv.MySQL)
}

func TestInALargeCatalogATableIsCheckedOnFirstUse(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		for i := range 301 {
			s.run(fmt.Sprintf("CREATE TABLE t%d (id bigint PRIMARY KEY)", i))
		}
		s.run(createPosts, createLogs, cascading("comments", "t0")).load()
		s.table("comments")
		s.requireUnchanged()
		s.trigger("note", "posts", "DELETE FROM logs")
		s.requireUnchanged()

		var notLoaded *catalog.NotLoadedError
		_, err := s.catalog.Resolve(t.Context(), nil, sqltext.Name{Table: "posts"})
		require.ErrorAs(t, err, &notLoaded)
		require.Equal(t, list("*"), s.reaches("INSERT INTO posts VALUES (1, 1)"))
		require.Equal(t, list("logs", "posts"), s.reload())
		require.Equal(t, list("logs"), s.reaches("INSERT INTO posts VALUES (1, 1)"))

		// Only a cascade makes t0 matter.
		s.run("ALTER TABLE t0 ADD FOREIGN KEY (id) REFERENCES t1 (id) ON DELETE CASCADE")
		require.Equal(t, list("comments", "t0", "t1"), s.reload())
		require.Equal(t, list("comments", "t0"), s.reaches("DELETE FROM t1"))
		s.requireUnchanged()
	}, testenv.MariaDB, testenv.MySQL)
}
