package faulttest

import (
	"context"
	"database/sql"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/testenv"
)

// Readers and writers queue for the connection, which polls, claims and revokes need too.
func TestAFleetWorksWithOneConnectionEach(t *testing.T) {
	each(t, []string{testenv.Postgres, testenv.MySQL}, func(t *testing.T, kind string) {
		f, redis := onRedis(t, kind)
		f.usual.Connections, f.usual.WriteThrough = 1, true
		f.launch(2).suffer("store killed", redis.Kill, redis.Restart)
		f.finish()
	})
}

// Transactions hold every connection, and readers wait for one to poll on. The commits must need no other.
func TestWritesCommitAndRevokeWhileThePoolIsExhausted(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			reader, writer := s.pair(item(1), item(2))
			writer.Pool.SetMaxOpenConns(2)
			transactions := []*gorm.DB{writer.begin(1), writer.begin(2)}
			time.Sleep(2 * settleTime)

			ctx, cancel := context.WithTimeout(s.Context(), viewTTL)
			defer cancel()
			require.ErrorIs(s, writer.DB.WithContext(ctx).First(&Item{}, 3).Error, context.DeadlineExceeded)
			waiting := writer.startRead(item(3))
			writer.cutOff()
			reader.Hit(item(1))
			for _, tx := range transactions {
				require.LessOrEqual(s, timed(func() { writer.Must(tx.Commit()) }), viewTTL+writeWait)
				reader.Same(item(1))
			}
			require.Equal(s, item(3)(reader.Plain), waiting())
			s.settle(item(2), reader)
		})
	})
}

var strictLevels = []sql.IsolationLevel{sql.LevelRepeatableRead, sql.LevelSerializable}

// The control row changes after the transaction's snapshot, and the transaction must then revoke it.
func TestARevokeNeverCostsAStrictTransaction(t *testing.T) {
	t.Parallel()
	for _, level := range strictLevels {
		t.Run(level.String(), func(t *testing.T) {
			each(t, servers, func(t *testing.T, kind string) {
				playOn(t, kind, func(s *scene) {
					if kind == testenv.MariaDB {
						s.database.DSN += "&innodb_snapshot_isolation=ON" // the default from 11.6
					}
					reader := s.joinWith(kasket.Config{}, &Item{})
					reader.Warm(item(1))
					writer, other := s.join(), s.join()
					tx := writer.Must(writer.DB.Begin(&sql.TxOptions{Isolation: level}))
					defer tx.Rollback()
					writer.Must(tx.Take(&Item{}, 1))
					require.NoError(s, bump(tx, 1))
					s.settle(shelf(0), other)
					writer.cutOff()
					writer.Must(tx.Commit())
					require.Equal(s, Item{ID: 1, Version: 1}, item(1)(reader.DB).Value)
					s.settle(shelf(0), other)
				})
			})
		})
	}
}

func TestAFleetOfStrictTransactionsOutlivesItsStore(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		f, redis := onRedis(t, kind)
		f.start(func(s *spec) { s.Isolation = strictLevels[0] })
		f.awaitHits()
		f.start(func(s *spec) { s.Isolation = strictLevels[1] })
		f.setWriting(true, f.members...)
		f.awaitHits()
		f.suffer("store killed", redis.Kill, redis.Restart)
		f.finish()
	})
}

// restartOf returns the fault of a database that crashes and comes back. It must be called before workers start.
func restartOf(f *fleet, server *testenv.Server) fault {
	f.usual.DatabaseMayFail = true
	f.inDoubt = math.MaxInt32
	return fault{"database restarted", func() {
		server.Kill()
		time.Sleep(faultTime)
		server.Restart()
		f.plain = f.usual.Database.Open(f, nil)
	}, nothing}
}

func TestAFleetOutlivesARestartOfTheDatabase(t *testing.T) {
	each(t, []string{testenv.Postgres, testenv.MySQL}, func(t *testing.T, kind string) {
		t.Parallel()
		start := testenv.StartPostgres
		if kind == testenv.MySQL {
			start = func(t testing.TB, _ ...string) (*testenv.Server, testenv.Database) {
				return testenv.StartMySQL(t, kind)
			}
		}
		server, database := start(t)
		f := newFleet(t, database, redisURL(testenv.StartRedis(t)))
		restart := restartOf(f, server)
		f.launch(2).suffer(restart.name, restart.cause, restart.repair)
		f.run(faultTime)
		f.finish()
	})
}

func TestAFleetBehindPgbouncerOutlivesWorkersThatJoinAndAreKilled(t *testing.T) {
	f, _ := onRedis(t, testenv.Postgres)
	f.usual.Database = testenv.StartPgbouncer(t, f.usual.Database, f.usual.Connections)
	f.launch(2).suffer("workers join and are killed", func() { f.churn(2) }, nothing)
	f.finish()
}
