// Package control coordinates processes through one small table in the database.
//
// A writer that cannot reach a reader's store can still reach the database. So a
// reader claims a table for its store and indexes before it caches, and a writer
// that did not invalidate all that is claimed revokes the claim. Readers poll,
// and trust what they saw for one ViewTTL. Nothing needs a heartbeat, a wall clock
// or a session.
package control

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

const (
	// ViewTTL is how long readers act on a view, and so how long a writer waits
	// after a table has closed.
	ViewTTL = time.Second
	// SettleTime is how long a row stays closed, so that all writers have seen its claim.
	SettleTime = 10 * time.Second

	// Each process shortens what it trusts, in case its clock is slow.
	readLease, writeQuiet = ViewTTL * 95 / 100, SettleTime * 95 / 100

	// Several is the owner of a table that several stores cache.
	Several = "*"
	// processRow names the row that tells whether a process is alone.
	processRow = ""
)

// Row is the state of one table. The zero Row is a table that nobody has claimed.
type Row struct {
	Name string
	// Epoch stamps entries. While it is odd the table is closed.
	Epoch int64
	// Rev grows with every update.
	Rev int64
	// Owner is the store that may hold entries: "" for none, or Several.
	Owner string
	// Indexes lists those that writers must invalidate, as [IndexName] spells them.
	Indexes []string
	Paused  bool

	revSeen, epochSeen clock.Instant
}

// Open reports whether entries of this epoch may be used.
func (r *Row) Open() bool { return r.Epoch&1 == 0 }

// Covered reports whether a write needs no revoke, given the store that
// acknowledged it ("" for none) and the indexes that it invalidated there.
func (r *Row) Covered(owner string, indexes []string) bool {
	unlisted := func(index string) bool { return !slices.Contains(indexes, index) }
	return r.Owner == "" || r.Owner == owner && !slices.ContainsFunc(r.Indexes, unlisted)
}

// View is the control table as one poll saw it. It does not change.
type View struct {
	// Alone is set if no other process is at work.
	Alone bool
	// Paused is set while an operator has stopped all caching.
	Paused bool
	// Rev is that of the process row, which Announce changes.
	Rev int64
	// Tables holds the rows by table name.
	Tables map[string]*Row

	process *Row
	start   clock.Instant
	// timeless is set if only this process can change the table.
	timeless bool
}

var unclaimed = new(Row)

// Row returns a table's row, which is the zero Row if it has none.
func (v *View) Row(table string) *Row {
	if row := v.Tables[table]; row != nil {
		return row
	}
	return unclaimed
}

// Age returns how long before now the view's poll began.
func (v *View) Age(now clock.Instant) time.Duration {
	if v.timeless {
		return 0
	}
	return now.Sub(v.start)
}

// Fresh reports whether a read that began at the given time may use the view.
func (v *View) Fresh(began clock.Instant) bool { return v.Age(began) < readLease }

// Aging reports whether a claim that the view lacks could open before a commit that starts now ends.
func (v *View) Aging(now clock.Instant) bool { return v.Age(now) > SettleTime/2 }

// Expired reports whether a claim that the view lacks could have opened already.
func (v *View) Expired(now clock.Instant) bool { return v.Age(now) >= writeQuiet }

// MayClaim reports whether a reader may claim the table now. In a fleet a
// revoked row is left alone for a while, so that writers do not keep waiting.
func (v *View) MayClaim(table string) bool {
	row := v.Row(table)
	return !v.Paused && (row.Rev == 0 || row.Owner != "" || v.Alone || v.start.Sub(row.revSeen) >= 2*ViewTTL)
}

// SafeAt returns when no other process can still be reading the table's last epoch.
func (v *View) SafeAt(table string) clock.Instant {
	if row := v.Row(table); !row.Open() && !v.Alone {
		return row.epochSeen.Add(ViewTTL)
	}
	return 0
}

// State describes a table to an operator.
func (v *View) State(table string) string {
	switch row := v.Row(table); {
	case v.Paused:
		return "paused"
	case row.Owner == "":
		return "idle"
	case !row.Open():
		return "settling"
	case row.Owner == Several:
		return "caching in several stores"
	}
	return "caching"
}

// DescribeIndexes returns the columns of each listed index, separated by commas, and "*" for the whole table.
func (r *Row) DescribeIndexes() (indexes []string) {
	for _, name := range r.Indexes {
		columns, _ := IndexColumns(name)
		indexes = append(indexes, cmp.Or(strings.Join(columns, ","), "*"))
	}
	return indexes
}
