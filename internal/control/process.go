package control

import (
	"context"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
)

// The process row tells whether a process is alone. Nobody reports that it has
// gone, so a fleet finds out by asking:
//
//  1. The row has said Several for SettleTime. A process puts its own name there, closed.
//  2. Any other process that polls objects, by putting Several back.
//  3. If none has for another SettleTime, the process opens the row, and is alone.

// HasAsked reports whether this process is waiting for objections to its being alone.
func (m *Member) HasAsked() bool {
	process := m.View().process
	return process.Owner == m.id && !process.Open()
}

// MustObject reports whether another process is waiting for objections.
func (m *Member) MustObject() bool {
	v := m.View()
	return v != noView && !m.isCounted(v.process)
}

// ProcessRowIsDue reports whether TendProcessRow has a step to take.
func (m *Member) ProcessRowIsDue() bool { return m.nextProcessRow() != nil }

func (m *Member) nextProcessRow() *Row {
	v := m.View()
	process := v.process
	quiet := clock.Since(process.revSeen) >= SettleTime
	switch {
	case v == noView || v.Alone:
		return nil
	case !m.isCounted(process):
		return m.registered(process)
	case !quiet:
		return nil
	}
	next := process.successor()
	if process.Owner == Several {
		next.Owner = m.id
	} else {
		next.Epoch++
	}
	return next
}

// TendProcessRow takes the next step towards or against a process being alone. The next poll shows the result.
func (m *Member) TendProcessRow(ctx context.Context, conn gorm.ConnPool) error {
	next := m.nextProcessRow()
	if next == nil {
		return nil
	}
	if err := m.Table.Swap(ctx, conn, next); err != nil || !next.Open() {
		return err
	}
	return m.Poll(ctx, conn)
}

// Withdraw objects to this process's own request, for another process that cannot write the table.
func (m *Member) Withdraw(ctx context.Context, conn gorm.ConnPool) error {
	next := m.View().process.successor()
	next.Owner = Several
	next.Epoch |= 1
	return m.Table.Swap(ctx, conn, next)
}
