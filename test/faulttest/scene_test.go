package faulttest

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// The times of the protocols, as docs/consistency.md gives them.
const (
	viewTTL    = time.Second
	settleTime = 10 * time.Second
	fenceTime  = 10 * time.Second
)

// started is the real time, which no scene can read.
var started = time.Now()

var errFault = errors.New("injected fault")

// scene is a database with items and a store, under a fake clock. The clock
// stands still while a query runs, so nothing may sleep while another goroutine
// waits for a lock in the database.
type scene struct {
	*testing.T
	database testenv.Database
	store    *apptest.Store
}

func play(t *testing.T, script func(*scene)) { playOn(t, testenv.Postgres, script) }

func playOn(t *testing.T, kind string, script func(*scene)) {
	t.Parallel()
	playAt(t, testenv.NewDatabase(t, kind), script)
}

// playAt plays a scene on an empty database of the test's choice.
func playAt(t *testing.T, database testenv.Database, script func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		// The fake clock starts in 2000, and no program expects a time before its own start.
		time.Sleep(time.Until(started) + time.Hour)
		seed(t, database)
		script(&scene{t, database, apptest.NewStore(t)})
	})
}

// process is one process of a scene.
type process struct {
	*apptest.App
	// store is its way to the scene's store, or nil if it has one of its own.
	store *apptest.Store
}

// join starts a process that caches items by id and shelf in the scene's store.
func (s *scene) join() *process { return s.joinWith(kasket.Config{}, byShelf()) }

func (s *scene) joinWith(cfg kasket.Config, models ...any) *process {
	way := s.store.Another()
	cfg.Store = way
	return &process{apptest.Open(s, s.database, nil).Use(cfg, models...), way}
}

// joinPrivately starts a process with the in-process store.
func (s *scene) joinPrivately() *process {
	return &process{App: apptest.Open(s, s.database, nil).Use(kasket.Config{}, byShelf())}
}

// pair returns a reader that has the given reads cached, and a writer that knows its claim.
func (s *scene) pair(warm ...apptest.Read) (reader, writer *process) {
	reader = s.join()
	reader.Warm(append(warm, item(itemCount), shelf(shelfOf(itemCount, 0)))...)
	return reader, s.join()
}

// settle lets time pass until the read hits in every process, and checks each answer meanwhile.
func (s *scene) settle(read apptest.Read, processes ...*process) (took time.Duration) {
	s.Helper()
	return s.settleWithin(3*settleTime, read, processes...)
}

func (s *scene) settleWithin(limit time.Duration, read apptest.Read, processes ...*process) (took time.Duration) {
	s.Helper()
	for began := time.Now(); time.Since(began) < limit; time.Sleep(viewTTL) {
		hits := true
		for _, p := range processes {
			p.Same(read)
			hits = p.hits(read) && hits
		}
		if synctest.Wait(); hits {
			return time.Since(began)
		}
	}
	s.Fatal("hits did not resume")
	return 0
}

// elapse lets time pass while the processes keep reading.
func (s *scene) elapse(d time.Duration, read apptest.Read, processes ...*process) {
	s.Helper()
	for range d / viewTTL {
		time.Sleep(viewTTL)
		for _, p := range processes {
			p.Same(read)
		}
	}
	synctest.Wait()
}

// hits checks that a read is right, and reports whether it was a hit.
func (p *process) hits(read apptest.Read) bool {
	p.T.Helper()
	return slices.ContainsFunc(p.Same(read), func(e kasket.Event) bool { return e.Kind == kasket.EventHit })
}

func (p *process) bump(id int64) {
	p.T.Helper()
	require.NoError(p.T, bump(p.DB, id))
}

// run sends statements through the plugin.
func (p *process) run(statements ...string) {
	p.T.Helper()
	for _, statement := range statements {
		p.Must(p.DB.Exec(statement))
	}
}

