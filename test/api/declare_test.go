package api_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestUseMayComeBeforeAutoMigrate(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{}, m.Tag{})
		require.Error(t, a.DB.First(&m.Tag{}, 1).Error)
		require.NoError(t, a.DB.AutoMigrate(m.All()...))
		require.NoError(t, a.DB.AutoMigrate(m.All()...))
		// Profile is not listed, and inherits its tag.
		a.Miss(apptest.First[m.Tag](1), apptest.Find[m.Profile]("account_id = ?", 1))
	})
}

func TestColumnsMayBeSpelledInAnyOrdinaryWay(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Tag{})
		seedPosts(a.Use(kasket.Config{},
			kasket.Model(&m.Post{}).HasKasketOn("Title").HasKasketOn(` "VIEWS" , posts.state`),
			kasket.Table(" `Tags` ").HasKasketOn("Name")))
		a.Miss(apptest.Find[m.Post]("title = ?", "Post 1"),
			apptest.Find[m.Post]("state = ? AND views = ?", "live", 60), apptest.Find[m.Tag]("name = ?", "x"))
	})
}

type (
	misspelled struct {
		ID int64 `kasket:"indx"`
	}
	unnamed struct {
		ID int64 `kasket:"index:"`
	}
	columnless struct {
		ID   int64
		Note string `gorm:"-" kasket:"index"`
	}
)

func TestMistakesAreNamed(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Post{})
		plugin := func(models ...any) *kasket.Cache { return kasket.Plugin(kasket.Config{}, models...) }
		for _, mistake := range []struct {
			want  string
			cache *kasket.Cache
		}{
			{
				`Model(*testmodels.Post): there is no column "slugg"`,
				plugin(kasket.Model(&m.Post{}).HasKasketOn("slugg")),
			},
			{`there is no column "Comments"`, plugin(kasket.Model(&m.Post{}).HasKasketOn("Comments"))},
			{`there is no column "secret"`, plugin(kasket.Model(&m.Post{}).Columns("secret"))},
			{`field ID: the tag kasket:"indx" is malformed`, plugin(&misspelled{})},
			{`kasket:"index:" is malformed`, plugin(&unnamed{})},
			{"field Note has a kasket tag but no column", plugin(&columnless{})},
			{"HasKasketOn needs a column", plugin(kasket.Model(&m.Post{}).HasKasketOn())},
			{"ExpiresIn(0s)", plugin(kasket.Model(&m.Post{}).ExpiresIn(0))},
			{"ChunkSize(-1)", plugin(kasket.Model(&m.Post{}).WholeTable().ChunkSize(-1))},
			{"need WholeTable", plugin(kasket.Model(&m.Post{}).ChunkSize(5))},
			{"ReloadBefore(0s)", plugin(kasket.Model(&m.Post{}).WholeTable().ReloadBefore(0))},
			{"use kasket.Table", plugin("posts")},
			{"the model is nil", plugin(nil, nil)},
			{"*Declaration is nil", plugin((*kasket.Declaration)(nil))},
			{"the name is empty", plugin(kasket.Table(" "))},
			{"Config.TTL", kasket.Plugin(kasket.Config{TTL: -1})},
			{"Config.Timeout", kasket.Plugin(kasket.Config{Timeout: -1})},
			{"Config.MaxCollectionSize", kasket.Plugin(kasket.Config{MaxCollectionSize: -1})},
			{"Config.VerifyRate", kasket.Plugin(kasket.Config{VerifyRate: math.NaN()})},
			{"Config.Store is a nil", kasket.Plugin(kasket.Config{Store: (*memstore.Store)(nil)})},
			{"Config.SingleProcess", kasket.Plugin(kasket.Config{SingleProcess: true, Store: apptest.NewStore(t)})},
		} {
			require.ErrorContains(t, a.DB.Use(mistake.cache), mistake.want)
			require.ErrorIs(t, mistake.cache.Pause(t.Context()), kasket.ErrNotInUse)
			require.NoError(t, mistake.cache.Close())
		}
		// None of them has left anything behind.
		seedPosts(a.Use(kasket.Config{})).Miss(post(1))
		require.ErrorContains(t, a.Plain.Use(a.Cache), "serves one *gorm.DB")
		require.ErrorContains(t, a.DB.Clauses(kasket.ExpiresIn(-time.Second)).First(&m.Post{}, 1).Error,
			"ExpiresIn(-1s)")
	})
}

