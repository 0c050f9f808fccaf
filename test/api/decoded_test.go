package api_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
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

// heat checks each read so often that its rows are kept decoded.
func heat(a *app, reads ...read) {
	a.T.Helper()
	a.Warm(reads...)
	a.Hit(slices.Repeat(reads, 3)...)
}

// parcel has every kind of field that is copied rather than decoded.
type parcel struct {
	gorm.Model
	Shelf  int `kasket:"index"`
	Label  *string
	Weight *float64
	Sent   *time.Time
	Seal   []byte
	Note   *sql.NullString
	Count  sql.NullInt64
	Size   parcelSize `gorm:"embedded"`
	Memo   string     `gorm:"-"`
}

type parcelSize struct{ Width, Height *int32 }

func (p *parcel) spoil() {
	if p.Label != nil {
		*p.Label, *p.Weight, *p.Sent, *p.Note, *p.Size.Width = "spoiled", 0, time.Time{}, sql.NullString{}, 0
		clear(p.Seal)
	}
}

func TestCallersShareNoMemoryWithDecodedRows(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &parcel{})
		a.Must(a.Plain.Create([]parcel{{
			Shelf: 1, Label: new("a"), Weight: new(1.5), Sent: new(time.Now()), Seal: []byte("wax"),
			Note: &sql.NullString{String: "b", Valid: true}, Size: parcelSize{Width: new(int32(3))},
		}, {Shelf: 1}}))
		f := finderOf[parcel](a, a.DB)
		reads := []read{
			apptest.First[parcel](1), apptest.Find[parcel]("shelf = ?", 1), apptest.Find[*parcel]([]int{2, 1}),
			foundFirst(f, "id = ?", 1),
		}
		for range 5 {
			var rows []parcel
			a.Must(a.DB.Find(&rows, "shelf = ?", 1))
			rows[0].spoil()
			row, err := f.First(t.Context(), 1)
			require.NoError(t, err)
			row.spoil()
		}
		heat(a, reads...)

		// Other destinations of the same rows, and one that keeps what NULL does not overwrite.
		type shelved struct{ ID, Shelf int }
		heat(a,
			apptest.Into(func(db *gorm.DB, dest *parcel) *gorm.DB {
				*dest = parcel{Memo: "mine", Count: sql.NullInt64{Int64: 1, Valid: true}}
				return db.First(dest, 2)
			}),
			apptest.First[parcel](2),
			apptest.Into(func(db *gorm.DB, dest *parcel) *gorm.DB { return db.Select("id", "shelf").First(dest, 1) }),
			apptest.Into(func(db *gorm.DB, dest *shelved) *gorm.DB {
				return db.Table("parcels").Take(dest, "id = ?", 1)
			}),
		)
		a.Hit(reads...)
	})
}

// tally counts how often it is scanned.
type tally int64

var tallyScans atomic.Int64

func (n *tally) Scan(value any) error {
	tallyScans.Add(1)
	*n = tally(value.(int64))
	return nil
}

func (n tally) Value() (driver.Value, error) { return int64(n), nil }

func TestScannersAndHooksRunForHotRows(t *testing.T) {
	type counted struct {
		ID int64 `kasket:"index"`
		N  tally
	}
	a := apptest.New(t, testenv.NewDatabase(t, testenv.SQLite), &counted{}, &m.Document{}, &m.Specimen{})
	a.Must(a.Plain.Create(&counted{N: 1}))
	a.Must(a.Plain.Create(&m.Document{Title: "a"}))
	a.Must(a.Plain.Create(&m.Specimen{Words: m.Words{"a"}, Settings: map[string]string{"a": "b"}}))
	heat(a, apptest.First[counted](1), apptest.First[m.Document](1), apptest.First[m.Specimen](1))

	before := tallyScans.Load()
	a.Must(a.DB.First(&counted{}, 1))
	require.Equal(t, before+1, tallyScans.Load())
	var specimen m.Specimen
	a.Must(a.DB.First(&specimen, 1))
	clear(specimen.Words)
	clear(specimen.Settings)
	a.Hit(apptest.First[m.Specimen](1))
}

func TestHotRowsEndWithTheirEntries(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		reads := []read{post(1), post(7), slug("p1"), blog(1), blog(2), posts(3, 1, 7), posts(1, 1), feed(1, "live")}
		reads = append(reads, posts(2, 1, 2, 7, 7), apptest.Find[m.Post]("blog_id IN ?", []int{1, 2, 1}))
		for _, change := range []func(){
			func() { a.Must(retitle(a.DB, 1, "new")) },
			func() { a.Must(a.DB.Model(&m.Post{ID: 1}).Update("blog_id", 2)) },
			func() { a.Must(a.DB.Create(&m.Post{BlogID: 1, State: "live"})) },
			func() { a.Must(a.DB.Exec("UPDATE posts SET views = views + 1")) },
			func() { a.Must(a.DB.Delete(&m.Post{}, 3)) },
			func() {
				a.Must(retitle(a.Plain, 1, "unseen"))
				for _, read := range reads {
					read(a.DB.Clauses(kasket.Refresh))
				}
			},
		} {
			heat(a, reads...)
			change()
		}
		heat(a, reads...)
	})
}

func TestHotRowsAreNeverStale(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Post{})
		a.Must(a.DB.Create(&m.Post{Slug: "p"}))
		finders := map[any]*kasket.Finder[m.Post]{1: finderOf[m.Post](a, a.DB), "p": finderOf[m.Post](a, a.DB, "slug")}
		ctx, cancel := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		defer readers.Wait()
		defer cancel()
		var committed atomic.Int64
		heated := make(chan struct{})
		for value, f := range finders {
			readers.Go(func() {
				for reads := 1; ctx.Err() == nil; reads++ {
					least := committed.Load()
					if row, err := f.First(t.Context(), value); err != nil || row.Views < least {
						t.Errorf("read %d after %d: %v", row.Views, least, err)
					}
					if reads%20 == 0 {
						select {
						case heated <- struct{}{}:
						case <-ctx.Done():
						}
					}
				}
			})
		}
		for views := int64(1); views <= 100; views++ {
			<-heated
			a.Must(a.DB.Model(&m.Post{ID: 1}).Update("views", views))
			committed.Store(views)
		}
		require.NotZero(t, a.Cache.Stats()["posts"].Hits.Count)
	}, testenv.Postgres)
}

func TestDecodedRowsStayWithinTheStoresMemory(t *testing.T) {
	const limit, rows = 4 << 20, 4000
	s := memstore.New(memstore.Options{MaxBytes: limit})
	defer s.Close()
	fill := func() (bytes int64) {
		for i := range rows {
			set := store.Op{Kind: store.Set, Key: strconv.Itoa(i), Value: strings.Repeat("x", 1800), TTL: time.Hour}
			_, err := s.Do(t.Context(), []store.Op{set})
			require.NoError(t, err)
		}
		return s.Nodes(t.Context())[0].Bytes
	}
	a := apptest.Open(t, testenv.NewDatabase(t, testenv.SQLite), nil).Migrate(&m.Post{}).Use(kasket.Config{Store: s})
	const slack = limit / 32 // for the last writes, which the store has yet to make room for
	require.InDelta(t, limit*7/8, fill(), slack)
	require.NoError(t, a.Cache.Close())
	require.InDelta(t, limit, fill(), slack)
}
