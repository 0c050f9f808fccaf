package api_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

func TestAFetchedValueEndsWithTheOldestEntryThatItRead(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		const ttl = 10 * time.Second
		s, entries := storedEntries(t)
		a := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}).Use(kasket.Config{Store: s, TTL: ttl}))
		a.Miss(post(1))
		ends := time.Now().Add(ttl)
		time.Sleep(ttl / 8) // more than jitter takes off
		left := time.Until(ends)
		_, err := kasket.Fetch(a.DB, "outer", func(db *gorm.DB) (int, error) {
			return kasket.Fetch(db, "inner", func(db *gorm.DB) (int, error) {
				return 0, db.Find(&[]m.Post{}, []int{1, 2}).Error
			})
		})
		require.NoError(t, err)
		require.Len(t, entries, 4)
		<-entries
		require.Greater(t, (<-entries).TTL, left, "the second row")
		require.LessOrEqual(t, (<-entries).TTL, left, "the inner value")
		require.LessOrEqual(t, (<-entries).TTL, left, "the outer value")
	}, testenv.SQLite)
}
