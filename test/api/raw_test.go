package api_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

var nepal = apptest.First[m.Country]("code = ?", "np")

// forKind returns the statements for every database, and those for this one.
func forKind(d database, statements map[string][]string) []string {
	all := append(statements[""], statements[d.Kind]...)
	if d.Kind == testenv.MariaDB {
		all = append(all, statements[testenv.MySQL]...)
	}
	return all
}

func TestRawWritesInvalidateTheTablesThatTheyCanChange(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		if isMySQL(d) {
			d.DSN += "&multiStatements=true"
		}
		a := apptest.New(t, d, &m.Post{}, &m.Country{})
		a.Must(a.DB.Exec("DROP TABLE post_tags")) // or TRUNCATE is refused
		a.Must(a.DB.Exec("CREATE TABLE numbers (n integer); INSERT INTO numbers VALUES (1)"))
		for _, statement := range forKind(d, map[string][]string{
			"": {
				"UPDATE posts SET title = 'x'",
				"\n\tuPdAtE\nposts/**/SET title='x'WHERE id IN (SELECT n FROM numbers)",
				"DELETE FROM posts WHERE id = (SELECT max(n) FROM numbers)",
				"INSERT INTO posts (slug, blog_id) SELECT 'new', n FROM numbers",
				"UPDATE numbers SET n = 1; UPDATE posts SET blog_id = 3 WHERE id = 1",
				"BEGIN; UPDATE posts SET title = 'x' WHERE id = 1; COMMIT",
				"ALTER TABLE posts RENAME TO old; UPDATE old SET title = 'x'; ALTER TABLE old RENAME TO posts",
			},
			testenv.SQLite: {
				"REPLACE INTO posts (id, slug) VALUES (1, 'new')",
				"UPDATE OR REPLACE main.[Posts] SET id = 2 WHERE id = 1",
				"WITH one AS (SELECT 1 n) UPDATE \"posts\" SET slug = 'new' FROM one WHERE id = n",
			},
			testenv.Postgres: {
				"TRUNCATE posts",
				`UPDATE ONLY public."posts" p SET slug = 'new' FROM numbers WHERE p.id = n`,
				"UPDATE posts p SET slug = 'new' FROM numbers WHERE p.id = n",
				"WITH gone AS (DELETE FROM posts WHERE id = 1 RETURNING id) SELECT * FROM gone",
				"EXPLAIN ANALYZE UPDATE posts SET title = 'x'",
				"MERGE INTO posts USING numbers ON id = n WHEN MATCHED THEN UPDATE SET slug = 'new'",
			},
			testenv.MySQL: {
				"TRUNCATE TABLE posts",
				"REPLACE posts SET id = 1, slug = 'new'",
				"UPDATE numbers JOIN `posts` p ON p.id = n SET p.slug = 'new'",
				"DELETE p FROM numbers, posts p WHERE p.id = n",
				"UPDATE posts SET slug = 'new' ORDER BY views DESC LIMIT 1",
			},
		}) {
			t.Log(statement)
			resetPosts(a)
			kept := []read{nepal}
			if statement[0] == 'A' {
				kept = nil // it names a table that does not exist yet
			}
			stays(a, func() { a.Must(a.DB.Exec(statement)) }, blogOne, kept)
		}
	})
}

func TestWritesThatArriveAsQueries(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		const remove = "DELETE FROM posts WHERE id = ? RETURNING id, slug"
		var gone m.Post
		stays(a, func() { a.Must(a.DB.Raw(remove, 1).Scan(&gone)) }, blogOne, blogTwo)
		require.Equal(t, m.Post{ID: 1, Slug: "p1"}, gone)
		stays(a, func() { a.Must(a.DB.Raw(remove, 2).Find(&gone)) }, blogOne, blogTwo)
		require.Equal(t, m.Post{ID: 2, Slug: "p2"}, gone)
		stays(a, func() { require.NoError(t, a.DB.Raw(remove, 3).Row().Scan(&gone.ID, &gone.Slug)) }, blogOne, blogTwo)
		require.Equal(t, m.Post{ID: 3, Slug: "p3"}, gone)
		require.Error(t, a.DB.Raw("DELETE FROM posts WHERE nonsense RETURNING id").Row().Scan(&gone.ID))
	}, testenv.SQLite, testenv.Postgres, testenv.MariaDB)
}

