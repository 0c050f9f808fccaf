package api_test

import (
	"crypto/rand"
	"database/sql"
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

func postsOf(db *gorm.DB, blogs ...int) *gorm.DB {
	return db.Model(&m.Post{}).Where("blog_id IN ?", blogs)
}

func countOf(blogs ...int) read {
	return apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB { return postsOf(db, blogs...).Count(n) })
}

func TestOneEntryServesColumnsCountsPagesAndFilters(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		where := func(filter string, args ...any) read {
			return somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return postsOf(db, 1).Where(filter, args...).Order("id DESC").Find(p)
			})
		}
		reads := []read{
			countOf(1), where("views > ?", 40), where("NOT (views IN ? OR title IS NULL)", []int{50, 7}),
			apptest.Into(func(db *gorm.DB, s *[]string) *gorm.DB {
				return postsOf(db, 1).Order("id").Pluck("slug", s)
			}),
			somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return postsOf(db, 1).Select("views, title").Where("id <> 1").Order("id").Limit(1).Offset(1).Find(p)
			}),
			apptest.Into(func(db *gorm.DB, rows *[]map[string]any) *gorm.DB {
				return postsOf(db, 1).Select("updated_at", "id").Order("id").Find(rows)
			}),
			apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB {
				return postsOf(db, 1).Select("COUNT(*)").Where("views >= 50").Find(row)
			}),
		}
		a.Miss(blog(1))
		a.Hit(reads...)
		a.Must(a.DB.Model(&m.Post{ID: 2}).Update("views", 7))
		a.Miss(countOf(1))
		a.Hit(append(reads, blog(1))...)
	})
}

func TestSelectedColumnsKeepTheirTypes(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		selecting := func(list string) read {
			return apptest.Into(func(db *gorm.DB, rows *[]map[string]any) *gorm.DB {
				return db.Raw("SELECT "+list+" FROM posts WHERE id = ?", 1).Scan(rows)
			})
		}
		a.Miss(post(1))
		a.Hit(selecting("state"), selecting("views, posts.updated_at, slug"))
		a.Warm(selecting("State"), selecting("count(*)"))
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestAnotherOrderHasAnEntryOfItsOwn(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		page := func(order string, offset int) read {
			return somePosts(func(db *gorm.DB, p *[]m.Post) *gorm.DB {
				return postsOf(db, 1).Where("views < ?", 60+offset).Order(order).Limit(1).Offset(offset).Find(p)
			})
		}
		a.Miss(blog(1), page("views", 0), page("title DESC", 0))
		a.Hit(page("views", 1), page("views", 2), page("title DESC", 2))
	})
}

func TestAValueThatCannotBeCachedWholeGetsExactEntries(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Document{}).Use(kasket.Config{MaxCollectionSize: 3})
		seedPosts(a)
		for range 10 {
			a.Must(a.Plain.Create(&m.Post{BlogID: 1}))
		}
		a.Miss(countOf(1, 2), countOf(1))
		a.Warm(countOf(2), blog(2))
		// The mark spares the wider query.
		a.Wire.Queries()
		a.Same(apptest.Find[m.Post]("blog_id = ? AND views > ?", 1, 45))
		require.Len(t, a.Wire.Queries(), 1)

		a.Must(a.DB.Create([]m.Document{{FolderID: 1}, {FolderID: 1, Draft: true}}))
		a.Miss(apptest.Find[m.Document]("folder_id = ? AND draft = ?", 1, false))
		a.Bypass("vetoed", apptest.Find[m.Document]("folder_id = ? AND draft = ?", 1, true))
	})
}

func TestAUserWhoMayReadSomeColumnsStillHits(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		owner := newBlog(t, d)
		require.NoError(t, owner.Cache.Close())
		role := "kasket_" + strings.ToLower(rand.Text()[:12])
		owner.Must(owner.Plain.Exec("CREATE ROLE " + role))
		t.Cleanup(func() { owner.Plain.Exec("DROP OWNED BY " + role + "; DROP ROLE " + role) })
		owner.Must(owner.Plain.Exec("GRANT ALL ON kasket_control TO " + role))
		owner.Must(owner.Plain.Exec("GRANT SELECT (id, title, slug) ON posts TO " + role))
		d.DSN += "&role=" + role
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, &m.Post{})
		column := func(name string) read {
			return onePost(func(db *gorm.DB, p *m.Post) *gorm.DB { return db.Select(name).Take(p, 1) })
		}
		a.Miss(column("title"))
		a.Wire.Queries()
		a.Same(column("slug"))
		require.Len(t, a.Wire.Queries(), 1)
		a.Same(column("views"))
		a.Same(post(1))
	}, testenv.Postgres)
}

// Memo is soft-deleted.
type Memo struct {
	ID        int64
	Topic     int64 `kasket:"index"`
	Secret    string
	DeletedAt gorm.DeletedAt
}

func TestColumnsNeedNotListTheColumnOfSoftDelete(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		s, entries := storedEntries(t)
		a := apptest.Open(t, d, nil).Migrate(&Memo{}).
			Use(kasket.Config{Store: s}, kasket.Model(&Memo{}).Columns("topic"))
		a.Must(a.DB.Create([]Memo{{Topic: 1, Secret: "top secret"}, {Topic: 1, Secret: "top secret"}}))
		a.Must(a.DB.Delete(&Memo{}, 1))
		ids := func(scope func(*gorm.DB) *gorm.DB) read {
			return apptest.Into(func(db *gorm.DB, ids *[]int64) *gorm.DB {
				return scope(db).Model(&Memo{}).Where("topic = ?", 1).Order("id").Pluck("id", ids)
			})
		}
		a.Miss(ids(func(db *gorm.DB) *gorm.DB { return db }))
		a.Hit(ids((*gorm.DB).Unscoped))
		require.NotEmpty(t, entries)
		for len(entries) > 0 {
			require.NotContains(t, (<-entries).Value, "top secret")
		}
	})
}

