package follow_test

import (
	"crypto/rand"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/testenv"
)

// session returns a write that runs its statements on a connection of its own.
func (a app) session(statements ...string) func() {
	return func() {
		a.T.Helper()
		pool, err := a.Database.Open(a.T, nil).DB()
		require.NoError(a.T, err)
		pool.SetMaxOpenConns(1)
		for _, sql := range statements {
			_, err := pool.Exec(sql)
			require.NoError(a.T, err, sql)
		}
	}
}

func TestBinlogValues(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := open(t, d, `CREATE TABLE things (id bigint unsigned PRIMARY KEY, n int, medium mediumint unsigned,
			negative tinyint, padded binary(4), name varchar(20), latin varchar(20) CHARACTER SET latin1,
			wide varchar(20) CHARACTER SET utf16 COLLATE utf16_bin, kind enum('a', 'b'), doc json)`,
			`INSERT INTO things VALUES (18446744073709551615, 1, 16777215, -5, 'ab', 'Zoë', 'é', 'w', 'b', '[1]'),
			(2, 20, 2, 2, 'cd', 'other', 'x', 'x', 'a', '[2]')`,
		).follow(declare("things", "n", "medium", "negative", "padded", "name", "latin", "wide", "kind"))
		by := func(column string, value any) read { return rows("things", column+" = ?", value) }
		a.seesOnly(func() { a.exec("UPDATE things SET n = 2 WHERE id > 2") }, []read{
			by("id", uint64(math.MaxUint64)), by("n", 1), by("n", 2), by("medium", 16777215), by("negative", -5),
			by("padded", []byte("ab\x00\x00")), by("name", "ZOE"), by("latin", "é"), by("wide", "w"), by("kind", "b"),
		}, by("id", 2), by("n", 20), by("medium", 2), by("padded", []byte("cd\x00\x00")), by("name", "other"))

		// New rows of a list are found by their own values, whatever is known of the old ones.
		a.seesOnly(func() {
			a.exec("INSERT INTO things VALUES (9223372036854775808, 3, 9000000, -7, 'e', 'Émile', 'ü', 'v', 'a', '[]')")
		}, []read{
			by("id", uint64(1<<63)), by("medium", 9000000), by("negative", -7), by("padded", []byte("e\x00\x00\x00")),
			by("name", "emile"), by("latin", "ü"), by("wide", "v"),
		})
	}, binlogs...)
}

func TestBinlogCascadesAndTriggers(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := open(t, d, "CREATE TABLE parents (id int PRIMARY KEY, n int)", "INSERT INTO parents VALUES (1, 1), (2, 2)",
			`CREATE TABLE children (id int PRIMARY KEY, parent int,
				FOREIGN KEY (parent) REFERENCES parents (id) ON UPDATE CASCADE ON DELETE SET NULL)`,
			"INSERT INTO children VALUES (1, 1), (2, 2)", "CREATE TABLE logs (id int PRIMARY KEY)",
			"CREATE TRIGGER logged AFTER INSERT ON parents FOR EACH ROW INSERT INTO logs VALUES (NEW.id)",
		).follow(declare("parents"), declare("children"), declare("logs"))
		child := rows("children", "id = ?", 1)
		a.seesOnly(func() { a.exec("UPDATE parents SET n = 5") }, []read{rows("parents", "id = ?", 1)}, child)
		a.sees("UPDATE parents SET id = 3 WHERE id = 1", child)
		a.sees("DELETE FROM parents WHERE id = 3", child)
		a.sees("INSERT INTO parents VALUES (7, 7)", rows("logs", "id = ?", 7))
	}, binlogs...)
}

func TestBinlogOfAnotherSchema(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		other := open(t, testenv.NewDatabase(t, d.Kind),
			"CREATE TABLE things (id int PRIMARY KEY, n int)", "INSERT INTO things VALUES (1, 1)")
		var things string
		other.Must(other.Plain.Raw("SELECT CONCAT(DATABASE(), '.things')").Scan(&things))
		a := open(t, d).follow(declare(things))
		a.seesOnly(func() { other.exec("UPDATE things SET n = 2") }, []read{rows(things, "id = ?", 1)})
		a.seesOnly(func() { other.exec("TRUNCATE things") }, []read{rows(things, "id = ?", 1)})
	}, binlogs...)
}

func TestBinlogFormats(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d).follow()
		a.seesOnly(a.session("SET binlog_row_image = MINIMAL", "UPDATE posts SET blog_id = 3 WHERE id = 1"),
			[]read{post(1), slug("p1"), blog(1), blog(3)}, post(2), comments(1))
		a.seesOnly(a.session("SET binlog_row_image = MINIMAL", "DELETE FROM posts WHERE id = 1"),
			[]read{post(1), slug("p1"), blog(3), comments(1)}, post(2))
		a.seesOnly(a.session("SET binlog_format = STATEMENT", "UPDATE comments SET body = 'new' WHERE id = 2"),
			[]read{comments(2)}, post(2))
		a.seesOnly(a.session("SET binlog_format = STATEMENT", "DELETE FROM posts WHERE id = 2"),
			[]read{post(2), comments(2)})
		if d.Kind == testenv.MySQL {
			a.seesOnly(a.session("SET binlog_transaction_compression = ON",
				"UPDATE posts SET title = REPEAT('x', 100) WHERE id = 3"), []read{post(3)}, post(4))
		}
	}, binlogs...)
}