func TestRoutinesInvalidateWhatTheyMayChange(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Country{}))
		for _, statement := range forKind(d, map[string][]string{
			testenv.Postgres: {
				"CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE posts SET views = views + 1; SELECT 1'",
				"CREATE FUNCTION pure() RETURNS int LANGUAGE sql AS 'SELECT 1'",
				"CREATE PROCEDURE bump_all() LANGUAGE sql AS 'SELECT bump()'",
			},
			testenv.MySQL: {
				"CREATE FUNCTION bump() RETURNS int DETERMINISTIC " +
					"BEGIN UPDATE posts SET views = views + 1; RETURN 1; END",
				"CREATE FUNCTION pure() RETURNS int DETERMINISTIC RETURN 1",
				"CREATE PROCEDURE bump_all() SELECT bump()",
			},
		}) {
			a.Must(a.DB.Exec(statement))
		}
		var n int
		stays(a, func() { a.Must(a.DB.Raw("SELECT pure()").Scan(&n)) }, nil, blogOne)
		stays(a, func() { a.Must(a.DB.Raw("SELECT bump()").Scan(&n)) }, blogOne, []read{nepal})
		stays(a, func() { a.Must(a.DB.Exec("CALL bump_all()")) }, blogOne, nil)
		require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error { return tx.Exec("CALL bump_all()").Error }))
		a.Miss(post(1), nepal)
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestStatementsThatChangeNoCachedTableInvalidateNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Pool.SetMaxOpenConns(1)
		a.Must(a.Plain.Exec("CREATE TABLE by_another_tool (n integer)"))
		stays(a, func() {
			for _, statement := range forKind(d, map[string][]string{
				"": {
					"INSERT INTO by_another_tool VALUES (1)",
					"CREATE TABLE logs (line text)",
					"INSERT INTO logs SELECT title FROM posts",
					"INSERT INTO logs VALUES ('DELETE FROM posts') -- DELETE FROM posts",
					"CREATE TEMPORARY TABLE scratch (n integer)",
					"INSERT INTO scratch VALUES (1)",
					"UPDATE posts SET title = 'x' WHERE id = 99",
					"EXPLAIN DELETE FROM posts",
					"CREATE INDEX by_views ON posts (views)",
					"SELECT 1",
					"DROP TABLE logs",
				},
				testenv.SQLite: {"PRAGMA foreign_keys = ON", "VACUUM"},
				testenv.Postgres: {"SET statement_timeout = 0", "VACUUM posts", "SELECT pg_advisory_lock(1)",
					"CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM posts", "REFRESH MATERIALIZED VIEW total",
					"DROP MATERIALIZED VIEW total"},
				testenv.MySQL: {"SET @x = 1", "SET foreign_key_checks = 1", "SHOW TABLES"},
			}) {
				a.Must(a.DB.Exec(statement))
			}
		}, nil, blogOne)
	})
}

func TestAConnectionWithOtherSettingsStopsCaching(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Pool.SetMaxOpenConns(1)
		a.Must(a.DB.Exec("CREATE SCHEMA tenant; CREATE TABLE tenant.posts AS SELECT * FROM posts; " +
			"UPDATE tenant.posts SET title = 'theirs'"))
		theirs := onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Table("tenant.posts").First(p, 1) })
		a.Miss(post(1), theirs)

		require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
			a.Must(tx.Exec("SET LOCAL search_path = tenant"))
			return retitle(tx, 1, "in a transaction").Error
		}))
		a.Hit(post(1))
		a.Miss(theirs)

		a.Must(a.DB.Exec("SET search_path = tenant"))
		require.Equal(t, "in a transaction", titleOf(t, a.DB, 1))
		require.Regexp(t, "^session: ", a.Events(kasket.EventBypass)[0].Reason)
		a.Must(retitle(a.DB, 1, "on the pool"))
		a.Must(a.DB.Exec("RESET search_path"))
		a.Hit(post(1))
		a.Miss(theirs)
	}, testenv.Postgres)
}

func TestATemporaryTableThatHidesACachedOne(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, unprepared(d))
		a.Pool.SetMaxOpenConns(1)
		a.Miss(post(1))
		a.Must(a.DB.Exec("CREATE TEMPORARY TABLE posts (id integer, title text)"))
		a.Must(a.DB.Create(&heading{ID: 1, Title: "temporary"}))
		require.Equal(t, "temporary", titleOf(t, a.DB, 1))
		a.Must(a.DB.Exec("DROP TABLE posts"))
		a.Same(post(1))
	})
}
