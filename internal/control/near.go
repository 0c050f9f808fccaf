package control

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

// A table whose entries have copies in each process has the owner "near <milliseconds> <store>".
// A build that does not know this form takes it for a store that it cannot reach, and revokes.
const nearPrefix = "near "

// NearOwner returns the owner of a table that has copies with this delay, given that of its store.
func NearOwner(store string, delay time.Duration) string {
	if delay == 0 {
		return store
	}
	return fmt.Sprint(nearPrefix, delay.Milliseconds(), " ", store)
}

// splitOwner is the inverse of NearOwner.
func splitOwner(owner string) (store string, delay time.Duration) {
	rest, isNear := strings.CutPrefix(owner, nearPrefix)
	if !isNear {
		return owner, 0
	}
	number, store, _ := strings.Cut(rest, " ")
	milliseconds, err := strconv.Atoi(number)
	if err != nil || milliseconds <= 0 || milliseconds > int(ViewTTL.Milliseconds()) {
		return owner, 0
	}
	return store, time.Duration(milliseconds) * time.Millisecond
}

// Delay returns how long writers wait for the table's copies to end, or zero if there are none.
func (r *Row) Delay() time.Duration {
	_, delay := splitOwner(r.Owner)
	return delay
}

// ownerAfter returns the owner that a claim leaves a row with. Any claim for the store
// of a near table keeps it near, or builds that declare it differently would take turns.
func (v *View) ownerAfter(row *Row, claimed string) string {
	store, delay := splitOwner(row.Owner)
	claimedStore, _ := splitOwner(claimed)
	switch {
	case store == claimedStore && delay > 0:
		return row.Owner
	case store == claimedStore, row.Owner == "", v.Alone:
		return claimed
	}
	return Several
}

// LeasesFrom returns when no other process can still take itself for alone, and commit without waiting for leases.
func (v *View) LeasesFrom() clock.Instant {
	if v.Alone {
		return longAgo
	}
	return v.process.epochSeen.Add(ViewTTL)
}
