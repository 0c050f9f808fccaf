package invalidate

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/tasks"
)

// A commit whose answer was lost may land at any time. Its rows stay fenced until
// every transaction that was open on the server has ended.
const (
	// blindDoubt is how long they do where that cannot be known.
	blindDoubt = 2 * time.Minute
	// longestDoubt keeps some other transaction that never ends from fencing them for ever.
	longestDoubt = time.Hour
)

// doubts gathers the commits that come into doubt within a second, as all do in an outage.
type doubts struct {
	mu        sync.Mutex
	gathering *doubt
	lastBegan clock.Instant
	count     atomic.Int32
}

type doubt struct {
	changes    change.Set
	outcome    Outcome
	undoBlocks []func()
}

// InDoubt reports whether a commit of this process may yet land.
func (iv *Invalidator) InDoubt() bool { return iv.doubts.count.Load() > 0 }

// Doubt keeps changes uncached until they can no longer land.
func (iv *Invalidator) Doubt(changes change.Set, outcome Outcome) {
	ds := &iv.doubts
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.gathering == nil {
		ds.gathering = new(doubt)
		ds.count.Add(1)
		delay := time.Duration(0)
		if ds.lastBegan != 0 {
			delay = renewInterval - clock.Since(ds.lastBegan)
		}
		iv.Tasks.Go(func(ctx context.Context) {
			if tasks.Sleep(ctx, delay) {
				iv.outlast(ctx, ds.take())
			}
		})
	}
	d := ds.gathering
	d.changes.Merge(changes.Clone())
	d.outcome = max(d.outcome, outcome)
	d.undoBlocks = append(d.undoBlocks, iv.Block(&changes))
}

func (ds *doubts) take() *doubt {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.gathering
	ds.gathering, ds.lastBegan = nil, clock.Now()
	return d
}

// outlast fences the changes until the doubt is over. If ctx ends first, the fences are left to lapse.
func (iv *Invalidator) outlast(ctx context.Context, d *doubt) {
	w := &writer{iv: iv, commit: Commit{Changes: d.changes}, undoBlocks: d.undoBlocks}
	w.renew(ctx)
	// Tables that are fenced need no block, so their other rows go on hitting.
	unblockUnfenced := iv.Blocks.add(w.unfenced())
	w.unblock()
	defer unblockUnfenced()

	watch := landing{database: iv.Database, began: clock.Now(), blind: d.outcome == MayArrive}
	for watch.isPossible(ctx) {
		if !tasks.Sleep(ctx, renewInterval) {
			return
		}
		w.renew(ctx)
	}
	w.finish(ctx)
	iv.doubts.count.Add(-1)
}

// unfenced returns the rows that a process which is alone could claim and fill at once.
func (w *writer) unfenced() []string {
	rows := rowsToBlock(&w.commit.Changes, w.iv.Names)
	return slices.DeleteFunc(rows, func(row string) bool { return w.tables[row] != nil && w.tables[row].owner != "" })
}

// landing follows the transactions that a commit in doubt may be one of.
type landing struct {
	database Database
	began    clock.Instant
	blind    bool
	// suspects is nil until the server has been asked.
	suspects []string
}

func (l *landing) isPossible(ctx context.Context) bool {
	waited := clock.Since(l.began)
	switch {
	case waited < guard.FenceTime:
		return true // the first fence lasts this long anyway
	case l.blind:
		return waited < blindDoubt
	}
	ctx, cancel := context.WithTimeout(ctx, revokeTime)
	defer cancel()
	open, err := l.database.OpenTransactions(ctx)
	if err != nil {
		return waited < blindDoubt
	}
	if l.suspects == nil {
		l.suspects = open
	}
	l.suspects = slices.DeleteFunc(slices.Clone(l.suspects), func(id string) bool { return !slices.Contains(open, id) })
	return len(l.suspects) > 0 && waited < longestDoubt
}
