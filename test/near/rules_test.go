package near

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
)

const update = `UPDATE "items"`

func TestEveryWriteEndsTheCopiesOfEveryReadForOneDelay(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(everyRead...)
		require.Regexp(s, `^near 2 \S+ \S+$`, reader.owner())
		many := make([]Item, 70)
		for i := range many {
			many[i] = Item{Code: fmt.Sprint(i), Shelf: 2, ID: int64(100 + i)}
		}
		for i, write := range []func(*gorm.DB) error{
			bump, bumpAlone, bumpInTransaction,
			func(db *gorm.DB) error { return db.Create(&Item{Code: "g", Shelf: 1}).Error },
			func(db *gorm.DB) error { return db.Model(&Item{ID: 2}).Update("shelf", 2).Error },
			func(db *gorm.DB) error { return db.Model(&Item{}).Where("shelf = 1").Update("version", 9).Error },
			func(db *gorm.DB) error {
				return db.Exec("WITH gone AS (DELETE FROM items RETURNING id) SELECT * FROM gone").Error
			},
			func(db *gorm.DB) error { return db.Create(&Item{ID: 1, Code: "a", Shelf: 1}).Error },
			func(db *gorm.DB) error { return db.Create(many).Error },
			func(db *gorm.DB) error { return db.Delete(&Item{}, 1).Error },
		} {
			require.Equal(s, delay, timed(s, writer.DB, write), "write %d", i)
			reader.copy(everyRead...)
		}
	})
}

func TestAWriteLeavesOtherCopiesAndIsWrittenThrough(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1), item(2), shelf(2))
		require.NoError(s, bump(writer.DB))
		require.True(s, reader.isNear(item(2)))
		require.True(s, reader.isNear(shelf(2)))
		reader.Hit(item(1))
		require.True(s, reader.isNear(item(1)))
	})
}

func TestACommitIsSeenEvenIfItsWriterDies(t *testing.T) {
	for name, write := range map[string]func(*gorm.DB) error{"held ahead": bump, "explicit": bumpInTransaction} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, writer := s.pair(lookups...)
				defer writer.startUntil(apptest.Committed, write)()
				reader.same(lookups...)
			})
		})
	}
}

func TestNothingIsCopiedWhileAStatementWaits(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(lookups...)
		finish := writer.startUntil(update, bumpAlone)
		s.elapse(2*settleTime, reader)
		time.Sleep(viewTTL / 2) // well after the last renewal
		reader.same(lookups...)
		synctest.Wait() // for the renewals' records, which end whatever has been copied so far
		reader.same(lookups...)
		finish()
		reader.copy(lookups...)
	})
}

func TestAMemberThatChangesDuringAFillEndsTheListsCopy(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(shelf(2))
		gate := apptest.NewGate(s)
		reader.gate.Store(gate)
		wait := apptest.Go(func() apptest.Answer { return shelf(1)(reader.DB) })
		gate.Await()
		require.NoError(s, bump(writer.DB))
		require.True(s, reader.isNear(shelf(2))) // it has applied the record
		gate.Open()
		wait()
		reader.copy(shelf(1))
	})
}

func TestACopyFromWhileTheFenceWasLostEndsBeforeTheWriteReturns(t *testing.T) {
	for name, meanwhile := range map[string]time.Duration{"released": 0, "renewed": viewTTL} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, writer := s.pair(item(1), shelf(1))
				finish := writer.startUntil(update, bumpAlone)
				s.store.loseFences()
				reader.copy(item(1), shelf(1))
				time.Sleep(meanwhile)
				synctest.Wait()
				reader.same(item(1), shelf(1))
				finish()
				reader.copy(item(1), shelf(1))
			})
		})
	}
}

func TestALogThatHasLostRecordsDropsAllCopies(t *testing.T) {
	for name, writesAfter := range map[string]int{"empty": 0, "begun again": 3} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, writer := s.pair(item(1))
				require.NoError(s, bump(writer.DB))
				s.store.loseLog()
				for i := range writesAfter {
					writer.Must(writer.DB.Model(&Item{ID: 5}).Update("version", i))
				}
				reader.copy(item(1))
			})
		})
	}
}

func TestALoneProcessDoesNotWaitAndAJoinerTakesNoLeaseMeanwhile(t *testing.T) {
	play(t, func(s *scene) {
		lone := s.join()
		lone.copy(everyRead...)
		require.Zero(s, timed(s, lone.DB, bump))
		lone.copy(everyRead...)

		joiner := s.join()
		joiner.Warm(item(1), item(1))
		require.Zero(s, timed(s, lone.DB, bump))
		joiner.Same(item(1))

		time.Sleep(viewTTL)
		joiner.copy(item(1))
		require.Equal(s, delay, timed(s, lone.DB, bump))
		joiner.copy(item(1))
	})
}

