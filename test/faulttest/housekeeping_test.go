package faulttest

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// The longest that a request may wait for housekeeping, with a little to spare.
const (
	readWait  = 60 * time.Millisecond
	writeWait = 300 * time.Millisecond
)

var readsCatalog = regexp.MustCompile(`information_schema|pg_(class|attribute|proc|namespace|trigger)\b`).MatchString

func readsControl(sql string) bool {
	return strings.Contains(sql, "kasket_control") && !writesControl(sql)
}

func anyStatement(string) bool { return true }

// delay makes the process's matching statements take d, or until their context ends, and counts them.
func (p *process) delay(d time.Duration, matches func(sql string) bool) (delayed *atomic.Int64) {
	delayed = new(atomic.Int64)
	sceneOver := p.T.Context().Done()
	p.Wire.Before(func(ctx context.Context, sql string) error {
		if sql == apptest.Committed || !matches(sql) {
			return nil
		}
		delayed.Add(1)
		select {
		case <-time.After(d):
		case <-sceneOver:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	return delayed
}

// load is what a spell of reading came to.
type load struct {
	reads, hits int
	slowest     time.Duration
}

// keepBusy has each process read ten times a second, rightly, while nothing writes.
func (s *scene) keepBusy(d time.Duration, read apptest.Read, processes ...*process) (l load) {
	s.Helper()
	want := read(processes[0].Plain)
	for began := time.Now(); time.Since(began) < d; rest(100 * time.Millisecond) {
		for _, p := range processes {
			p.Events()
			l.slowest = max(l.slowest, timed(func() { require.Equal(s, want, read(p.DB)) }))
			l.reads++
			l.hits += len(p.Events(kasket.EventHit))
		}
	}
	return l
}

// playWarm plays a script in a lone process and in a fleet of two, with item 1 cached.
func playWarm(t *testing.T, kinds []string, script func(s *scene, all []*process)) {
	each(t, kinds, func(t *testing.T, kind string) {
		t.Parallel()
		for name, others := range map[string]int{"alone": 0, "in a fleet": 1} {
			t.Run(name, func(t *testing.T) {
				playOn(t, kind, func(s *scene) {
					all := []*process{s.join()}
					s.settle(item(1), all...)
					for range others {
						all = append(all, s.join())
					}
					s.settle(item(1), all...)
					script(s, all)
				})
			})
		}
	})
}

var onlyPostgres = []string{testenv.Postgres}

// A fleet swaps the process row every ten seconds, which is no reason to read the catalog.
func TestABusyProcessSendsTwoStatementsASecondAndAnIdleOneNone(t *testing.T) {
	playWarm(t, servers, func(s *scene, all []*process) {
		s.keepBusy(2*viewTTL, item(1), all...)
		var l load
		const seconds = 30
		counts := make([]int, len(all))
		for i, p := range all {
			counts[i] = p.Wire.Count()
		}
		sent := all[0].Wire.During(func() { l = s.keepBusy(seconds*time.Second, item(1), all...) })
		require.Equal(s, l.reads, l.hits)
		for i, p := range all {
			require.LessOrEqual(s, p.Wire.Count()-counts[i], 2*seconds, "the first sent %.60q", sent)
		}

		rest(3 * viewTTL)
		for _, p := range all {
			require.Empty(s, p.Wire.During(func() { rest(time.Hour) }))
		}
	})
}

func TestReadsDoNotWaitForAPoll(t *testing.T) {
	playWarm(t, onlyPostgres, func(s *scene, all []*process) {
		p := all[0]
		stalled := p.delay(time.Minute, readsControl)
		for _, quiet := range []time.Duration{0, 2 * settleTime} {
			rest(quiet)
			require.LessOrEqual(s, s.keepBusy(5*viewTTL, item(1), p).slowest, readWait)
			require.False(s, p.hits(item(1)), "its view is too old")
		}
		require.NotZero(s, stalled.Load())
		p.Wire.Before(nil)
		s.settleWithin(time.Minute+3*settleTime, item(1), all...)
	})
}

// A write may poll for itself, but must not queue behind a poll that hangs.
func TestAWriteDoesNotWaitForAnotherCallersPoll(t *testing.T) {
	playWarm(t, onlyPostgres, func(s *scene, all []*process) {
		p := all[0]
		var taken atomic.Bool
		stalled := p.delay(time.Minute, func(sql string) bool { return readsControl(sql) && !taken.Swap(true) })
		rest(2 * viewTTL)
		waiting := p.startRead(item(2))
		defer waiting()
		require.NotZero(s, stalled.Load())
		require.LessOrEqual(s, timed(func() { p.bump(1) }), viewTTL+writeWait) // it may have to revoke
		all[len(all)-1].Same(item(1))
	})
}

func TestReadsDoNotWaitForAClaim(t *testing.T) {
	play(t, func(s *scene) {
		p := s.join()
		stalled := p.delay(time.Minute, writesControl)
		require.LessOrEqual(s, s.keepBusy(3*viewTTL, item(1), p).slowest, readWait)
		require.NotZero(s, stalled.Load())
		p.Wire.Before(nil)
		s.settleWithin(time.Minute+3*settleTime, item(1), p)
	})
}

// The catalog is slow beside a long CREATE TABLE … AS SELECT on MariaDB, or where it is very large.
func TestRequestsDoNotWaitForTheCatalog(t *testing.T) {
	const create = "CREATE TABLE reports (id bigint)"
	t.Parallel()
	for name, change := range map[string]func(*scene, *process){
		"nothing changes":              func(*scene, *process) {},
		"another tool creates a table": func(s *scene, _ *process) { s.migrate(create) },
		"the process creates one":      func(_ *scene, p *process) { p.run(create) },
		"a temporary one": func(_ *scene, p *process) {
			p.run("CREATE TEMPORARY TABLE notes (id bigint)")
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, []string{testenv.Postgres, testenv.MariaDB}, func(t *testing.T, kind string) {
				playOn(t, kind, func(s *scene) {
					p := s.join()
					s.settle(shelf(0), p)
					stalled := p.delay(10*time.Second, readsCatalog)
					require.LessOrEqual(s, timed(func() { change(s, p) }), writeWait)
					for range 4 {
						require.LessOrEqual(s, s.keepBusy(viewTTL, shelf(0), p).slowest, readWait)
						require.LessOrEqual(s, timed(func() { p.bump(1) }), writeWait)
						p.Same(shelf(0))
						rest(2 * viewTTL)
					}
					require.NotZero(s, stalled.Load())
					p.Wire.Before(nil)
					s.settle(shelf(0), p)
				})
			})
		})
	}
}

// As under FLUSH TABLES WITH READ LOCK, or with a lost synchronous standby.
func TestHitsGoOnWhileTheDatabaseHoldsBackWrites(t *testing.T) {
	playWarm(t, onlyPostgres, func(s *scene, all []*process) {
		for _, p := range all {
			p.delay(time.Hour, writesControl)
		}
		l := s.keepBusy(4*settleTime, item(1), all...)
		require.LessOrEqual(s, l.slowest, readWait)
		require.Equal(s, l.reads, l.hits)
	})
}

func TestAReadOfASlowDatabaseTakesOneQuery(t *testing.T) {
	playWarm(t, onlyPostgres, func(s *scene, all []*process) {
		const query = 600 * time.Millisecond
		all[0].delay(query, anyStatement)
		for _, read := range []apptest.Read{item(1), shelf(0)} {
			require.LessOrEqual(s, s.keepBusy(2*settleTime, read, all...).slowest, query+readWait)
			rest(settleTime)
		}
	})
}

func TestACascadeIsNoticedAfterASlowReadOfTheCatalog(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			s.migrate("CREATE TABLE shelves (id bigint PRIMARY KEY)",
				"INSERT INTO shelves SELECT DISTINCT shelf FROM items")
			p := s.join()
			s.settle(item(1), p)
			var taken atomic.Bool
			stalled := p.delay(time.Second, func(sql string) bool { return readsCatalog(sql) && !taken.Swap(true) })
			s.elapse(settleTime, item(1), p)
			require.NotZero(s, stalled.Load())

			s.migrate("ALTER TABLE items ADD FOREIGN KEY (shelf) REFERENCES shelves (id) ON DELETE CASCADE")
			s.keepBusy(3*time.Second, item(1), p)
			s.settle(item(1), p)
			p.run("DELETE FROM shelves WHERE id = 0")
			p.Same(item(1))
		})
	})
}

