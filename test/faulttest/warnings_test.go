package faulttest

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// lasting is long enough for any cause to count as lasting, and to be logged twice by mistake.
const lasting = 90 * time.Second

// writesControl reports whether a statement changes the control table.
func writesControl(sql string) bool {
	return strings.Contains(sql, "kasket_control") &&
		(strings.Contains(sql, "UPDATE ") || strings.Contains(sql, "INSERT "))
}

func TestAHealthyProcessLogsNothing(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			reader, writer := s.pair(item(1))
			for range 3 {
				writer.bump(1)
				s.elapse(settleTime, item(1), reader, writer)
			}
			require.Empty(s, append(reader.Warnings(), writer.Warnings()...))
		})
	})
}

func TestAChangedSessionIsLoggedOnce(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			p := s.joinPrivately()
			s.settle(item(1), p)
			for range 3 {
				p.run(setTimeZone(kind))
				s.elapse(lasting/3, item(1), p)
			}
			p.WarnedOnce("DSN")
		})
	})
}

func TestAWriteThatKeepsExpiringEveryTableIsLoggedOnce(t *testing.T) {
	playOn(t, testenv.MySQL, func(s *scene) {
		s.migrate("CREATE PROCEDURE restock(n bigint) UPDATE items SET version = version + 1 WHERE id <> n")
		p := s.joinPrivately()
		s.settle(item(1), p)
		for range lasting / viewTTL {
			p.run("CALL restock(424242)")
			s.elapse(viewTTL, item(1), p)
		}
		p.WarnedOnce("CALL|restock")
		require.NotContains(s, p.Warnings()[0], "424242")
	})
}

func TestAControlTableThatCannotBeWrittenIsLoggedOnce(t *testing.T) {
	play(t, func(s *scene) {
		p := s.joinPrivately()
		p.Wire.Before(func(_ context.Context, sql string) error {
			if writesControl(sql) {
				return errFault
			}
			return nil
		})
		s.elapse(lasting, item(1), p)
		p.WarnedOnce("kasket_control")
		p.Wire.Before(nil)
		s.settle(item(1), p)
	})
}

func TestAStoreThatStaysDownIsLoggedOnce(t *testing.T) {
	play(t, func(s *scene) {
		p := s.join()
		s.settle(item(1), p)
		p.cutOff()
		for range 3 {
			s.elapse(lasting/3, item(1), p)
			p.bump(1)
		}
		p.WarnedOnce("store")
	})
}

// awaitReplay returns when the standby has all that the primary had.
func awaitReplay(s *scene, primary, standby *apptest.App) {
	var position string
	primary.Must(primary.Plain.Raw("SELECT pg_current_wal_lsn()::text").Scan(&position))
	for attempt, replayed := 0, false; !replayed; attempt++ {
		require.Less(s, attempt, 6000, "the standby does not follow")
		const query = "SELECT pg_last_wal_replay_lsn() >= CAST(? AS pg_lsn) FROM pg_sleep(0.01)" // in real time
		standby.Must(standby.Plain.Raw(query, position).Scan(&replayed))
	}
}

func TestAHotStandbyCachesNothingAndSaysSoOnce(t *testing.T) {
	t.Parallel()
	_, primary := testenv.StartPostgres(t)
	_, standby := testenv.StartStandby(t, primary)
	playAt(t, primary, func(s *scene) {
		writer := &process{App: apptest.Open(s, primary, nil)}
		for _, control := range []string{"has no control table", "has a claim for the store"} {
			s.Log("the primary", control)
			if control == "has a claim for the store" {
				writer = s.join()
				s.settle(item(1), writer)
				s.join()
			}
			reader := &process{App: apptest.Open(s, standby, nil)}
			awaitReplay(s, writer.App, reader.App)
			reader.Use(kasket.Config{Store: s.store.Another()}, byShelf())
			for range 3 {
				reader.Must(reader.Plain.Exec("SELECT pg_wal_replay_pause()"))
				writer.bump(1)
				item(1)(reader.DB) // the old row
				reader.Must(reader.Plain.Exec("SELECT pg_wal_replay_resume()"))
				awaitReplay(s, writer.App, reader.App)
				require.False(s, reader.hits(item(1)))
				require.False(s, reader.hits(item(1)))
				writer.Same(item(1))
				rest(settleTime)
			}
			reader.WarnedOnce("standby|replica")
		}
	})
}
