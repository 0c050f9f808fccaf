// Opentelemetry turns the cache's events into span events and a metric, and
// prints them. It runs on SQLite with no set-up. The part to copy is observe.go.
package main

import (
	"context"
	"errors"
	"log"

	"github.com/libtnb/sqlite"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
)

// Post is cached by its primary key and by its slug.
type Post struct {
	ID    int64
	Slug  string `kasket:"index"`
	Title string
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// A real service would export to its collector instead.
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSyncer(spanPrinter{})).Tracer("blog")
	metrics := sdkmetric.NewManualReader()
	onEvent, err := observe(sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)).Meter("blog"))
	if err != nil {
		return err
	}

	db, err := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return err
	}
	if err := db.AutoMigrate(&Post{}); err != nil {
		return err
	}
	cache := kasket.Plugin(kasket.Config{OnEvent: onEvent}, &Post{})
	if err := db.Use(cache); err != nil {
		return err
	}
	defer cache.Close()

	request := func(name string, query func(*gorm.DB) *gorm.DB) error {
		ctx, span := tracer.Start(ctx, name)
		defer span.End()
		return query(db.WithContext(ctx)).Error // the context leads the events to their span
	}
	show := func(db *gorm.DB) *gorm.DB { return db.First(&Post{}, "slug = ?", "hello") }
	return errors.Join(
		request("create", func(db *gorm.DB) *gorm.DB { return db.Create(&Post{Slug: "hello", Title: "Hello"}) }),
		request("show", show),
		request("show again", show),
		request("search", func(db *gorm.DB) *gorm.DB { return db.First(&Post{}, "title = ?", "Hello") }),
		printMetrics(ctx, metrics),
	)
}
