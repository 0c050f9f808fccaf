package faulttest

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/internal/apptest"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/store"
)

// The writer must revoke and wait, the reader must poll, and the entry that is
// still in the store must not be a hit in the next epoch.
func TestAWriterThatIsCutOffRevokesAndWaitsOutTheReadersLease(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		writer.cutOff()
		require.Equal(s, control.Lease, timed(func() { writer.bump(1) }))
		require.Zero(s, timed(func() { reader.Same(item(1)) }))
		require.LessOrEqual(s, s.settle(item(1), reader), 13*time.Second)
	})
}

// The second writer finds the table unowned and so has nothing to do, but a reader may not know yet.
func TestEveryWriterWaitsForATableThatHasJustClosed(t *testing.T) {
	play(t, func(s *scene) {
		reader, first := s.pair(item(1), item(2))
		first.cutOff()
		first.startBump(1).commitAndHang()
		s.join().bump(2)
		reader.Same(item(2))
		s.settle(item(2), reader)
	})
}

func TestAnIdleWriterPollsBeforeItBeginsAndSoNeedNotRevoke(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.join(), s.join()
		s.settle(item(1), reader)
		require.Zero(s, timed(func() { writer.bump(1) }))
		time.Sleep(control.Lease)
		reader.Miss(item(1))
	})
}

func TestANewcomerDoesNotTakeItselfForAlone(t *testing.T) {
	play(t, func(s *scene) {
		reader := s.joinPrivately()
		reader.Warm(item(1))
		s.joinPrivately().bump(1)
		reader.Same(item(1))
		s.settle(item(1), reader)
	})
}

// begin leaves a transaction open that has changed an item.
func (p *process) begin(id int64) *gorm.DB {
	tx := p.Must(p.DB.Begin())
	p.T.Cleanup(func() { tx.Rollback() })
	require.NoError(p.T, bump(tx, id))
	return tx
}

// A writer trusts its view for a while, so it may commit without knowing of a claim.
func TestAClaimStaysClosedUntilEveryWriterHasSeenIt(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.join(), s.join()
		w := writer.startBump(1)
		s.elapse(control.Quiet-control.Lease, item(1), reader)
		w.finish()
		reader.Same(item(1))
		s.settle(item(1), reader)
	})
}

func TestAnIndexIsNotCachedUntilWritersInvalidateIt(t *testing.T) {
	play(t, func(s *scene) {
		writer := s.joinWith(kasket.Config{}, &Item{})
		writer.Warm(item(1))
		reader := s.join()
		reader.Same(shelf(0))
		writer.bump(1)
		reader.Same(shelf(0))
		s.settle(shelf(0), reader, reader)
		writer.bump(1)
		reader.Miss(shelf(0))
	})
}

// The reader's address starts to lead to a store that the writer does not invalidate.
func TestAReaderUsesOnlyTheStoreThatOwnsTheTable(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		reader.switchTo(apptest.NewStore(s))
		reader.Same(item(1))
		writer.bump(1)
		reader.Same(item(1))
		s.settle(item(1), reader, writer)
		writer.bump(1)
		reader.Same(item(1))
	})
}

// A store goes away, misses a write, and comes back with its entries.
func TestAClaimStartsANewEpochEvenInALoneProcess(t *testing.T) {
	play(t, func(s *scene) {
		p := s.join()
		p.Warm(item(1))
		p.switchTo(apptest.NewStore(s))
		require.Zero(s, s.settle(item(2), p, p)/control.Quiet, "a lone process does not wait for others")
		p.bump(1)
		p.store.Around(nil)
		s.settle(item(1), p)
	})
}

func TestAReaderThatIsCutOffClaimsNothing(t *testing.T) {
	play(t, func(s *scene) {
		reader, _ := s.pair(item(1))
		before, stranded := reader.row(), s.join()
		stranded.cutOff()
		s.elapse(3*control.Lease, item(1), stranded)
		require.Equal(s, before, reader.row())
		reader.Hit(item(1))
	})
}

// A lone process claims a new index and caches it at once, between a write's fence and its commit.
func TestAWriterHonoursAClaimMadeDuringItsCommit(t *testing.T) {
	play(t, func(s *scene) {
		old := s.joinWith(kasket.Config{}, &Item{})
		old.Warm(item(1))
		require.NoError(s, old.Cache.Close())
		p := s.join()
		w := p.startBump(1)
		p.Warm(shelf(0))
		w.finish()
		p.Miss(shelf(0))
	})
}

// Whenever the writer hears of a claim, a write that knew nothing of it is committing.
func TestATableThatIsAlwaysBeingWrittenGetsCached(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.join(), s.join()
		for range 15 {
			w := writer.startBump(1)
			reader.Same(item(2))
			writer.status() // polls
			w.finish()
			time.Sleep(control.Lease)
		}
		reader.Warm(item(1), item(2))
	})
}

func TestARevokeCommitsWithTheData(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			reader, writer := s.pair(item(1))
			writer.cutOff()
			writer.startBump(1).commitAndHang()
			time.Sleep(control.Lease)
			s.settle(item(1), reader)
		})
	})
}

// A claim opens during a long transaction, whose process dies just after the commit.
func TestALongTransactionRevokesAClaimThatItHasNotSeen(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			reader, writer := s.join(), s.join()
			tx := writer.begin(1)
			s.settle(item(1), reader)
			writer.start(func() error { return tx.Commit().Error }).commitAndHang()
			time.Sleep(control.Lease)
			s.settle(item(1), reader)
		})
	})
}

