package api_test

import (
	"database/sql"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// blogOne is every lookup that the writes below may change, and blogTwo some that they must not.
var (
	blogOne = []read{
		post(1), post(2), post(3), post(7), post(8), post(50), posts(1, 2, 3, 7, 8), slug("p1"), slug("p2"),
		slug("new"), slug("p1x"),
		blog(1), blog(3), feed(1, "live"), feed(1, "draft"), feed(3, "live"),
	}
	blogTwo = []read{post(5), slug("p5"), blog(2), feed(2, "draft")}
)

type heading struct {
	ID    int64
	Title string
}

func (heading) TableName() string { return "posts" }

// preciseWrites change rows of blog 1 only.
var preciseWrites = map[string]func(*gorm.DB) *gorm.DB{
	"Create":          func(db *gorm.DB) *gorm.DB { return db.Create(&m.Post{Slug: "new", BlogID: 1, State: "live"}) },
	"Create with key": func(db *gorm.DB) *gorm.DB { return db.Create(&m.Post{ID: 50, Slug: "new", BlogID: 3}) },
	"Create batch":    func(db *gorm.DB) *gorm.DB { return db.Create([]m.Post{{Slug: "new", BlogID: 1}, {BlogID: 3}}) },
	"CreateInBatches": func(db *gorm.DB) *gorm.DB {
		return db.CreateInBatches([]m.Post{{Slug: "new"}, {BlogID: 3}}, 1)
	},
	"Create map": func(db *gorm.DB) *gorm.DB {
		return db.Table("posts").Create(map[string]any{"slug": "new", "blog_id": 3})
	},
	"FirstOrCreate": func(db *gorm.DB) *gorm.DB { return db.FirstOrCreate(&m.Post{}, m.Post{Slug: "new"}) },
	"Save": func(db *gorm.DB) *gorm.DB {
		return db.Save(&m.Post{ID: 1, Slug: "new", BlogID: 3, State: "live"})
	},
	"Update": func(db *gorm.DB) *gorm.DB { return retitle(db, 1, "x") },
	"Updates": func(db *gorm.DB) *gorm.DB {
		return db.Model(&m.Post{ID: 1}).Updates(m.Post{Slug: "new", State: "draft"})
	},
	"UpdateColumn": func(db *gorm.DB) *gorm.DB { return db.Model(&m.Post{ID: 1}).UpdateColumn("blog_id", 3) },
	"UpdateColumns": func(db *gorm.DB) *gorm.DB {
		return db.Model(&m.Post{ID: 2}).UpdateColumns(map[string]any{"slug": nil})
	},
	"stale struct": func(db *gorm.DB) *gorm.DB {
		return db.Model(&m.Post{ID: 1, Slug: "p5", BlogID: 2}).Update("slug", "new")
	},
	"expression": func(db *gorm.DB) *gorm.DB {
		return db.Model(&m.Post{ID: 1}).Update("blog_id", gorm.Expr("blog_id + ?", 2))
	},
	"bulk update": func(db *gorm.DB) *gorm.DB {
		return db.Model(&m.Post{}).Where("views > ?", 35).Update("blog_id", 3)
	},
	"update returning": func(db *gorm.DB) *gorm.DB {
		if db.Name() == "mysql" {
			return retitle(db, 1, "x")
		}
		return db.Model(&[]m.Post{}).Clauses(clause.Returning{}).Where("id < 3").Update("slug", "new")
	},
	"Table with a map": func(db *gorm.DB) *gorm.DB {
		return db.Table("posts").Where("slug = ?", "p1").Updates(map[string]any{"slug": "new"})
	},
	"another struct": func(db *gorm.DB) *gorm.DB { return db.Save(&heading{ID: 1, Title: "x"}) },
	"Delete":         func(db *gorm.DB) *gorm.DB { return db.Delete(&m.Post{ID: 1}) },
	"bulk delete":    func(db *gorm.DB) *gorm.DB { return db.Delete(&m.Post{}, "views > ?", 45) },
	"upsert of a plain column": func(db *gorm.DB) *gorm.DB {
		return db.Clauses(clause.OnConflict{Columns: []clause.Column{{Name: "id"}},
			DoUpdates: clause.AssignmentColumns([]string{"title"})}).
			Create([]m.Post{{ID: 1, Slug: "ignored", Title: "x"}, {ID: 50, Slug: "new", BlogID: 3}})
	},
	"upsert that inserts": func(db *gorm.DB) *gorm.DB {
		return db.Clauses(clause.OnConflict{UpdateAll: true}).Create(&m.Post{Slug: "new", BlogID: 3})
	},
	"DoNothing": func(db *gorm.DB) *gorm.DB {
		return db.Clauses(clause.OnConflict{DoNothing: true}).
			Create([]m.Post{{ID: 1, Slug: "p1x"}, {ID: 50, Slug: "new"}})
	},
	"Exec": func(db *gorm.DB) *gorm.DB {
		return db.Exec("/* a note */ update posts set slug = 'new' where id = ?; -- another", 1)
	},
	"Exec insert": func(db *gorm.DB) *gorm.DB {
		return db.Exec("INSERT INTO posts (slug, blog_id) VALUES (?, 3)", "new")
	},
	"generics": func(db *gorm.DB) *gorm.DB {
		_, err := gorm.G[m.Post](db).Where("id = ?", 1).Update(db.Statement.Context, "slug", "new")
		return &gorm.DB{Error: err}
	},
}

// resetPosts puts the six posts back, so that the next one is number 7.
func resetPosts(a *app) {
	a.T.Helper()
	a.Must(a.Plain.Exec("DELETE FROM posts"))
	a.Must(a.Plain.Exec(map[string]string{
		"postgres": "ALTER SEQUENCE posts_id_seq RESTART", "mysql": "ALTER TABLE posts AUTO_INCREMENT = 1",
		"sqlite": "DELETE FROM sqlite_sequence",
	}[a.DB.Name()]))
	require.NoError(a.T, seedPosts(a).Cache.Flush(a.T.Context()))
}

// stays checks that write leaves every read right, and the kept ones cached.
func stays(a *app, write func(), changed, kept []read) {
	a.T.Helper()
	for _, r := range slices.Concat(changed, kept) {
		r(a.DB)
	}
	write()
	a.Hit(kept...)
	a.Warm(changed...)
}

func TestWritesInvalidateTheirRowsAndNoOthers(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for name, write := range preciseWrites {
			t.Run(name, func(t *testing.T) {
				a.T = t
				resetPosts(a)
				stays(a, func() { a.Must(write(a.DB)) }, blogOne, blogTwo)
			})
		}
		a.T = t
	})
}

