package faulttest

import (
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/testenv"
)

// advanceCounter lets the database raise the version. It names the shelf only if the item
// moves, so otherwise nothing but the item's key tells its shelf's readers of the write.
func (w *Worker) advanceCounter(id int64) (version int64, err error) {
	var old Item
	if err := w.db.Clauses(kasket.Bypass).Take(&old, id).Error; err != nil {
		return 0, err
	}
	version = old.Version + 1
	set, args := "version = version + 1", []any{id, old.Version}
	if next := shelfOf(id, version); next != old.Shelf {
		set += ", shelf = ?"
		args = append([]any{next}, args...)
	}
	raise(&w.ledger.items[id].tried, version)
	result := w.db.Exec("UPDATE items SET "+set+" WHERE id = ? AND version = ?", args...)
	if result.Error == nil && result.RowsAffected == 0 {
		return 0, errOvertaken
	}
	return version, result.Error
}

func TestHistoriesOfCountersAreFresh(t *testing.T) {
	each(t, []string{testenv.Postgres, testenv.MariaDB}, func(t *testing.T, kind string) {
		t.Parallel()
		f := newFleet(t, testenv.NewDatabase(t, kind), redisURL(testenv.StartRedis(t)))
		f.usual.Counts = true
		f.usual.Record = true
		f.usual.ReadPause = 10 * time.Millisecond
		f.usual.WritePause = 50 * time.Millisecond
		f.start()
		f.start()
		f.awaitHits()
		f.setWriting(true, f.members...)
		f.run(faultTime)
		f.setWriting(false, f.members...)
		f.awaitHits()
		f.finish()
		require.Equal(t, porcupine.Ok, checkHistory(f.history))
		t.Logf("%d reads, %d hits, %d writes", f.total.Reads, f.total.Hits, f.total.Writes)
	})
}
