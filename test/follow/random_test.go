package follow_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

var (
	seed   = flag.Uint64("seed", 1, "fixes the operations of the random test")
	rounds = flag.Int("rounds", 24, "how long the random test runs")
)

const randomPosts, randomBlogs = 12, 4

// randomWrite returns a write with its values drawn.
func randomWrite(dice *rand.Rand) func(*gorm.DB) error {
	id, other := 1+dice.Int64N(randomPosts), 1+dice.Int64N(randomPosts)
	blog, slug := 1+dice.Int64N(randomBlogs), fmt.Sprint([]string{"p", "P"}[dice.IntN(2)], other)
	exec := func(sql string, args ...any) func(*gorm.DB) error {
		return func(db *gorm.DB) error { return db.Exec(sql, args...).Error }
	}
	switch dice.IntN(9) {
	case 0:
		return func(db *gorm.DB) error {
			return db.Save(&m.Post{ID: id, Slug: slug, BlogID: blog, State: "live"}).Error
		}
	case 1:
		return func(db *gorm.DB) error { return db.Model(&m.Post{ID: id}).Update("blog_id", blog).Error }
	case 2:
		return func(db *gorm.DB) error { return db.Delete(&m.Post{}, id).Error }
	case 3:
		return exec("UPDATE posts SET slug = ?, state = 'draft' WHERE id = ?", slug, id)
	case 4:
		return exec("UPDATE posts SET views = views + 1 WHERE blog_id = ?", blog)
	case 5:
		return exec("INSERT INTO comments (id, post_id) SELECT ?, id FROM posts WHERE id = ?", 100+dice.Int32(), id)
	case 6:
		return exec("UPDATE comments SET body = ? WHERE post_id = ?", slug, id)
	}
	first, second, commits := randomWrite(dice), randomWrite(dice), dice.IntN(4) > 0
	return func(db *gorm.DB) error {
		errUndone := errors.New("undone")
		err := db.Transaction(func(tx *gorm.DB) error {
			if err := errors.Join(first(tx), second(tx)); err != nil || commits {
				return err
			}
			return errUndone
		})
		if errors.Is(err, errUndone) {
			return nil
		}
		return err
	}
}

// TestRandomWritesOfWhichSomeAreOutside compares every read with plain GORM's after each round of writes.
func TestRandomWritesOfWhichSomeAreOutside(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		redis := openRedis(t, testenv.StartRedis(t).Addr)
		a := openBlog(t, d)
		a.Use(kasket.Config{Follow: sourceOf(d), Store: redis})
		var reads []read
		for id := 1; id <= randomPosts; id++ {
			reads = append(reads, post(id), slug(fmt.Sprint("p", id)), comments(id))
		}
		for id := 1; id <= randomBlogs; id++ {
			reads = append(reads, blog(id), apptest.Find[m.Post]("blog_id = ? AND state = ?", id, "live"))
		}
		a.cache(reads...)

		dice, hits := rand.New(rand.NewPCG(*seed, 0)), 0
		for range *rounds {
			outside := false
			for range 1 + dice.IntN(3) {
				db := a.DB
				if dice.IntN(2) == 0 {
					db = a.Plain
					outside = true
				}
				require.NoError(t, randomWrite(dice)(db))
				reads[dice.IntN(len(reads))](a.DB) // which may fill while the change is on its way
			}
			if outside {
				a.catchUp()
			}
			for _, r := range reads {
				if a.consult(r).Kind == kasket.EventHit {
					hits++
				}
			}
		}
		require.Greater(t, hits, *rounds*len(reads)/3)
		require.Empty(t, a.Warnings())
	}, servers...)
}
