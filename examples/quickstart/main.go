// Quickstart shows a miss, a hit, a save and the fresh read, on SQLite, with no server and no cgo.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/libtnb/sqlite"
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
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	db, err := gorm.Open(sqlite.Open(":memory:"), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return err
	}
	cache := kasket.Plugin(kasket.Config{}, &Post{})
	if err := db.Use(cache); err != nil {
		return err
	}
	defer cache.Close()

	if err := db.AutoMigrate(&Post{}); err != nil {
		return err
	}
	post := Post{Slug: "hello", Title: "Hello"}
	if err := db.Create(&post).Error; err != nil {
		return err
	}

	db = db.Session(&gorm.Session{Logger: narrator{}})
	read := func(step string) error {
		fmt.Println(step)
		var found Post
		err := db.First(&found, "slug = ?", "hello").Error
		fmt.Printf("   title:    %s\n", found.Title)
		return err
	}
	if err := read("1. The first read misses."); err != nil {
		return err
	}
	if err := read("2. The second is a hit."); err != nil {
		return err
	}
	fmt.Println("3. A save invalidates the row.")
	post.Title = "Hello again"
	if err := db.Save(&post).Error; err != nil {
		return err
	}
	if err := read("4. The next read is fresh."); err != nil {
		return err
	}
	stats := cache.Stats()["posts"]
	fmt.Printf("hits: %d, misses: %d\n", stats.Hits.Count, stats.Misses.Count)
	return nil
}

// narrator prints the queries that reach the database. In GORM's log kasket marks the others with a comment.
type narrator struct{}

func (n narrator) LogMode(logger.LogLevel) logger.Interface { return n }
func (narrator) Info(context.Context, string, ...any)       {}
func (narrator) Warn(context.Context, string, ...any)       {}
func (narrator) Error(context.Context, string, ...any)      {}

func (narrator) Trace(_ context.Context, _ time.Time, query func() (string, int64), _ error) {
	sql, _ := query()
	if strings.HasSuffix(sql, "/* kasket: hit */") {
		sql = "(no query)"
	}
	fmt.Println("   database:", sql)
}