func TestAWriterThatCannotAppendRevokes(t *testing.T) {
	for name, join := range map[string]func(*scene) *process{
		"the log fails": func(s *scene) *process {
			p := s.join()
			p.way.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
				if apptest.Has(ops, store.Append) {
					return "", errors.New("injected fault")
				}
				return next(ctx, ops)
			})
			return p
		},
		"it knows no logs": func(s *scene) *process {
			return open(s.T, s.database, withoutLogs{s.store}, kasket.Config{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, _ := s.pair(everyRead...)
				require.NoError(s, bump(join(s).DB))
				require.Empty(s, reader.owner())
				reader.same(everyRead...)
				s.elapse(2*settleTime, reader)
				reader.same(everyRead...)
				s.elapse(2*settleTime, reader)
				reader.copy(everyRead...)
			})
		})
	}
}

func TestAnotherStoresLogGivesNoLease(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		other := &logged{Store: apptest.NewStore(s).Store, holds: map[hold]bool{}, records: s.store.records}
		reader.way.Around(func(ctx context.Context, ops []store.Op, _ apptest.Do) (string, error) {
			return other.Do(ctx, ops)
		})
		require.NoError(s, bump(writer.DB))
		reader.same(item(1), item(1), item(1))
	})
}

func TestLocalTakesOverATableThatIsCachedAndEveryWriterFollows(t *testing.T) {
	play(t, func(s *scene) {
		plain := open(s.T, s.database, s.store, kasket.Config{}, &Item{})
		plain.Warm(item(1))
		require.False(s, plain.isNear(item(1)))
		local := open(s.T, s.database, s.store, kasket.Config{Local: true}, &Item{})
		s.elapse(settleTime+3*viewTTL, plain, local)
		local.copy(item(1))
		owner := local.owner()
		plain.Same(shelf(1)) // claims another line
		synctest.Wait()
		require.Equal(s, delay, timed(s, plain.DB, bump))
		local.copy(item(1))
		require.Equal(s, owner, local.owner())
	})
}

func TestWritesFromOutsideEndCopiesOnceTheCacheIsTold(t *testing.T) {
	play(t, func(s *scene) {
		value := fetched("shelf", shelf(1))
		reader, writer := s.pair(item(1), value)
		for _, tell := range []func(){
			func() { require.NoError(s, writer.Cache.Invalidate(writer.DB.Model(&Item{ID: 1}))) },
			func() { require.NoError(s, writer.Cache.Flush(s.Context(), "items")) },
		} {
			reader.copy(item(1), value)
			require.NoError(s, bump(writer.Plain))
			tell()
			reader.same(item(1), value)
		}
		s.elapse(2*settleTime, reader, writer)
		reader.same(item(1), value)
	})
}

func TestRefreshReachesEveryProcess(t *testing.T) {
	play(t, func(s *scene) {
		value := fetched("shelf", shelf(1))
		reader, writer := s.pair(item(1), value)
		require.NoError(s, bump(writer.Plain))
		for _, read := range []apptest.Read{item(1), value} {
			read(writer.DB.Clauses(kasket.Refresh))
			reader.copy(read)
		}
	})
}

func TestACopyEndsWithItsEntrysTTL(t *testing.T) {
	play(t, func(s *scene) {
		p := open(s.T, s.database, s.store, kasket.Config{Local: true, TTL: 3 * time.Second}, &Item{})
		p.copy(everyRead...)
		require.NoError(s, bump(p.Plain))
		s.elapse(3*time.Second, p)
		p.same(everyRead...)
	})
}

func TestAWholeTableIsLoadedIntoCopies(t *testing.T) {
	play(t, func(s *scene) {
		p := open(s.T, s.database, s.store, kasket.Config{}, kasket.Model(&Item{}).WholeTable().Local())
		s.elapse(viewTTL, p)
		require.True(s, p.isNear(item(3)))
		require.True(s, p.isNear(shelf(2)))
		all := apptest.Into(func(db *gorm.DB, items *[]Item) *gorm.DB { return db.Order("id").Find(items) })
		p.copy(all)
		require.NoError(s, bump(p.DB))
		p.copy(all, item(1))
	})
}

func TestAdviceSuggestsLocalUnlessItIsOn(t *testing.T) {
	for local, count := range map[bool]int{false: 1, true: 0} {
		t.Run(fmt.Sprint(local), func(t *testing.T) {
			play(t, func(s *scene) {
				p := open(s.T, s.database, s.store, kasket.Config{Local: local}, &Item{})
				for range 1100 {
					item(1)(p.DB)
				}
				require.Len(s, p.Cache.Advice(), count)
			})
		})
	}
}
