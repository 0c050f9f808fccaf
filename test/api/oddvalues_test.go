package api_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestAFinderTakesOddValuesAsGORMDoes(t *testing.T) {
	type named string
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for _, name := range []string{"id", "slug"} {
			f, column := finderOf[m.Post](a, a.DB, name), clause.Column{Table: clause.CurrentTable, Name: name}
			for _, value := range []any{
				1, int8(1), uint64(math.MaxUint64), 1.0, 1.5, math.NaN(), true,
				"", "1", "01", " 1", "p1", "P1", "p1 ", "a\x00",
				named("p1"), []byte("p1"), []byte{}, []byte(nil), json.RawMessage("1"), time.Unix(1, 0), time.Second,
				(*uuid.UUID)(nil), (*sql.NullInt64)(nil), &sql.NullInt64{Int64: 1, Valid: true}, sql.NullInt64{},
				sql.NullString{String: "p1", Valid: true}, struct{}{}, map[string]int{}, new(new(1)), uintptr(1),
				gorm.Expr("1"), sql.Named("x", 1), nil,
			} {
				var want m.Post
				wantErr := a.Plain.Where(clause.Eq{Column: column, Value: value}).First(&want).Error
				wantAll := []m.Post{}
				in := clause.IN{Column: column, Values: []any{value, value}}
				wantAllErr := a.Plain.Where(in).Find(&wantAll).Error
				for range 4 {
					got, err := f.First(t.Context(), value)
					assert.Equal(t, fmt.Sprint(want.ID, wantErr), fmt.Sprint(got.ID, err), "First %s %#v", name, value)
					all, err := f.Find(t.Context(), []any{value, value})
					assert.Equal(t, fmt.Sprint(len(wantAll), wantAllErr), fmt.Sprint(len(all), err),
						"Find %s %#v", name, value)
				}
			}
		}
	}, testenv.SQLite, testenv.Postgres, testenv.MariaDB)
}

func TestFindOfNothingIsLikeGORMs(t *testing.T) {
	a := newBlog(t, testenv.NewDatabase(t, testenv.SQLite))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := finderOf[m.Post](a, a.DB).Find(cancelled, []int{})
	assert.Equal(t, a.Plain.WithContext(cancelled).Find(&[]m.Post{}, "id IN ?", []int{}).Error, err)
}

func TestAFinderThatWasNeverMadeGivesAnError(t *testing.T) {
	var f kasket.Finder[m.Post]
	_, err := f.First(t.Context(), 1)
	assert.ErrorContains(t, err, "NewFinder")
	_, err = f.Find(t.Context(), []int{1})
	assert.ErrorContains(t, err, "NewFinder")
}

func TestListsInExpressionsBuildAsGORMDoes(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		for range 2 {
			for _, c := range [][]any{
				{"id IN ?", []int{1, 2}}, {"id IN ?", []int{3}}, {"id IN ?", 3}, {"id IN (?)", 3},
				{"id IN (?)", []int{3}}, {"id IN ?", []int{}},
				{"id IN ?", []string{"1", "4"}}, {"id IN ?", []uint64{2, 2}}, {"id = ?", []int{1}},
				{"id IN ? AND blog_id IN ?", []int{1, 2}, []int{1}},
				{"id IN ? AND blog_id IN ?", []int{1}, []int{2, 1}}, {"id IN ? AND blog_id IN ?", []int{1, 1}},
				{"(id, blog_id) = ?", []int{1, 1}}, {"(id, blog_id) = ?", []int{4, 2}},
				{"slug = '?' OR id IN ?", []int{1}},
			} {
				a.Same(somePosts(func(db *gorm.DB, dest *[]m.Post) *gorm.DB {
					return db.Order("id").Limit(3).Offset(0).Find(dest, c...)
				}))
			}
		}
	}, testenv.SQLite, testenv.Postgres)
}

func TestASurplusArgumentFailsAsInGORM(t *testing.T) {
	a := newBlog(t, testenv.NewDatabase(t, testenv.Postgres))
	a.Warm(post(1))
	a.Same(apptest.First[m.Post]("id = ?", 1, 2))
}

type crateInner struct {
	Blob  *[]byte
	Empty []byte
	When  *sql.NullTime
}

type crate struct {
	ID int64 `kasket:"index"`
	crateInner
	Outer   crateInner `gorm:"embedded;embeddedPrefix:o_"`
	Gone    *gorm.DeletedAt
	Written string `gorm:"->:false;<-:create"`
}

func TestDecodedRowsOfOddFields(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &crate{})
		when := &sql.NullTime{Time: time.Now(), Valid: true}
		inner := crateInner{Blob: new([]byte("abc")), Empty: []byte{}, When: when}
		a.Must(a.Plain.Create([]crate{{Outer: inner, Written: "w"}, {}}))
		f := finderOf[crate](a, a.DB)
		for range 6 {
			row, err := f.First(t.Context(), 1)
			require.NoError(t, err)
			clear(*row.Outer.Blob)
			row.Outer.When.Valid = false
		}
		heat(a, foundFirst(f, "id = ?", 1), foundFirst(f, "id = ?", 2), foundAll(f, "id IN ?", []int{2, 1}))
	}, testenv.SQLite, testenv.Postgres, testenv.MariaDB)
}
