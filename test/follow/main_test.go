package follow_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/follow/mysqlfollow"
	"github.com/kasket-go/kasket/follow/pgfollow"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

type (
	read     = apptest.Read
	database = testenv.Database
)

const (
	// bound is the promise.
	bound = 2 * time.Second
	// patience is for what must merely happen, on however slow a machine.
	patience = 40 * time.Second
)

func init() { apptest.BePatient() }

var (
	servers = []string{testenv.Postgres, testenv.MySQL, testenv.MariaDB}
	binlogs = []string{testenv.MySQL, testenv.MariaDB}
)

// on runs a test on a new database of each kind, beside the other tests.
func on(t *testing.T, test func(*testing.T, database), kinds ...string) {
	t.Parallel()
	aloneOn(t, test, kinds...)
}

// aloneOn is for a test that would disturb the other followers of a server.
func aloneOn(t *testing.T, test func(*testing.T, database), kinds ...string) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, testenv.NewDatabase(t, kind))
		})
	}
}

// startServer starts a private server that can be followed.
func startServer(t testing.TB, kind string) (*testenv.Server, database) {
	if kind == testenv.Postgres {
		return testenv.StartPostgres(t, "-c", "wal_level=logical")
	}
	return testenv.StartMySQL(t, kind, "--log-bin=binlog", "--binlog-format=ROW", "--server-id=1")
}

func sourceOf(d database) follow.Source {
	if d.Kind == testenv.Postgres {
		return pgfollow.New(d.DSN)
	}
	return mysqlfollow.New(d.DSN)
}

// app is a process. Its plain handle makes the outside writes.
type app struct{ *apptest.App }

func open(t testing.TB, d database, statements ...string) app {
	if d.Kind == testenv.Postgres {
		d.DSN += "&default_query_exec_mode=exec" // a prepared "SELECT *" fails once when the columns change
	}
	a := app{apptest.Open(t, d, nil)}
	a.exec(statements...)
	return a
}

// openBlog has posts 1 to 6, with slugs p1 to p6, three to a blog. Each has one comment, with its own ID.
func openBlog(t testing.TB, d database) app {
	a := open(t, d)
	a.Migrate(&m.Post{}, &m.Comment{})
	for id := int64(1); id <= 6; id++ {
		a.Must(a.Plain.Create(&m.Post{
			ID: id, Slug: fmt.Sprint("p", id), BlogID: (id + 2) / 3, State: "live", Comments: []m.Comment{{ID: id}},
		}))
	}
	return a
}

// follow adds the plugin with a follower.
func (a app) follow(models ...any) app {
	a.Use(kasket.Config{Follow: sourceOf(a.Database)}, models...)
	return a
}

func post(id int) read       { return apptest.First[m.Post](id) }
func slug(s string) read     { return apptest.First[m.Post]("slug = ?", s) }
func blog(id int) read       { return apptest.Find[m.Post]("blog_id = ?", id) }
func comments(post int) read { return apptest.Find[m.Comment]("post_id = ?", post) }

func (a app) exec(statements ...string) {
	a.T.Helper()
	for _, sql := range statements {
		a.Must(a.Plain.Exec(sql))
	}
}

func (a app) count(query string) (n int64) {
	a.T.Helper()
	a.Must(a.Plain.Raw(query).Scan(&n))
	return n
}

func (a app) await(what string, done func() bool) {
	a.T.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(a.T, time.Now().Before(deadline), "waiting until %s; warnings: %q", what, a.Warnings())
	}
}

func (a app) status() kasket.Status {
	a.T.Helper()
	status, err := a.Cache.Status(a.T.Context())
	require.NoError(a.T, err)
	return status
}

func (a app) table(name string) kasket.TableStatus {
	tables := a.status().Tables
	if at := slices.IndexFunc(tables, func(t kasket.TableStatus) bool { return t.Name == name }); at >= 0 {
		return tables[at]
	}
	return kasket.TableStatus{}
}

