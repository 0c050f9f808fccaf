package api_test

import (
	"context"
	"errors"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestAStrictWriteWorksAfterClose(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{Strict: true}))
		hitsSoon(a, post(1))
		// Its claim stands, since Close cannot hand over during a write.
		open := a.Must(a.DB.Begin())
		a.Must(retitle(open, 2, "open"))
		require.NoError(t, a.Cache.Close())
		a.Must(open.Commit())
		a.Must(retitle(a.DB, 1, "new"))
		a.Must(a.DB.Exec(addView(d)))
		require.Equal(t, "new", titleOf(t, a.DB, 1))
	})
}

func TestWithAutocommitOffUseWorksOrSaysWhyNot(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		plain := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{})).Plain
		d.DSN += "&autocommit=0"
		started := map[string]*app{}
		for _, title := range []string{"first", "second"} {
			a := apptest.Open(t, d, nil)
			cache := kasket.Plugin(kasket.Config{}, &m.Post{})
			t.Cleanup(func() { _ = cache.Close() })
			began := time.Now()
			err := a.DB.Use(cache)
			require.Less(t, time.Since(began), 20*time.Second, "db.Use waited for a lock: %v", err)
			if err != nil {
				require.ErrorContains(t, err, "autocommit")
				continue
			}
			started[title] = a
		}
		for title, a := range started {
			titleOf(t, a.DB, 1)
			a.Must(retitle(a.DB, 1, title))
			require.Equal(t, title, titleOf(t, plain, 1))
			require.Equal(t, title, titleOf(t, a.DB, 1))
		}
	}, testenv.MariaDB, testenv.MySQL)
}

func TestAnUndeclaredTableIsWrittenOnASourceWhoseCatalogCannotBeRead(t *testing.T) {
	allowed := regexp.MustCompile(`(?i)\btags\b|^commit|^select (sqlite_)?version\(\)$`)
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		there := apptest.Open(t, testenv.NewDatabase(t, d.Kind), nil).Migrate(&m.Tag{})
		there.Wire.Before(func(_ context.Context, sql string) error {
			if !allowed.MatchString(sql) {
				return errors.New("permission denied")
			}
			return nil
		})
		sources := []gorm.Dialector{there.Database.DialectorOn(there.Pool)}
		require.NoError(t, a.DB.Use(dbresolver.Register(dbresolver.Config{Sources: sources}, &m.Tag{})))
		tag := m.Tag{Name: "a"}
		a.Must(a.DB.Create(&tag))
		a.Must(a.DB.Model(&tag).Update("name", "b"))
		a.Must(a.DB.Exec("UPDATE tags SET name = 'c' WHERE name = 'b'"))
		a.Must(there.Plain.Take(&m.Tag{}, "name = 'c'"))
		a.Must(a.DB.Take(&m.Tag{}, "name = 'c'"))
		hitsSoon(a, post(1))
	})
}

// It is not parallel, so that all new goroutines are its own.
func TestClosingOnlyTheDatabaseEndsEveryGoroutine(t *testing.T) {
	d := testenv.NewDatabase(t, testenv.SQLite)
	before := goleak.IgnoreCurrent()
	func() {
		db, err := gorm.Open(d.Dialector(), &gorm.Config{Logger: logger.Discard})
		require.NoError(t, err)
		require.NoError(t, db.AutoMigrate(&m.Plan{}))
		cache := kasket.Plugin(kasket.Config{})
		require.NoError(t, db.Use(cache))
		require.NoError(t, db.Create(&m.Plan{Code: "free"}).Error)
		for deadline := time.Now().Add(20 * time.Second); cache.Stats()["plans"].Hits.Count == 0; {
			require.True(t, time.Now().Before(deadline), "no hit")
			require.NoError(t, db.First(&m.Plan{}, 1).Error)
		}
		pool, err := db.DB()
		require.NoError(t, err)
		require.NoError(t, pool.Close())
	}()
	for deadline := time.Now().Add(15 * time.Second); time.Now().Before(deadline) && goleak.Find(before) != nil; {
		runtime.GC() // the handle is garbage, as after a test
	}
	goleak.VerifyNone(t, before)
}