func TestAMalformedTagOnAnUnlistedModelIsReportedOnce(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&misspelled{}).Use(kasket.Config{})
		a.Must(a.DB.Find(&[]misspelled{}, 1))
		a.Must(a.DB.Create(&misspelled{}))
		errs := a.Events(kasket.EventError)
		require.Len(t, errs, 1)
		require.ErrorContains(t, errs[0].Err, `kasket:"indx"`)
	})
}

// storedEntries makes the store report each entry that it is given.
func storedEntries(t *testing.T) (*apptest.Store, chan store.Op) {
	s, entries := apptest.NewStore(t), make(chan store.Op, 1000)
	s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		for _, op := range ops {
			if op.Kind == store.Set {
				entries <- op
			}
		}
		return next(ctx, ops)
	})
	return s, entries
}

func TestColumnsKeepsTheOthersOutOfTheStore(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		s, entries := storedEntries(t)
		a := apptest.Open(t, d, nil).Migrate(&m.Account{}).
			Use(kasket.Config{Store: s, WriteThrough: true}, kasket.Model(&m.Account{}).Columns("Subdomain", "credits"))
		a.Must(a.DB.Create(&m.Account{Subdomain: "acme", Name: "top secret"}))
		selecting := func(columns string, conditions ...any) read {
			return apptest.Into(func(db *gorm.DB, account *m.Account) *gorm.DB {
				return db.Select(columns).First(account, conditions...)
			})
		}
		a.Hit(selecting("id, credits", 1), selecting("subdomain", "subdomain = ?", "acme"))
		a.Bypass("outside Columns", apptest.First[m.Account](1), selecting("id, name", 1),
			selecting("upper(name) AS subdomain", 1),
			selecting("credits AS name, name", 1), selecting("accounts.*", 1),
			selecting("id", "id = 1 AND name = ?", "top secret"))
		if d.Kind == testenv.Postgres {
			distinct := func(list string) read {
				return apptest.Into(func(db *gorm.DB, accounts *[]m.Account) *gorm.DB {
					return db.Select("DISTINCT ON (id) "+list).Find(accounts, 1)
				})
			}
			a.Bypass("outside Columns", distinct("*"), distinct("name"))
		}
		a.Bypass("outside Columns", selecting("name subdomain", 1), selecting("DISTINCT id, name", 1))
		close(entries)
		require.NotEmpty(t, entries)
		for entry := range entries {
			require.NotContains(t, strings.ToLower(entry.Key+entry.Value), "secret")
			require.NotContains(t, entry.Key, "acme")
		}
	})
}

func TestTTLIsGlobalOrForAModelOrForAQuery(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		s, entries := storedEntries(t)
		a := apptest.Open(t, d, nil).Migrate(&m.Post{}, &m.Tag{}).
			Use(kasket.Config{Store: s, TTL: 2 * time.Hour}, kasket.Model(&m.Tag{}).ExpiresIn(time.Minute))
		ids := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
		for ttl, query := range map[time.Duration]*gorm.DB{
			2 * time.Hour: a.DB.Model(&m.Post{}), time.Minute: a.DB.Model(&m.Tag{}),
			time.Second: a.DB.Model(&m.Post{}).Clauses(kasket.ExpiresIn(time.Second)),
		} {
			a.Must(query.Find(&[]map[string]any{}, ids))
			distinct := map[time.Duration]bool{}
			for range ids {
				got := (<-entries).TTL
				distinct[got] = true
				require.True(t, ttl*9/10 <= got && got <= ttl, "%v for %v", got, ttl)
			}
			require.Greater(t, len(distinct), 1)
		}
	})
}

func TestAnEntryExpires(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{TTL: 2 * time.Second}))
		a.Miss(post(1))
		a.Must(retitle(a.Plain, 1, "unseen"))
		require.Eventually(t, func() bool {
			return titleOf(t, a.DB, 1) == "unseen"
		}, 10*time.Second, 20*time.Millisecond)
	})
}

func TestSingleProcessMakesNoControlTable(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{SingleProcess: true}))
		exercise(a, a.DB)
		require.NoError(t, a.Cache.Flush(t.Context()))
		a.Miss(post(5))
		require.False(t, a.Plain.Migrator().HasTable("kasket_control"))
	})
}

func TestTheInProcessStoreIsBounded(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		const limit = 64 << 10
		s := memstore.New(memstore.Options{MaxBytes: limit})
		defer s.Close()
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{Store: s}))
		for id := range 2000 {
			a.Same(post(id))
		}
		status, err := a.Cache.Status(t.Context())
		require.NoError(t, err)
		require.LessOrEqual(t, status.Nodes[0].Bytes, int64(limit))
		require.Positive(t, a.Cache.Stats()["posts"].Evictions)
	}, testenv.SQLite)
}
