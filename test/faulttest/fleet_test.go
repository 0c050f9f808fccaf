package faulttest

import (
	"cmp"
	"encoding/json"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/testenv"
)

// fleet is the worker processes on one database.
type fleet struct {
	*testing.T
	// usual is the spec that workers start from.
	usual   spec
	plain   *gorm.DB
	ledger  *ledger
	members []*member
	history []Op
	// total counts all that workers have reported, and recent that since the last fault began.
	total, recent Tally
	// inDoubt is the most writes to one item that may have committed without saying so.
	inDoubt int64
}

// member is the test's end of a worker.
type member struct {
	spec
	cmd     *exec.Cmd
	client  *rpc.Client
	writing bool
}

func newFleet(t *testing.T, database testenv.Database, store string) *fleet {
	t.Helper()
	f := &fleet{T: t, plain: seed(t, database), usual: spec{
		Database: database, Store: store, Ledger: filepath.Join(t.TempDir(), "ledger"),
		// Many fleets share two cores.
		Connections: 4, Readers: 2, ReadPause: 100 * time.Millisecond, WritePause: 700 * time.Millisecond,
		Timeout: 2 * time.Second,
	}}
	shared, unmap, err := openLedger(f.usual.Ledger)
	require.NoError(t, err)
	f.ledger = shared
	t.Cleanup(unmap)
	return f
}

// start adds a worker that reads, and does not write yet.
func (f *fleet) start(changes ...func(*spec)) *member {
	f.Helper()
	m := &member{spec: f.usual}
	for _, change := range changes {
		change(&m.spec)
	}
	m.cmd = exec.Command(cmp.Or(m.Program, os.Args[0]))
	encoded, err := json.Marshal(m.spec)
	require.NoError(f, err)
	m.cmd.Env = append(os.Environ(), workerVariable+"="+string(encoded), "GORACE=halt_on_error=1", "GOGC=400")
	m.cmd.Stderr = os.Stderr
	in, err := m.cmd.StdinPipe()
	require.NoError(f, err)
	out, err := m.cmd.StdoutPipe()
	require.NoError(f, err)
	require.NoError(f, m.cmd.Start())
	m.client = rpc.NewClient(pipes{out, in})
	f.Cleanup(m.kill)
	f.members = append(f.members, m)
	f.collect(m)
	return m
}

// launch starts n workers that read and write. The first is alone at first, which spares the wait for its claim.
func (f *fleet) launch(n int) *fleet {
	f.Helper()
	f.start()
	f.awaitHits()
	for range n - 1 {
		f.start()
	}
	f.setWriting(true, f.members...)
	f.awaitHits()
	return f
}

func (m *member) kill() {
	_ = m.cmd.Process.Kill() // it may have ended
	_ = m.client.Close()
	_ = m.cmd.Wait()
}

func (f *fleet) signal(m *member, signal syscall.Signal) {
	require.NoError(f, m.cmd.Process.Signal(signal))
}

func (f *fleet) call(m *member, method string, arg, reply any) {
	f.Helper()
	select {
	case call := <-m.client.Go("Worker."+method, arg, reply, nil).Done:
		require.NoError(f, call.Error, method)
	case <-time.After(2 * time.Minute):
		f.signal(m, syscall.SIGQUIT) // prints its stacks
		f.Fatalf("a worker hangs in %s", method)
	}
}

func (f *fleet) setWriting(on bool, members ...*member) {
	f.Helper()
	for _, m := range members {
		if m.writing != on {
			f.call(m, "SetWriting", on, new(bool))
			m.writing = on
		}
	}
}

// collect fails the test if the worker has had a stale read or an error.
func (f *fleet) collect(m *member) (tally Tally) {
	f.Helper()
	f.call(m, "Tally", true, &tally)
	require.Empty(f, tally.Failures, "worker %d", slices.Index(f.members, m))
	f.total.add(tally)
	f.recent.add(tally)
	return tally
}