func TestBinlogColumnsAfterDDL(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := open(t, d, "CREATE TABLE things (id int PRIMARY KEY, n int)",
			"INSERT INTO things VALUES (1, 10), (2, 20)").follow(declare("things"))
		thing := func(id int) read { return rows("things", "id = ?", id) }
		a.sees("UPDATE things SET n = 11 WHERE id = 1", thing(1))
		a.seesOnly(a.session("ALTER TABLE things MODIFY n int FIRST", "UPDATE things SET n = 12 WHERE id = 1"),
			[]read{thing(1)})
		a.sees("UPDATE things SET n = 13 WHERE id = 1", thing(1))
		a.seesOnly(a.session("CREATE TABLE next LIKE things", "INSERT INTO next VALUES (14, 1)",
			"RENAME TABLE things TO last, next TO things"), []read{thing(1), thing(2)})
	}, binlogs...)
}

// A commit that was prepared before a stream began expires all of its tables, whatever the schema.
func TestBinlogXACommitsLongAfterItsRows(t *testing.T) {
	aloneOn(t, func(t *testing.T, d database) {
		a := openBlog(t, d)
		prepare := func(write string) (commit func()) {
			db, id := d.Open(t, nil), "'"+rand.Text()+"'"
			pool, err := db.DB()
			require.NoError(t, err)
			pool.SetMaxOpenConns(1)
			t.Cleanup(func() { db.Exec("XA ROLLBACK " + id) })
			for _, sql := range []string{"XA START " + id, write, "XA END " + id, "XA PREPARE " + id} {
				a.Must(db.Exec(sql))
			}
			return func() { a.Must(db.Session(&gorm.Session{}).Exec("XA COMMIT " + id)) }
		}
		a.exec("CREATE TABLE things (id int PRIMARY KEY)")
		beforeTheStream := prepare("INSERT INTO things VALUES (1)")
		a.follow(declare("things")).catchUp()
		a.seesOnly(prepare("UPDATE posts SET views = 1 WHERE id = 1"), []read{post(1)})
		a.seesOnly(beforeTheStream, []read{rows("things", "id = ?", 1)})
	}, binlogs...)
}

func TestBinlogMissingRightsComeWithTheirSQL(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a, user := openBlog(t, d), "follower_"+strings.ToLower(rand.Text()[:8])
		a.exec("CREATE USER "+user+"@'127.0.0.1' IDENTIFIED BY 'secret'", "GRANT SELECT ON * TO "+user+"@'127.0.0.1'")
		t.Cleanup(func() { a.exec("DROP USER " + user + "@'127.0.0.1'") })
		source := sourceOf(d.As(user, "secret"))
		require.Contains(t, refusal(t, d, source), "GRANT REPLICATION SLAVE, REPLICATION CLIENT")
		a.exec("GRANT REPLICATION CLIENT ON *.* TO " + user + "@'127.0.0.1'")
		require.Contains(t, a.runAdvice(refusal(t, d, source)), "GRANT REPLICATION SLAVE, REPLICATION CLIENT")
		require.Contains(t, a.runAdvice(refusal(t, d, source)), "GRANT SELECT, INSERT, UPDATE")
		a.Use(kasket.Config{Follow: source})
		a.seesOnly(func() { a.exec("UPDATE posts SET views = 1 WHERE id = 1") }, []read{post(1)}, post(2))
	}, binlogs...)
}

func TestBinlogSettings(t *testing.T) {
	t.Parallel()
	t.Run("no binlog", func(t *testing.T) {
		t.Parallel()
		_, d := testenv.StartMySQL(t, testenv.MariaDB)
		require.Contains(t, refusal(t, d, sourceOf(d)), "start it with --log-bin")
	})
	t.Run("mixed and compressed", func(t *testing.T) {
		t.Parallel()
		_, d := testenv.StartMySQL(t, testenv.MariaDB, "--log-bin=binlog", "--binlog-format=MIXED",
			"--log-bin-compress", "--log-bin-compress-min-len=10", "--binlog-row-metadata=FULL")
		require.Contains(t, open(t, d).runAdvice(refusal(t, d, sourceOf(d))), "SET GLOBAL binlog_format = 'ROW'")
		a := openBlog(t, d).follow()
		a.seesOnly(a.session("FLUSH BINARY LOGS", "UPDATE posts SET views = 1 WHERE id = 1"), []read{post(1)}, post(2))
		a.sees("TRUNCATE comments", comments(1))
	})
}
