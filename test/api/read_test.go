package api_test

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestEverySpellingOfALookupSharesOneEntry(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(2), slug("p2"))
		bySlug := func(db *gorm.DB) *gorm.DB { return db.Where("slug = ?", "p2") }
		a.Hit(
			apptest.First[m.Post]("2"),
			apptest.First[m.Post](uint8(2)),
			apptest.First[m.Post]("id = ?", new(2)),
			apptest.First[m.Post]("id = 2"),
			apptest.First[m.Post]("  ID\n=? ", 2),
			apptest.First[m.Post]("(posts.id IN (?))", []int{2}),
			apptest.First[m.Post]("? = id", 2),
			apptest.First[m.Post]("slug = @slug", sql.Named("slug", "p2")),
			apptest.First[m.Post]("slug = 'p2'"),
			apptest.First[m.Post](&m.Post{Slug: "p2"}),
			apptest.First[m.Post](map[string]any{"slug": "p2"}),
			apptest.First[m.Post](clause.Eq{Column: "slug", Value: "p2"}),
			apptest.Find[m.Post](2),
			apptest.Find[*m.Post]([]int64{2, 2}),
			onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Take(p, 2) }),
			onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Last(p, 2) }),
			onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Where("slug", "p2").Find(p) }),
			onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Scopes(bySlug).First(p) }),
			onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { p.ID = 2; return db.First(p) }),
			func(db *gorm.DB) apptest.Answer {
				p, err := gorm.G[m.Post](db).Where("id = ?", 2).First(t.Context())
				return apptest.Answer{Value: p, Err: fmt.Sprint(err)}
			},
		)
	})
}

func TestCollectionsAndNotFoundAreCached(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(blog(1), feed(1, "live"), blog(9), post(99), slug("none"))
		a.Hit(
			apptest.First[m.Post]("blog_id = ?", 1),
			apptest.Find[m.Post](&m.Post{State: "live", BlogID: 1}),
			onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Last(p, "blog_id = ?", 1) }),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Order("id DESC").Limit(2).Find(p, "blog_id = ?", 1)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB { return db.Limit(0).Find(p, "blog_id = ?", 1) }),
		)
		require.ErrorIs(t, a.DB.First(&m.Post{}, 99).Error, gorm.ErrRecordNotFound)
	})
}

func TestEachKindOfPrimaryKey(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Country{}, &m.Device{}, &m.Membership{})
		id, other := m.UUID{UUID: uuid.New()}, m.UUID{UUID: uuid.New()}
		a.Must(a.DB.Create([]m.Country{{Code: "np", Continent: "asia"}, {Code: "jp", Continent: "asia"}}))
		a.Must(a.DB.Create([]m.Device{{ID: id}, {ID: other}}))
		a.Must(a.DB.Create([]m.Membership{
			{AccountID: 1, UserID: 2}, {AccountID: 1, UserID: 1}, {AccountID: 2, UserID: 1},
		}))
		member := func(account, user int64) read {
			return apptest.First[m.Membership](&m.Membership{AccountID: account, UserID: user})
		}
		changed := []read{
			apptest.First[m.Country]("code = ?", "np"), apptest.First[m.Device](id), member(1, 2),
			apptest.Find[m.Country]("continent = ?", "asia"), apptest.First[m.Country]("continent = ?", "asia"),
			apptest.Find[m.Membership]("account_id = ?", 1),
			apptest.Find[m.Membership]("(account_id, user_id) IN ?", [][]any{{2, 1}, {1, 2}}),
		}
		kept := []read{
			apptest.First[m.Country]("code = ?", "jp"), apptest.First[m.Device]("id = ?", other.String()),
			member(1, 1), member(2, 1),
		}
		a.Warm(changed...)
		a.Warm(kept...)
		a.Must(a.DB.Save(&m.Country{Code: "np", Name: "Nepal", Continent: "asia"}))
		a.Must(a.DB.Save(&m.Device{ID: id, Name: "phone"}))
		a.Must(a.DB.Save(&m.Membership{AccountID: 1, UserID: 2, Role: "admin"}))
		a.Hit(kept...)
		a.Warm(changed...)
	})
}

