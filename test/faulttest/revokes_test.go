package faulttest

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
)

// A lone process claims a new index and caches it at once, between a write's fence and its commit.
func TestAWriterHonoursAClaimMadeDuringItsCommit(t *testing.T) {
	play(t, func(s *scene) {
		old := s.joinWith(kasket.Config{}, &Item{})
		old.Warm(item(1))
		require.NoError(s, old.Cache.Close())
		p := s.join()
		w := p.startBump(1)
		p.Same(shelf(0))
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
			time.Sleep(viewTTL)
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
			time.Sleep(viewTTL)
			s.settle(item(1), reader)
		})
	})
}

// The first write has not returned, but the second has, and it never knew the row's first shelf.
func TestAWriterWaitsForTheRevokeOfTheWriteBeforeIt(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			reader, first := s.pair(shelf(0))
			second := s.join()
			first.cutOff()
			first.start(func() error { return first.DB.Model(&Item{ID: 1}).Update("shelf", 1).Error }).commitAndHang()
			second.bump(1)
			reader.Same(shelf(0))
			s.settle(shelf(0), reader)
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
			time.Sleep(viewTTL)
			s.settle(item(1), reader)
		})
	})
}

func TestALongTransactionLeavesAClaimThatItHasSeen(t *testing.T) {
	play(t, func(s *scene) {
		reader, writer := s.pair(item(1), item(2))
		tx := writer.begin(1)
		time.Sleep(2 * settleTime)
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
			CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN INSERT INTO revokes (name) VALUES (NEW.name); RETURN NEW; END';
			CREATE TRIGGER note AFTER UPDATE ON kasket_control FOR EACH ROW
				WHEN (OLD.owner <> NEW.owner) EXECUTE FUNCTION note()`))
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
		time.Sleep(2 * viewTTL)
		synctest.Wait()
		s.settle(item(1), reader)
	})
}
