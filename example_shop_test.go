package kasket_test

import (
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
)

type Product struct {
	ID       int64
	SKU      string `kasket:"index"`
	Category string
	Price    int64
}

// openShop stands for a database with two products and the plugin. This module
// requires no driver, so the examples only compile here, and run in examples/reference.
var openShop func(*kasket.Cache) *gorm.DB
