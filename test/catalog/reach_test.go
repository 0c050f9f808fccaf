package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

const createWriter = `CREATE FUNCTION writer() RETURNS bigint LANGUAGE plpgsql AS
	'BEGIN UPDATE logs SET n = n + 1; RETURN 1; END'`

func TestEveryRouteToAFunctionThatWritesOnPostgres(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, createLogs, createWriter,
			"INSERT INTO logs VALUES (1, 0)", "INSERT INTO posts VALUES (1, 1)",
			"CREATE FUNCTION visit() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT writer()'",
			"CREATE FUNCTION pure(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN visit(); END'",
			"CREATE FUNCTION total(bigint) RETURNS bigint LANGUAGE sql RETURN writer()",
			"CREATE FUNCTION atomic() RETURNS void LANGUAGE sql BEGIN ATOMIC UPDATE logs SET n = n + 1; END",
			"CREATE FUNCTION reader() RETURNS bigint LANGUAGE sql BEGIN ATOMIC SELECT count(*) FROM logs; END",
			"CREATE FUNCTION plus(bigint, bigint) RETURNS bigint LANGUAGE sql AS 'SELECT writer()'",
			"CREATE AGGREGATE tally(bigint) (sfunc = plus, stype = bigint)",
			"CREATE OPERATOR <#> (function = plus, leftarg = bigint, rightarg = bigint)",
			"CREATE VIEW visits AS SELECT visit()", "CREATE VIEW outer_visits AS SELECT * FROM visits",
			"CREATE VIEW sums AS SELECT id <#> n FROM posts", "CREATE VIEW reads AS SELECT reader()",
			"CREATE FUNCTION viewer() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT * FROM visits'",
			"CREATE TABLE defaulted (id bigint DEFAULT visit(), n bigint)",
			"CREATE TABLE checked (id bigint CHECK (visit() > 0))",
			"CREATE TABLE indexed (id bigint)", "CREATE INDEX ON indexed (pure(id))",
			"CREATE TABLE derived (id bigint, n bigint GENERATED ALWAYS AS (pure(id)) STORED)").load()
		count := func() (n int) {
			require.NoError(t, s.pool.QueryRow("SELECT n FROM logs").Scan(&n))
			return n
		}
		for _, text := range list("SELECT visit()", "SELECT pure(1)", "SELECT total(1)", "SELECT atomic()",
			"SELECT tally(id) FROM posts", "SELECT id <#> n FROM posts", "SELECT * FROM outer_visits",
			`SELECT * FROM posts JOIN "sums" ON true`, "SELECT viewer()", "INSERT INTO defaulted (n) VALUES (1)",
			"INSERT INTO checked VALUES (1)", "INSERT INTO indexed VALUES (1)", "INSERT INTO derived VALUES (1)") {
			before := count()
			s.run(text)
			require.Greater(t, count(), before, text)
			require.Equal(t, list("logs"), s.reaches(text), text)
			require.True(t, s.parse(text).ChangesRows() || s.catalog.SetsOffWrites(s.parse(text)), text)
		}
		for _, text := range list("SELECT reader()", "SELECT * FROM reads", "SELECT id + n AS visits2 FROM posts") {
			require.False(t, s.catalog.SetsOffWrites(s.parse(text)), text)
		}
		require.True(t, s.catalog.Redefines(s.parse("SELECT * FROM posts WHERE id = 1 AND id <#> n > 0")))
		require.False(t, s.catalog.Redefines(s.parse("SELECT * FROM posts WHERE id = 1")))

		s.run("CREATE DOMAIN audited AS bigint CHECK (visit() > 0)", "CREATE TABLE typed (id audited)").reload()
		require.Equal(t, list("logs"), s.reaches("INSERT INTO typed VALUES (1)"))
	}, testenv.Postgres)
}

func TestAViewThatCallsAWriterOnMySQL(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts, createLogs, "CREATE VIEW plain AS SELECT * FROM posts",
			"CREATE FUNCTION writer() RETURNS int DETERMINISTIC BEGIN DELETE FROM logs; RETURN 1; END").load()
		s.run("CREATE VIEW visits AS SELECT writer() AS n", "CREATE VIEW outer_visits AS SELECT * FROM visits")
		require.Equal(t, list("logs"), s.reload())
		require.True(t, s.catalog.SetsOffWrites(s.parse("SELECT * FROM `outer_visits`")))
		require.Equal(t, list("logs"), s.load().reaches("SELECT * FROM outer_visits"))
		require.False(t, s.catalog.SetsOffWrites(s.parse("SELECT * FROM plain")))
	}, testenv.MariaDB, testenv.MySQL)
}

