package faulttest

import (
	"context"
	"database/sql"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
)

// A miss stops before each of its operations in turn, and a whole write passes.
// So the token must be taken before the query, and must seal the entry.
func TestAMissThatAWriteOvertakesLeavesNothingStale(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair()
		for id := int64(1); ; id++ {
			gate, stopped := reader.stopAtStep(int(id))
			wait := reader.startRead(item(id))
			if !stopped.Load() {
				require.Greater(s, id, int64(5))
				reader.store.Around(nil)
				return
			}
			writer.bump(id)
			writer.Same(shelf(0))
			gate.Open()
			require.Empty(s, wait().Err)
			reader.Warm(item(id))
		}
	})
}

// 1. A miss stops before each of its operations in turn.
// 2. A writer holds the fence and deletes the token.
// 3. The miss goes on, and reads the old row.
// 4. The writer commits and dies, so only the fence can have kept the old row out.
func TestAMissChecksTheFenceAfterTakingTheToken(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair()
		for id := int64(1); ; id++ {
			gate, stopped := reader.stopAtStep(int(id))
			wait := reader.startRead(item(id))
			if !stopped.Load() {
				require.Greater(s, id, int64(5))
				return
			}
			w := writer.startBump(id)
			gate.Open()
			require.Empty(s, wait().Err)
			w.commitAndHang()
			reader.Same(item(id))
			w.finish()
			reader.Warm(item(id))
		}
	})
}

func TestAMissChecksTheFenceEvenIfThereWasAToken(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		w := writer.startBump(1)
		reader.Same(item(1)) // leaves a token
		reader.Same(item(1))
		w.commitAndHang()
		reader.Same(item(1))
		w.finish()
		reader.Miss(item(1))
	})
}

// The first read has its old row and is about to fill when the write passes.
func TestAMissDoesNotShareAQueryFromBeforeAWrite(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair()
		gate := reader.stopBefore(store.Set)
		first := reader.startRead(item(1))
		writer.bump(1)
		second := reader.startRead(item(1))
		gate.Open()
		require.Empty(s, first().Err)
		require.Equal(s, item(1)(reader.Plain), second())
		reader.Warm(item(1))
	})
}

// onQuery has hook run before each query of the items.
func (p *process) onQuery(hook func(context.Context) error) {
	p.Wire.Before(func(ctx context.Context, sql string) error {
		if strings.HasPrefix(sql, `SELECT * FROM "items"`) {
			return hook(ctx)
		}
		return nil
	})
}

// The commit may come between two fenced reads, and no token tells them apart.
func TestFencedMissesShareNoQuery(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair()
		writer.startBump(1)
		gate := apptest.NewGate(s)
		reader.onQuery(func(context.Context) error {
			gate.Pass()
			return nil
		})
		reader.Wire.Queries()
		first, second := reader.startRead(item(1)), reader.startRead(item(1))
		gate.Open()
		require.Equal(s, first(), second())
		require.Len(s, reader.Wire.Queries(), 2)
	})
}

// The failed call may still arrive. A second copy of its token could then
// outlive a writer's deletion, and its fence check told the reader nothing.
func TestAfterAStoreErrorAMissNeitherResendsItsTokenNorFills(t *testing.T) {
	play(t, func(s *scene) {
		reader, _ := s.pair()
		var sent, fills int
		reader.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
			id, err := next(ctx, ops)
			if apptest.Has(ops, store.Set) {
				fills++
			}
			if apptest.Has(ops, store.GetOrSet) {
				sent, err = sent+1, errFault
			}
			return id, err
		})
		reader.Same(item(1))
		require.Equal(s, 1, sent)
		require.Zero(s, fills)
		reader.store.Around(nil)
		reader.Miss(item(1))
	})
}

func TestReadsInATransactionNeitherUseNorFillTheCache(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			reader, writer := s.pair(item(1))
			tx := reader.Must(reader.DB.Begin(&sql.TxOptions{Isolation: sql.LevelRepeatableRead}))
			defer tx.Rollback()
			require.NoError(s, bump(tx, 1))
			require.Equal(s, Item{ID: 1, Version: 1}, item(1)(tx).Value)
			writer.bump(2)
			require.Equal(s, Item{ID: 2}, item(2)(tx).Value, "the snapshot")
			reader.Must(tx.Rollback())
			reader.Hit(item(1))
			reader.Miss(item(2))
		})
	})
}

func TestAThousandConcurrentMissesMakeOneQuery(t *testing.T) {
	play(t, func(s *scene) {
		reader, _ := s.pair()
		gate := apptest.NewGate(s)
		reader.onQuery(func(context.Context) error {
			gate.Pass()
			return nil
		})
		reader.Wire.Queries()
		waits := make([]func() apptest.Answer, 1000)
		for i := range waits {
			if i == len(waits)/2 { // the others race with the end of the query
				synctest.Wait()
				gate.Open()
			}
			waits[i] = apptest.Go(func() apptest.Answer { return item(1)(reader.DB) })
		}
		want := item(1)(reader.Plain)
		for _, wait := range waits {
			require.Equal(s, want, wait())
		}
		require.Len(s, reader.Wire.Queries(), 1)
	})
}

func TestASharedMissSurvivesItsLeader(t *testing.T) {
	t.Parallel()
	for name, fate := range map[string]func(cancel func()) error{
		"fails":        func(func()) error { return errFault },
		"panics":       func(func()) error { panic(errFault) },
		"is cancelled": func(cancel func()) error { cancel(); return context.Canceled },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, _ := s.pair()
				ctx, cancel := context.WithCancel(s.Context())
				defer cancel()
				gate := apptest.NewGate(s)
				var doomed atomic.Bool
				doomed.Store(true)
				reader.onQuery(func(context.Context) error {
					if doomed.Load() && gate.Pass() {
						doomed.Store(false)
						return fate(cancel)
					}
					return nil
				})
				leader := reader.startRead(func(db *gorm.DB) (answer apptest.Answer) {
					defer func() {
						if recover() != nil {
							answer.Err = "panic"
						}
					}()
					return shelf(0)(db.WithContext(ctx))
				})
				followers := []func() apptest.Answer{reader.startRead(shelf(0)), reader.startRead(shelf(0))}
				gate.Open()
				want := shelf(0)(reader.Plain)
				if answer := leader(); answer.Err == "" { // it may have run the query again
					require.Equal(s, want, answer)
				}
				for _, follower := range followers {
					require.Equal(s, want, follower())
				}
				reader.Hit(shelf(0))
			})
		})
	}
}
