package follow_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/follow/mysqlfollow"
	"github.com/kasket-go/kasket/follow/pgfollow"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestOutsideWritesAreSeen(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d).follow()
		a.seesOnly(func() { a.exec("UPDATE posts SET slug = 'new', blog_id = 3 WHERE id = 1") },
			[]read{post(1), slug("p1"), slug("new"), blog(1), blog(3)}, post(2), comments(1))
		a.seesOnly(func() { a.exec("INSERT INTO posts (id, slug, blog_id) VALUES (7, 'p7', 2)") },
			[]read{post(7), slug("p7"), blog(2)}, post(2), slug("p2"), blog(1))
		// The comment goes by a cascade.
		a.seesOnly(func() { a.exec("DELETE FROM posts WHERE id = 4") },
			[]read{post(4), slug("p4"), blog(2), comments(4)}, post(2))
		a.seesOnly(func() { a.exec("TRUNCATE comments") }, []read{comments(1)}, post(2))

		status := a.status()
		require.True(t, status.Alone)
		require.True(t, status.Follower.Leading)
		require.NoError(t, status.Follower.Err)
		require.True(t, strings.HasSuffix(status.Follower.Leader, fmt.Sprint(":", os.Getpid())))
		require.Len(t, status.Tables, 2)
		require.True(t, status.Tables[0].Followed && status.Tables[1].Followed)
		require.Empty(t, a.Warnings())
	}, servers...)
}

func TestManyRowsExpireTheirTable(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d).follow()
		const digit = "(SELECT id FROM posts)"
		a.sees("INSERT INTO comments (id, post_id) SELECT 100 + ROW_NUMBER() OVER (), 1 FROM "+
			digit+" a, "+digit+" b, "+digit+" c, "+digit+" d, "+digit+" e",
			apptest.First[m.Comment](101), apptest.First[m.Comment](7876))
	}, servers...)
}

func TestFetchAndLocalAndWholeTablesAreFollowed(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d)
		a.Use(kasket.Config{Follow: sourceOf(d), Store: apptest.NewStore(t)},
			kasket.Model(&m.Post{}).Local(), kasket.Model(&m.Comment{}).WholeTable())
		title := func(db *gorm.DB) apptest.Answer {
			value, err := kasket.Fetch(db, "title", func(db *gorm.DB) (string, error) {
				var p m.Post
				err := db.First(&p, 1).Error
				return p.Title, err
			})
			require.NoError(t, err)
			return apptest.Answer{Value: value}
		}
		a.await("the table is loaded", func() bool { return a.table("comments").Whole == "loaded" })
		a.sees("UPDATE posts SET title = 'new' WHERE id = 1", title, post(1))
		a.sees("UPDATE comments SET body = 'new' WHERE id = 2", apptest.Find[m.Comment]("body LIKE 'n%'"))
	}, servers...)
}

func TestAFollowedTableLivesForAnHourUnlessToldOtherwise(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s, ttl := timedStore(t)
		a := openBlog(t, d)
		a.Use(kasket.Config{Follow: sourceOf(d), Store: s}, kasket.Model(&m.Comment{}).ExpiresIn(5*time.Minute))
		a.cache(post(1))
		require.InDelta(t, 57, ttl().Minutes(), 3)
		a.cache(comments(1))
		require.InDelta(t, 4.75, ttl().Minutes(), 0.25)
		require.NoError(t, a.Cache.Close())

		b := open(t, d)
		b.Use(kasket.Config{Follow: sourceOf(d), Store: s, TTL: 10 * time.Minute})
		b.cache(post(1))
		require.InDelta(t, 9.5, ttl().Minutes(), 0.5)
	}, testenv.Postgres, testenv.MariaDB)
}

func TestBeatsLeaveTheRevsAlone(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := openBlog(t, d).follow()
		a.cache(post(1))
		a.catchUp()
		const revs = "SELECT SUM(rev) FROM kasket_control"
		before := a.count(revs)
		a.catchUp()
		a.catchUp()
		require.Equal(t, before, a.count(revs))
	}, servers...)
}

