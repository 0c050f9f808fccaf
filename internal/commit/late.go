package commit

import (
	"context"
	"sync"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/tasks"
)

// lateCommits is what unseen transactions have changed lately. Only its caller
// learns that such a commit lost its connection, and so may be yet to land.
type lateCommits struct {
	mu      sync.Mutex
	changes change.Set
	waiting bool
}

// expireAgain invalidates changes once more, after any commit has had its time.
func (d *Database) expireAgain(changes change.Set) {
	l := &d.late
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes.Anything = l.changes.Anything || changes.Anything
	for _, t := range changes.Tables {
		l.changes.AddWhole(t.Table)
	}
	if l.waiting {
		return
	}
	l.waiting = d.Tasks.Go(func(ctx context.Context) {
		for due := l.take(); !due.IsEmpty() && tasks.Sleep(ctx, guard.FenceTime); due = l.take() {
			_ = d.Expire(ctx, d.Pool, due, nil) // it reports its own errors
		}
	})
}

func (l *lateCommits) take() (due change.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	due, l.changes = l.changes, change.Set{}
	l.waiting = !due.IsEmpty()
	return due
}
