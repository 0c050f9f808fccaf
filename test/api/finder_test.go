package api_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func finderOf[T any](a *app, db *gorm.DB, columns ...string) *kasket.Finder[T] {
	a.T.Helper()
	f, err := kasket.NewFinder[T](db, columns...)
	require.NoError(a.T, err)
	return f
}

// found is a read by a finder, for which the oracle runs a query of its own.
func found[T any](oracle read, find func(context.Context) (T, error)) read {
	return func(db *gorm.DB) apptest.Answer {
		if db.Plugins["kasket"] == nil {
			answer := oracle(db)
			answer.RowsAffected = 0
			return answer
		}
		value, err := find(db.Statement.Context)
		if err != nil {
			return apptest.Answer{Value: value, Err: err.Error()}
		}
		return apptest.Answer{Value: value}
	}
}

func foundFirst[T any](f *kasket.Finder[T], condition string, values ...any) read {
	return found(apptest.First[T](append([]any{condition}, values...)...), func(ctx context.Context) (T, error) {
		return f.First(ctx, values...)
	})
}

func foundAll[T any](f *kasket.Finder[T], condition string, values any) read {
	return found(apptest.Find[T](condition, values), func(ctx context.Context) ([]T, error) {
		return f.Find(ctx, values)
	})
}

func TestFinderGivesWhatFirstGives(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		byKey, bySlug := finderOf[m.Post](a, a.DB), finderOf[m.Post](a, a.DB, "Slug")
		byFeed := finderOf[m.Post](a, a.DB, "blog_id", "State")
		reads := []read{
			foundFirst(byKey, "id = ?", 1), foundFirst(byKey, "id = ?", 7), foundFirst(bySlug, "slug = ?", "p3"),
			foundFirst(byFeed, "blog_id = ? AND state = ?", 2, "draft"), foundFirst(bySlug, "slug = ?", "1 OR 1 = 1"),
		}
		a.Miss(reads...)
		a.Hit(post(1), slug("p3"))
		a.Warm(foundFirst(byKey, "id = ?", m.Level(1)), foundFirst(byKey, "id = ?", new(1)))
		a.Warm(foundFirst(byKey, "id = ?", "1"))

		a.Must(retitle(a.DB, 1, "new"))
		a.Must(a.DB.Create(&m.Post{ID: 7}))
		a.Must(a.DB.Delete(&m.Post{}, []int{3, 4}))
		a.Warm(reads...)

		before := a.Cache.Stats()["posts"].Hits.Count
		_, err := byKey.First(t.Context(), 3)
		require.ErrorIs(t, err, gorm.ErrRecordNotFound)
		_, err = byKey.First(t.Context(), 3)
		require.Equal(t, gorm.ErrRecordNotFound, err)
		require.Equal(t, before+1, a.Cache.Stats()["posts"].Hits.Count)

		a.Warm(
			foundAll(byKey, "id IN ?", []int{5, 1, 99, 1}), foundAll(byKey, "id IN ?", []uint{2}),
			foundAll(bySlug, "slug IN ?", []string{"p2", "p1"}),
			foundAll(byFeed, "(blog_id, state) IN ?", [][]any{{1, "live"}, {2, "draft"}}),
			foundAll(byFeed, "(blog_id, state) IN ?", [][]any{{1, "live"}}),
		)
		a.Same(foundAll(byKey, "id IN ?", []int{}))

		// Without an index the read counts once, as a bypass.
		require.Len(t, a.Same(foundFirst(finderOf[m.Post](a, a.DB, "views"), "views = ?", 50)), 1)
		require.NoError(t, a.Cache.Close())
		a.Same(reads[0])
	})
}

