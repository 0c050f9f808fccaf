package faulttest

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// neverBehind runs a write, and checks that the reader agrees with the database even before the write returns.
func (s *scene) neverBehind(reader *process, read apptest.Read, write func() error) (took time.Duration) {
	s.Helper()
	reader.status() // polls, so that it trusts its view for as long as it ever can
	reader.Hit(read)
	done := make(chan struct{})
	wait := apptest.Go(func() (err error) {
		defer close(done)
		took = timed(func() { err = write() })
		return err
	})
	defer func() { require.NoError(s, wait()) }()
	for rest(0); ; rest(30 * time.Millisecond) {
		reader.Same(read)
		select {
		case <-done:
			return took
		default:
		}
	}
}

func bumpAt(level sql.IsolationLevel, db *gorm.DB, id int64) error {
	return db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Take(&Item{}, id).Error; err != nil { // takes the snapshot
			return err
		}
		return bump(tx, id)
	}, &sql.TxOptions{Isolation: level})
}

// waysToBump each raise an item's version in another kind of transaction.
var waysToBump = map[string]func(db *gorm.DB, id int64) error{
	"GORM's transaction": bump,
	"autocommit": func(db *gorm.DB, id int64) error {
		return db.Exec("UPDATE items SET version = version + 1 WHERE id = ?", id).Error
	},
	"READ COMMITTED":  func(db *gorm.DB, id int64) error { return bumpAt(sql.LevelReadCommitted, db, id) },
	"REPEATABLE READ": func(db *gorm.DB, id int64) error { return bumpAt(sql.LevelRepeatableRead, db, id) },
	"SERIALIZABLE":    func(db *gorm.DB, id int64) error { return bumpAt(sql.LevelSerializable, db, id) },
}

func playEachBump(t *testing.T, script func(s *scene, bump func(*gorm.DB, int64) error)) {
	each(t, []string{testenv.Postgres, testenv.MySQL}, func(t *testing.T, kind string) {
		t.Parallel()
		for name, way := range waysToBump {
			t.Run(name, func(t *testing.T) { playOn(t, kind, func(s *scene) { script(s, way) }) })
		}
	})
}

func TestAWriterThatMustRevokeWaitsBeforeItCommits(t *testing.T) {
	playEachBump(t, func(s *scene, bump func(*gorm.DB, int64) error) {
		reader, writer := s.pair(item(1))
		writer.cutOff()
		took := s.neverBehind(reader, item(1), func() error { return bump(writer.DB, 1) })
		require.LessOrEqual(s, took, viewTTL+writeWait)
		s.settle(item(1), reader)
	})
}

func TestAWriterThatFindsATableJustRevokedWaitsBeforeItCommits(t *testing.T) {
	playEachBump(t, func(s *scene, bump func(*gorm.DB, int64) error) {
		reader, second := s.pair(item(1))
		s.neverBehind(reader, item(1), func() error {
			err := reader.Plain.Exec(revokeItems).Error
			if _, polled := second.Cache.Status(s.Context()); err != nil || polled != nil {
				return errors.Join(err, polled)
			}
			return bump(second.DB, 1)
		})
		s.settle(item(1), reader)
	})
}

// revokeItems is what any build sends to revoke the table.
const revokeItems = `UPDATE kasket_control SET epoch = epoch | 1, rev = rev + 1, owner = '', indexes = ''
	WHERE name = 'items'`

// The first write moves a row and has not returned. The second builds on it and returns, in
// a process that has just been alone, and so had no reason to look for another's revoke.
func TestASecondWriterThatWasJustAloneServesNothingStale(t *testing.T) {
	playEachBump(t, func(s *scene, bump func(*gorm.DB, int64) error) {
		second := s.join()
		s.settle(shelf(0), second)
		s.settle(shelf(1), second)
		require.True(s, second.status().Alone)
		first := s.join()
		first.cutOff()
		first.start(func() error { return first.DB.Model(&Item{ID: 1}).Update("shelf", 1).Error }).commitAndHang()
		require.NoError(s, bump(second.DB, 1))
		second.Same(shelf(0))
		second.Same(shelf(1))
	})
}

