package api_test

import (
	"fmt"
	"testing"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

type (
	app      = apptest.App
	read     = apptest.Read
	database = testenv.Database
)

// everywhere runs a test on all four databases, beside the other tests.
func everywhere(t *testing.T, test func(*testing.T, database)) {
	t.Parallel()
	testenv.EachDatabase(t, test)
}

// on runs a test on some of the databases.
func on(t *testing.T, test func(*testing.T, database), kinds ...string) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, testenv.NewDatabase(t, kind))
		})
	}
}

func isMySQL(d database) bool { return d.Kind == testenv.MySQL || d.Kind == testenv.MariaDB }

// unprepared keeps pgx from preparing "SELECT *", which fails once when the columns change, with or without kasket.
func unprepared(d database) database {
	if d.Kind == testenv.Postgres {
		d.DSN += "&default_query_exec_mode=exec"
	}
	return d
}

// newBlog returns an app with six posts.
func newBlog(t *testing.T, d database) *app {
	return seedPosts(apptest.New(t, d, &m.Post{}))
}

// seedPosts creates posts 1 to 6, with slugs p1 to p6. Blog 1 has the first
// three and blog 2 the others. The odd ones are "live", the even ones "draft".
func seedPosts(a *app) *app {
	a.T.Helper()
	posts := make([]m.Post, 6)
	for i := range posts {
		posts[i] = m.Post{Slug: fmt.Sprint("p", i+1), BlogID: int64(i/3 + 1), State: []string{"live", "draft"}[i%2],
			Title: fmt.Sprint("Post ", i+1), Views: int64(10 * (6 - i))}
	}
	a.Must(a.Plain.Create(&posts))
	return a
}

func post(id int) read       { return apptest.First[m.Post](id) }
func slug(s string) read     { return apptest.First[m.Post]("slug = ?", s) }
func blog(id int) read       { return apptest.Find[m.Post]("blog_id = ?", id) }
func posts(ids ...int) read  { return apptest.Find[m.Post](ids) }
func comments(post int) read { return apptest.Find[m.Comment]("post_id = ?", post) }

func feed(blog int, state string) read {
	return apptest.Find[m.Post]("blog_id = ? AND state = ?", blog, state)
}

// onePost and somePosts are reads of any query.
func onePost(query func(*gorm.DB, *m.Post) *gorm.DB) read     { return apptest.Into(query) }
func somePosts(query func(*gorm.DB, *[]m.Post) *gorm.DB) read { return apptest.Into(query) }

// retitle changes a plain column of a post.
func retitle(db *gorm.DB, id int, title string) *gorm.DB {
	return db.Model(&m.Post{ID: int64(id)}).Update("title", title)
}
