package faulttest

import (
	"cmp"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

const (
	soakLimit = 40 * time.Minute
	// calm is the time between faults, in which the cache fills with rows to go stale.
	calm = 25 * time.Second
)

// TestSoak takes fleets through one fault after another at full speed. That on PostgreSQL
// goes on until it has met each kind and checked KASKET_SOAK_READS reads, or 10 million.
func TestSoak(t *testing.T) {
	if os.Getenv("KASKET_SOAK") != "1" {
		t.Skip("`make soak` runs it")
	}
	target, err := strconv.ParseInt(cmp.Or(os.Getenv("KASKET_SOAK_READS"), "10000000"), 10, 64)
	require.NoError(t, err)

	t.Run(testenv.Postgres, func(t *testing.T) {
		direct, redis := testenv.NewDatabase(t, testenv.Postgres), testenv.StartRedis(t)
		f := newFleet(t, direct, redisURL(redis)).atFullSpeed()
		f.usual.Database = testenv.StartPgbouncer(t, direct, 2*f.usual.Connections)
		proxy := f.launch(2).behindProxy(redis, func(s *spec) {
			s.Database = direct
			s.Build = newBuild
			s.WriteThrough = true
			s.Readers = 16
		})
		f.soak(append(redisFaults(f, redis, proxy), processFaults(f)...), target)
	})

	t.Run(testenv.MySQL, func(t *testing.T) {
		server, database := testenv.StartMySQL(t, testenv.MySQL)
		f := newFleet(t, database, redisURL(testenv.StartRedis(t))).atFullSpeed()
		restart := restartOf(f, server)
		f.launch(3).soak(append([]fault{restart, restart}, processFaults(f)...), 0)
	})
}

func (f *fleet) atFullSpeed() *fleet {
	f.usual.Counts = true
	f.usual.Readers = 32
	f.usual.ReadPause = 0
	f.usual.WritePause = 100 * time.Millisecond
	f.usual.Connections = 8
	f.usual.Threads = 1 // three processes are parallel enough, and batch better this way
	f.usual.Timeout = 0 // the default
	return f
}

// soak goes through the schedule at least once, and until it has checked the given number of reads.
func (f *fleet) soak(schedule []fault, reads int64) {
	began, faults := time.Now(), 0
	for ; (f.total.Reads < reads || faults < len(schedule)) && time.Since(began) < soakLimit; faults++ {
		next := schedule[faults%len(schedule)]
		f.suffer(next.name, next.cause, next.repair)
		f.run(calm)
	}
	f.finish()
	f.Logf("%d checked reads, none stale; %d hits, %d writes and %d faults in %v",
		f.total.Reads, f.total.Hits, f.total.Writes, faults, time.Since(began).Round(time.Second))
	require.GreaterOrEqual(f, f.total.Reads, reads)
}

// churn has workers join, write and be killed, each before the fleet has settled.
func (f *fleet) churn(workers int) {
	for i := range workers {
		m := f.start()
		f.setWriting(true, m)
		f.run(time.Duration(i) * time.Second)
		f.crash(m)
	}
}

func processFaults(f *fleet) []fault {
	usual := func() *member {
		for _, m := range f.members {
			if m.Build == usualBuild {
				return m
			}
		}
		panic("no worker of the usual build")
	}
	setPaused := func(paused bool) func() {
		return func() { f.call(usual(), "SetPaused", paused, new(bool)) }
	}
	return []fault{
		{"worker killed", func() { f.crash(usual()) }, func() { f.setWriting(true, f.start()) }},
		{"workers join and are killed", func() { f.churn(6) }, nothing},
		{"worker stopped", func() {
			m := usual()
			f.signal(m, syscall.SIGSTOP)
			time.Sleep(fenceTime + time.Second) // the others may be waiting for its locks
			f.signal(m, syscall.SIGCONT)
		}, nothing},
		{"flushed and paused", setPaused(true), setPaused(false)},
	}
}