func TestFinderTakesEveryKindOfModel(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Account{}, &m.Document{}, &m.Device{}, &m.Membership{}, &m.Shipment{}, &m.Specimen{})
		id := m.UUID{UUID: uuid.New()}
		for _, row := range []any{
			&[]m.Account{{Subdomain: "a"}, {Subdomain: "b"}}, &[]m.Document{{Title: "a"}, {Draft: true}},
			&m.Device{ID: id}, &m.Membership{AccountID: 1, UserID: 2}, &m.Shipment{Address: &m.Address{City: "Oslo"}},
			&m.Specimen{At: time.Now(), Digest: []byte("a")},
		} {
			a.Must(a.Plain.Create(row))
		}
		a.Must(a.Plain.Delete(&m.Account{}, 2))
		accounts, documents := finderOf[m.Account](a, a.DB), finderOf[m.Document](a, a.DB)
		unscoped, labels := finderOf[m.Account](a, a.DB.Unscoped()), finderOf[m.Specimen](a, a.DB, "label")
		isNull := apptest.First[m.Specimen]("label IS NULL")
		a.Warm(
			foundFirst(accounts, "id = ?", 1), foundFirst(accounts, "id = ?", 2),
			foundAll(accounts, "id IN ?", []int{1, 2}),
			func(db *gorm.DB) apptest.Answer { return foundFirst(unscoped, "id = ?", 2)(db.Unscoped()) },
			foundFirst(documents, "id = ?", 1),
			foundFirst(finderOf[m.Device](a, a.DB), "id = ?", id),
			foundFirst(finderOf[m.Membership](a, a.DB), "account_id = ? AND user_id = ?", 1, 2),
			foundFirst(finderOf[m.Shipment](a, a.DB), "id = ?", 1),
			foundFirst(finderOf[m.Specimen](a, a.DB, "digest"), "digest = ?", []byte("a")),
		)
		for _, null := range []any{nil, (*string)(nil), sql.NullString{}} {
			a.Warm(found(isNull, func(ctx context.Context) (m.Specimen, error) { return labels.First(ctx, null) }))
		}
		a.Same(foundFirst(documents, "id = ?", 2))
		a.Same(foundFirst(documents, "id = ?", 2))
	})
}

func TestFinderKeepsItsHandle(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Warm(post(1), post(2))
		first := func(db *gorm.DB, id int) (m.Post, error) { return finderOf[m.Post](a, db).First(t.Context(), id) }
		through := func(db *gorm.DB) read { return foundFirst(finderOf[m.Post](a, db), "id = ?", 1) }
		a.Bypass("requested", through(a.DB.Clauses(kasket.Bypass)))
		require.Equal(t, kasket.EventMiss, a.Same(through(a.DB.Clauses(kasket.Refresh)))[0].Kind)
		a.Hit(through(a.DB.Session(&gorm.Session{PrepareStmt: true})))

		_, err := first(a.DB.Where("state = ?", "live"), 2)
		require.ErrorIs(t, err, gorm.ErrRecordNotFound)
		row, err := first(a.DB.Session(&gorm.Session{DryRun: true}), 1)
		require.NoError(t, err)
		require.Zero(t, row)

		state := "live"
		scoped := finderOf[m.Post](a, a.DB.Scopes(func(db *gorm.DB) *gorm.DB { return db.Where("state = ?", state) }))
		a.Warm(foundFirst(scoped, "id = ?", 1))
		state = "draft"
		_, err = scoped.First(t.Context(), 1)
		require.ErrorIs(t, err, gorm.ErrRecordNotFound)

		require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
			a.Must(retitle(tx, 1, "inside"))
			row, err := first(tx, 1)
			require.Equal(t, "inside", row.Title)
			return err
		}))

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = finderOf[m.Post](a, a.DB).First(cancelled, 2)
		require.ErrorIs(t, err, context.Canceled)

		title := func() string {
			title, err := kasket.Fetch(a.DB, "title", func(db *gorm.DB) (string, error) {
				row, err := first(db, 2)
				return row.Title, err
			})
			require.NoError(t, err)
			return title
		}
		require.Equal(t, "Post 2", title())
		a.Must(retitle(a.DB, 2, "new"))
		require.Equal(t, "new", title())
	}, testenv.SQLite, testenv.Postgres)
}

