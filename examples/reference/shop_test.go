// Package reference_test runs the examples of kasket's reference documentation.
// They cannot run in the library's own module, which requires no database driver.
package reference_test

import (
	"log"
	"os"
	"strings"
	"testing"

	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
)

type Product struct {
	ID       int64
	SKU      string `kasket:"index"`
	Category string
	Price    int64
}

// openShop returns a database with two products and the plugin.
func openShop(cache *kasket.Cache) *gorm.DB {
	db, err := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{Logger: logger.Discard})
	must(err)
	must(db.AutoMigrate(&Product{}))
	must(db.Create([]Product{
		{SKU: "tea", Category: "drinks", Price: 3},
		{SKU: "coffee", Category: "drinks", Price: 4},
	}).Error)
	must(db.Use(cache))
	return db
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func TestTheDocumentationShowsTheExamplesThatRun(t *testing.T) {
	run, err := os.ReadFile("example_test.go")
	require.NoError(t, err)
	shown, err := os.ReadFile("../../example_test.go")
	require.NoError(t, err)
	compileOnly := strings.NewReplacer("package reference_test", "package kasket_test", "// Output:", "// It prints:")
	require.Equal(t, compileOnly.Replace(string(run)), string(shown))
}