func TestAMigrationByAnotherToolIsNoticedWithinThreeSeconds(t *testing.T) {
	each(t, append([]string{testenv.SQLite}, servers...), func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			if kind == testenv.Postgres {
				s.database.DSN += "&default_query_exec_mode=exec" // a prepared SELECT * would fail once
			}
			p := s.join()
			for i, column := range []string{"a", "b", "c", "d", "e", "f"} {
				s.settle(item(1), p)
				s.keepBusy(time.Duration(i)*400*time.Millisecond, item(1), p) // at another point between two checks
				s.migrate("ALTER TABLE items ADD COLUMN "+column+" bigint", "UPDATE items SET version = version + 1")
				for range 30 {
					if busy := i%2 == 0; busy {
						item(1)(p.DB)
					}
					rest(100 * time.Millisecond)
				}
				p.Same(item(1))
			}
		})
	})
}

func TestClaimingAnotherIndexPausesNoneThatIsCached(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]any{"by a new build": &Item{}, "on its first use": byShelf()} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				old := s.joinWith(kasket.Config{}, first)
				s.settle(item(1), old)
				next := s.join()
				for began := time.Now(); time.Since(began) < 3*settleTime; rest(viewTTL / 2) {
					next.Same(shelf(0))
					old.bump(2)
					next.Same(shelf(0))
					synctest.Wait()
					old.Hit(item(1))
				}
				next.Warm(shelf(0))
			})
		})
	}
}