func TestFinderRunsOtherPluginsCallbacks(t *testing.T) {
	hide := func(db *gorm.DB) { db.Where("state = ?", "draft") }
	for name, install := range map[string]func(*gorm.DB) error{
		"added": func(db *gorm.DB) error { return db.Callback().Query().Before("gorm:query").Register("hide", hide) },
		"wrapped": func(db *gorm.DB) error {
			inner := db.Callback().Query().Get("gorm:query")
			return db.Callback().Query().Replace("gorm:query", func(db *gorm.DB) { hide(db); inner(db) })
		},
		"dbresolver": func(db *gorm.DB) error {
			other := testenv.NewDatabase(t, testenv.SQLite)
			apptest.Open(t, other, nil).Migrate(&m.Post{})
			return db.Use(dbresolver.Register(dbresolver.Config{Sources: []gorm.Dialector{other.Dialector()}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newBlog(t, testenv.NewDatabase(t, testenv.SQLite))
			early := finderOf[m.Post](a, a.DB)
			a.Warm(foundFirst(early, "id = ?", 1))
			require.NoError(t, install(a.DB))
			for _, f := range []*kasket.Finder[m.Post]{early, finderOf[m.Post](a, a.DB)} {
				_, err := f.First(t.Context(), 1)
				require.ErrorIs(t, err, gorm.ErrRecordNotFound)
			}
		})
	}
}

// loggedReads keeps what GORM's logger prints, without the file and the time.
type loggedReads []string

func (l *loggedReads) Printf(_ string, args ...any) {
	*l = append(*l, fmt.Sprint(args[len(args)-2:]...))
}

func TestFinderLogsAsFirstDoes(t *testing.T) {
	a := newBlog(t, testenv.NewDatabase(t, testenv.SQLite))
	a.Warm(post(1), post(7))
	for cfg, lines := range map[logger.Config]int{
		{LogLevel: logger.Info}:                             2,
		{LogLevel: logger.Info, ParameterizedQueries: true}: 2,
		{LogLevel: logger.Warn, SlowThreshold: 1}:           2,
		{LogLevel: logger.Warn}:                             1,
		{LogLevel: logger.Silent}:                           0,
	} {
		var want, got loggedReads
		f := finderOf[m.Post](a, a.DB.Session(&gorm.Session{Logger: logger.New(&got, cfg)}))
		for _, id := range []int{1, 7} {
			a.DB.Session(&gorm.Session{Logger: logger.New(&want, cfg)}).First(&m.Post{}, id)
			_, _ = f.First(t.Context(), id)
		}
		require.Equal(t, want, got)
		require.Equal(t, lines, strings.Count(fmt.Sprint(got), "kasket: hit"))
	}
}

func TestFinderSkipsTheChain(t *testing.T) {
	a := newBlog(t, testenv.NewDatabase(t, testenv.SQLite))
	f := finderOf[m.Post](a, a.DB)
	a.Warm(post(1))
	direct := testing.AllocsPerRun(100, func() { _, _ = f.First(t.Context(), 1) })
	require.Less(t, direct, testing.AllocsPerRun(100, func() { a.DB.First(&m.Post{}, 1) })/2)
}

func TestFinderRejectsMistakes(t *testing.T) {
	a := newBlog(t, testenv.NewDatabase(t, testenv.SQLite))
	type keyless struct{ Name string }
	second := func(_ any, err error) error { return err }
	ctx, byKey, byFeed := t.Context(), finderOf[m.Post](a, a.DB), finderOf[m.Post](a, a.DB, "blog_id", "state")
	for message, err := range map[string]error{
		"needs a handle from":     second(kasket.NewFinder[m.Post](nil)),
		"call db.Use first":       second(kasket.NewFinder[m.Post](a.Plain)),
		"must be a struct":        second(kasket.NewFinder[*m.Post](a.DB)),
		"has no primary key":      second(kasket.NewFinder[keyless](a.DB)),
		`no column "nope"`:        second(kasket.NewFinder[m.Post](a.DB, "nope")),
		`no column "Comments"`:    second(kasket.NewFinder[m.Post](a.DB, "Comments")),
		`"slug" is named twice`:   second(kasket.NewFinder[m.Post](a.DB, "slug", "Slug")),
		"1 columns, but got 0":    second(byKey.First(ctx)),
		"not a []int; Find takes": second(byKey.First(ctx, []int{1})),
		"slice of values, not a":  second(byKey.Find(ctx, 1)),
		"2 columns, but got 1":    second(byFeed.Find(ctx, []int{1, 2})),
	} {
		require.ErrorContains(t, err, message)
	}
}