// drop forgets a worker that is gone or stopped.
func (f *fleet) drop(m *member) {
	f.members = slices.DeleteFunc(slices.Clone(f.members), func(other *member) bool { return other == m })
}

// crash kills a worker in the middle of its work.
func (f *fleet) crash(m *member) {
	f.Helper()
	f.collect(m)
	f.drop(m)
	m.kill()
	f.inDoubt += writersPerWorker
}

// retire ends a worker as a deploy does.
func (f *fleet) retire(m *member) {
	f.Helper()
	var history []Op
	f.setWriting(true, m)
	f.call(m, "Stop", true, &history)
	f.history = append(f.history, history...)
	f.collect(m)
	f.drop(m)
	m.kill()
}

// watch lets the traffic run until what each worker did since restart last said so is enough.
func (f *fleet) watch(what string, enough func(*member, Tally) bool, restart func(*member, Tally) bool) {
	f.Helper()
	sums := make([]Tally, len(f.members))
	for _, m := range f.members {
		f.collect(m)
	}
	await(f.T, what, func() bool {
		time.Sleep(100 * time.Millisecond)
		done := true
		for i, m := range f.members {
			tally := f.collect(m)
			if sums[i].add(tally); restart(m, tally) {
				sums[i] = Tally{}
			}
			done = done && enough(m, sums[i])
		}
		return done
	})
}

// run lets the traffic go on for at least d, and until every worker has done some.
func (f *fleet) run(d time.Duration) {
	f.Helper()
	began := time.Now()
	f.watch("every worker reads and writes",
		func(m *member, t Tally) bool {
			return time.Since(began) >= d && (t.Reads >= 20 || m.Readers == 0) && (t.Writes >= 2 || !m.writing)
		},
		func(*member, Tally) bool { return false })
}

// awaitHits returns once every worker that caches has had hits and writes with no bypass between them.
func (f *fleet) awaitHits() {
	f.Helper()
	caches := func(m *member) bool { return m.Readers > 0 && m.Build != bareBuild }
	f.watch("every worker has hits",
		func(m *member, t Tally) bool { return (t.Hits >= 10 || !caches(m)) && (t.Writes >= 2 || !m.writing) },
		func(m *member, t Tally) bool { return t.Bypasses > 0 && caches(m) })
}

// faultTime outlasts a reader's lease, so that a missed invalidation would show.
const faultTime = 3 * time.Second

// suffer has the traffic go on through a fault and its repair, and logs the cost.
func (f *fleet) suffer(name string, fault, repair func()) {
	f.Helper()
	f.recent = Tally{}
	fault()
	f.run(faultTime)
	repair()
	took := timed(f.awaitHits)
	f.Logf("%s: hits again %.1f s after the repair; slowest of %d writes %.2f s", name, took.Seconds(), f.recent.Writes,
		f.recent.SlowestWrite.Seconds())
}

func nothing() {}

// finish stops the workers, and checks that the database has every write that returned, and no other.
func (f *fleet) finish() {
	f.Helper()
	for _, m := range f.members {
		f.retire(m)
	}
	var items []Item
	require.NoError(f, f.plain.Find(&items).Error)
	require.Len(f, items, itemCount)
	for _, item := range items {
		writes := f.ledger.items[item.ID].writes.Load()
		require.GreaterOrEqual(f, item.Version, writes, "item %d lost a write", item.ID)
		require.LessOrEqual(f, item.Version, writes+f.inDoubt, "item %d has a write that did not report success",
			item.ID)
	}
}

func redisURL(s *testenv.Server) string { return "redis://" + s.Addr }

// onRedis returns a fleet with no workers yet, on a new database and a Redis of its own.
func onRedis(t *testing.T, kind string, args ...string) (*fleet, *testenv.Server) {
	t.Parallel()
	redis := testenv.StartRedis(t, args...)
	return newFleet(t, testenv.NewDatabase(t, kind), redisURL(redis)), redis
}