func TestAnUpsertMovesRows(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, kept := newBlog(t, d), blogTwo
		if isMySQL(d) {
			kept = kept[:1] // the old values of the other indexes cannot be learnt
		}
		stays(a, func() {
			a.Must(a.DB.Save([]m.Post{{ID: 1, Slug: "new", BlogID: 3, State: "live"}, {ID: 50, BlogID: 1}}))
		}, blogOne, kept)
	})
}

func TestAnUpsertThroughAnotherUniqueKey(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Plan{})
		a.Must(a.DB.Create([]m.Plan{{Code: "a", Tier: 1}, {Code: "b", Tier: 2}}))
		byCode := clause.OnConflict{Columns: []clause.Column{{Name: "code"}},
			DoUpdates: clause.AssignmentColumns([]string{"tier", "price"})}
		changed := []read{apptest.First[m.Plan](1), apptest.First[m.Plan](9), apptest.First[m.Plan]("code = ?", "a")}
		for tier := range 5 {
			changed = append(changed, apptest.Find[m.Plan]("tier = ?", tier))
		}
		stays(a, func() {
			a.Must(a.DB.Clauses(byCode).Create(&m.Plan{Code: "a", Tier: 3}))
		}, changed, []read{apptest.First[m.Plan](2)})
		stays(a, func() { a.Must(a.DB.Clauses(byCode).Create(&m.Plan{ID: 9, Code: "a", Tier: 4})) }, changed, nil)
	})
}

func TestChangingAPrimaryKey(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		stays(a, func() { a.Must(a.DB.Model(&m.Post{}).Where("id = 1").Update("id", 50)) }, blogOne, nil)
	})
}

func TestWritesKeepTheirOutcome(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for name, write := range preciseWrites {
			outcome := func(db *gorm.DB) (rows []map[string]any) {
				resetPosts(a)
				a.Warm(post(1))
				affected := a.Must(write(db)).RowsAffected
				a.Must(a.Plain.Table("posts").Select("id, slug, blog_id, state, title, ? AS affected",
					gorm.Expr(fmt.Sprint(affected))).Order("id").Find(&rows))
				for _, row := range rows {
					row["affected"] = affected
				}
				return rows
			}
			require.Equal(t, outcome(a.Plain), outcome(a.DB), name)
		}
		resetPosts(a)
		row := map[string]any{"slug": "by map"}
		a.Must(a.DB.Table("posts").Create(row))
		if d.Kind != testenv.Postgres {
			var id int64
			a.Must(a.Plain.Table("posts").Where("slug = ?", "by map").Pluck("id", &id))
			require.Equal(t, id, row["@id"])
		}
		duplicate := func(db *gorm.DB) error { return db.Create(&m.Post{ID: 2}).Error }
		require.EqualError(t, duplicate(a.DB), duplicate(a.Plain).Error())
		require.ErrorIs(t, a.DB.Model(&m.Post{}).Update("title", "x").Error, gorm.ErrMissingWhereClause)
	})
}

