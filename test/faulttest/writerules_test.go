package faulttest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// 1. A writer stops before each of its operations in turn.
// 2. A reader caches the old rows if it can.
// 3. The writer commits and dies.
func TestAWriterHoldsTheFenceAndThenDeletesTheTokenBeforeCommit(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair()
		const steps = 5 // the hold, and four for write-through
		for step := 1; step <= steps+1; step++ {
			reader.Warm(item(1), shelf(0))
			gate, _ := writer.stopAtStep(step)
			w := writer.startBump(1)
			reader.Same(item(1))
			reader.Same(shelf(0))
			gate.Open()
			w.commitAndHang()
			reader.Same(item(1))
			reader.Same(shelf(0))
			w.finish()
			writer.Warm(item(2)) // from now on it writes through
		}
		reader.Warm(item(1), shelf(0))
	})
}

func TestAWriterDeletesTheTokenAgainInCaseItsFenceLapsed(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		w := writer.startBump(1)
		s.settle(item(1), reader)
		w.finish()
		reader.Miss(item(1))
	})
}

// Two writers change one shelf. The first finishes, a reader comes, and the second commits and dies.
func TestAWriterReleasesOnlyItsOwnHold(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(shelf(0))
		first, second := writer.startBump(1), s.join().startBump(2)
		first.finish()
		reader.Same(shelf(0))
		second.commitAndHang()
		reader.Same(shelf(0))
		second.finish()
		reader.Miss(shelf(0))
	})
}

func TestAWriterReleasesAlthoughItsCallerCancelsAfterCommit(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		writer.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
			if err := ctx.Err(); err != nil {
				return "", err
			}
			return next(ctx, ops)
		})
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		w := writer.start(func() error { return bump(writer.DB.WithContext(ctx), 1) })
		w.commitAndHang()
		cancel()
		w.finish()
		reader.Miss(item(1))
	})
}

func TestAWriterReleasesWhenItsCommitIsRefused(t *testing.T) {
	play(t, func(s *scene) {
		s.migrate("ALTER TABLE items ADD rank int UNIQUE DEFERRABLE INITIALLY DEFERRED")
		reader, writer := s.pair(item(1))
		require.ErrorContains(s, writer.DB.Table("items").Where("id IN (1, 2)").Update("rank", 1).Error, "23505")
		reader.Warm(item(1))
		writer.bump(1)
		reader.Miss(item(1))
	})
}

// The network holds a COMMIT back until its sender has given up.
func TestAWriterLeavesTheFenceAfterAnAmbiguousCommit(t *testing.T) {
	t.Parallel()
	database, shared := testenv.NewDatabase(t, testenv.MariaDB), apptest.NewStore(t)
	seed(t, database)
	reader := &process{App: apptest.Open(t, database, nil).Use(kasket.Config{Store: shared}, byShelf())}
	await(t, "the item hits", func() bool { return reader.hits(item(1)) })

	network := testenv.NewProxy(t, database.Addr())
	impatient := database.Via(network.Addr)
	impatient.DSN += "&readTimeout=3s"
	writer := apptest.Open(t, impatient, nil).Use(kasket.Config{Store: shared.Another()}, byShelf())
	var fenced time.Time
	writer.Wire.Before(func(_ context.Context, sql string) error {
		if sql == apptest.Commit {
			fenced = time.Now()
			network.Stall()
		}
		return nil
	})
	require.Error(t, bump(writer.DB, 1))
	reader.Same(item(1))
	if time.Since(fenced) > fenceTime-viewTTL {
		t.Skip("the machine was too slow to read before the fence lapsed")
	}
	network.Restore()
	await(t, "the late commit lands", func() bool { return item(1)(reader.Plain).Value.(Item).Version == 1 })
	await(t, "hits resume", func() bool { return reader.hits(item(1)) })
}

// The first of two write-throughs is delayed, before it takes its token or before it fills.
func TestWriteThroughNeverStoresAnOlderRow(t *testing.T) {
	play(t, func(s *scene) {
		reader, _ := s.pair()
		cfg := kasket.Config{WriteThrough: true}
		first, second := s.joinWith(cfg, byShelf()), s.joinWith(cfg, byShelf())
		for _, kind := range []store.Kind{store.GetOrSet, store.Set} {
			gate := first.stopBefore(kind)
			wait := apptest.Go(func() error { return bump(first.DB, 1) })
			gate.Await()
			second.bump(1)
			reader.Hit(item(1), shelf(0))
			gate.Open()
			require.NoError(s, wait())
			reader.Warm(item(1), shelf(0))
		}
	})
}

func TestACommittedWriteNeverReportsAStoreError(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]store.Kind{"release": store.Release, "write-through": store.GetOrSet} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, _ := s.pair(item(1))
				writer := s.joinWith(kasket.Config{Strict: true, WriteThrough: true}, byShelf())
				writer.cutOff(kind)
				writer.bump(1)
				require.NotEmpty(s, writer.Events(kasket.EventError))
				require.Equal(s, Item{ID: 1, Version: 1}, item(1)(reader.DB).Value)
				s.settle(item(1), reader)
			})
		})
	}
}

func TestStrictReturnsStoreErrorsBeforeAnythingIsCommitted(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			p := s.joinWith(kasket.Config{Strict: true}, byShelf())
			p.Warm(item(1))
			p.cutOff()
			require.ErrorIs(s, p.DB.First(&Item{}, 1).Error, errFault)
			require.ErrorIs(s, bump(p.DB, 1), errFault)
			require.Error(s, p.DB.Exec("UPDATE items SET version = 9").Error)
			require.Error(s, p.DB.Create(&Item{ID: 99}).Error)
			require.Error(s, p.DB.Exec("TRUNCATE TABLE items").Error)
			var changed, all int64
			p.Must(p.Plain.Model(&Item{}).Count(&all).Where("version > 0").Count(&changed))
			require.Equal(s, []int64{itemCount, 0}, []int64{all, changed})

			p.store.Around(nil)
			time.Sleep(2 * time.Second) // until the store is probed
			synctest.Wait()
			p.bump(1)
			p.Warm(item(1))
		})
	})
}