func TestAWriterThatCannotWaitFirstWaitsAfterItsCommit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind        string
		connections int
		deadline    time.Duration
	}{
		"no spare connection": {testenv.Postgres, 1, time.Hour},
		"a near deadline":     {testenv.Postgres, 20, 900 * time.Millisecond},
		"SQLite":              {testenv.SQLite, 20, time.Hour},
	} {
		for way, bump := range waysToBump {
			t.Run(name+", "+way, func(t *testing.T) {
				playOn(t, c.kind, func(s *scene) {
					reader, writer := s.pair(item(1))
					writer.Pool.SetMaxOpenConns(c.connections)
					writer.cutOff()
					ctx, cancel := context.WithTimeout(s.Context(), c.deadline)
					defer cancel()
					took := timed(func() { require.NoError(s, bump(writer.DB.WithContext(ctx), 1)) })
					require.Equal(s, Item{ID: 1, Version: 1}, item(1)(reader.DB).Value)
					require.LessOrEqual(s, took, viewTTL+writeWait)
					require.Equal(s, c.connections, writer.Pool.Stats().MaxOpenConnections)
				})
			})
		}
	}
}

// The transaction has the pool's only connection, and its process must tell the others through the database.
func TestAnExternalTransactionNeedsNoSpareConnection(t *testing.T) {
	t.Parallel()
	for name, transaction := range externalTransactions {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				reader, writer := s.pair(item(1))
				writer.Pool.SetMaxOpenConns(1)
				writer.cutOff()
				s.elapse(2*viewTTL, item(1), reader)
				require.NoError(s, transaction(writer, func(tx *gorm.DB) error { return bump(tx, 1) }))
				require.Equal(s, 1, writer.Pool.Stats().MaxOpenConnections)
				s.settle(item(1), reader)
			})
		})
	}
}

// privatePair returns two processes that each cache item 1 in their own memory.
func (s *scene) privatePair() (one, other *process) {
	one, other = s.joinPrivately(), s.joinPrivately()
	s.settle(item(1), one, other)
	return one, other
}

func TestAFleetWithPrivateStoresLeavesAWrittenTableUncachedForLongerEachTime(t *testing.T) {
	play(t, func(s *scene) {
		const firstPause = 10 * time.Minute
		one, other := s.privatePair()
		plain := &process{App: apptest.Open(s, s.database, nil)}
		plainStatements := plain.Wire.During(func() { plain.bump(2) })

		uncachedFor := func() time.Duration {
			s.settle(item(1), one, other)
			began := time.Now()
			one.bump(1)
			for step := 1; !one.hits(item(1)) && !other.hits(item(1)); step++ {
				require.Less(s, time.Since(began), 6*firstPause, "hits did not resume")
				rest(settleTime / 3) // often enough that neither is alone
				if step%20 != 0 || time.Since(began) > firstPause-time.Minute {
					continue
				}
				for _, p := range []*process{one, other} {
					p.status() // polls, so that none is due
					rest(0)
					sent := p.Wire.During(func() { require.Zero(s, timed(func() { p.bump(1) })) })
					require.Equal(s, plainStatements, slices.DeleteFunc(sent, readsCatalog))
				}
			}
			return time.Since(began)
		}
		first := uncachedFor()
		require.InDelta(s, firstPause.Minutes()+0.5, first.Minutes(), 0.6)
		require.Greater(s, uncachedFor(), first+time.Minute)
	})
}

func TestAProcessThatIsAloneAgainCachesAtOnce(t *testing.T) {
	play(t, func(s *scene) {
		last, gone := s.privatePair()
		last.bump(1)
		s.elapse(2*settleTime, item(1), last, gone)
		require.False(s, last.hits(item(1)))
		require.NoError(s, gone.Cache.Close())
		for began := time.Now(); !last.status().Alone; s.elapse(viewTTL, item(1), last) {
			require.Less(s, time.Since(began), 3*settleTime, "it is not alone")
		}
		require.LessOrEqual(s, s.settle(item(1), last), viewTTL)
		require.Zero(s, timed(func() { last.bump(1) }))
		require.Zero(s, s.settle(item(1), last))
	})
}

func TestAJobWithoutTheFleetsStoreLogsWhyItsWriteWaited(t *testing.T) {
	play(t, func(s *scene) {
		one, other := s.pair(item(1))
		job := s.joinPrivately()
		for range 2 {
			require.NotZero(s, timed(func() { job.bump(1) }))
			s.settle(item(1), one, other) // a fleet that shares a store does not pause for long
		}
		job.WarnedOnce("wait.*store|store.*wait")
	})
}