func TestAWriteDoesNotReadTheControlTableAfterItsCommit(t *testing.T) {
	playWarm(t, servers, func(s *scene, all []*process) {
		p := all[0]
		for name, write := range map[string]func(){
			"GORM's transaction": func() { p.bump(1) },
			"a transaction":      func() { p.Must(p.begin(1).Commit()) },
			"autocommit":         func() { p.run("UPDATE items SET version = version + 1 WHERE id = 1") },
		} {
			s.settle(item(1), all...)
			p.status() // polls, so that none is due
			synctest.Wait()
			sent := p.Wire.During(write)
			update := slices.IndexFunc(sent, func(sql string) bool { return strings.Contains(sql, "version + 1") })
			require.False(s, slices.ContainsFunc(sent[update:], readsControl), "%s: %q", name, sent[update:])
			all[len(all)-1].Same(item(1))
		}
	})
}

// No process lives for as long as a closed table must settle.
func TestHitsReturnAfterAFlushInAFleetOfShortLivedProcesses(t *testing.T) {
	play(t, func(s *scene) {
		older, newer := s.pair(item(1))
		require.NoError(s, newer.Cache.Flush(s.Context()))
		for range 4 * settleTime / (3 * time.Second) {
			s.elapse(3*time.Second, item(1), older, newer)
			require.NoError(s, older.Cache.Close())
			require.NoError(s, older.Pool.Close())
			older, newer = newer, s.join()
		}
		require.Zero(s, timed(func() { newer.bump(1) }))
		require.LessOrEqual(s, s.settle(item(1), older, newer), viewTTL)
	})
}

func TestAReadOnlyRoleKeepsHittingWhenAWriterLeaves(t *testing.T) {
	play(t, func(s *scene) {
		stays, leaves := s.pair(item(1))
		user, limited := newUser(s.T, s.database.Open(s, nil), s.database)
		s.migrate("REVOKE INSERT, UPDATE, DELETE ON items FROM "+user, "GRANT SELECT ON kasket_control TO "+user)
		reader := &process{App: apptest.Open(s, limited, nil).Use(kasket.Config{Store: s.store.Another()}, byShelf())}
		s.settle(item(1), stays, leaves, reader)
		require.NoError(s, leaves.Cache.Close())
		for range 4 {
			s.elapse(settleTime, item(1), stays, reader)
			stays.bump(1)
			require.Zero(s, s.settle(item(1), reader))
		}
	})
}