// migrate runs statements as another tool would.
func (s *scene) migrate(statements ...string) {
	s.Helper()
	db := s.database.Open(s, nil)
	for _, statement := range statements {
		require.NoError(s, db.Exec(statement).Error)
	}
}

// rest lets time pass without a request, and background work end.
func rest(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (p *process) status() kasket.Status {
	p.T.Helper()
	status, err := p.Cache.Status(p.T.Context())
	require.NoError(p.T, err)
	return status
}

// row returns the items' row of the control table.
func (p *process) row() (row struct {
	Epoch, Rev     int64
	Owner, Indexes string
}) {
	p.Must(p.Plain.Raw("SELECT epoch, rev, owner, indexes FROM kasket_control WHERE name = 'items'").Scan(&row))
	return row
}

// cutOff fails the process's calls of the store that have an operation of one of the kinds, or else all.
func (p *process) cutOff(kinds ...store.Kind) {
	p.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		if len(kinds) == 0 || slices.ContainsFunc(kinds, func(kind store.Kind) bool { return apptest.Has(ops, kind) }) {
			return "", errFault
		}
		return next(ctx, ops)
	})
}

// switchTo has another store answer at the address of the process's own.
func (p *process) switchTo(other *apptest.Store) {
	p.store.Around(func(ctx context.Context, ops []store.Op, _ apptest.Do) (string, error) {
		return other.Do(ctx, ops)
	})
}

// stopBefore stops the process's next call of the store that has an operation of that kind.
func (p *process) stopBefore(kind store.Kind) *apptest.Gate {
	gate := apptest.NewGate(p.T)
	p.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		if apptest.Has(ops, kind) {
			gate.Pass()
		}
		return next(ctx, ops)
	})
	return gate
}

// stopAtStep sends operations one by one, as a store may run them, and stops before the nth.
func (p *process) stopAtStep(n int) (gate *apptest.Gate, stopped *atomic.Bool) {
	gate, stopped = apptest.NewGate(p.T), new(atomic.Bool)
	var steps atomic.Int64
	p.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		for i := range ops {
			if steps.Add(1) == int64(n) {
				stopped.Store(true)
				gate.Pass()
			}
			if _, err := next(ctx, ops[i:i+1]); err != nil {
				return "", err
			}
		}
		return next(ctx, nil)
	})
	return gate, stopped
}

// write is a write that the test takes through its commit step by step.
type write struct {
	p             *process
	before, after *apptest.Gate
	wait          func() error
}

// start runs a write until it is about to send COMMIT, or is stopped earlier.
func (p *process) start(do func() error) *write {
	w := &write{p: p, before: apptest.NewGate(p.T), after: apptest.NewGate(p.T)}
	p.Wire.Before(func(_ context.Context, sql string) error {
		switch sql {
		case apptest.Commit:
			w.before.Pass()
		case apptest.Committed:
			w.after.Pass()
		}
		return nil
	})
	w.wait = apptest.Go(do)
	p.T.Cleanup(func() { _ = w.end() })
	synctest.Wait()
	return w
}

func (p *process) startBump(id int64) *write { return p.start(func() error { return bump(p.DB, id) }) }

// commitAndHang lets the commit through and nothing after it, as if the process died there.
func (w *write) commitAndHang() {
	w.before.Open()
	w.after.Await()
}

func (w *write) end() error {
	w.before.Open()
	w.after.Open()
	return w.wait()
}

// finish lets the write return.
func (w *write) finish() {
	w.p.T.Helper()
	require.NoError(w.p.T, w.end())
}

// startRead runs a read until it has ended or is stopped.
func (p *process) startRead(read apptest.Read) (wait func() apptest.Answer) {
	wait = apptest.Go(func() apptest.Answer { return read(p.DB) })
	synctest.Wait()
	return wait
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

// loseDatabase fails every statement of the process.
func (p *process) loseDatabase() {
	p.Wire.Before(func(context.Context, string) error { return errFault })
}

// await waits in real time, for longer than any lease, fence or busy machine needs.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}
