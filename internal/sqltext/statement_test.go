package sqltext_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kasket-go/kasket/internal/sqltext"
)

var (
	postgres = sqltext.Dialect{Server: sqltext.Postgres}
	mysql    = sqltext.Dialect{Server: sqltext.MySQL, Backslash: true}
	ansi     = sqltext.Dialect{Server: sqltext.MySQL, ANSIQuotes: true}
	sqlite   = sqltext.Dialect{Server: sqltext.SQLite}
	all      = []sqltext.Dialect{postgres, mysql, ansi, sqlite}
)

type example struct {
	dialects  []sqltext.Dialect
	sql, want string
}

func on(dialects ...sqltext.Dialect) []sqltext.Dialect { return dialects }

func check(t *testing.T, examples []example, describe func(sqltext.Dialect, string) string) {
	t.Helper()
	for _, e := range examples {
		for _, d := range e.dialects {
			assert.Equal(t, e.want, describe(d, e.sql), "%+v: %s", d, e.sql)
		}
	}
}

// changes gives "*" for anything, and otherwise each table with the initials of its operations.
func changes(s *sqltext.Statement) string {
	if s.Anything {
		return "*"
	}
	var targets []string
	for _, target := range s.Targets {
		ops := ""
		for i, initial := range "IUD" {
			if target.Ops&(1<<i) != 0 {
				ops += string(initial)
			}
		}
		targets = append(targets, target.Name.String()+":"+ops)
	}
	return strings.Join(slices.Compact(targets), " ")
}

func parsedChanges(d sqltext.Dialect, sql string) string { return changes(sqltext.Parse(d, sql)) }

