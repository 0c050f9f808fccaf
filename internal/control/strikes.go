package control

import (
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

// Where each process has a store of its own, every write to a cached table must
// revoke it and wait. So each such revoke is a strike, which keeps those stores
// from claiming the table for a time. Tables that are hardly written still gain,
// and the others cost nothing.
const (
	// firstPenalty doubles with each strike.
	firstPenalty = 10 * time.Minute
	maxStrikes   = 8
	// forgiveness is how long a table must stay cached for its strikes to start again from one.
	forgiveness = time.Hour
)

// HeldBack reports whether a store that is private for want of a shared one must leave a row unclaimed.
func (v *View) HeldBack(name string) bool {
	row := v.Row(name)
	if v.Alone || row.Owner != "" || row.Strikes <= 0 {
		return false
	}
	return clock.Since(row.revokeSeen) < firstPenalty<<(min(row.Strikes, maxStrikes)-1)
}

// NextStrike returns the strikes that a row has once a writer with no shared store has revoked it.
func (v *View) NextStrike(name string) int {
	row := v.Row(name)
	if row.Open() && clock.Since(row.epochSeen) >= forgiveness {
		return 1
	}
	return min(row.Strikes+1, maxStrikes)
}
