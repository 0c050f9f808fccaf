package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// blogAfter returns a blog whose plugin starts after the statements have run.
func blogAfter(t *testing.T, d database, statements ...string) *app {
	a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Country{}))
	run(a, statements...)
	return a.Use(kasket.Config{}, &m.Post{}, &m.Country{})
}

func TestAQueryThatReachesAWriterThroughOtherFunctions(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := blogAfter(t, d,
			"CREATE FUNCTION bump() RETURNS bigint LANGUAGE sql "+
				"BEGIN ATOMIC UPDATE posts SET views = views + 1 WHERE id = 1 RETURNING views; END",
			"CREATE FUNCTION visit() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT bump()'")
		for _, query := range []string{"SELECT bump()", "SELECT visit()"} {
			stays(a, func() { a.Must(a.DB.Raw(query).Scan(new(int))) }, []read{post(1)}, []read{nepal})
		}
	}, testenv.Postgres)
}

func TestAWellKnownCompiledTriggerExpiresNothing(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := blogAfter(t, d, "CREATE EXTENSION tcn", "CREATE TABLE events (id bigint PRIMARY KEY)",
			"CREATE TRIGGER tell AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION triggered_change_notification()")
		stays(a, func() { run(a, "INSERT INTO events VALUES (1)") }, nil, []read{post(1), nepal})
	}, testenv.Postgres)
}

func TestARewriteByAnotherToolExpiresTheTable(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := blogAfter(t, d)
		views := func() any { return post(1)(a.DB).Value.(m.Post).Views }
		statements := []string{"ALTER TABLE posts ALTER views TYPE bigint USING 77", "TRUNCATE posts CASCADE"}
		for _, statement := range statements {
			a.Warm(post(1))
			before := views()
			a.Must(a.Plain.Exec(statement))
			require.Eventually(t, func() bool { return views() != before }, time.Minute, 20*time.Millisecond)
			a.Same(post(1))
		}
	}, testenv.Postgres)
}

func TestADeleteInAnotherDatabaseCascadesThroughATable(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		var other string
		testenv.NewDatabase(t, d.Kind).Open(t, nil).Raw("SELECT DATABASE()").Scan(&other)
		a := apptest.Open(t, d, nil)
		run(a, "CREATE TABLE "+other+".owners (id bigint PRIMARY KEY)",
			"CREATE TABLE threads (id bigint PRIMARY KEY, "+
				"FOREIGN KEY (id) REFERENCES "+other+".owners (id) ON DELETE CASCADE)",
			"CREATE TABLE comments (id bigint PRIMARY KEY, post_id bigint, body text, "+
				"FOREIGN KEY (post_id) REFERENCES threads (id) ON DELETE CASCADE)",
			"INSERT INTO "+other+".owners VALUES (1)", "INSERT INTO threads VALUES (1)",
			"INSERT INTO comments VALUES (1, 1, '')")
		defer run(a, "DROP TABLE comments, threads")
		a.Use(kasket.Config{}, &m.Comment{})
		a.Bypass("unsuitable table", comments(1))
		run(a, "DELETE FROM "+other+".owners")
		a.Same(comments(1))
	}, testenv.MariaDB, testenv.MySQL)
}