var writeForms = []example{
	{all, "INSERT INTO t (a) VALUES (1)", "t:I"},
	{all, "insert into s.t select * from u", "s.t:I"},
	{all, "UPDATE t SET a = (SELECT max(a) FROM u)", "t:U"},
	{all, " /* c */ DELETE\nFROM t -- c", "t:D"},
	{all, "WITH x AS (SELECT 1) DELETE FROM t", "t:D"},
	{all, "SELECT 1; DELETE FROM t;; UPDATE u SET a = 1", "t:D u:U"},
	{all, "DELETE FROM t; UPDATE", "*"},
	{all, "CALL p()", "*"},
	{all, "EXECUTE p", "*"},
	{on(postgres, sqlite), "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1", "t:IU"},
	{on(postgres, sqlite), "INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", "t:I"},
	{on(postgres, sqlite), "UPDATE t SET a = u.a FROM u WHERE u.id = t.id", "t:U"},
	{on(postgres, sqlite), "UPDATE ignore SET a = 1", "ignore:IUD"},
	{on(postgres, ansi, sqlite), `DELETE FROM "S"."a""b"`, `S.a"b:D`},
	{on(postgres), "DELETE FROM Posts", "posts:D"},
	{on(postgres), "DELETE FROM ONLY t USING u", "t:D"},
	{on(postgres), "UPDATE ONLY (t) SET a = 1", "*"},
	{on(postgres), "WITH a AS (DELETE FROM t RETURNING *), b AS (UPDATE u SET x = 1) INSERT INTO v SELECT * FROM a",
		"t:D u:U v:I"},
	{on(postgres), "WITH a AS (INSERT INTO t DEFAULT VALUES RETURNING id) SELECT * FROM a", "t:I"},
	{on(postgres), "MERGE INTO t USING u ON a = b WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (1)",
		"t:IUD"},
	{on(postgres), "WITH a AS (INSERT INTO t VALUES (1) ON CONFLICT DO UPDATE SET b = c) UPDATE set SET a = 1",
		"t:IU set:IUD"},
	{on(postgres), "UPDATE t SET update = 1, delete = insert WHERE merge AND update IS NULL", "t:U"},
	{on(postgres), "INSERT INTO t (delete, update) SELECT update, delete FROM u", "t:I"},
	{on(mysql), "UPDATE t FORCE INDEX (i, j) JOIN u SET a = 1", "t:IUD u:IUD"},
	{on(postgres), "EXPLAIN ANALYZE DELETE FROM t", "t:D"},
	{on(postgres), `EXPLAIN ("analyze") DELETE FROM t`, "t:D"},
	{on(postgres), "EXPLAIN ANALYZE EXECUTE p", "*"},
	{on(postgres), "COPY t (a) FROM '/f'", "t:I"},
	{on(postgres), "COPY (DELETE FROM t RETURNING *) TO STDOUT", "t:D"},
	{on(postgres), "CREATE TABLE n AS WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d", "t:D"},
	{on(postgres), "DO $$ BEGIN DELETE FROM t; END $$", "*"},
	{on(postgres), "COMMIT PREPARED 'x'", "*"},
	{on(postgres), `DELETE FROM U&"\0074"`, "*"},
	{on(mysql, sqlite), "DELETE FROM `Posts`", "Posts:D"},
	{on(mysql, sqlite), "REPLACE INTO history VALUES (1)", "history:IUD"},
	{on(mysql, sqlite), "REPLACE INTO only VALUES (1)", "only:IUD"},
	{on(mysql), "INSERT LOW_PRIORITY IGNORE quick SET a = 1", "quick:IUD"},
	{on(mysql), "INSERT INTO t (a) VALUES (1) ON DUPLICATE KEY UPDATE b = VALUES(b)", "t:IU"},
	{on(mysql), "INSERT INTO t (a) VALUES (1) ON DUPLICATE KEY UPDATE id = id", "t:I"},
	{on(mysql), "UPDATE IGNORE t, s.u SET t.a = u.a", "t:IUD s.u:IUD"},
	{on(mysql), "UPDATE t LEFT JOIN u ON t.id = u.id SET u.a = 1", "t:IUD u:IUD"},
	{on(mysql), "WITH x AS (SELECT 1) UPDATE (t JOIN u) SET a = 1", "t:IUD u:IUD"},
	{on(mysql), "DELETE QUICK a FROM t a JOIN u b", "t:D u:D"},
	{on(mysql), "DELETE FROM t USING t, u", "t:D u:D"},
	{on(mysql), "DELETE FROM t PARTITION (p0)", "t:D p0:D"},
	{on(mysql), "LOAD DATA INFILE 'f' REPLACE INTO TABLE t", "t:IUD"},
	{on(mysql), "ANALYZE UPDATE t SET a = 1", "t:U"},
	{on(mysql), "/*!50000 DELETE FROM t */", "*"},
	{on(mysql), "SET STATEMENT max_statement_time = 1 FOR DELETE FROM t", "*"},
	{on(mysql), "BEGIN NOT ATOMIC DELETE FROM t; END", "*"},
	{on(mysql), "DELETE FROM 1t", "1t:D"},
	{on(sqlite), "INSERT OR REPLACE INTO [t] VALUES (1)", "t:IUD"},
	{on(sqlite), "UPDATE OR REPLACE 't' SET a = 1", "t:IUD"},
	{on(sqlite), "\ufeffDELETE FROM t INDEXED BY i", "t:D"},
}

func TestWritesNameTheirTables(t *testing.T) { check(t, writeForms, parsedChanges) }

func TestDDLNamesItsTables(t *testing.T) {
	check(t, []example{
		{all, "ALTER TABLE t ADD c int", "t:IUD"},
		{all, "ALTER TABLE tables ADD c int", "tables:IUD"},
		{all, "ALTER TABLE t RENAME TO u", "t:IUD u:IUD"},
		{all, "DROP TABLE IF EXISTS t, s.u", "t:IUD s.u:IUD"},
		{all, "DROP TABLE temporary, u", "temporary:IUD u:IUD"},
		{all, "DROP SCHEMA s", "*"},
		{all, "CREATE TABLE t (a int REFERENCES u ON DELETE CASCADE ON UPDATE CASCADE)", ""},
		{all, "CREATE UNIQUE INDEX i ON t (a)", ""},
		{all, "DROP INDEX i", ""},
		{on(postgres, mysql), "TRUNCATE TABLE t", "t:IUD"},
		{on(postgres, mysql), "TRUNCATE tables", "tables:IUD"},
		{on(postgres), "TRUNCATE ONLY t, ONLY u RESTART IDENTITY", "t:IUD u:IUD"},
		{on(postgres), "TRUNCATE t CASCADE", "*"},
		{on(postgres), "ALTER TABLE IF EXISTS ONLY t ATTACH PARTITION u DEFAULT", "t:IUD u:IUD"},
		{on(mysql), "RENAME TABLE t TO u, v TO t", "t:IUD u:IUD v:IUD t:IUD"},
		{on(mysql), "ALTER TABLE t RENAME u", "t:IUD u:IUD"},
		{on(mysql), "CREATE OR REPLACE TABLE t (a int)", "t:IUD"},
	}, parsedChanges)
}