func TestAPartlyWarmListFetchesOnlyWhatIsMissing(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(2), posts(4, 5))
		a.Wire.Queries()
		a.Same(posts(6, 5, 4, 3, 2, 99, 1))
		queries := a.Wire.Queries()
		require.Len(t, queries, 1)
		require.Equal(t, 3, strings.Count(queries[0], ","), "four values in %s", queries[0])
		a.Hit(post(1), post(99), posts(6, 1, 3))

		a.Miss(apptest.Find[m.Post]("blog_id IN ?", []int{2, 1}),
			apptest.Find[m.Post]("slug IN ?", []string{"p3", "p1", "p0"}))
		a.Hit(blog(1), blog(2), slug("p3"), slug("p0"))
	})
}

func TestPreloadsHit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		models := []any{&m.Account{}, &m.Profile{}, &m.Blog{}, &m.Post{}, &m.Comment{}, &m.Tag{}, &m.Picture{}}
		a := apptest.Open(t, d, nil).Migrate(models...).
			Use(kasket.Config{}, &m.Tag{}, kasket.Table("post_tags").HasKasketOn("post_id"))
		for _, name := range []string{"a", "b"} {
			a.Must(a.DB.Create(&m.Account{
				Subdomain: name, Profile: &m.Profile{Bio: name}, Pictures: []m.Picture{{URL: name}},
				Blogs: []m.Blog{{Posts: []m.Post{{
					State: "live", Comments: []m.Comment{{}, {}}, Tags: []m.Tag{{Name: name}},
				}, {State: "draft"}}}},
			}))
		}
		everything := apptest.Into(func(db *gorm.DB, accounts *[]m.Account) *gorm.DB {
			if db == a.Plain {
				// PostgreSQL moves updated rows
				db = db.Preload("Blogs.Posts", func(db *gorm.DB) *gorm.DB { return db.Order("id") })
			}
			return db.Preload(clause.Associations).Preload("Blogs.Posts.Comments").Preload("Blogs.Posts.Tags").
				Preload("Blogs.Posts.Blog").Find(accounts, []int{1, 2})
		})
		filtered := apptest.Into(func(db *gorm.DB, b *m.Blog) *gorm.DB {
			return db.Preload("Posts", "state = ?", "draft").First(b, 1)
		})
		a.Miss(everything, filtered)
		a.Hit(comments(1), apptest.Into(func(db *gorm.DB, found *[]m.Post) *gorm.DB {
			_ = db.Model(&m.Blog{ID: 2}).Association("Posts").Find(found)
			return db
		}))

		// Deleting and re-creating a many-to-many link.
		first, tag := &m.Post{ID: 1}, &m.Tag{ID: 2, Name: "b"}
		for _, change := range []func(*gorm.Association) error{
			func(tags *gorm.Association) error { return tags.Append(tag) },
			func(tags *gorm.Association) error { return tags.Delete(tag) },
			func(tags *gorm.Association) error { return tags.Replace(tag) },
			func(tags *gorm.Association) error { return tags.Clear() },
		} {
			require.NoError(t, change(a.DB.Model(first).Association("Tags")))
			a.Miss(everything)
		}
	})
}

