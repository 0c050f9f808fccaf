package reference_test

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
)

func Example() {
	cache := kasket.Plugin(kasket.Config{OnEvent: func(_ context.Context, e kasket.Event) {
		fmt.Println(e.Kind, e.Table)
	}}, &Product{})
	db := openShop(cache)
	defer cache.Close()

	var tea Product
	db.First(&tea, "sku = ?", "tea")
	db.Where(Product{SKU: "tea"}).Take(&Product{})
	db.Model(&tea).Update("price", 5)
	// Output:
	// cache_miss products
	// cache_fill products
	// cache_hit products
	// cache_invalidate products
}

func ExampleFetch() {
	cache := kasket.Plugin(kasket.Config{}, kasket.Model(&Product{}).HasKasketOn("category"))
	db := openShop(cache)
	defer cache.Close()

	menu := func() (string, error) {
		return kasket.Fetch(db, "drinks menu", func(db *gorm.DB) (text string, err error) {
			fmt.Println("rendering")
			var drinks []Product
			err = db.Find(&drinks, "category = ?", "drinks").Error
			for _, drink := range drinks {
				text += fmt.Sprintf("[%s %d]", drink.SKU, drink.Price)
			}
			return text, err
		})
	}
	fmt.Println(menu())
	fmt.Println(menu())
	db.Model(&Product{ID: 1}).Update("price", 5)
	fmt.Println(menu())
	// Output:
	// rendering
	// [tea 3][coffee 4] <nil>
	// [tea 3][coffee 4] <nil>
	// rendering
	// [tea 5][coffee 4] <nil>
}

func ExampleDeclaration_WholeTable() {
	cache := kasket.Plugin(kasket.Config{}, kasket.Model(&Product{}).WholeTable())
	db := openShop(cache)
	defer cache.Close()

	db.First(&Product{}, "sku = ?", "coffee")
	fmt.Println("hits:", cache.Stats()["products"].Hits.Count)
	// Output: hits: 1
}

func ExampleCache_Dirty() {
	cache := kasket.Plugin(kasket.Config{}, &Product{})
	db := openShop(cache)
	defer cache.Close()
	pool, _ := db.DB()

	var tea Product
	db.First(&tea, 1)
	err := cache.Dirty(db.Model(&tea), func() error {
		_, err := pool.Exec("UPDATE products SET price = 9 WHERE id = 1")
		return err
	})
	db.First(&tea, 1)
	fmt.Println(tea.Price, err)
	// Output: 9 <nil>
}

func ExampleCache_Advice() {
	cache := kasket.Plugin(kasket.Config{}, &Product{})
	db := openShop(cache)
	defer cache.Close()

	db.Find(&[]Product{}, "category = ?", "drinks")
	db.Find(&[]Product{}, "category = ?", "cakes")
	fmt.Println(cache.Advice()[0])
	// Output:
	// 2× SELECT * FROM `products` WHERE category = ?
	// 	no index: fix every column of a declared index by = or IN, or declare one with HasKasketOn
	// 	kasket.Model(&Product{}).HasKasketOn("category")
}
