package near

import (
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/watch"
)

// Mark stands for something that copies depend on. Two things may share a mark, which only ends copies early.
// Builds end each other's copies through the log, so the way that marks are made must not change.
type Mark uint32

// Table makes the marks of one table.
type Table uint64

// TableOf returns the Table whose keys are in the given space of the store.
func TableOf(space string) Table { return Table(xxh3.HashString(space)) }

// Mark returns the mark of the guard or the entry with this id.
func (t Table) Mark(id uint64) Mark {
	const odd = 0x9e3779b97f4a7c15
	return Mark((uint64(t) ^ id) * odd >> 32)
}

// Whole returns the mark that all of the table's copies have.
func (t Table) Whole() Mark { return t.Mark(0) }

// Stamp orders what a process learns. A copy has the stamp from before the store was asked for it.
type Stamp uint64

// marks remembers when each mark was last seen.
type marks struct {
	// mu keeps the stamps from going back. Readers do without it.
	mu     sync.Mutex
	latest atomic.Uint64
	// floor is when all copies were last dropped.
	floor atomic.Uint64
	seen  [1 << 16]atomic.Uint64
	// changes follows seen and floor.
	changes watch.Counts
}

func (m *marks) of(mark Mark) *atomic.Uint64 { return &m.seen[mark>>16] }

// note ends the copies that have one of the marks.
func (m *marks) note(marks []Mark) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.latest.Add(1)
	for _, mark := range marks {
		m.of(mark).Store(now)
		m.changes.Note(uint64(mark))
	}
}

func (m *marks) dropAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.floor.Store(m.latest.Add(1))
	m.changes.NoteAll()
}

// spare reports whether none of the copies has been ended.
func (m *marks) spare(copies []*Copy) bool {
	floor := m.floor.Load()
	for _, c := range copies {
		stamp := uint64(c.Stamp)
		if floor > stamp {
			return false
		}
		for _, mark := range c.Marks {
			if m.of(mark).Load() > stamp {
				return false
			}
		}
	}
	return true
}
