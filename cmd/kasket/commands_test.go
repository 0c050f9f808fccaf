package main

import (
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

var (
	post    = apptest.First[m.Post](1)
	comment = apptest.First[m.Comment](1)
)

// everywhere runs a test beside an application that has cached a post and a comment.
func everywhere(t *testing.T, test func(*testing.T, *apptest.App, shell)) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		a := apptest.New(t, d, &m.Post{}, &m.Comment{})
		a.Must(a.DB.Create(&m.Post{ID: 1, Slug: "hello", Comments: []m.Comment{{ID: 1}}}))
		a.Warm(post, comment)
		test(t, a, shellAt(t, d))
	})
}

// makeStale changes the post behind the application's back.
func makeStale(a *apptest.App) {
	a.T.Helper()
	a.Warm(post)
	a.Must(a.Plain.Exec("UPDATE posts SET views = views + 1"))
	require.NotEqual(a.T, post(a.Plain), post(a.DB))
}

func TestFlushAndInvalidateExpireStaleRows(t *testing.T) {
	everywhere(t, func(t *testing.T, a *apptest.App, sh shell) {
		makeStale(a)
		require.Equal(t, "Flushed posts.\n", sh.ok("flush", "posts"))
		a.Miss(post)
		a.Hit(comment)

		makeStale(a)
		require.Contains(t, sh.ok("invalidate", "Posts", "ID=1", `posts."slug"=a=b`), "The whole table was expired")
		a.Miss(post)
		a.Hit(comment)

		makeStale(a)
		require.JSONEq(t, `{"flushed": ["comments", "posts"]}`, sh.ok("--json", "flush"))
		a.Miss(post, comment)

		status, err := a.Cache.Status(t.Context())
		require.NoError(t, err)
		require.True(t, status.Alone, "the command must not register")
	})
}

func TestPauseAndResume(t *testing.T) {
	everywhere(t, func(t *testing.T, a *apptest.App, sh shell) {
		makeStale(a)
		require.Contains(t, sh.ok("pause"), "Paused")
		a.Bypass("paused", post, comment)
		require.Regexp(t, `(?s)^Caching is paused.*posts +paused`, sh.ok("status"))

		a.Must(a.Plain.Exec("UPDATE posts SET title = 'while paused'"))
		require.JSONEq(t, `{"paused": false}`, sh.ok("resume", "--json"))
		hits := func() bool { return a.Same(post)[0].Kind == kasket.EventHit }
		require.Eventually(t, hits, 10*time.Second, 50*time.Millisecond)
	})
}

func TestStatusAndComputedValues(t *testing.T) {
	everywhere(t, func(t *testing.T, a *apptest.App, sh shell) {
		loads := 0
		fetch := func() int {
			value, err := kasket.Fetch(a.DB, "loads", func(*gorm.DB) (int, error) { loads++; return loads, nil })
			require.NoError(t, err)
			return value
		}
		a.Warm(apptest.Find[m.Post]("blog_id = ? AND state = ?", 1, "draft"))
		require.Equal(t, []int{1, 1}, []int{fetch(), fetch()})
		require.Equal(t, ""+
			"TABLE       STATE    INDEXES\n"+
			"(computed)  caching  (*)\n"+
			"comments    caching  (id)\n"+
			"posts       caching  (blog_id,state) (id)\n", sh.ok("status"))

		require.Equal(t, "Flushed (computed), comments.\n", sh.ok("flush", kasket.Computed, "comments"))
		require.JSONEq(t, `{"paused": false, "tables": [
			{"name": "(computed)", "state": "idle", "indexes": []},
			{"name": "comments", "state": "idle", "indexes": []},
			{"name": "posts", "state": "caching", "indexes": ["blog_id,state", "id"]}
		]}`, sh.ok("status", "--json"))
		require.Equal(t, 2, fetch())
	})
}

func TestNames(t *testing.T) {
	everywhere(t, func(t *testing.T, a *apptest.App, sh shell) {
		require.Contains(t, sh.exits(exitFailure, "flush", "posts", "psots"), `no table "psots"`)
		require.Contains(t, sh.exits(exitFailure, "flush", "elsewhere.posts"), `no table "elsewhere.posts"`)
		require.Contains(t, sh.exits(exitFailure, "invalidate", "psots", "id=1"), `no table "psots"`)
		require.Contains(t, sh.exits(exitFailure, "invalidate", "posts", "id=1", "slog=x"), `no column "slog"`)
		require.Contains(t, sh.exits(exitFailure, "invalidate", "posts", "comments.id=1"), `no column "comments.id"`)
		require.Regexp(t, `posts +caching`, sh.ok("status"))

		a.Must(a.DB.Exec("CREATE TABLE ? (id INT PRIMARY KEY)", gorm.Expr(a.DB.Statement.Quote("MixedCase"))))
		a.Must(a.DB.Table("MixedCase").Select("id").Find(&m.Comment{}, 1))
		schema := a.Plain.Migrator().CurrentDatabase()
		if a.Database.Kind == testenv.Postgres {
			schema = "public"
		}
		got := sh.ok("flush", "POSTS", `"posts"`, "`posts`", schema+".posts", `"`+schema+`"."Posts"`, "mixedcase")
		require.Equal(t, "flushed mixedcase, posts.\n", strings.ToLower(got))
	})
}

func TestTablesInOtherSchemas(t *testing.T) {
	t.Parallel()
	d := testenv.NewDatabase(t, testenv.Postgres)
	sh, main := shellAt(t, d), apptest.New(t, d, &m.Post{})
	main.Must(main.DB.Exec(
		"CREATE SCHEMA archive; CREATE TABLE archive.posts (LIKE posts INCLUDING ALL); CREATE SCHEMA own"))
	main.Must(main.DB.Table("archive.posts").Create(&m.Post{ID: 1}))
	archived := func(db *gorm.DB) apptest.Answer { return post(db.Table("archive.posts")) }
	main.Warm(archived)
	main.Must(main.Plain.Exec("UPDATE archive.posts SET views = 7"))
	require.Equal(t, "Flushed archive.posts.\n", sh.ok("flush", "Archive.Posts"))
	main.Miss(archived)

	// This application has a control table of its own.
	d.DSN += "&search_path=own"
	other := apptest.New(t, d, &m.Post{})
	other.Must(other.DB.Create(&m.Post{ID: 1}))
	makeStale(other)

	require.Equal(t, "Flushed own.posts.\n", sh.ok("flush", "own.posts"))
	other.Miss(post)
}

func TestOnlyDDLLeadsToAControlTable(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		sh, a := shellAt(t, d), apptest.Open(t, d, nil).Migrate(&m.Post{})
		for _, command := range []string{"status", "flush", "pause", "resume"} {
			require.Contains(t, sh.exits(exitFailure, command), "no kasket_control table")
		}
		ddl := sh.ok("ddl")
		require.False(t, a.Plain.Migrator().HasTable("kasket_control"))
		require.Equal(t, ddl, shell{t: t}.ok("ddl", "--dialect", d.Kind))
		require.Contains(t, sh.ok("ddl", "--json"), `"ddl": "CREATE TABLE`)

		// An application can be deployed paused.
		a.Must(a.Plain.Exec(ddl))
		require.JSONEq(t, `{"paused": true}`, sh.ok("pause", "--json"))
		a.Use(kasket.Config{}, &m.Post{}).Bypass("paused", post)
	})
}