// catchUp returns when the follower says that all has expired which has committed so far.
func (a app) catchUp() {
	a.T.Helper()
	since := time.Now()
	a.await("the follower has caught up", func() bool {
		elapsed := time.Since(since)
		f := a.status().Follower
		return f != nil && f.Lag > 0 && f.Lag < elapsed && !f.Behind
	})
}

// try returns a read's answer, and its last hit, miss or bypass event.
func (a app) try(r read) (apptest.Answer, kasket.Event) {
	a.Events()
	answer := r(a.DB)
	events := a.Events(kasket.EventHit, kasket.EventMiss, kasket.EventBypass)
	require.NotEmpty(a.T, events)
	return answer, events[len(events)-1]
}

// cache returns when each read hits with the right answer.
func (a app) cache(reads ...read) {
	a.T.Helper()
	a.converge(time.Now(), reads)
}

// converge is cache after a write. It fails if a read is wrong that begins too long after that.
func (a app) converge(written time.Time, reads []read) {
	a.T.Helper()
	for i, r := range reads {
		want := r(a.Plain)
		a.await(fmt.Sprint("read ", i, " hits"), func() bool {
			isLate := time.Since(written) > bound
			got, event := a.try(r)
			if isLate {
				require.Equal(a.T, want, got, "read %d: %v", i, event)
			}
			return event.Kind == kasket.EventHit && fmt.Sprint(want) == fmt.Sprint(got)
		})
	}
}

// sees checks that an outside write changes each of the cached reads in time.
func (a app) sees(sql string, changed ...read) {
	a.T.Helper()
	a.seesOnly(func() { a.exec(sql) }, changed)
}

// seesOnly also checks that other reads go on hitting.
func (a app) seesOnly(write func(), changed []read, spared ...read) {
	a.T.Helper()
	all := slices.Concat(changed, spared)
	a.cache(all...)
	a.catchUp()
	a.cache(all...)
	var before []apptest.Answer
	for _, r := range changed {
		before = append(before, r(a.Plain))
	}
	write()
	written := time.Now()
	for i, r := range changed {
		require.NotEqual(a.T, before[i], r(a.Plain), "the write does not change read %d", i)
	}
	a.converge(written, changed)
	if len(spared) > 0 {
		a.catchUp()
	}
	for i, r := range spared {
		require.Equal(a.T, kasket.EventHit, a.consult(r).Kind, "spared read %d; warnings: %q", i, a.Warnings())
	}
}

// consult checks a read's answer, and returns its first event that is no bypass.
func (a app) consult(r read) (event kasket.Event) {
	a.T.Helper()
	a.await("the read uses the cache", func() bool {
		var got apptest.Answer
		got, event = a.try(r)
		require.Equal(a.T, r(a.Plain), got, "%v", event)
		return event.Kind != kasket.EventBypass
	})
	return event
}

// stops checks that an outside write is seen in time while no follower keeps up.
func (a app) stops(sql string, r read) {
	a.T.Helper()
	a.exec(sql)
	time.Sleep(bound)
	a.Bypass("follower behind", r)
}

// timedStore returns a store, and a way to ask for the TTL of its latest entry.
func timedStore(t testing.TB) (*apptest.Store, func() time.Duration) {
	s := apptest.NewStore(t)
	var ttl atomic.Int64
	s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		for _, op := range ops {
			if op.Kind == store.Set {
				ttl.Store(int64(op.TTL))
			}
		}
		return next(ctx, ops)
	})
	return s, func() time.Duration { return time.Duration(ttl.Load()) }
}

// refusal returns the error of db.Use with a source.
func refusal(t *testing.T, d database, source follow.Source) string {
	t.Helper()
	err := apptest.Open(t, d, nil).DB.Use(kasket.Plugin(kasket.Config{Follow: source}))
	require.Error(t, err)
	return err.Error()
}
