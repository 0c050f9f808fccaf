package api_test

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// counted is a computed value that counts its loads.
type counted[T any] struct {
	t     *testing.T
	key   string
	load  func(*gorm.DB) (T, error)
	loads atomic.Int64
}

func (c *counted[T]) fetch(db *gorm.DB) (T, error) {
	return kasket.Fetch(db, c.key, func(db *gorm.DB) (T, error) {
		c.loads.Add(1)
		return c.load(db)
	})
}

// expect fetches the value, and checks it and the number of loads so far.
func (c *counted[T]) expect(db *gorm.DB, want T, loads int) {
	c.t.Helper()
	got, err := c.fetch(db)
	require.NoError(c.t, err)
	require.Equal(c.t, want, got)
	require.EqualValues(c.t, loads, c.loads.Load(), "loads")
}

// menuOf lists the titles of a blog's posts.
func menuOf(t *testing.T, blog int) *counted[[]string] {
	return &counted[[]string]{t: t, key: fmt.Sprint("menu ", blog),
		load: func(db *gorm.DB) (titles []string, err error) {
			// gorm.G starts from a new statement and a new context.
			found, err := gorm.G[m.Post](db).Where("blog_id = ?", blog).Find(context.Background())
			for _, p := range found {
				titles = append(titles, p.Title)
			}
			return titles, err
		}}
}

func TestAComputedValueExpiresExactlyWhenItsRowsChange(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, menu := newBlog(t, d), menuOf(t, 1)
		menu.expect(a.DB, []string{"Post 1", "Post 2", "Post 3"}, 1)
		a.Must(retitle(a.DB, 4, "elsewhere"))
		menu.expect(a.DB, []string{"Post 1", "Post 2", "Post 3"}, 1)
		a.Must(retitle(a.DB, 2, "new"))
		menu.expect(a.DB, []string{"Post 1", "new", "Post 3"}, 2)
		a.Must(a.DB.Exec("UPDATE posts SET title = 'all'"))
		menu.expect(a.DB, []string{"all", "all", "all"}, 3)
		require.NoError(t, a.Cache.Flush(t.Context(), "posts"))
		menu.expect(a.DB, []string{"all", "all", "all"}, 4)
		menu.expect(a.DB, []string{"all", "all", "all"}, 4)
		stats := a.Cache.Stats()[kasket.Computed]
		require.EqualValues(t, []int64{2, 4, 4}, []int64{stats.Hits.Count, stats.Misses.Count, stats.Fills.Count})

		menu.expect(a.Plain, []string{"all", "all", "all"}, 5)
		tx := a.DB.Begin()
		defer tx.Rollback()
		a.Must(tx.Delete(&m.Post{}, 1))
		menu.expect(tx, []string{"all", "all"}, 6)
	})
}

func TestFetchNests(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, one, two := newBlog(t, d), menuOf(t, 1), menuOf(t, 2)
		page := &counted[string]{t: t, key: "page", load: func(db *gorm.DB) (string, error) {
			first, _ := one.fetch(db)
			second, err := two.fetch(db)
			return first[0] + "/" + second[0], err
		}}
		one.expect(a.DB, []string{"Post 1", "Post 2", "Post 3"}, 1)
		page.expect(a.DB, "Post 1/Post 4", 1)
		page.expect(a.DB, "Post 1/Post 4", 1)
		a.Must(retitle(a.DB, 1, "x"))
		page.expect(a.DB, "x/Post 4", 2)
		a.Must(retitle(a.DB, 4, "y"))
		page.expect(a.DB, "x/y", 3)
		require.EqualValues(t, 4, one.loads.Load()+two.loads.Load())

		var itself *counted[int]
		itself = &counted[int]{t: t, key: "itself", load: func(db *gorm.DB) (int, error) {
			if itself.loads.Load() > 1 {
				return 1, nil
			}
			return itself.fetch(db)
		}}
		itself.expect(a.DB, 1, 2)
	})
}