func TestAQueryThatPinsAnIndexMayAddAnything(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		inBlog := func(db *gorm.DB) *gorm.DB { return db.Model(&m.Post{}).Where("blog_id = ?", 1) }
		type summary struct {
			State string
			Total int64
		}
		reads := []read{
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Where("views BETWEEN ? AND ?", 5, 55).Order("views").Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Where("title LIKE ? OR views > 55", "%2").Order("id").Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Not("state = ?", "draft").Order("id").Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Order("id").Limit(1).Offset(1).Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Order("id").Limit(1).Offset(2).Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Select("title").Order("lower(title) desc").Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB { return inBlog(db).Omit("title").Order("id").Find(p) }),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Raw("select * from posts p where p.blog_id = ? order by views;", 1).Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Raw("SELECT id, title FROM posts WHERE id = 1").Scan(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Order("id desc").Limit(5).Offset(9).Find(p)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return inBlog(db).Select("title slug, CASE WHEN views > 50 THEN 1 ELSE 0 END views").Order("id").Find(p)
			}),
			apptest.Find[m.Post]("id IN ?", []int{}),
			apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB { return inBlog(db).Count(n) }),
			apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB { return inBlog(db).Distinct("state").Count(n) }),
			apptest.Into(func(db *gorm.DB, s *[]string) *gorm.DB { return inBlog(db).Order("id").Pluck("Slug", s) }),
			apptest.Into(func(db *gorm.DB, s *[]string) *gorm.DB {
				return inBlog(db).Distinct().Order("state").Pluck("state", s)
			}),
			apptest.Into(func(db *gorm.DB, s *[]summary) *gorm.DB {
				return inBlog(db).Select("state, sum(views) AS total").Group("state").Order("total").Scan(s)
			}),
			apptest.Into(func(db *gorm.DB, s *[]struct{ Title string }) *gorm.DB {
				return inBlog(db).Order("id").Find(s)
			}),
			apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB { return inBlog(db).First(row) }),
			apptest.Into(func(db *gorm.DB, rows *[]map[string]any) *gorm.DB {
				return db.Table("posts").Order("id").Find(rows, "blog_id = ?", 1)
			}),
			apptest.Into(func(db *gorm.DB, rows *[]map[string]any) *gorm.DB {
				return inBlog(db).Order("id").Scan(rows)
			}),
			apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB {
				return inBlog(db).MapColumns(map[string]string{"title": "heading"}).First(row)
			}),
			apptest.Into(func(db *gorm.DB, total *int64) *gorm.DB {
				require.NoError(t, inBlog(db).Select("max(views)").Row().Scan(total))
				return db
			}),
		}
		a.Warm(reads...)
		a.Must(retitle(a.DB, 4, "in another blog"))
		a.Hit(reads...)
		a.Must(a.DB.Model(&m.Post{ID: 1}).Updates(m.Post{Title: "New", State: "draft", Views: 7}))
		a.Warm(reads...)
	})
}

func TestPagesWithoutAnOrderShowEachRowOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Must(a.DB.Model(&m.Post{ID: 1}).Update("slug", "moved")) // to the end, in PostgreSQL's own order
		a.Warm(blog(1))
		a.Wire.Queries()
		var ids []int64
		for offset := 0; offset < 6; offset += 2 {
			var page []m.Post
			a.Must(a.DB.Where("blog_id = ?", 1).Offset(offset).Limit(2).Find(&page))
			for _, p := range page {
				ids = append(ids, p.ID)
			}
		}
		require.Equal(t, []int64{1, 2, 3}, ids)
		require.Empty(t, a.Wire.Queries())
	})
}

