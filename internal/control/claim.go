package control

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
)

// Claim is what a reader needs a row to say.
type Claim struct {
	// Row is the row's name.
	Row string
	// Owner is the reader's store.
	Owner string
	// Indexes lists those to add, as [IndexName] spells them.
	Indexes []string
	// Private is set if the store is private only for want of a shared one.
	Private bool
}

// MayClaim reports whether a reader may claim a row now.
func (v *View) MayClaim(name string) bool {
	// In a fleet a revoked row is left alone until its readers have gone, so that writers do not keep waiting.
	row := v.Row(name)
	return !v.Paused && (v.Alone || row.Owner != "" || row.Open() || clock.Since(row.revSeen) >= drainTime)
}

// Claim lists a store and indexes in a row, and opens it if this process is alone.
func (m *Member) Claim(ctx context.Context, conn gorm.ConnPool, c Claim) error {
	v := m.View()
	if !v.MayClaim(c.Row) || c.Private && v.HeldBack(c.Row) {
		return nil
	}
	if err := m.swap(ctx, conn, v.claimed(c)); err != nil {
		return err
	}
	return m.Settle(ctx, conn, c.Row)
}

// claimed returns the row with the claim in it. The claim must settle even if this process
// is alone: only the poll after it shows that no process has joined without seeing it.
func (v *View) claimed(c Claim) *Row {
	row := v.Row(c.Row)
	next := row.successor()
	next.Name = c.Row
	missing := slices.DeleteFunc(slices.Clone(c.Indexes), func(index string) bool { return row.Line(index) != "" })
	if !c.Private || v.Alone {
		next.Strikes = 0
	}
	owner := v.ownerAfter(row, c.Owner)
	if row.Open() && (row.Owner == owner || row.Owner == Several) {
		// The indexes that are listed already go on being cached.
		for i := range missing {
			missing[i] = LateLine(missing[i])
		}
		next.Lines = slices.Concat(row.Lines, missing)
		next.Settling = slices.Concat(row.Settling, missing)
		return next
	}
	next.Epoch |= 1
	next.Drained = row.Owner == "" && !v.Alone || row.Drained && !row.Open()
	next.Lines = slices.Sorted(slices.Values(slices.Concat(row.Lines, missing)))
	next.Owner = owner
	return next
}

// IsSettling reports whether a row will need [Member.Settle].
func (v *View) IsSettling(name string) bool { return v.Row(name).isSettling() }

// IsDue reports whether a row needs [Member.Settle] now.
func (v *View) IsDue(name string) bool { return v.settled(v.Row(name)) != nil }

// WouldOpen reports whether [Member.Settle] would open a row now.
func (v *View) WouldOpen(name string) bool {
	next := v.settled(v.Row(name))
	return next != nil && !next.isSettling()
}

// Settle opens a row that has waited long enough, or else records how long it has waited.
func (m *Member) Settle(ctx context.Context, conn gorm.ConnPool, name string) error {
	v := m.View()
	return m.swap(ctx, conn, v.settled(v.Row(name)))
}

// recordInterval is how much waiting a process may have to itself before it records it.
const recordInterval = 3 * time.Second

// settled returns the row after its next step towards opening, or nil if none is due.
func (v *View) settled(row *Row) *Row {
	if !row.isSettling() {
		return nil
	}
	seen := clock.Since(row.revSeen)
	next := row.successor()
	switch {
	case v.Alone, row.Waited+seen >= SettleTime, row.Owner == "" && seen >= drainTime:
		next.Epoch += row.Epoch & 1
		next.Settling = nil
	case seen >= recordInterval:
		// No two processes count the same time: each began after the last update, and only one can make the next.
		next.Waited = row.Waited + seen
		next.Drained = true
	default:
		return nil
	}
	return next
}

func (m *Member) swap(ctx context.Context, conn gorm.ConnPool, next *Row) error {
	if next == nil {
		return nil
	}
	if err := m.Table.Swap(ctx, conn, next); err != nil {
		return err
	}
	return m.pollRow(ctx, conn, next.Name)
}
