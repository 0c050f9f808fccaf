package faulttest

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/rpc"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	_ "unsafe" // for go:linkname

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memcachestore"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

const (
	workerVariable   = "KASKET_WORKER"
	writersPerWorker = 2
)

// TestMain runs the tests, or a worker that a test has started.
func TestMain(m *testing.M) {
	if encoded := os.Getenv(workerVariable); encoded != "" {
		serve(encoded)
		return
	}
	// dbresolver starts caches of prepared statements that cannot be stopped.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// libraryVersion lets one binary stand for several releases.
//
//go:linkname libraryVersion github.com/kasket-go/kasket.version
var libraryVersion string

// The builds of the application.
const (
	// usualBuild caches items by id and by shelf.
	usualBuild = ""
	// newBuild has another release of kasket, another struct, and an index on label and shelf instead.
	newBuild = "new"
	// bareBuild has the plugin, and declares nothing.
	bareBuild = "bare"
)

// spec says what a worker is. Workers of an earlier release read it too, so its fields keep their names.
type spec struct {
	// Program is the worker's test binary, or empty for this one.
	Program  string
	Database testenv.Database
	Ledger   string
	// Store is a Redis URL, or memcached:// or gocache:// with addresses, or empty for the in-process store.
	Store        string
	Build        string
	WriteThrough bool
	Local        bool
	Timeout      time.Duration
	Connections  int
	Isolation    sql.IsolationLevel
	// Readers is the number of reading goroutines, each of which rests for about ReadPause between reads.
	Readers               int
	ReadPause, WritePause time.Duration
	// Threads is GOMAXPROCS, or zero for the default.
	Threads int
	// Counts adds writes that raise a counter in one statement, which commits by itself.
	Counts bool
	// Record keeps the history.
	Record bool
	// DatabaseMayFail tolerates errors, though no stale read.
	DatabaseMayFail bool
}

func openStore(t testing.TB, address string) (s store.Store) {
	var err error
	switch scheme, rest, _ := strings.Cut(address, "://"); scheme {
	case "":
		return nil
	case "memcached":
		s, err = memcachestore.Open(strings.Split(rest, ",")...)
	case "gocache":
		s = openGocache(t, rest)
	default:
		s, err = redisstore.Open(address)
	}
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// standalone lets a worker use the helpers of tests.
type standalone struct{ testing.TB }

func (standalone) Helper()                           {}
func (standalone) Name() string                      { return "worker" }
func (standalone) Cleanup(func())                    {}
func (standalone) Errorf(format string, args ...any) { log.Fatalf(format, args...) }

// Worker is a process that reads and writes, and answers its test by RPC.
type Worker struct {
	spec
	db     *gorm.DB
	cache  *kasket.Cache
	wire   *apptest.Wire
	ledger *ledger

	hits, bypasses, reads atomic.Int64
	stopping              atomic.Bool
	loops                 sync.WaitGroup
	// idle is locked while the writers must rest.
	idle sync.RWMutex

	mu      sync.Mutex
	tally   Tally
	history []Op
}

// Tally is what has happened since it was last asked for.
type Tally struct {
	Reads, Hits, Bypasses, Writes int64
	SlowestWrite                  time.Duration
	Failures                      []string
}

func (t *Tally) add(other Tally) {
	t.Reads += other.Reads
	t.Hits += other.Hits
	t.Bypasses += other.Bypasses
	t.Writes += other.Writes
	t.SlowestWrite = max(t.SlowestWrite, other.SlowestWrite)
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// serve ends when the test closes its input, or dies.
func serve(encoded string) {
	t, w := standalone{}, new(Worker)
	require.NoError(t, json.Unmarshal([]byte(encoded), &w.spec))
	runtime.GOMAXPROCS(w.Threads)
	var err error
	w.ledger, _, err = openLedger(w.Ledger)
	require.NoError(t, err)

	pool, wire := apptest.OpenWired(t, w.Database)
	pool.SetMaxOpenConns(w.Connections)
	w.db, err = gorm.Open(w.Database.DialectorOn(pool), &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	var models []any
	switch w.Build {
	case usualBuild:
		models = append(models, byShelf())
	case newBuild:
		libraryVersion += "-next"
		models = append(models, kasket.Model(&LabelledItem{}).HasKasketOn("label", "shelf"))
	}
	w.wire = wire
	cfg := kasket.Config{Store: openStore(t, w.Store), Timeout: w.Timeout, WriteThrough: w.WriteThrough}
	cfg.Local = w.Local
	cfg.OnEvent = w.count
	w.cache = kasket.Plugin(cfg, models...)
	require.NoError(t, w.db.Use(w.cache))

	w.idle.Lock()
	for range w.Readers {
		w.loop(w.ReadPause, w.readAny)
	}
	for range writersPerWorker {
		w.loop(w.WritePause, w.writeAny)
	}
	require.NoError(t, rpc.Register(w))
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
}

func (w *Worker) loop(pause time.Duration, step func()) {
	w.loops.Go(func() {
		for ; !w.stopping.Load(); time.Sleep(rand.N(2*pause + 1).Truncate(time.Millisecond)) {
			step()
		}
	})
}

func (w *Worker) count(_ context.Context, e kasket.Event) {
	switch e.Kind {
	case kasket.EventHit:
		w.hits.Add(1)
	case kasket.EventBypass:
		// The writers' own reads always bypass.
		if label := e.Label(); label != "transaction" && label != "locking" && label != "requested" {
			w.bypasses.Add(1)
		}
	}
}

// Tally returns and resets the counts.
func (w *Worker) Tally(_ bool, tally *Tally) error {
	w.wire.Queries() // or they would pile up
	w.mu.Lock()
	defer w.mu.Unlock()
	*tally, w.tally = w.tally, Tally{}
	tally.Reads, tally.Hits, tally.Bypasses = w.reads.Swap(0), w.hits.Swap(0), w.bypasses.Swap(0)
	return nil
}

// SetWriting starts the writers, or stops them and waits for them. Calls must alternate.
func (w *Worker) SetWriting(on bool, _ *bool) error {
	if on {
		w.idle.Unlock()
	} else {
		w.idle.Lock()
	}
	return nil
}

// Stop ends the traffic of a worker that is writing, closes the cache and returns the history.
func (w *Worker) Stop(_ bool, history *[]Op) error {
	w.stopping.Store(true)
	w.loops.Wait()
	*history = w.history
	return w.cache.Close()
}

// Trap is a write during which the worker sends itself a signal.
type Trap struct {
	ID int64
	// At is apptest.Commit, apptest.Committed or updated.
	At     string
	Signal syscall.Signal
}

// updated is the point after a write's UPDATE, before kasket hears of its commit.
const updated = "UPDATED"

// WriteInto runs the write of a trap.
func (w *Worker) WriteInto(trap Trap, _ *bool) error {
	reach := func(_ context.Context, point string) error {
		if point != trap.At {
			return nil
		}
		if err := syscall.Kill(os.Getpid(), trap.Signal); err != nil {
			return fmt.Errorf("signalling: %w", err)
		}
		time.Sleep(time.Second) // another thread may take the signal
		return nil
	}
	w.wire.Before(reach)
	defer w.wire.Before(nil)
	return w.write(trap.ID, func(id int64) (version int64, err error) {
		return w.advanceLocking(id, func() error { return reach(context.Background(), updated) })
	})
}

// SetPaused pauses or resumes the caching of the whole fleet.
func (w *Worker) SetPaused(paused bool, _ *bool) error {
	if paused {
		return w.cache.Pause(context.Background())
	}
	return w.cache.Resume(context.Background())
}