func TestWhatIsNotUnderstoodGoesToTheDatabase(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Tag{}, &m.Comment{}).
			Use(kasket.Config{}, &m.Post{}))
		a.Warm(post(1), blog(1))
		where := func(query string, args ...any) read { return apptest.Find[m.Post](append([]any{query}, args...)...) }
		a.Bypass("no index", where("title = ?", "Post 1"), where("id > ?", 4), where("id = 1 OR id > 5"),
			where("state = ?", "live"),
			where("NOT id = ?", 1), where("id = 1 + 1"),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Where("id = ?", 1).Or("views = ?", 10).Order("id").Find(p)
			}),
			// GORM leaves this OR without parentheses.
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Where("id = ?", 1).Where("views = 0\nOR\nviews = 10").Order("id").Find(p)
			}))
		a.Bypass("not declared", apptest.First[m.Tag](1))
		a.Bypass("volatile", where("id = 1 AND CURRENT_DATE IS NOT NULL"))
		a.Bypass("other tables",
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return db.Joins("LEFT JOIN comments c ON c.post_id = posts.id").Find(p, "posts.id = ?", 1)
			}),
			// The subquery shifts the position of the later argument.
			where("views > (SELECT count(*) FROM comments WHERE post_id = ?) AND id = ?", 1, 1),
			where("views > (SELECT count(*) FROM comments WHERE post_id = ?) AND id = ?", 1, 2))
		a.Bypass("argument type", where("slug = ?", 0), where("id = ?", 1.5), where("id = ?", "1abc"),
			where("id = ?", " 01"))
		a.Bypass("requested", onePost(func(db *gorm.DB, p *m.Post) *gorm.DB {
			return db.Clauses(kasket.Bypass).First(p, 1)
		}))
		a.Bypass("unknown name", where("id = 1 AND nonsense = 1"))
		a.Bypass("streaming", apptest.Into(func(db *gorm.DB, p *m.Post) *gorm.DB {
			rows, err := db.Model(p).Where("id = 1").Rows()
			require.NoError(t, err)
			defer rows.Close()
			require.True(t, rows.Next())
			require.NoError(t, db.ScanRows(rows, p))
			return db
		}))
		a.Bypass("transaction", onePost(func(db *gorm.DB, p *m.Post) *gorm.DB {
			tx := db.Begin()
			defer tx.Rollback()
			return tx.First(p, 1)
		}))
		if d.Kind != testenv.SQLite {
			a.Bypass("locking", onePost(func(db *gorm.DB, p *m.Post) *gorm.DB {
				return db.Clauses(clause.Locking{Strength: "UPDATE"}).First(p, 1)
			}))
		}
		if d.Kind == testenv.SQLite {
			a.Bypass("volatile", where("id = 1 AND updated_at >= date('now')"),
				where("id = 1 AND title > time(?)", "now"))
		}
		if d.Kind == testenv.Postgres {
			a.Bypass("volatile", where("id = 1 AND random() < 2"), where("id = 1 AND updated_at < 'tomorrow'"),
				where("id = 1 AND updated_at < ?", "tomorrow"))
		}
		a.Same(where("nowhere.id = ?", 1))
		a.Same(apptest.First[m.Post]("id = ? AND views = 'x' + ", 1))
		a.Bypass("unrecognised", somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
			return db.Raw(";SELECT * FROM posts WHERE id = 1").Find(p)
		}), somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
			return db.Raw("SELECT * FROM posts WHERE id = 1; -- done").Find(p)
		}))
	})
}

func TestBypassCoversPreloads(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Post{}, &m.Comment{}))
		events := a.Same(func(db *gorm.DB) apptest.Answer {
			p, err := gorm.G[m.Post](db, kasket.Bypass).Preload("Comments", nil).Where("id = ?", 1).First(t.Context())
			return apptest.Answer{Value: p, Err: fmt.Sprint(err)}
		})
		require.Len(t, events, 2)
		for _, e := range events {
			require.Contains(t, e.Reason, "requested")
		}
		a.Miss(post(1))
	})
}

func TestLargeCollectionsBypass(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{MaxCollectionSize: 3}))
		a.Miss(blog(1))
		a.Must(a.DB.Create(&m.Post{BlogID: 1}))
		inOrder := somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
			return db.Order("id").Find(p, "blog_id = ?", 1)
		})
		a.Bypass("too many rows", inOrder, somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
			return db.Order("id").Find(p, "blog_id IN (1, ?)", 2)
		}))
		a.Hit(blog(2))
		a.Miss(apptest.First[m.Post]("blog_id = ?", 1))
		a.Must(a.DB.Delete(&m.Post{}, []int{1, 2}))
		a.Same(inOrder) // a delete by key leaves the mark, until a row enters
		a.Must(a.DB.Create(&m.Post{BlogID: 1}))
		a.Miss(inOrder)
	})
}

