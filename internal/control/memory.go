package control

import (
	"context"
	"sync"

	"gorm.io/gorm"
)

// Memory is the [Table] of a process that has the database to itself.
type Memory struct {
	mu   sync.Mutex
	rows map[string]Row
}

// NewMemory returns an empty Memory.
func NewMemory() *Memory { return &Memory{rows: map[string]Row{}} }

// Load implements [Table].
func (m *Memory) Load(context.Context, gorm.ConnPool) ([]*Row, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var rows []*Row
	for _, row := range m.rows {
		rows = append(rows, &row)
	}
	return rows, nil
}

// Epoch implements [Table].
func (m *Memory) Epoch(_ context.Context, _ gorm.ConnPool, table string) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.rows[table].Epoch, nil
}

// Swap implements [Table].
func (m *Memory) Swap(_ context.Context, _ gorm.ConnPool, old, next *Row) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if row := *next; m.rows[row.Name].Rev == old.Rev {
		row.Rev = old.Rev + 1
		m.rows[row.Name] = row
	}
	return nil
}

func (m *Memory) update(name string, change func(*Row)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if row, ok := m.rows[name]; ok {
		change(&row)
		row.Rev++
		m.rows[name] = row
	}
	return nil
}

// Revoke implements [Table].
func (m *Memory) Revoke(_ context.Context, _ gorm.ConnPool, table string) error {
	return m.update(table, func(row *Row) { row.Epoch, row.Owner, row.Indexes = row.Epoch|1, "", nil })
}

// RevokeIn implements [Table]. Memory takes no part in transactions, and dies
// with the writer, so the revoke after the commit is enough.
func (*Memory) RevokeIn(context.Context, gorm.ConnPool, string, int64) (bool, error) {
	return false, nil
}

// Announce implements [Table]. There is nobody to tell.
func (*Memory) Announce(context.Context, gorm.ConnPool) error { return nil }

// SetPaused implements [Table].
func (m *Memory) SetPaused(_ context.Context, _ gorm.ConnPool, paused bool) error {
	return m.update(processRow, func(row *Row) { row.Paused = paused })
}
