package api_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// exercise writes through db in each way, and checks that invalidation stays precise.
func exercise(a *app, db *gorm.DB) {
	a.T.Helper()
	for _, write := range []func() error{
		func() error { return db.Save(&m.Post{ID: 1, Slug: "new", BlogID: 3}).Error },
		func() error { return db.Create(&m.Post{Slug: "p1", BlogID: 1}).Error },
		func() error { return db.Exec("DELETE FROM posts WHERE id = ?", 2).Error },
		func() error {
			return db.Transaction(func(tx *gorm.DB) error {
				return tx.Transaction(func(tx *gorm.DB) error { return retitle(tx, 3, "nested").Error })
			})
		},
	} {
		stays(a, func() { require.NoError(a.T, write()) }, blogOne, blogTwo)
	}
}

func TestGORMSettings(t *testing.T) {
	for name, cfg := range map[string]gorm.Session{
		"PrepareStmt": {PrepareStmt: true}, "SkipDefaultTransaction": {SkipDefaultTransaction: true},
		"both": {PrepareStmt: true, SkipDefaultTransaction: true}, "QueryFields": {QueryFields: true},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, d database) {
				a := apptest.Open(t, d, &gorm.Config{PrepareStmt: cfg.PrepareStmt,
					SkipDefaultTransaction: cfg.SkipDefaultTransaction, QueryFields: cfg.QueryFields})
				exercise(seedPosts(a.Migrate(&m.Post{}).Use(kasket.Config{})), a.DB)
				require.NoError(t, a.Cache.Close())

				a = apptest.New(t, d, &m.Post{})
				resetPosts(a)
				a.DB = a.DB.Session(&cfg)
				exercise(a, a.DB)
			})
		})
	}
}

func TestOneConnection(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil)
		a.Pool.SetMaxOpenConns(1)
		exercise(seedPosts(a.Migrate(&m.Post{}).Use(kasket.Config{WriteThrough: true})), a.DB)
		var workers sync.WaitGroup
		for id := 3; id <= 6; id++ {
			workers.Go(func() {
				for range 20 {
					assert.NoError(t, retitle(a.DB, id, "x").Error)
					assert.NoError(t, a.DB.Find(&[]m.Post{}, []int{3, 4, 5, 6}).Error)
				}
			})
		}
		workers.Wait()
		a.Warm(posts(3, 4, 5, 6))
	})
}

func TestConnectionsAndHandles(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{})
		early := a.DB.WithContext(context.Background())
		seedPosts(a.Use(kasket.Config{}))
		stays(a, func() { a.Must(retitle(early, 1, "early")) }, blogOne, blogTwo)
		stays(a, func() {
			require.NoError(t, a.DB.Connection(func(conn *gorm.DB) error {
				conn = conn.Session(&gorm.Session{})
				a.Must(conn.Exec("UPDATE posts SET slug = 'new' WHERE id = 2"))
				a.Events()
				titleOf(t, conn, 5)
				require.Regexp(t, "^connection: ", a.Events(kasket.EventBypass)[0].Reason)
				return retitle(conn, 1, "pinned").Error
			}))
		}, blogOne, blogTwo)

		tx := a.DB.Begin()
		defer tx.Rollback()
		for _, db := range []*gorm.DB{a.DB, tx} {
			pool, err := db.DB()
			require.NoError(t, err)
			require.Same(t, a.Pool, pool)
		}
	})
}

func TestADryRunTouchesNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		for _, query := range []func(*gorm.DB) *gorm.DB{
			func(db *gorm.DB) *gorm.DB { return db.First(&m.Post{}, 1) },
			func(db *gorm.DB) *gorm.DB { return db.Delete(&m.Post{}, 1) },
		} {
			require.Equal(t, a.Plain.ToSQL(query), a.DB.ToSQL(query))
		}
		require.Empty(t, a.Events())
		a.Hit(post(1))
	})
}

