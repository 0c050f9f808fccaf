package follow_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// rows returns the read of a table that has no model.
func rows(table, condition string, args ...any) read {
	return apptest.Into(func(db *gorm.DB, dest *[]map[string]any) *gorm.DB {
		return db.Table(table).Where(condition, args...).Order("id").Find(dest)
	})
}

// declare returns the declaration of such a table, with an index on each column.
func declare(table string, columns ...string) *kasket.Declaration {
	d := kasket.Table(table)
	for _, column := range columns {
		d = d.HasKasketOn(column)
	}
	return d
}

func (a app) awaitFollowed(table string) {
	a.T.Helper()
	a.await(table+" is followed", func() bool { return a.table(table).Followed })
}

// awaitWhyNot returns the SQL at the end of the reason.
func (a app) awaitWhyNot(table, want string) (sql string) {
	a.T.Helper()
	a.await(table+" "+want, func() bool { return strings.Contains(a.table(table).NotFollowed, want) })
	_, sql, _ = strings.Cut(a.table(table).NotFollowed, "run: ")
	return sql
}

func TestPostgresValues(t *testing.T) {
	for _, identity := range []string{"DEFAULT", "FULL"} {
		t.Run(identity, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				const uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
				a := open(t, d, `CREATE TABLE things (id int PRIMARY KEY, n int, flag bool, raw bytea, u uuid,
					name text, big text, twice int GENERATED ALWAYS AS (n * 2) STORED)`,
					"ALTER TABLE things ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY "+identity,
					`INSERT INTO things VALUES (1, 1, true, '\x00ff', '`+uuid+`', 'Zoë', repeat('x', 3000)),
					(2, 20, false, '\x02', NULL, 'other', 'small')`,
				).follow(declare("things", "n", "flag", "raw", "u", "name", "big", "twice"))
				by := func(column string, value any) read { return rows("things", column+" = ?", value) }
				spared := []read{by("id", 2)}
				if identity == "FULL" {
					spared = append(spared, by("n", 20), by("flag", false), by("raw", []byte{2}), by("big", "small"))
				}
				// The large value is not in the stream again, and the generated one never is.
				a.seesOnly(func() { a.exec("UPDATE things SET n = 2 WHERE id = 1") }, []read{
					by("n", 1), by("n", 2), by("flag", true), by("raw", []byte{0, 255}), by("u", uuid),
					by("name", "Zoë"), by("big", strings.Repeat("x", 3000)), by("twice", 2), by("twice", 4),
				}, spared...)
				// In an old row that has only its key, NULL means unknown.
				a.sees("UPDATE things SET id = 3, name = NULL WHERE id = 1",
					by("id", 1), by("id", 3), by("name", "Zoë"), rows("things", "name IS NULL"))
				a.sees("DELETE FROM things WHERE id = 3", by("id", 3), by("n", 2))
			}, testenv.Postgres)
		})
	}
}

func TestPostgresWriteThroughIsLeftInPlace(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d).follow()
		a.cache(post(1))
		count := func() { a.Must(a.DB.Model(&m.Post{ID: 1}).Update("views", gorm.Expr("views + 1"))) }
		for range 3 {
			count()
			a.catchUp()
			require.Equal(t, kasket.EventHit, a.consult(post(1)).Kind)
		}
		// An outside write ends the entry, though it comes right behind.
		for _, sql := range []string{"UPDATE posts SET views = 100 WHERE id = 1", "DELETE FROM posts WHERE id = 1"} {
			a.seesOnly(func() {
				count()
				a.exec(sql)
			}, []read{post(1)})
		}
	}, testenv.Postgres)
}

