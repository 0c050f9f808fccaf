package faulttest

import (
	"os"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

// nearby has the fleet's workers keep copies.
func (f *fleet) nearby() *fleet {
	f.usual.Local = true
	return f
}

// eitherWay runs a test of a fleet on Redis without copies and with them. It passes each new fleet through set.
func eitherWay(t *testing.T, test func(t *testing.T, set func(*fleet) *fleet)) {
	t.Parallel()
	t.Run("shared", func(t *testing.T) { test(t, func(f *fleet) *fleet { return f }) })
	t.Run("local", func(t *testing.T) { test(t, (*fleet).nearby) })
}

// requireCopies checks that the items have copies, so that the fleet has tested them.
func (f *fleet) requireCopies() {
	var owner string
	require.NoError(f, f.plain.Raw("SELECT owner FROM kasket_control WHERE name = 'items'").Scan(&owner).Error)
	require.Regexp(f, "^near ", owner)
}

func TestHistoriesWithCopiesAreFresh(t *testing.T) {
	each(t, []string{testenv.Postgres, testenv.MySQL}, func(t *testing.T, kind string) {
		f, _ := onRedis(t, kind)
		f.nearby().usual.Record = true
		// A lease is still running when a write returns only if reads follow each other closely.
		f.usual.ReadPause = time.Millisecond
		f.usual.WritePause = 60 * time.Millisecond
		f.start()
		f.awaitHits()
		f.start(func(s *spec) { s.WriteThrough = true })
		f.start(func(s *spec) { s.Local = false })
		f.awaitHits()
		f.setWriting(true, f.members...)
		f.run(2 * faultTime)
		f.setWriting(false, f.members...)
		f.awaitHits()
		f.requireCopies()
		f.finish()
		require.Equal(t, porcupine.Ok, checkHistory(f.history))
		t.Logf("%d reads, %d hits, %d writes", f.total.Reads, f.total.Hits, f.total.Writes)
	})
}

// The release does not know the owner, so it revokes. The table is cached again once it has left.
func TestTheLastReleaseIsSafeBesideCopies(t *testing.T) {
	program := buildReleasedWorker(t)
	f, _ := onRedis(t, testenv.Postgres)
	f.nearby().usual.ReadPause = time.Millisecond
	f.launch(2).requireCopies()
	old := f.start(func(s *spec) {
		s.Program = program
		s.Readers = 0
	})
	f.setWriting(true, old)
	f.run(faultTime)
	f.retire(old)
	f.awaitHits()
	f.requireCopies()
	f.finish()
}

// TestSoakWithCopies takes a fleet that keeps copies through each fault of Redis and of its processes.
func TestSoakWithCopies(t *testing.T) {
	if os.Getenv("KASKET_SOAK") != "1" {
		t.Skip("`make soak` runs it")
	}
	redis := testenv.StartRedis(t)
	f := newFleet(t, testenv.NewDatabase(t, testenv.Postgres), redisURL(redis)).atFullSpeed().nearby()
	proxy := f.launch(2).behindProxy(redis, func(s *spec) { s.Build = newBuild })
	f.requireCopies()
	f.soak(append(redisFaults(f, redis, proxy), processFaults(f)...), 0)
}
