package api_test

import (
	"fmt"
	"reflect"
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

// looselyTagged is made by reflection, because go vet refuses such tags in source.
var looselyTagged = reflect.StructOf([]reflect.StructField{
	{Name: "ID", Type: reflect.TypeFor[int64]()},
	{Name: "Comma", Type: reflect.TypeFor[int64](), Tag: `json:"s",kasket:"index"`},
	{Name: "Capital", Type: reflect.TypeFor[int64](), Tag: `Kasket:"index"`},
	{Name: "Spaced", Type: reflect.TypeFor[int64](), Tag: `json: "t"  kasket : " index "`},
	{Name: "Plain", Type: reflect.TypeFor[int64](), Tag: `gorm:"comment:kasket:\"index\""`},
})

func findLoosely(column string) apptest.Read {
	return func(db *gorm.DB) apptest.Answer {
		rows := reflect.New(reflect.SliceOf(looselyTagged)).Interface()
		found := db.Table("loosely_taggeds").Find(rows, column+" = ?", 1)
		return apptest.Answer{Value: rows, RowsAffected: found.RowsAffected, Err: fmt.Sprint(found.Error)}
	}
}

type Place struct{ City, Street string }

type taggedEmbedding struct {
	ID    int64
	Place `kasket:"index"`
}

func TestLooselySpelledTagsWork(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil)
		a.Must(a.Plain.Exec("CREATE TABLE loosely_taggeds (id int PRIMARY KEY, " +
			"comma int, capital int, spaced int, plain int)"))
		a.Use(kasket.Config{})
		for _, column := range []string{"comma", "capital", "spaced"} {
			a.Miss(findLoosely(column))
		}
		a.Bypass("no index", findLoosely("plain"))
	}, testenv.SQLite)
}

func TestATagOnAnEmbeddedStructIsNamed(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&taggedEmbedding{})
		err := a.DB.Use(kasket.Plugin(kasket.Config{}, &taggedEmbedding{}))
		require.ErrorContains(t, err, "field Place embeds a struct")
		a.Use(kasket.Config{}).Same(apptest.First[taggedEmbedding](1))
		a.WarnedOnce("field Place embeds a struct")
	}, testenv.SQLite)
}

func TestADeclarationMayBePassedByValue(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Tag{})
		require.ErrorContains(t, a.DB.Use(kasket.Plugin(kasket.Config{}, kasket.Declaration{})), "kasket.Model")
		a.Use(kasket.Config{}, *kasket.Model(&m.Tag{}).HasKasketOn("name"))
		a.Miss(apptest.Find[m.Tag]("name = ?", "x"))
	}, testenv.SQLite)
}

func TestATableMayBeDeclaredBeforeItsColumnIsMigrated(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, unprepared(d), nil).Migrate(&m.Tag{})
		a.Use(kasket.Config{}, kasket.Table("tags").HasKasketOn("weight"))
		a.Miss(apptest.First[m.Tag](1))
		a.Must(a.DB.Exec("ALTER TABLE tags ADD COLUMN weight int"))
		heavy := apptest.Find[m.Tag]("weight = ?", 9)
		a.Miss(heavy)
		a.Must(a.DB.Exec("INSERT INTO tags (id, name, weight) VALUES (1, 'x', 9)"))
		a.Miss(heavy)
	})
}

func TestWhatStaysMissingIsNamedOnceWithoutAQuery(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Use(kasket.Config{},
			&m.Post{}, kasket.Table("Tags").HasKasketOn("nome"), kasket.Table("psots"))
		require.NoError(t, a.DB.AutoMigrate(&m.Post{}, &m.Tag{}))
		require.Eventually(t, func() bool { return len(a.Warnings()) >= 2 }, time.Minute, 20*time.Millisecond)
		a.Miss(post(1), apptest.First[m.Tag](1))
		logged := strings.Join(a.Warnings(), "\n")
		require.Len(t, a.Warnings(), 2, logged)
		require.Contains(t, logged, `Table("Tags"): there is no column "nome"`)
		require.Contains(t, logged, `there is still no table "psots"`)
	}, testenv.SQLite, testenv.Postgres)
}

func TestAnUnsuitableTableIsLoggedOnceWithItsCause(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Tag{})
		a.Must(a.Plain.Exec("CREATE VIEW some_tags AS SELECT * FROM tags"))
		a.Use(kasket.Config{}, kasket.Table("some_tags").HasKasketOn("id"))
		require.Eventually(t, func() bool { return len(a.Warnings()) > 0 }, time.Minute, 5*time.Millisecond)
		a.Bypass("unsuitable table", func(db *gorm.DB) apptest.Answer {
			return apptest.Find[m.Tag]("id = ?", 1)(db.Table("some_tags"))
		})
		a.WarnedOnce("some_tags is declared, but cannot be cached: .*view")
	})
}