func TestPostgresTablesThatCannotBeFollowedKeepTheMinute(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := open(t, d, "CREATE TABLE keyless (id int, n int)",
			"CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, n int)",
			"CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, n int)")
		s, ttl := timedStore(t)
		a.Use(kasket.Config{Follow: sourceOf(d), Store: s},
			declare("keyless", "id"), declare("unlogged"), declare("deferred"))
		reasons := map[string]string{"keyless": "no key", "unlogged": "is unlogged", "deferred": "no key"}
		for table, why := range reasons {
			fix := a.awaitWhyNot(table, why)
			a.exec("INSERT INTO "+table+" VALUES (1, 1)", "UPDATE "+table+" SET n = 2")
			a.cache(rows(table, "id = ?", 1))
			require.LessOrEqual(t, ttl(), time.Minute)

			a.exec("UPDATE "+table+" SET n = 3", fix)
			a.awaitFollowed(table)
			a.Same(rows(table, "id = ?", 1))
			a.sees("UPDATE "+table+" SET n = 4", rows(table, "id = ?", 1))
			require.Greater(t, ttl(), time.Minute)
		}
	}, testenv.Postgres)
}

func TestPostgresUnpublishesATableThatLosesItsKey(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := open(t, d, "CREATE TABLE things (id int PRIMARY KEY, n int)", "INSERT INTO things VALUES (1, 1)").
			follow(declare("things", "id"))
		a.cache(rows("things", "id = ?", 1))
		a.exec("ALTER TABLE things REPLICA IDENTITY NOTHING")
		a.awaitWhyNot("things", "no key")
		a.exec("UPDATE things SET n = 2")
		require.Equal(t, kasket.EventMiss, a.consult(rows("things", "id = ?", 1)).Kind, "the hour's entry has ended")
	}, testenv.Postgres)
}

func TestPostgresChangesThatTheStreamLacks(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		const create = "CREATE TABLE things (id int PRIMARY KEY, n int); INSERT INTO things VALUES "
		a := open(t, d, create+"(1, 1)").follow(declare("things"))
		thing := rows("things", "id = ?", 1)
		a.sees("ALTER TABLE things ALTER n TYPE int USING n + 1", thing)
		a.sees("DROP TABLE things; "+create+"(1, 10)", thing)
		a.awaitFollowed("things")
		a.sees("ALTER PUBLICATION kasket_public DROP TABLE things; UPDATE things SET n = 11", thing)
		a.sees("DROP PUBLICATION kasket_public; UPDATE things SET n = 12", thing)
		a.awaitFollowed("things")
		a.sees("UPDATE things SET n = 13", thing)
	}, testenv.Postgres)
}

func TestPostgresPartitions(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := open(t, d, "CREATE TABLE things (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)",
			"CREATE TABLE low PARTITION OF things FOR VALUES FROM (0) TO (10)",
			"CREATE TABLE high (n int, id int NOT NULL)",
			"ALTER TABLE things ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
			"INSERT INTO things VALUES (1, 1), (2, 2), (12, 12)").follow(declare("things", "n"), declare("low"))
		thing := func(id int) read { return rows("things", "id = ?", id) }
		a.seesOnly(func() { a.exec("UPDATE low SET n = 5 WHERE id = 1") },
			[]read{thing(1), rows("low", "id = ?", 1), rows("things", "n = ?", 1)}, thing(2))
		a.sees("UPDATE things SET id = 11 WHERE id = 1", thing(1), thing(11), rows("low", "id = ?", 1))
		a.sees("TRUNCATE low", thing(2))
		a.sees("ALTER TABLE things DETACH PARTITION high", thing(12))
		a.sees("CREATE TABLE top PARTITION OF things DEFAULT; INSERT INTO things VALUES (30, 1)", thing(30))
		a.awaitFollowed("things")
		a.sees("UPDATE things SET n = 2", thing(30))
	}, testenv.Postgres)
}

func TestPostgresOpenWritersAreNotMissed(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d)
		// The slot waits for this one, and nothing is cached meanwhile.
		early := a.Must(a.Plain.Begin().Exec("UPDATE posts SET views = 1"))
		a.follow()
		a.await("the slot is being made", func() bool { return a.slots() == 1 })
		a.Bypass("follower behind", post(1))
		a.Must(early.Commit())
		a.cache(post(1))

		// This table is first read, and so published, while a transaction has written to it.
		late := a.Must(a.Plain.Begin().Exec("UPDATE comments SET body = 'new'"))
		a.cache(comments(1))
		a.awaitWhyNot("comments", "lock timeout")
		a.Must(late.Commit())
		a.awaitFollowed("comments")
		a.Same(comments(1))
	}, testenv.Postgres)
}