func TestFetchHonoursClausesAndOperators(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, menu := newBlog(t, d), menuOf(t, 1)
		menuOf(t, 1).expect(a.DB.Session(&gorm.Session{DryRun: true}), nil, 1)
		menu.expect(a.DB, []string{"Post 1", "Post 2", "Post 3"}, 1)
		a.Must(retitle(a.Plain, 1, "unseen"))
		menu.expect(a.DB.Clauses(kasket.Bypass), []string{"unseen", "Post 2", "Post 3"}, 2)
		menu.expect(a.DB, []string{"Post 1", "Post 2", "Post 3"}, 2)
		menu.expect(a.DB.Clauses(kasket.Refresh), []string{"unseen", "Post 2", "Post 3"}, 3)
		menu.expect(a.DB, []string{"unseen", "Post 2", "Post 3"}, 3)

		answer := &counted[int]{t: t, key: "no queries \x00 {at all}", load: func(*gorm.DB) (int, error) {
			return 42, nil
		}}
		answer.expect(a.DB, 42, 1)
		a.Must(a.DB.Exec("DELETE FROM posts"))
		answer.expect(a.DB, 42, 1)
		require.NoError(t, a.Cache.Flush(t.Context(), kasket.Computed))
		answer.expect(a.DB, 42, 2)
		require.NoError(t, a.Cache.Pause(t.Context()))
		answer.expect(a.DB, 42, 3)
		require.NoError(t, a.Cache.Resume(t.Context()))

		brief := a.DB.Clauses(kasket.ExpiresIn(time.Second))
		answer.expect(brief, 42, 4)
		answer.expect(brief, 42, 4)
		require.Eventually(t, func() bool {
			_, _ = answer.fetch(brief)
			return answer.loads.Load() == 5
		}, 10*time.Second, 20*time.Millisecond)
	})
}

func TestFetchSaysWhyItStoredNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for label, load := range map[string]func(*gorm.DB) (any, error){
			"failed":   func(*gorm.DB) (any, error) { return 1, errUndo },
			"no index": func(db *gorm.DB) (any, error) { return 1, db.Find(&[]m.Post{}).Error },
			"wrote":    func(db *gorm.DB) (any, error) { return 1, retitle(db, 1, "x").Error },
			"transaction": func(db *gorm.DB) (any, error) {
				return 1, db.Transaction(func(tx *gorm.DB) error { return tx.First(&m.Post{}, 1).Error })
			},
			"unstorable value": func(*gorm.DB) (any, error) { return m.Tag{}, nil },
		} {
			value := &counted[any]{t: t, key: label, load: load}
			for range 2 {
				got, err := value.fetch(a.DB)
				require.NotNil(t, got)
				require.Equal(t, label == "failed", err != nil)
				events := a.Events(kasket.EventBypass)
				require.Regexp(t, "^"+label+": ", events[len(events)-1].Reason)
				require.Equal(t, kasket.Computed, events[len(events)-1].Table)
			}
			require.EqualValues(t, 2, value.loads.Load())
		}
	})
}

func TestConcurrentFetchesShareALoadButNotAcrossAWrite(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for _, want := range []string{"Post 1", "new"} {
			gate := apptest.NewGate(t)
			title := &counted[string]{t: t, key: want, load: func(db *gorm.DB) (string, error) {
				defer gate.Pass()
				return titleOf(t, db, 1), nil
			}}
			leader := apptest.Go(func() error { _, err := title.fetch(a.DB); return err })
			gate.Await()
			if want == "new" {
				a.Must(retitle(a.DB, 1, want))
			}
			var followers sync.WaitGroup
			for range 50 {
				followers.Go(func() {
					got, err := title.fetch(a.DB)
					assert.NoError(t, err)
					assert.Equal(t, want, got)
				})
			}
			gate.Open()
			followers.Wait()
			require.NoError(t, leader())
			require.EqualValues(t, map[string]int{"Post 1": 1, "new": 2}[want], title.loads.Load())
		}
	})
}

type tree struct {
	Name     string
	Children []*tree
}

func roundTrip[T any](a *app, value T) {
	a.T.Helper()
	c := &counted[T]{t: a.T.(*testing.T), key: "one key for every type", load: func(*gorm.DB) (T, error) {
		return value, nil
	}}
	c.expect(a.DB, value, 1)
	c.expect(a.DB, value, 1)
}

