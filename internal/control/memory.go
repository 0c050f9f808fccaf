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
func (m *Memory) Load(context.Context, gorm.ConnPool, int64) (rows []*Row, checksum int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, row := range m.rows {
		rows = append(rows, &row)
		if name != processRow {
			checksum += row.checksum()
		}
	}
	return rows, checksum, nil
}

// LoadOne implements [Table].
func (m *Memory) LoadOne(_ context.Context, _ gorm.ConnPool, name string) (rows []*Row, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range []string{processRow, name} {
		if row, ok := m.rows[name]; ok {
			rows = append(rows, &row)
		}
	}
	return rows, nil
}

// Swap implements [Table].
func (m *Memory) Swap(_ context.Context, _ gorm.ConnPool, next *Row) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.rows[next.Name].Rev == next.Rev-1 {
		m.rows[next.Name] = *next
	}
	return nil
}

// Revoke implements [Table].
func (m *Memory) Revoke(_ context.Context, _ gorm.ConnPool, name string, strikes int) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	row, exists := m.rows[name]
	if exists {
		m.rows[name] = revoked(row, strikes)
	}
	return exists, nil
}

// RevokeAll implements [Table].
func (m *Memory) RevokeAll(context.Context, gorm.ConnPool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, row := range m.rows {
		if name != processRow && row.Owner != "" {
			m.rows[name] = revoked(row, 0)
		}
	}
	return nil
}

func revoked(row Row, strikes int) Row {
	return Row{Name: row.Name, Epoch: row.Epoch | 1, Rev: row.Rev + 1, Strikes: strikes}
}

// RevokeIn implements [Table]. Memory takes no part in transactions, and dies
// with the writer, so the revoke after the commit is enough.
func (*Memory) RevokeIn(context.Context, gorm.ConnPool, string, int, int64) (bool, error) {
	return false, nil
}

// Announce implements [Table]. There is nobody to tell.
func (*Memory) Announce(context.Context, gorm.ConnPool) error { return nil }

// SetPaused implements [Table].
func (m *Memory) SetPaused(_ context.Context, _ gorm.ConnPool, paused bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	row := m.rows[processRow]
	row.Paused = paused
	row.Rev++
	m.rows[processRow] = row
	return nil
}
