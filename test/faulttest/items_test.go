package faulttest

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Items come in groups, and each moves between the two shelves of its group.
const (
	groupSize = 4
	itemCount = 4 * groupSize
)

// Item has no tags, so that each build can declare it in its own way.
type Item struct {
	ID, Version, Shelf int64
}

// LabelledItem is Item in a newer build.
type LabelledItem struct {
	Item
	Label string `gorm:"size:20"`
}

func (LabelledItem) TableName() string { return "items" }

func groupOf(id int64) int64          { return (id - 1) / groupSize }
func shelfOf(id, version int64) int64 { return 2*groupOf(id) + version/2%2 }

// seed creates items 1 to itemCount, at version 0.
func seed(t *testing.T, database testenv.Database) *gorm.DB {
	t.Helper()
	db := database.Open(t, nil)
	require.NoError(t, db.Migrator().CreateTable(&LabelledItem{}))
	items := make([]LabelledItem, itemCount)
	for i := range items {
		id := int64(i + 1)
		items[i] = LabelledItem{Item{ID: id, Shelf: shelfOf(id, 0)}, "new"}
	}
	require.NoError(t, db.Create(&items).Error)
	return db
}

func byShelf() *kasket.Declaration { return kasket.Model(&Item{}).HasKasketOn("shelf") }

func item(id int64) apptest.Read { return apptest.First[Item](id) }

// shelf sorts what it finds, since a read that bypasses has the database's order.
func shelf(n int64) apptest.Read {
	return apptest.Into(func(db *gorm.DB, items *[]Item) *gorm.DB {
		db = db.Find(items, "shelf = ?", n)
		slices.SortFunc(*items, func(a, b Item) int { return cmp.Compare(a.ID, b.ID) })
		return db
	})
}

// bump raises an item's version, and leaves it on its shelf.
func bump(db *gorm.DB, id int64) error {
	return db.Model(&Item{ID: id}).Update("version", gorm.Expr("version + 1")).Error
}

var servers = []string{testenv.Postgres, testenv.MariaDB, testenv.MySQL}

// each runs a test on some kinds of database, beside the other tests.
func each(t *testing.T, kinds []string, test func(t *testing.T, kind string)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) { test(t, kind) })
	}
}