func TestAModelVetoesRows(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Document{})
		a.Must(a.DB.Create([]m.Document{{FolderID: 1}, {FolderID: 1, Draft: true}, {FolderID: 2}}))
		a.Miss(apptest.First[m.Document](1), apptest.Find[m.Document]("folder_id = ?", 2))
		a.Bypass("vetoed", apptest.First[m.Document](2), apptest.Find[m.Document]([]int{1, 2}),
			apptest.Into(func(db *gorm.DB, docs *[]m.Document) *gorm.DB {
				return db.Order("id").Find(docs, "folder_id = ?", 1)
			}),
			apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB {
				return db.Table("documents").Take(row, "id = ?", 2)
			}))
		a.Bypass("partial row", apptest.Into(func(db *gorm.DB, titles *[]string) *gorm.DB {
			return db.Model(&m.Document{}).Where("id = 2").Pluck("title", titles)
		}))
		a.Must(a.DB.Model(&m.Document{ID: 2}).Update("draft", false))
		a.Warm(apptest.First[m.Document](2))
	})
}

func TestOneModelOverManyTables(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, &m.Tag{})
		in := func(table string) read {
			return apptest.Into(func(db *gorm.DB, tag *m.Tag) *gorm.DB { return db.Table(table).First(tag, 1) })
		}
		for _, table := range []string{"tags_a", "tags_b"} {
			require.NoError(t, a.DB.Table(table).AutoMigrate(&m.Tag{}))
			a.Must(a.DB.Table(table).Create(&m.Tag{Name: table}))
			a.Miss(in(table))
		}
		a.Must(a.DB.Table("tags_a").Save(&m.Tag{ID: 1, Name: "new"}))
		a.Hit(in("tags_b"))
		a.Warm(in("tags_a"))
	})
}

func TestArgumentsThatNeverRepeatDoNotFillTheStore(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		const computed = "blog_id = ? AND COALESCE(updated_at, updated_at) < ?"
		before := func(at time.Time) read { return apptest.Find[m.Post](computed, 1, at) }
		later := time.Now().Add(time.Hour)
		for i := range 200 {
			a.Must(a.DB.Find(&[]m.Post{}, computed, 1, later.Add(time.Duration(i+1))))
			a.Must(a.DB.Find(&[]m.Post{}, fmt.Sprint("blog_id = 2 AND views + 1 < ", 1000+i)))
		}
		stats := a.Cache.Stats()["posts"]
		require.EqualValues(t, 64, stats.Fills.Count)
		require.EqualValues(t, 336, stats.Bypasses["arguments never repeat"])
		a.Same(before(later))
		a.Miss(before(later))
	})
}

func TestDebugShowsHits(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		var output bytes.Buffer
		a := apptest.Open(t, d, &gorm.Config{Logger: logger.New(log.New(&output, "", 0),
			logger.Config{LogLevel: logger.Warn})})
		seedPosts(a.Migrate(&m.Post{}).Use(kasket.Config{}))
		a.Must(a.DB.Debug().First(&m.Post{}, 1))
		require.Contains(t, output.String(), "SELECT * FROM")
		require.NotContains(t, output.String(), "kasket")
		a.Must(a.DB.Debug().First(&m.Post{}, 1))
		require.Regexp(t, `\[rows:1\] SELECT \* FROM .* /\* kasket: hit \*/`, output.String())
		a.Must(retitle(a.DB.Debug(), 1, "x"))
		require.NotContains(t, output.String(), "kasket_control")
	})
}

func TestACancelledReadFailsEvenIfItWouldHit(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, a.DB.WithContext(ctx).First(&m.Post{}, 1).Error, context.Canceled)
	})
}
