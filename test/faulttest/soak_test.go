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
	soakLimit = 45 * time.Minute
	// calm is the time between faults, in which the cache fills with rows to go stale.
	calm = 25 * time.Second
)

// TestSoak takes a fleet through one fault after another at full speed, until
// it has met each kind and checked KASKET_SOAK_READS reads, or 10 million.
func TestSoak(t *testing.T) {
	if os.Getenv("KASKET_SOAK") != "1" {
		t.Skip("`make soak` runs it")
	}
	target, err := strconv.ParseInt(cmp.Or(os.Getenv("KASKET_SOAK_READS"), "10000000"), 10, 64)
	require.NoError(t, err)
	f, redis := onRedis(t, testenv.Postgres)
	f.usual.Readers, f.usual.ReadPause, f.usual.WritePause, f.usual.Connections = 32, 0, 100*time.Millisecond, 8
	f.usual.Threads = 1 // three processes are parallel enough, and batch better this way
	f.usual.Timeout = 0 // the default
	f.launch(2)
	proxy := f.behindProxy(redis, func(s *spec) { s.Build, s.WriteThrough, s.Readers = newBuild, true, 16 })
	schedule := append(redisFaults(f, redis, proxy), processFaults(f)...)

	began, faults := time.Now(), 0
	for ; (f.total.Reads < target || faults < len(schedule)) && time.Since(began) < soakLimit; faults++ {
		next := schedule[faults%len(schedule)]
		f.suffer(next.name, next.cause, next.repair)
		f.run(calm)
	}
	f.finish()
	t.Logf("%d checked reads, none stale; %d hits, %d writes and %d faults in %v",
		f.total.Reads, f.total.Hits, f.total.Writes, faults, time.Since(began).Round(time.Second))
	require.GreaterOrEqual(t, f.total.Reads, target)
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
	return []fault{
		{"worker killed", func() {
			m := usual()
			f.collect(m)
			f.drop(m)
			m.kill()
			f.inDoubt += writersPerWorker
		}, func() { f.setWriting(true, f.start()) }},
		{"worker stopped", func() {
			m := usual()
			f.signal(m, syscall.SIGSTOP)
			time.Sleep(fenceTime + time.Second) // the others may be waiting for its locks
			f.signal(m, syscall.SIGCONT)
		}, nothing},
		{"flushed and paused", func() { f.call(usual(), "SetPaused", true, new(bool)) }, func() { f.call(usual(), "SetPaused", false, new(bool)) }},
	}
}
