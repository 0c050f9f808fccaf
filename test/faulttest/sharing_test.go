package faulttest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestDatabasesThatShareAStoreKeepApart(t *testing.T) {
	each(t, append([]string{testenv.SQLite}, servers...), func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			elsewhere := &scene{s.T, testenv.NewDatabase(s, kind), s.store}
			seed(s.T, elsewhere.database)
			one, other := s.join(), elsewhere.join()
			other.bump(1)
			one.Miss(item(1), shelf(0))
			other.Miss(item(1), shelf(0))
			other.bump(1)
			one.Hit(item(1), shelf(0))
			other.Miss(shelf(0))
			other.Warm(item(1))
		})
	})
}

func TestNamespacesShareNoKeysAndStillSeeEachOthersWrites(t *testing.T) {
	play(t, func(s *scene) {
		blue := s.joinWith(kasket.Config{Namespace: "blue"}, byShelf())
		green := s.joinWith(kasket.Config{Namespace: "green"}, byShelf())
		s.settle(item(1), blue, green)
		greenKeys := green.keysOf(func() { green.Hit(item(1)) })
		for _, key := range blue.keysOf(func() { blue.Hit(item(1)) }) {
			require.NotContains(s, greenKeys, key)
		}
		blue.bump(1)
		s.settle(item(1), blue, green)
	})
}

// journal is a log that a test can read.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) Printf(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf(format, args...))
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, "\n")
}

func (s *scene) openLogged(j *journal) *apptest.App {
	return apptest.Open(s, s.database, &gorm.Config{Logger: logger.New(j, logger.Config{LogLevel: logger.Info})})
}

func TestReplicasWithInProcessStoresAreRightAndSaySoOnce(t *testing.T) {
	each(t, append([]string{testenv.SQLite}, servers...), func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			var log journal
			one := &process{App: s.openLogged(&log).Use(kasket.Config{}, byShelf())}
			one.Warm(item(1))
			require.NotContains(s, log.String(), "shared Config.Store")
			other := s.joinPrivately()
			s.settle(item(1), one, other)
			for _, writer := range []*process{one, other} {
				writer.bump(1)
				s.elapse(settleTime/2, item(1), one, other)
			}
			require.Equal(s, 1, strings.Count(log.String(), "shared Config.Store"))
		})
	})
}

func TestALocalTableStaysOutOfTheStoreAndFreshInAFleet(t *testing.T) {
	play(t, func(s *scene) {
		var log journal
		way := s.store.Another()
		one := &process{s.openLogged(&log).Use(kasket.Config{Store: way}, byShelf().Local()), way}
		other := s.joinWith(kasket.Config{}, byShelf().Local())
		require.Empty(s, one.keysOf(func() {
			for _, writer := range []*process{one, other, s.joinWith(kasket.Config{})} {
				s.settle(item(1), one, other)
				writer.bump(1)
			}
			s.settle(item(1), one, other)
		}))
		require.NotContains(s, log.String(), "shared Config.Store")
	})
}

func TestTheControlTableStaysOutOfLogsHooksAndEvents(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			var seen journal
			a, way := s.openLogged(&seen), s.store.Another()
			hook := func(db *gorm.DB) { seen.Printf("hook: %s %s", db.Statement.Table, &db.Statement.SQL) }
			callbacks := a.DB.Callback()
			for _, register := range []func(string, func(*gorm.DB)) error{
				callbacks.Create().Register, callbacks.Query().Register, callbacks.Update().Register,
				callbacks.Delete().Register, callbacks.Row().Register, callbacks.Raw().Register,
			} {
				require.NoError(s, register("test:hook", hook))
			}
			onEvent := func(_ context.Context, e kasket.Event) { seen.Printf("event: %+v", e) }
			p := &process{a.Use(kasket.Config{Store: way, OnEvent: onEvent}, byShelf()), way}
			p.Warm(item(1))
			p.cutOff()
			p.bump(1)
			p.store.Around(nil)
			require.NoError(s, p.Cache.Pause(s.Context()))
			require.NoError(s, p.Cache.Resume(s.Context()))
			s.settle(item(1), p)
			require.NoError(s, p.Cache.Close())
			for _, want := range []string{"hook: items", "event: ", "UPDATE"} {
				require.Contains(s, seen.String(), want)
			}
			require.NotRegexp(s, "kasket_control|SAVEPOINT|information_schema|pg_class", seen.String())
		})
	})
}