var hiddenForms = []example{
	{all, "SELECT 'a'';DELETE FROM t' -- ;DELETE FROM t", ""},
	{all, "SELECT replace(a, 'x', 'y'), t.update FROM t /* ;DELETE FROM t */ FOR UPDATE", ""},
	{all, "EXPLAIN DELETE FROM t", ""},
	{on(postgres), "SELECT a AS delete FROM t WHERE id = $1 AND delete = $2 AND update AND insert > merge", ""},
	{on(postgres), "WITH x AS (SELECT substring(delete FROM 2) FROM t) SELECT delete FROM x ORDER BY update", ""},
	{on(postgres, sqlite), "WITH replace AS (VALUES (1)) SELECT replace FROM t WHERE replace = 1", ""},
	{all, "SELECT 'open; DELETE FROM t", "*"},
	{all, "SELECT 1); DELETE FROM t", "*"},
	{on(postgres, ansi, sqlite), `SELECT '\'; DELETE FROM t; -- '`, "t:D"},
	{on(mysql), `SELECT '\'; DELETE FROM t; -- '`, ""},
	{on(postgres), `SELECT E'\'; DELETE FROM t; -- '`, ""},
	{on(postgres), "SELECT E'a'\n'\\''; DELETE FROM t; -- '", "*"},
	{on(postgres), "SELECT $a$ $$; DELETE FROM t $a$", ""},
	{on(postgres), "SELECT 1 /* /* */ ; DELETE FROM t */", ""},
	{on(mysql, sqlite), "SELECT 1 /* /* */ ; DELETE FROM t", "t:D"},
	{on(postgres), "SELECT 1 --\r; DELETE FROM t", "t:D"},
	{on(mysql), "SELECT 1 --1; DELETE FROM t", "t:D"},
	{on(mysql), "SELECT 1 # '\n; DELETE FROM t; -- '", "t:D"},
	{on(sqlite), "SELECT $a(') ; DELETE FROM t; --')", "*"},
	{on(sqlite), "DELETE FROM t WHERE 1 --\x00\nAND id = 1", "*"},
}

func TestStringsAndCommentsEndWhereTheServerEndsThem(t *testing.T) {
	check(t, hiddenForms, parsedChanges)
}