func TestSoftDelete(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Account{})
		a.Must(a.DB.Create([]m.Account{{Subdomain: "a"}, {Subdomain: "b"}}))
		unscoped := apptest.Into(func(db *gorm.DB, account *m.Account) *gorm.DB {
			return db.Unscoped().First(account, 1)
		})
		changed := []read{unscoped, apptest.First[m.Account](1), apptest.First[m.Account]("subdomain = ?", "a")}
		kept := []read{apptest.First[m.Account](2)}
		stays(a, func() { a.Must(a.DB.Delete(&m.Account{}, 1)) }, changed, kept)
		require.ErrorIs(t, a.DB.First(&m.Account{}, 1).Error, gorm.ErrRecordNotFound)
		stays(a, func() {
			a.Must(a.DB.Unscoped().Model(&m.Account{}).Where("id = 1").Update("deleted_at", nil))
		}, changed, kept)
		stays(a, func() { a.Must(a.DB.Unscoped().Delete(&m.Account{}, 1)) }, changed, kept)
	})
}

func TestAssociationWrites(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.New(t, d, &m.Blog{}, &m.Post{}))
		owner := &m.Blog{ID: 3}
		a.Must(a.DB.Create(owner))
		for _, write := range []func(*gorm.Association) error{
			func(posts *gorm.Association) error { return posts.Append(&m.Post{Slug: "new"}) },
			func(posts *gorm.Association) error { return posts.Append(&m.Post{ID: 1}) },
			func(posts *gorm.Association) error { return posts.Replace(&m.Post{ID: 2}) },
			func(posts *gorm.Association) error { return posts.Delete(&m.Post{ID: 2}) },
			func(posts *gorm.Association) error { return posts.Clear() },
		} {
			owner.Posts = nil
			stays(a, func() { require.NoError(t, write(a.DB.Model(owner).Association("Posts"))) }, blogOne, blogTwo[:2])
		}
	})
}

func TestWritesArePreciseUpToAThousandRows(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		many := slices.Repeat([]m.Post{{BlogID: 3, Title: "many"}}, 1000)
		changed := []read{post(7), post(1006), post(1007), apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB {
			return db.Model(&m.Post{}).Where("blog_id = 3 AND views = 0").Count(n)
		})}
		views := func(n int) func() {
			return func() {
				a.Must(a.DB.Model(&m.Post{}).Where("title = 'many'").Updates(m.Post{Views: int64(n), State: "x"}))
			}
		}
		stays(a, func() { a.Must(a.DB.Create(&many)) }, changed, blogTwo)
		stays(a, views(1), changed, blogTwo)
		a.Must(a.DB.Create(&m.Post{BlogID: 3, Title: "many"}))
		stays(a, func() {
			views(2)()
			require.Regexp(t, "^whole table", a.Events(kasket.EventInvalidate)[1].Reason)
		}, changed, nil)
		a.Miss(blogTwo...)
	})
}

func TestWriteThroughLeavesTheStoredRowInTheCache(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Account{}, &m.Specimen{}, &m.Country{})
		a.Use(kasket.Config{WriteThrough: true})
		p := m.Post{Slug: "p1", BlogID: 1, State: "live"}
		a.Must(a.DB.Create(&p))
		a.Hit(post(1), slug("p1"), blog(1), feed(1, "live"))
		p.Slug = "new"
		a.Must(a.DB.Save(&p))
		a.Hit(post(1), slug("new"))
		a.Miss(slug("p1"))
		require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
			return tx.Model(&p).Update("views", gorm.Expr("views + 5")).Error
		}))
		a.Hit(post(1))

		a.Must(a.DB.Create(&m.Account{Subdomain: "a"}))
		a.Must(a.DB.Create(&m.Country{Code: "np"}))
		a.Hit(apptest.First[m.Account](1), apptest.First[m.Account]("subdomain = ?", "a"),
			apptest.First[m.Country]("code = ?", "np"))

		// The database rounds the money and the time.
		a.Must(a.DB.Create(&m.Specimen{Money: "1.239", At: awkwardTime, Flag: new(true), Note: sql.NullString{}}))
		a.Hit(apptest.First[m.Specimen](1), apptest.First[m.Specimen]("flag = ?", true))
	})
}