const ourSlots = "FROM pg_replication_slots WHERE database = current_database()"

func (a app) slots() int64 { return a.count("SELECT count(*) " + ourSlots) }

func TestPostgresSlotRetainsNoWAL(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		proxy := testenv.NewProxy(t, d.Addr())
		a := openBlog(t, d)
		a.Use(kasket.Config{Follow: sourceOf(d.Via(proxy.Addr))})
		a.cache(post(1))
		var written string
		a.Must(a.Plain.Raw("SELECT pg_current_wal_lsn()::text").Scan(&written))
		a.await("the slot has advanced", func() bool {
			return a.count("SELECT count(*) "+ourSlots+" AND temporary AND confirmed_flush_lsn > '"+written+"'") == 1
		})
		proxy.Stall()
		a.await("the slot of a silent leader is gone", func() bool { return a.slots() == 0 })
		proxy.Restore()
		a.await("it leads again", func() bool { return a.slots() == 1 })
		require.NoError(t, a.Cache.Close())
		a.await("the slot is gone", func() bool { return a.slots() == 0 })
	}, testenv.Postgres)
}

func TestPostgresMissingRightsComeWithTheirSQL(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a, user := openBlog(t, d), "follower_"+strings.ToLower(rand.Text()[:8])
		a.exec("CREATE ROLE " + user + " LOGIN PASSWORD 'secret'")
		t.Cleanup(func() { a.exec("DROP OWNED BY "+user, "DROP ROLE "+user) })
		source := sourceOf(d.As(user, "secret"))
		require.Equal(t, "ALTER ROLE "+user+" REPLICATION;", a.runAdvice(refusal(t, d, source)))
		require.Contains(t, a.runAdvice(refusal(t, d, source)), "CREATE PUBLICATION")
		require.Contains(t, a.runAdvice(refusal(t, d, source)), "GRANT SELECT, INSERT, UPDATE")

		a.Use(kasket.Config{Follow: source}, &m.Post{})
		a.exec(a.awaitWhyNot("posts", "must be owner"))
		a.awaitFollowed("posts")
		a.sees("UPDATE posts SET views = 1", post(1))
	}, testenv.Postgres)
}

func TestPostgresSettings(t *testing.T) {
	t.Parallel()
	server, d := testenv.StartPostgres(t)
	admin := open(t, d)
	require.Contains(t, admin.runAdvice(refusal(t, d, sourceOf(d))), "wal_level = logical")
	server.Restart()
	a := openBlog(t, d)
	setStandbys := func(names string) {
		a.exec("ALTER SYSTEM SET synchronous_standby_names = '"+names+"'", "SELECT pg_reload_conf()")
		a.await("the setting holds", func() bool {
			return a.count("SELECT count(*) WHERE current_setting('synchronous_standby_names') = '"+names+"'") == 1
		})
	}
	const waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'UPDATE posts%'"
	commitUnseen := func(sql string) (wait func() error) {
		wait = apptest.Go(func() error { return a.Plain.Exec(sql).Error })
		a.await("the commit waits", func() bool { return a.count(waiting) == 1 })
		return wait
	}
	a.follow().cache(post(1))

	// A missing standby keeps a commit invisible long after it has been streamed.
	setStandbys("absent")
	wait := commitUnseen("UPDATE posts SET views = 1")
	for began := time.Now(); time.Since(began) < bound/2; time.Sleep(10 * time.Millisecond) {
		a.Same(post(1))
	}
	setStandbys("")
	require.NoError(t, wait())
	a.cache(post(1))
	require.Empty(t, a.Warnings(), "the stream has not been broken")

	// The follower must never be the one that lets a commit go.
	setStandbys("*")
	wait = commitUnseen("UPDATE posts SET views = 2")
	a.await("the follower has left", func() bool { return a.slots() == 0 })
	require.EqualValues(t, 1, a.count(waiting))
	a.await("it says why", func() bool {
		err := a.status().Follower.Err
		return err != nil && strings.Contains(err.Error(), "would make the follower a synchronous standby")
	})
	setStandbys("")
	require.NoError(t, wait())
	a.cache(post(1))
}
