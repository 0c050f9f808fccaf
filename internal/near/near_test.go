package near

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/store"
)

const delay = 2 * time.Millisecond

// world is a log that one process has a lease on, under a fake clock.
type world struct {
	Terms
	// records is the answer to the next read, which takes the time lag.
	records []record
	lag     time.Duration
	reads   int
}

func play(t *testing.T, script func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		group := tasks.New()
		defer group.Close()
		w := &world{records: []record{newRecord(nil)}}
		log := NewLog(Config{Do: w.do, Copies: NewCopies(1 << 20), Tasks: group})
		w.Terms = Terms{Log: log, Delay: delay, From: clock.Now()}
		w.Follow(t.Context(), clock.Now())
		script(t, w)
	})
}

func (w *world) do(_ context.Context, ops []store.Op) (string, error) {
	w.reads++
	for _, r := range w.records {
		ops[0].Value += r.String()
	}
	w.records = w.records[len(w.records)-1:]
	time.Sleep(w.lag)
	return "store", nil
}

func (w *world) copyWith(mark Mark) *Copy { return &Copy{Stamp: w.Log.Stamp(), Marks: []Mark{mark}} }

func (w *world) confirms(began clock.Instant, copies ...*Copy) bool {
	_, ok := w.Confirm(context.Background(), began, copies)
	return ok
}

func TestTheFormatOfRecordsAndMarksStays(t *testing.T) {
	r := record{random: 0x0102030405060708, marks: []Mark{0x0a0b0c0d}}
	require.Equal(t, "\x01\x02\x03\x04\x05\x06\x07\x08\x01\x0a\x0b\x0c\x0d", r.String())
	require.Equal(t, []record{r, r}, parseRecords(r.String()+r.String()))
	require.Nil(t, parseRecords(r.String()+r.String()[:10]))
	require.Equal(t, Mark(0x9e3779b9), Table(3).Mark(2))
	require.Equal(t, Table(0x2d06800538d394c2), TableOf(""))
}

func TestSeveralCopiesMustBeCurrentWhenAllHaveBeenFound(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		began, left := clock.Now(), w.copyWith(1<<16)
		w.records = append(w.records, newRecord(left.Marks))
		time.Sleep(delay) // the row moves
		entered := w.copyWith(2 << 16)
		require.True(t, w.confirms(began, left), "alone, it was current when the read began")
		require.False(t, w.confirms(began, left, entered))
	})
}

func TestALeaseCountsFromWhenItsReadWasSent(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		c := w.copyWith(1)
		time.Sleep(delay)
		w.lag = delay
		w.Follow(t.Context(), clock.Now())
		synctest.Wait()
		w.records = append(w.records, newRecord(c.Marks))
		time.Sleep(delay)
		synctest.Wait()
		require.False(t, w.confirms(clock.Now(), c))
	})
}

func TestABusyProcessNeverWaitsForALeaseAndAnIdleOneSendsNothing(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		c := w.copyWith(1)
		w.lag = delay / 5
		for range 100 {
			time.Sleep(delay / 10)
			synctest.Wait()
			began := clock.Now()
			require.True(t, w.confirms(began, c))
			require.Zero(t, clock.Since(began))
		}
		time.Sleep(delay)
		synctest.Wait()
		require.InDelta(t, 21, w.reads, 1)
		reads := w.reads
		time.Sleep(time.Hour)
		require.Equal(t, reads, w.reads)
	})
}

func TestCopiesStayWithinTheirMemoryAndTheirLife(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		w.Log.Keep(Key{}, Copy{Body: "row", Epoch: 2}, time.Hour)
		require.NotNil(t, w.Log.Find(Key{}, 2, clock.Now()))
		require.Nil(t, w.Log.Find(Key{}, 4, clock.Now()))
		require.Nil(t, w.Log.Find(Key{}, 2, clock.Now().Add(time.Minute)))

		kept := 0
		for i := range Table(1000) {
			w.Log.Keep(Key{Table: i}, Copy{Body: strings.Repeat("x", 10<<10)}, time.Hour)
		}
		for i := range Table(1000) {
			if w.Log.Find(Key{Table: i}, 0, clock.Now()) != nil {
				kept++
			}
		}
		require.InDelta(t, 100, kept, 20)
	})
}

func TestACopyThatEndsBeforeItIsWatchedNeverHolds(t *testing.T) {
	play(t, func(t *testing.T, w *world) {
		ended, spared := w.copyWith(1<<16), w.copyWith(2<<16+1)
		require.True(t, w.confirms(clock.Now(), ended, spared))
		w.Log.marks.note(ended.Marks)
		watch, _ := w.Log.Watch(ended, nil)
		require.False(t, watch.Holds())
		watch, _ = w.Log.Watch(spared, nil)
		require.True(t, watch.Holds())
	})
}