func TestAnotherProcessTakesOverAndNoEntryOutlivesTheGap(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		shared := apptest.NewStore(t)
		first := openBlog(t, d)
		first.Use(kasket.Config{Follow: sourceOf(d), Store: shared})
		first.cache(post(1))
		second := open(t, d)
		second.Use(kasket.Config{Follow: sourceOf(d), Store: shared.Another()})
		reader := open(t, d)
		reader.Use(kasket.Config{Store: shared.Another()})
		reader.sees("UPDATE posts SET views = 1", post(1))
		require.False(t, second.status().Follower.Leading)

		require.NoError(t, first.Cache.Close())
		reader.exec("UPDATE posts SET views = 2") // nobody is reading the log
		reader.cache(post(1))
		second.await("it leads", func() bool { return second.status().Follower.Leading })
		reader.sees("UPDATE posts SET views = 3", post(1))

		require.NoError(t, second.Cache.Close())
		reader.stops("UPDATE posts SET views = 4", post(1))
		require.True(t, reader.status().Follower.Behind)
	}, servers...)
}

func TestTheLeaderRevokesWhatItCannotReach(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		leader := openBlog(t, d)
		leader.Use(kasket.Config{Follow: sourceOf(d), Store: apptest.NewStore(t)})
		reader := open(t, d)
		reader.Use(kasket.Config{Store: apptest.NewStore(t)}, kasket.Model(&m.Post{}).Local())
		reader.cache(post(1))
		reader.exec("UPDATE posts SET views = 1")
		time.Sleep(bound)
		reader.Same(post(1))
		require.NotEqual(t, "caching", reader.table("posts").State)
	}, testenv.Postgres)
}

func TestCachingStopsWhileTheFollowerIsCutOff(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		proxy := testenv.NewProxy(t, d.Addr())
		a := openBlog(t, d)
		a.Use(kasket.Config{Follow: sourceOf(d.Via(proxy.Addr))})
		a.cache(post(1))
		proxy.Stall()
		a.stops("UPDATE posts SET views = 1", post(1))
		proxy.Restore()
		a.cache(post(1))

		proxy.Cut()
		a.stops("UPDATE posts SET views = 2", post(1))
		a.await("the failure shows", func() bool { return a.status().Follower.Err != nil })
		proxy.Restore()
		a.sees("UPDATE posts SET views = 3", post(1))
		a.await("the failure is over", func() bool { return a.status().Follower.Err == nil })
	}, servers...)
}

func TestMistakesAreRefusedWithoutThePassword(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		if d.Kind == testenv.Postgres {
			require.Contains(t, refusal(t, d, mysqlfollow.New("")), "is for mysql, but the database is postgres")
			require.Contains(t, refusal(t, d, sourceOf(testenv.NewDatabase(t, d.Kind))), "another server or database")
		} else {
			require.Contains(t, refusal(t, d, pgfollow.New("")), "is for postgres, but the database is mysql")
		}
		for _, dsn := range []string{"", "postgres://user:secret@" + d.Addr() + "/%", "user:se/secret"} {
			source := sourceOf(database{Kind: d.Kind, DSN: dsn})
			message := refusal(t, d, source)
			require.Contains(t, message, "Config.Follow: the DSN is")
			require.NotContains(t, message+fmt.Sprintf("%+v", source), "secret")
		}
		single := kasket.Plugin(kasket.Config{Follow: sourceOf(d), SingleProcess: true})
		require.ErrorContains(t, open(t, d).DB.Use(single), "Config.SingleProcess must not be set")
	}, testenv.Postgres, testenv.MariaDB)
}

// runAdvice runs the SQL at the end of an error, and returns it.
func (a app) runAdvice(message string) string {
	a.T.Helper()
	_, sql, found := strings.Cut(message, "Run:\n")
	require.True(a.T, found, message)
	a.exec(sql)
	return sql
}