func TestEffectsOnTheConnection(t *testing.T) {
	check(t, []example{
		{all, "SELECT 1", ""},
		{all, "ROLLBACK TO SAVEPOINT a", ""},
		{all, "COMMIT", "ends commits"},
		{on(postgres, mysql), "SAVEPOINT a", ""},
		{on(postgres, sqlite), "BEGIN", "begins"},
		{on(postgres, sqlite), "CREATE TEMP TABLE IF NOT EXISTS temp (a int)", "ddl [temp]"},
		{on(postgres), "SELECT 1 INTO TEMP t", "ddl [t]"},
		{on(postgres), "CREATE TABLE pg_temp.t (a int)", "ddl [t]"},
		{on(postgres), "COMMIT AND CHAIN", "begins commits"},
		{on(postgres), "SET search_path = s", "session lasting"},
		{on(postgres), "SET LOCAL ROLE r", "session"},
		{on(postgres), "SELECT set_config('search_path', 's', true)", "session"},
		{on(postgres), "SET statement_timeout = 1", ""},
		{on(postgres), "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION f()", "ddl rewires"},
		{on(mysql), "START TRANSACTION", "begins commits"},
		{on(mysql), "START REPLICA", "commits ddl session lasting"},
		{on(mysql), "SET autocommit = 0", "off commits"},
		{on(mysql), "SET @@autocommit := ON", "on commits"},
		{on(mysql), "SET @a = 1, SESSION `autocommit` = 1 - 1", "off commits"},
		{on(mysql), "SET @@session.autocommit = ?", "off commits"},
		{on(mysql), "SET autocommit = 0; UPDATE t SET a = 1; COMMIT", "off commits"},
		{on(mysql), "BEGIN; SET autocommit = 1", "begins commits"},
		{on(mysql), "SET completion_type = 'CHAIN'", "off commits"},
		{on(mysql), "SET @autocommit = 0, @old = @@autocommit, @role = 1", ""},
		{on(mysql), "SET GLOBAL autocommit = 0", ""},
		{on(mysql), "/*!40101 SET autocommit = 0 */", "off commits ddl session lasting"},
		{on(mysql), "START TRANSACTION /*!40100 WITH CONSISTENT SNAPSHOT */", "begins commits ddl session lasting"},
		{on(mysql), "/*!99999 COMMIT */", "commits ddl session lasting"},
		{on(mysql), "BEGIN NOT ATOMIC SELECT 1; END", "commits ddl session lasting"},
		{on(mysql), "COMMIT WORK AND CHAIN NO RELEASE", "begins commits"},
		{on(mysql), "ROLLBACK AND NO CHAIN", "ends commits"},
		{on(mysql), "XA BEGIN 'x'", "begins commits"},
		{on(mysql), "BEGIN; UNLOCK TABLES", "begins commits"},
		{on(mysql), "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "session lasting"},
		{on(mysql), "SET TRANSACTION READ ONLY, ISOLATION LEVEL READ UNCOMMITTED", "session lasting primes"},
		{on(mysql), "SET @@tx_isolation = 0", "session lasting primes"},
		{on(mysql), "SET LOCAL sql_select_limit = 1", "session lasting"},
		{on(mysql), "SELECT SQL_CALC_FOUND_ROWS * FROM t", "primes"},
		{on(mysql), "SHOW COUNT(*) WARNINGS", "diagnoses"},
		{on(mysql), "SELECT FOUND_ROWS()", "diagnoses"},
		{on(mysql), "SELECT @@session.warning_count", "diagnoses"},
		{on(mysql), "GET DIAGNOSTICS @n = NUMBER", "diagnoses"},
		{on(mysql), "SELECT identity, row_count FROM t", ""},
		{on(postgres, mysql), "SET TRANSACTION READ ONLY", "primes"},
		{on(postgres), "SET TIME ZONE 'UTC'", "session lasting"},
		{on(postgres), "SET LOCAL SESSION AUTHORIZATION r", "session"},
		{on(postgres), "DISCARD ALL", "session lasting"},
		{on(postgres), "SET CONSTRAINTS ALL DEFERRED", ""},
		{on(postgres), "SELECT set_config('search' || '_path', 's', NOT true)", "session lasting"},
		{on(postgres), "UPDATE pg_settings SET setting = 's' WHERE name = 'search_path'", "session lasting"},
		{on(postgres), "PREPARE TRANSACTION 'x'", "ends commits"},
		{on(postgres), "PREPARE transaction AS SELECT 1", ""},
		{on(postgres), "CALL p()", "ddl session lasting"},
		{on(sqlite), "PRAGMA main.read_uncommitted = 1", "session lasting"},
		{on(sqlite), "PRAGMA read_uncommitted", ""},
		{on(sqlite), "SELECT changes()", "diagnoses"},
		{on(sqlite), "COMMIT; SAVEPOINT a", "begins commits"},
		{on(sqlite), "SAVEPOINT a; RELEASE a", "ends"},
		{on(sqlite), "CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT 1; END; END", "ends commits ddl rewires"},
		{on(mysql), "USE other", "session lasting"},
		{on(mysql), "TRUNCATE t", "commits ddl"},
		{on(sqlite), "SAVEPOINT a", "begins"},
		{on(sqlite), "CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT 1; END", "ddl rewires"},
	}, func(d sqltext.Dialect, sql string) string {
		return effects(sqltext.Parse(d, sql))
	})
}

func effects(s *sqltext.Statement) string {
	words := []string{[]string{"", "begins", "ends", "off", "on"}[s.Transaction]}
	add := func(set bool, word string) {
		if set {
			words = append(words, word)
		}
	}
	add(s.Commits, "commits")
	add(s.DDL, "ddl")
	add(s.ChangesCascades, "rewires")
	add(s.Session, "session")
	add(s.Lasting, "lasting")
	add(s.Primes, "primes")
	add(s.Diagnoses, "diagnoses")
	add(s.Temporary != nil, fmt.Sprint(s.Temporary))
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestRoutinesTellWhatTheyDoToTheConnection(t *testing.T) {
	check(t, []example{
		{on(postgres), "BEGIN PERFORM set_config('search_path', s, false); END", "session lasting"},
		{on(postgres), "BEGIN IF a THEN SET LOCAL search_path = s; END IF; END", "session"},
		{on(postgres), "RESET ROLE", "session lasting"},
		{on(postgres), "BEGIN EXECUTE s; END", "session lasting"},
		{on(postgres), "BEGIN CREATE TEMP TABLE t (a int) ON COMMIT DROP; END", "[t]"},
		{on(postgres), "BEGIN UPDATE t SET role = NEW.call; END", ""},
		{on(mysql), "BEGIN SET NEW.a = 1, time_zone = '+01:00'; END", "session lasting"},
		{on(mysql), "SET NEW.role = 1", ""},
	}, func(d sqltext.Dialect, body string) string { return effects(sqltext.ScanRoutine(d, body)) })
}

func TestFunctionsAreTheUsersUnlessTheServerHasThem(t *testing.T) {
	check(t, []example{
		{all, "SELECT UPPER(a), lower(a), s.abs(a) FROM t WHERE a IN (1)", "[abs] [lower upper]"},
		{all, "INSERT INTO s.t (a) VALUES (1)", "[] []"},
		{all, "SELECT first(a), filter(a), epoch(a), over(a)", "[epoch filter first over] []"},
		{on(postgres, mysql), "SELECT total(id), iif(id)", "[iif total] []"},
		{on(sqlite), "SELECT total(id), iif(id)", "[] [iif total]"},
		{on(postgres, sqlite), "SELECT year(a), field(a), count (a)", "[field year] [count]"},
		{on(mysql), "SELECT year(a), field(a), count (a)", "[count] [field year]"},
		{on(postgres), "SELECT update(1), conflict(1), if(1)", "[conflict if update] []"},
	}, func(d sqltext.Dialect, sql string) string {
		s := sqltext.Parse(d, sql)
		return fmt.Sprint(s.Calls, s.Builtins)
	})
}

func TestRoutinesTellWhatTheyChange(t *testing.T) {
	check(t, []example{
		{on(postgres), "BEGIN NEW.updated_at = now(); RETURN NEW; END", " [now] []"},
		{on(postgres), "BEGIN IF TG_OP = 'DELETE' THEN DELETE FROM t; ELSE PERFORM s.f(1); END IF; END", "t:D [f] []"},
		{on(postgres), "FOR r IN SELECT delete FROM u LOOP DELETE FROM t; END LOOP", "t:D [] []"},
		{on(postgres), "OPEN c FOR UPDATE t SET a = 1 RETURNING a", "t:U [] []"},
		{on(postgres), "BEGIN DO 'BEGIN DELETE FROM t; END'; END", "* [] []"},
		{on(postgres), "BEGIN EXECUTE 'DELETE FROM t'; END", "* [] []"},
		{on(mysql), "SET NEW.id = 1, new.`b` := NEW.c", " [] [id b]"},
		{on(sqlite), "UPDATE t SET n = n + 1 WHERE id = NEW.id; INSERT INTO u VALUES (1); END", "t:U u:I [] []"},
	}, func(d sqltext.Dialect, body string) string {
		s := sqltext.ScanRoutine(d, body)
		return fmt.Sprint(changes(s), " ", s.Calls, s.Stamped)
	})
}

func TestShapeHoldsNoValues(t *testing.T) {
	check(t, []example{
		{all, "SELECT a FROM t /* secret */ WHERE b IN (1, 2.5, 'secret') AND c = 3.",
			"SELECT a FROM t WHERE b IN (?) AND c = ?"},
		{on(postgres), "SELECT $x$secret$x$ || E'\\n', $1", "SELECT ? || ?"},
		{on(mysql), `SELECT "secret" = 0xff`, "SELECT ? = ?"},
	}, func(d sqltext.Dialect, sql string) string { return sqltext.Parse(d, sql).Shape })
}
