package faulttest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
)

// The writer must revoke and wait, the reader must poll, and the entry that is
// still in the store must not be a hit in the next epoch.
func TestAWriterThatIsCutOffRevokesAndWaitsOutTheReadersLease(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		writer.cutOff()
		require.Equal(s, viewTTL, timed(func() { writer.bump(1) }))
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
		time.Sleep(viewTTL)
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
		s.elapse(settleTime-viewTTL, item(1), reader)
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
		s.settle(shelf(0), reader)
		writer.bump(1)
		reader.Miss(shelf(0))
	})
}

// The reader's address leads now and then to a store that the writer does not invalidate.
func TestAReaderUsesOnlyTheStoreThatOwnsTheTable(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1))
		other := apptest.NewStore(s)
		reader.switchTo(other)
		reader.Same(item(1))
		reader.store.Around(nil)
		reader.Hit(item(1))
		writer.bump(1)
		reader.switchTo(other)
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
		require.LessOrEqual(s, s.settle(item(2), p), viewTTL, "a lone process does not wait for others")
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
		s.elapse(3*viewTTL, item(1), stranded)
		require.Equal(s, before, reader.row())
		reader.Hit(item(1))
	})
}