// Pass is valid until it expires, if it does.
type Pass struct {
	ID        int64
	Token     string `kasket:"index"`
	ExpiresAt sql.NullTime
}

func validPass(token, now string, args ...any) read {
	return apptest.Into(func(db *gorm.DB, p *Pass) *gorm.DB {
		return db.Where("token = ?", token).Where("expires_at IS NULL OR expires_at > "+now, args...).First(p)
	})
}

// eachTimeType gives test the table of passes with each type of column, under several zones.
func eachTimeType(t *testing.T, test func(*testing.T, *app)) {
	on(t, func(t *testing.T, d database) {
		types := []string{"timestamptz", "timestamp"}
		settings := []string{"", "&options=-cTimeZone%3DAsia/Kathmandu", "&default_query_exec_mode=exec"}
		if isMySQL(d) {
			types = []string{"datetime(3)", "timestamp NULL"}
			settings = []string{"", "&loc=Asia%2FKathmandu&time_zone=%27%2B05%3A45%27"}
		}
		for _, columnType := range types {
			for _, setting := range settings {
				t.Run(columnType+setting, func(t *testing.T) {
					a := apptest.Open(t, database{Kind: d.Kind, DSN: d.DSN + setting}, nil)
					a.Must(a.Plain.Exec("DROP TABLE IF EXISTS passes"))
					a.Must(a.Plain.Exec(
						"CREATE TABLE passes (id int PRIMARY KEY, token varchar(9), expires_at " + columnType + ")"))
					test(t, a.Use(kasket.Config{}, &Pass{}))
				})
			}
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestAnExpiryThatIsMinutesAwayHits(t *testing.T) {
	eachTimeType(t, func(t *testing.T, a *app) {
		a.Must(a.Plain.Exec("INSERT INTO passes VALUES (1, 'lasting', NULL), " +
			"(2, 'valid', NOW() + INTERVAL '2' MINUTE), (3, 'expired', NOW() - INTERVAL '2' MINUTE)"))
		for token, valid := range map[string]int64{"lasting": 1, "valid": 1, "expired": 0, "unknown": 0} {
			a.Miss(validPass(token, "?", time.Now()))
			a.Hit(validPass(token, "?", time.Now()), validPass(token, "?", time.Now().Add(time.Hour)),
				validPass(token, "NOW()"), validPass(token, "CURRENT_TIMESTAMP"))
			require.Equal(t, valid, validPass(token, "now()")(a.DB).RowsAffected)
		}
	})
}

func TestTheDatabaseDecidesAnExpiryThatIsDue(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &Pass{})
		expiry := time.Now().Add(time.Second)
		a.Must(a.DB.Create(&Pass{Token: "due", ExpiresAt: sql.NullTime{Time: expiry, Valid: true}}))
		a.Miss(validPass("due", "?", expiry.Add(-time.Hour)))
		a.Bypass("undecided", validPass("due", "?", expiry.Add(-10*time.Millisecond)))
		for {
			over := time.Since(expiry) > time.Second // MySQL's NOW() has no fraction
			if valid := validPass("due", "NOW()")(a.DB).RowsAffected == 1; !valid {
				break
			}
			require.False(t, over, "the pass has outlived its expiry")
			time.Sleep(50 * time.Millisecond)
		}
		require.False(t, time.Now().Before(expiry.Add(-time.Millisecond)), "the pass has expired early")
	}, testenv.Postgres, testenv.MariaDB)
}

func TestWhatDependsOnNowIsNeverStored(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &Pass{})
		a.Must(a.DB.Create(&Pass{Token: "lasting"}))
		a.Miss(validPass("lasting", "CURRENT_TIMESTAMP"))
		a.Bypass("volatile", validPass("lasting", "CURRENT_TIMESTAMP AND token LIKE 'l%'"),
			apptest.First[Pass]("id = ? AND token LIKE 'l%' AND expires_at < CURRENT_TIMESTAMP", 1))
		runs := 0
		for range 2 {
			_, err := kasket.Fetch(a.DB, "valid", func(db *gorm.DB) (int64, error) {
				runs++
				return validPass("lasting", "CURRENT_TIMESTAMP")(db).RowsAffected, nil
			})
			require.NoError(t, err)
		}
		require.Equal(t, 2, runs)
	})
}

func TestAWholeTableServesFiltersAndCountsAtOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&Memo{})
		a.Must(a.Plain.Create([]Memo{{Topic: 1}, {Topic: 1}, {Topic: 2}}))
		a.Must(a.Plain.Delete(&Memo{}, 1))
		cfg, loads := awaited(kasket.EventLoad)
		a.Use(cfg, kasket.Model(&Memo{}).WholeTable())
		<-loads
		a.Hit(apptest.First[Memo](1), apptest.Find[Memo]("topic = ? AND id > ?", 1, 0),
			apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB {
				return db.Unscoped().Model(&Memo{}).Where("topic IN ?", []int{1, 2}).Count(n)
			}))
	})
}

func TestVerifyRateChecksTheEntryThatAnswered(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		cfg, mismatches := awaited(kasket.EventMismatch)
		cfg.VerifyRate = 1
		cfg.MaxCollectionSize = 2
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(cfg))
		countOf(1)(a.DB) // it has too many members, and so an exact entry
		a.Must(a.Plain.Delete(&m.Post{}, 1))
		countOf(1)(a.DB)
		require.Equal(t, "blog_id", (<-mismatches).Index)
		a.Same(countOf(1))
	}, testenv.SQLite, testenv.Postgres)
}