func refused[T any](a *app, why string) {
	a.T.Helper()
	_, err := kasket.Fetch(a.DB, "key", func(*gorm.DB) (zero T, _ error) { return zero, nil })
	require.ErrorContains(a.T, err, why)
}

func TestAHitEqualsTheComputedValueOrTheTypeIsRefused(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.New(t, d)
		kathmandu, err := time.LoadLocation("Asia/Kathmandu")
		require.NoError(t, err)
		roundTrip(a, fullSpecimen())
		roundTrip(a, &m.Account{Blogs: []m.Blog{{Posts: []m.Post{}}}})
		roundTrip(a, []time.Time{{}, awkwardTime, awkwardTime.UTC(), awkwardTime.Local(), awkwardTime.In(kathmandu)})
		roundTrip(a, map[string]any{
			"a": nil, "b": int8(1), "c": []any{1.5, "x", []byte(nil), []byte{}}, "d": map[string]any{},
			"e": uint64(math.MaxUint64),
		})
		roundTrip(a, map[[2]int]struct{}{{1, 2}: {}})
		roundTrip(a, tree{"root", []*tree{nil, {Name: "leaf"}}})
		roundTrip(a, []netip.Addr{{}, netip.MustParseAddr("::1")})
		roundTrip(a, (*int)(nil))
		roundTrip(a, "")
		refused[struct{ Visible, hidden int }](a, "hidden is unexported")
		refused[[]struct{ Done chan int }](a, "Done is a chan")
		refused[map[string]error](a, "is an interface")

		loop := &tree{}
		loop.Children = []*tree{loop}
		got, err := kasket.Fetch(a.DB, "loop", func(*gorm.DB) (*tree, error) { return loop, nil })
		require.NoError(t, err)
		require.Same(t, loop, got)
		require.Contains(t, a.Events(kasket.EventBypass)[0].Reason, "contains itself")
	}, testenv.SQLite)
}

func TestAFetchHitOnASharedStoreIsOneCall(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s, menu := apptest.NewStore(t), menuOf(t, 1)
		a := seedPosts(withPlans(t, d, 1).Migrate(&m.Post{}).
			Use(kasket.Config{Store: s}, kasket.Model(&m.Plan{}).Local()))
		page := &counted[string]{t: t, key: "page", load: func(db *gorm.DB) (string, error) {
			var p m.Plan
			titles, _ := menu.fetch(db)
			err := db.First(&p, 1).Error
			return p.Code + " " + titles[0], err
		}}
		page.expect(a.DB, "plan1 Post 1", 1)
		var calls atomic.Int64
		s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
			calls.Add(1)
			return next(ctx, ops)
		})
		menu.expect(a.DB, []string{"Post 1", "Post 2", "Post 3"}, 1)
		page.expect(a.DB, "plan1 Post 1", 1)
		require.EqualValues(t, 2, calls.Load())
		a.Must(retitle(a.DB, 1, "new"))
		page.expect(a.DB, "plan1 new", 2)
		a.Must(a.DB.Model(&m.Plan{ID: 1}).Update("code", "free"))
		page.expect(a.DB, "free new", 3)
		menu.expect(a.DB, []string{"new", "Post 2", "Post 3"}, 2)
	}, testenv.SQLite)
}

func TestAValueThatRecoveredFromANestedPanicIsNotStored(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		page := &counted[string]{t: t, key: "page", load: func(db *gorm.DB) (text string, _ error) {
			defer func() {
				if recover() != nil {
					text = "fallback"
				}
			}()
			return kasket.Fetch(db, "part", func(db *gorm.DB) (string, error) {
				if titleOf(t, db, 1) == "Post 1" {
					panic("unfit to print")
				}
				return "fit", nil
			})
		}}
		page.expect(a.DB, "fallback", 1)
		a.Must(retitle(a.DB, 1, "new"))
		page.expect(a.DB, "fit", 2)
		page.expect(a.DB, "fit", 2)
	}, testenv.SQLite)
}
