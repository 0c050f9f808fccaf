package invalidate

import (
	"sync"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/control"
)

// Blocks keeps this process from caching tables that have a write under way
// which no fence covers. The zero value blocks nothing.
type Blocks struct {
	// size spares readers the lock while nothing is blocked.
	size atomic.Int32
	mu   sync.RWMutex
	rows map[string]int
}

// allRows stands for every table.
const allRows = ""

// Has reports whether the table of a row is blocked.
func (b *Blocks) Has(row string) bool {
	if b.size.Load() == 0 {
		return false
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.rows[row] > 0 || b.rows[allRows] > 0
}

func (b *Blocks) add(rows []string) (undo func()) {
	b.count(rows, 1)
	return func() { b.count(rows, -1) }
}

func (b *Blocks) count(rows []string, change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rows == nil {
		b.rows = map[string]int{}
	}
	for _, row := range rows {
		b.rows[row] += change
		if b.rows[row] == 0 {
			delete(b.rows, row)
		}
	}
	b.size.Store(int32(len(b.rows)))
}

// Block blocks the changed tables until the returned function is called.
func (iv *Invalidator) Block(changes *change.Set) (unblock func()) {
	return iv.Blocks.add(rowsToBlock(changes, iv.Names))
}

func rowsToBlock(changes *change.Set, names *control.Names) (rows []string) {
	if changes.Anything || len(changes.Families) > 0 {
		return []string{allRows}
	}
	for name := range changes.Tables {
		rows = append(rows, names.Row(name))
	}
	return rows
}