func TestALongTransactionLeavesAClaimThatItHasSeen(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1), item(2))
		tx := writer.begin(1)
		time.Sleep(2 * control.Quiet)
		writer.Must(tx.Commit())
		reader.Miss(item(1))
		reader.Hit(item(2))
	})
}

// Two transactions that revoked in different orders would deadlock.
func TestTablesAreRevokedInNameOrder(t *testing.T) {
	play(t, func(s *scene) {
		plain, names := s.database.Open(s, nil), []string{"a", "b", "c", "d", "e", "f"}
		var tables []any
		for _, name := range names {
			require.NoError(s, plain.Exec(fmt.Sprintf("CREATE TABLE %s (id bigint PRIMARY KEY)", name)).Error)
			tables = append(tables, kasket.Table(name))
		}
		p := s.joinWith(kasket.Config{}, tables...)
		for _, name := range names {
			p.Must(p.DB.Table(name).Where("id = ?", 1).Find(&[]map[string]any{}))
		}
		p.Must(plain.Exec(`CREATE TABLE revokes (n serial, name text);
			CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO revokes (name) VALUES (NEW.name); RETURN NEW; END';
			CREATE TRIGGER note AFTER UPDATE ON kasket_control FOR EACH ROW WHEN (OLD.owner <> NEW.owner) EXECUTE FUNCTION note()`))
		p.cutOff()
		tx := p.DB.Begin()
		for _, name := range []string{"d", "f", "a", "e", "c", "b"} {
			p.Must(tx.Table(name).Create(map[string]any{"id": 1}))
		}
		p.Must(tx.Commit())
		var order []string
		p.Must(plain.Table("revokes").Order("n").Pluck("name", &order))
		require.Equal(s, names, order)
	})
}

// The fence lapses and the old row is cached, so all depends on the deletion after the commit.
func TestAWriterRevokesUnlessTheOwnerAcknowledgesItsLastDeletion(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*scene, *process){
		"an error":      func(_ *scene, p *process) { p.cutOff(store.Release) },
		"another store": func(s *scene, p *process) { p.switchTo(apptest.NewStore(s)) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, writer := s.pair(item(1))
				w := writer.startBump(1)
				s.settle(item(1), reader)
				fault(s, writer)
				w.finish()
				s.settle(item(1), reader)
			})
		})
	}
}

func TestAWriterPollsAfterACommitThatOutlastedItsView(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.join(), s.join()
		w := writer.startBump(1)
		s.settle(item(1), reader)
		w.finish()
		s.settle(item(1), reader)
	})
}

func TestAWriteThatCannotRevokeDoesSoWhenTheDatabaseIsBack(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		w := writer.startBump(1)
		s.settle(item(1), reader)
		w.commitAndHang()
		writer.cutOff()
		writer.loseDatabase()
		w.finish()
		writer.Wire.Before(nil)
		time.Sleep(2 * control.Lease)
		synctest.Wait()
		s.settle(item(1), reader)
	})
}

func TestFlushReachesEveryProcessBeforeItReturns(t *testing.T) {
	play(t, func(s *scene) {
		reader, operator := s.pair(item(1))
		for _, tables := range [][]string{nil, {"items"}} {
			require.NoError(s, bump(reader.Plain, 1))
			require.NoError(s, operator.Cache.Flush(s.Context(), tables...))
			s.settle(item(1), reader, operator)
		}
	})
}

func TestPauseStopsEveryProcessUntilResume(t *testing.T) {
	play(t, func(s *scene) {
		reader, operator := s.pair(item(1))
		require.NoError(s, operator.Cache.Pause(s.Context()))
		late := s.join()
		for range 4 {
			require.NoError(s, bump(reader.Plain, 1))
			reader.Bypass("paused", item(1))
			late.Bypass("paused", item(1))
			time.Sleep(control.Quiet / 2)
		}
		require.Empty(s, reader.row().Owner, "nobody claims while paused")
		require.NoError(s, operator.Cache.Resume(s.Context()))
		s.settle(item(1), reader, operator, late)
	})
}

func TestAfterCloseTheNextProcessCachesAtOnce(t *testing.T) {
	play(t, func(s *scene) {
		first := s.joinPrivately()
		first.Warm(item(1))
		require.NoError(s, first.Cache.Close())
		next := s.joinPrivately()
		next.Miss(item(1))
		first.bump(1)
		next.Same(item(1))
	})
}

func TestCloseDoesNotHandOverWhileAWriteIsUnderWay(t *testing.T) {
	play(t, func(s *scene) {
		first := s.joinPrivately()
		w := first.startBump(1)
		require.NoError(s, first.Cache.Close())
		next := s.joinPrivately()
		next.Same(item(1))
		w.commitAndHang()
		s.settle(item(1), next)
	})
}

func TestTheLastProcessOfAFleetBecomesAlone(t *testing.T) {
	play(t, func(s *scene) {
		last, gone := s.pair(item(1))
		s.elapse(3*control.Quiet, item(1), last, gone)
		require.False(s, last.status().Alone)
		s.elapse(2*control.Quiet+3*control.Lease, item(1), last)
		require.True(s, last.status().Alone)
		last.cutOff()
		require.Zero(s, timed(func() { last.bump(1) }))
	})
}