func TestDBResolver(t *testing.T) {
	for _, order := range []string{"before", "after", "before, prepared", "after, prepared"} {
		t.Run(order, func(t *testing.T) {
			everywhere(t, func(t *testing.T, d database) {
				// The replica lags for ever, and countries live in a database of their own.
				replica, elsewhere := testenv.NewDatabase(t, d.Kind), testenv.NewDatabase(t, d.Kind)
				lagging := seedPosts(apptest.Open(t, replica, nil).Migrate(&m.Post{}))
				lagging.Plain.Exec("UPDATE posts SET title = 'lagging'")
				there := apptest.Open(t, elsewhere, nil).Migrate(&m.Country{})
				a := seedPosts(apptest.Open(t, d, &gorm.Config{PrepareStmt: len(order) > 6}).Migrate(&m.Post{}))
				replicaPool, _ := apptest.OpenWired(t, replica)
				sourcePool, _ := apptest.OpenWired(t, d)
				resolver := dbresolver.Register(dbresolver.Config{
					Sources:  []gorm.Dialector{d.DialectorOn(sourcePool)},
					Replicas: []gorm.Dialector{replica.DialectorOn(replicaPool)},
				}).Register(dbresolver.Config{Sources: []gorm.Dialector{elsewhere.DialectorOn(there.Pool)}},
					&m.Country{}).SetMaxOpenConns(7)
				if order[0] == 'a' {
					a.Use(kasket.Config{})
				}
				require.NoError(t, a.DB.Use(resolver))
				if order[0] == 'b' {
					a.Use(kasket.Config{})
				}
				require.Equal(t, 7, sourcePool.Stats().MaxOpenConnections)

				exercise(a, a.DB)
				resetPosts(a)
				exercise(a, a.DB.Clauses(dbresolver.Write).Session(&gorm.Session{}))
				require.Equal(t, "lagging", titleOf(t, a.DB.Clauses(kasket.Bypass), 5))

				a.Plain = there.Plain
				stays(a, func() { a.Must(a.DB.Create(&m.Country{Code: "np"})) }, []read{nepal}, nil)
			})
		})
	}
}

func TestAnInMemoryDatabaseNeedsNoSecondConnection(t *testing.T) {
	t.Parallel()
	db, err := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	require.NoError(t, db.AutoMigrate(&m.Plan{}))
	require.NoError(t, db.Create(&m.Plan{Code: "free"}).Error)
	cache := kasket.Plugin(kasket.Config{}, kasket.Model(&m.Plan{}).WholeTable())
	require.NoError(t, db.Use(cache))
	require.NoError(t, db.First(&m.Plan{}, 1).Error)
	require.EqualValues(t, 1, cache.Stats()["plans"].Hits.Count)
	require.NoError(t, cache.Close())
	pool, err := db.DB()
	require.NoError(t, err)
	require.Equal(t, 1, pool.Stats().OpenConnections)
	require.NoError(t, pool.Close())
}

func TestAfterCloseEverythingGoesToTheDatabase(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Miss(post(1))
		require.NoError(t, a.Cache.Close())
		created := m.Post{Slug: "new"}
		a.Must(a.DB.Create(&created))
		require.EqualValues(t, 7, created.ID)
		a.Must(retitle(a.DB, 1, "new"))
		a.Bypass("closed", post(1))
		require.ErrorIs(t, a.Cache.Flush(t.Context()), kasket.ErrNotInUse)
	})
}

func TestAnotherPluginsQueryCallbackStillRuns(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}))
		tenant := 1
		for _, db := range []*gorm.DB{a.DB, a.Plain} {
			require.NoError(t, db.Callback().Query().Replace("gorm:query", func(db *gorm.DB) {
				callbacks.Query(db.Where("blog_id = ?", tenant))
			}))
			require.NoError(t, db.Callback().Row().Replace("gorm:row", func(db *gorm.DB) {
				callbacks.RowQuery(db.Where("blog_id = ?", tenant))
			}))
		}
		a.Use(kasket.Config{})
		reads := []read{post(1), post(5), apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB {
			return db.Model(&m.Post{}).Select("sum(views)").Scan(n)
		})}
		a.Miss(reads...)
		tenant = 2
		a.Hit(reads[:2]...)
		a.Miss(reads[2])
		stays(a, func() { a.Must(a.DB.Delete(&m.Post{}, 5)) }, reads, []read{post(4)})
	})
}

func TestASecondDatabaseThatIsNotCachedNeedsNoControlTable(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a, other := newBlog(t, d), testenv.NewDatabase(t, d.Kind)
		require.NoError(t, other.Open(t, nil).AutoMigrate(&m.Tag{}, &m.Country{}))
		other.DSN += "&role=pg_write_all_data"
		pool, _ := apptest.OpenWired(t, other)
		cfg := dbresolver.Config{Sources: []gorm.Dialector{other.DialectorOn(pool)}}
		require.NoError(t, a.DB.Use(dbresolver.Register(cfg, "tags", &m.Country{})))
		a.Must(a.DB.Table("tags").Create(map[string]any{"id": 1}))
		require.ErrorContains(t, a.DB.Create(&m.Country{Code: "np"}).Error, "CREATE TABLE")
	}, testenv.Postgres)
}

func TestAProgramThatSetsOnThePoolKeepsItsConnection(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Post{}, &m.Comment{})
		run(a, forKind(d, map[string][]string{
			testenv.MySQL:    {"SET foreign_key_checks = 0"},
			testenv.Postgres: {"SET session_replication_role = replica"},
		})...)
		for began := time.Now(); time.Since(began) < 2*time.Second; {
			a.Must(a.DB.Create(&m.Comment{PostID: 99}))
		}
		require.Equal(t, 1, a.Pool.Stats().Idle, "housekeeping keeps its own connection aside")
	}, testenv.Postgres, testenv.MariaDB)
}