func TestCompiledFunctionsAreHarmlessOnlyIfKnown(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		for _, extension := range list(`"uuid-ossp"`, "pgcrypto", "tcn", "moddatetime", "citext", "dblink", "refint") {
			s.run("CREATE EXTENSION " + extension)
		}
		s.run("CREATE TABLE posts (id uuid PRIMARY KEY DEFAULT uuid_generate_v4(), at timestamp)", createLogs,
			"CREATE TRIGGER a AFTER INSERT ON posts FOR EACH ROW EXECUTE FUNCTION triggered_change_notification()",
			"CREATE TRIGGER b BEFORE UPDATE ON posts FOR EACH ROW EXECUTE FUNCTION moddatetime(at)",
			"CREATE TRIGGER sweep AFTER DELETE ON logs FOR EACH ROW EXECUTE FUNCTION check_foreign_key()").load()
		require.Empty(t, s.reaches("INSERT INTO posts (at) VALUES (now())"))
		require.Empty(t, s.reaches("UPDATE posts SET id = uuid_generate_v1()"))
		require.False(t, s.catalog.SetsOffWrites(s.parse("SELECT gen_salt('bf'), crypt('a', 'b'), uuid_generate_v4()")))
		require.False(t, s.catalog.Overrides(list("replace", "strpos", "max")))
		require.False(t, s.catalog.Redefines(s.parse("SELECT * FROM posts WHERE id = 1")))
		require.True(t, s.catalog.SetsOffWrites(&sqltext.Statement{Calls: list("dblink")}))

		affected := s.affected("DELETE FROM logs")
		require.True(t, affected.Anything)
		require.Regexp(t, "trigger sweep on public.logs.*check_foreign_key", affected.Cause)
	}, testenv.Postgres)
}

func TestFunctionsThatChangeTheSession(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createPosts,
			"CREATE FUNCTION enter(t text) RETURNS text STABLE LANGUAGE sql "+
				"AS $$ SELECT set_config('search_path', t, false) $$",
			"CREATE FUNCTION leave() RETURNS text LANGUAGE sql RETURN set_config('search_path', 'public', false)",
			"CREATE VIEW entered AS SELECT set_config('search_path', 'a', false)")
		s.trigger("move", "posts", "PERFORM enter('a')")
		s.load()
		require.True(t, s.catalog.SetsOffWrites(&sqltext.Statement{Calls: list("enter")}))
		texts := list("SELECT enter('a')", "SELECT leave()", "TABLE entered", "INSERT INTO posts VALUES (1)")
		for _, text := range texts {
			require.True(t, s.affected(text).ChangesSession, text)
			require.Empty(t, s.reaches(text), text)
		}
		require.False(t, s.affected("DELETE FROM posts").ChangesSession)
	}, testenv.Postgres)
}

func TestAFunctionWritesOnThePathOfItsCaller(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createLogs, createWriter)
		for _, schema := range list("a", "b") {
			s.run("CREATE SCHEMA "+schema, "CREATE TABLE "+schema+".logs (n bigint)",
				"CREATE FUNCTION "+schema+".bump() RETURNS bigint LANGUAGE sql SET search_path = "+schema+
					" AS 'SELECT public.writer()'")
		}
		s.catalog = s.load().catalog.WithPath("a")
		a, b := s.table("a.logs"), s.table("b.logs")
		require.Equal(t, a, s.affected("SELECT bump()").Tables[0])
		require.Len(t, s.affected("SELECT bump()").Tables, 1)
		require.Contains(t, s.affected(`SELECT b."bump"()`).Tables, b)
	}, testenv.Postgres)
}

func TestOverridesCountOnlyWhereTheSessionLooks(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run("CREATE SCHEMA a",
			"CREATE FUNCTION a.lower(bigint) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT 1'").load()
		require.False(t, s.catalog.Overrides(list("lower")))
		require.True(t, s.catalog.WithPath("public, a").Overrides(list("abs", "lower")))
	}, testenv.Postgres)
}

func TestFamilies(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		s.run(createLogs, "CREATE SCHEMA parts", "CREATE TABLE posts (id bigint PRIMARY KEY) PARTITION BY RANGE (id)",
			"CREATE TABLE low PARTITION OF posts FOR VALUES FROM (0) TO (10)",
			"CREATE TABLE parts.high PARTITION OF posts DEFAULT", cascading("comments", "posts"),
			"CREATE TABLE mother (id bigint)", "CREATE TABLE father (id bigint)",
			"CREATE TABLE heir () INHERITS (mother, father)").load()
		affected := s.affected("UPDATE posts SET id = 1")
		require.Empty(t, affected.Tables)
		require.True(t, affected.Families[0].Has(sqltext.Name{Schema: "parts", Table: "high"}))
		require.Same(t, affected.Families[0], s.affected("DELETE FROM posts").Families[0])
		require.Equal(t, list("comments", "posts"), s.reaches("DELETE FROM low"))
		require.Equal(t, list("father", "heir"), s.reaches("DELETE FROM mother"))
		require.Subset(t, s.run("TRUNCATE low CASCADE").reload(), list("low", "posts"))

		// The trigger reaches other rows of the partition that fired it.
		s.trigger("sweep", "low", "DELETE FROM posts")
		s.reload()
		require.Contains(t, s.affected("INSERT INTO low VALUES (1)").Tables, s.table("low"))
	}, testenv.Postgres)
}

func TestWhatCascadesFromAnotherMySQLDatabaseIsNotCached(t *testing.T) {
	on(t, func(t *testing.T, s *site) {
		other := s.newSchema("")
		s.run("CREATE TABLE "+other+".owners (id bigint PRIMARY KEY)", cascading("posts", other+".owners"),
			cascading("comments", "posts"), cascading("likes", "comments"), createLogs)
		s.trigger(other+".note", other+".owners", "DELETE FROM "+s.load().catalog.Database+".logs")
		for _, name := range list("posts", "comments", "likes") {
			require.Contains(t, s.table(name).Uncacheable, "another database", name)
		}
		require.Empty(t, s.table("logs").Uncacheable)
		require.Equal(t, list("logs"), s.reaches("INSERT INTO "+other+".owners VALUES (1)"))
		s.run("DROP TABLE likes, comments, posts")
	}, testenv.MariaDB, testenv.MySQL)
}
