package control

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

// The column "indexes" has one item on each line. A build that does not know a
// line takes it for an index that it must expire whole, which is safe.
const (
	// latePrefix marks an index that was added while the row was open. It has guards of its own,
	// so that no build can use it without knowing whether it is still settling.
	latePrefix = "late "
	// settlingPrefix is followed by a late line that not every writer has seen yet.
	settlingPrefix = "settling "
	// waitedFormat holds a rev, and the milliseconds that the row had settled by then.
	waitedFormat = "waited %d %d"
	// strikesFormat holds Row.Strikes.
	strikesFormat = "revoked %d"
)

// Row is the state of one table. The zero Row is a table that nobody has claimed.
type Row struct {
	Name string
	// Epoch stamps entries. While it is odd the row is closed, and nothing is cached.
	Epoch int64
	// Rev grows with every update.
	Rev int64
	// Owner is the store that may hold entries: "" for none, or Several.
	Owner string
	// Lines lists the indexes that writers must invalidate. Their guards are named after these texts.
	Lines []string
	// Settling lists those of Lines that readers may not use yet.
	Settling []string
	// Waited is how long the row had settled when it was last updated. It lets
	// processes that each live for less than SettleTime add up their time.
	Waited time.Duration
	// Drained is set if no reader is still using an earlier epoch.
	Drained bool
	// Strikes counts the recent revokes by writers that have no shared store.
	Strikes int
	// Paused is used in the process row only.
	Paused bool

	// readAt is the time of the query on the database's clock, in Unix milliseconds.
	readAt int64
	// These say when this process first saw the row's rev, its epoch, and the revoke that it is in.
	revSeen, epochSeen, revokeSeen clock.Instant
}

var unclaimed = new(Row)

// Open reports whether entries of this epoch may be used.
func (r *Row) Open() bool { return r.Epoch&1 == 0 }

// Line returns the line that lists an index, or "".
func (r *Row) Line(index string) string {
	for _, line := range r.Lines {
		if strings.TrimPrefix(line, latePrefix) == index {
			return line
		}
	}
	return ""
}

// Settled reports whether every writer knows of a line.
func (r *Row) Settled(line string) bool { return r.Open() && !slices.Contains(r.Settling, line) }

// Covered reports whether a write needs no revoke, given the store that
// acknowledged it ("" for none) and the lines that it invalidated there.
func (r *Row) Covered(owner string, invalidated []string) bool {
	missed := func(line string) bool { return !slices.Contains(invalidated, line) }
	return r.Owner == "" || r.Owner == owner && !slices.ContainsFunc(r.Lines, missed)
}

// DescribeIndexes returns the columns of each listed index, separated by commas, and "*" for the whole table.
func (r *Row) DescribeIndexes() (indexes []string) {
	for _, line := range r.Lines {
		_, columns, _ := ParseLine(line)
		indexes = append(indexes, strings.Join(columns, ","))
	}
	slices.Sort(indexes)
	indexes = slices.Compact(indexes)
	if len(indexes) > 0 && indexes[0] == "" {
		return append(indexes[1:], "*")
	}
	return indexes
}

// isSettling reports whether the row, or one of its lines, has yet to open.
func (r *Row) isSettling() bool { return !r.Open() || len(r.Settling) > 0 }

// encodeIndexes returns the column "indexes" of the row at its Rev.
func (r *Row) encodeIndexes() string {
	items := slices.Clone(r.Lines)
	for _, line := range r.Settling {
		items = append(items, settlingPrefix+line)
	}
	if r.Drained {
		items = append(items, fmt.Sprintf(waitedFormat, r.Rev, r.Waited.Milliseconds()))
	}
	if r.Strikes > 0 {
		items = append(items, fmt.Sprintf(strikesFormat, r.Strikes))
	}
	return strings.Join(items, "\n")
}

// decodeIndexes is the inverse of encodeIndexes. Rev must have been set.
func (r *Row) decodeIndexes(column string) {
	for item := range strings.FieldsFuncSeq(column, func(c rune) bool { return c == '\n' }) {
		switch keyword, rest, _ := strings.Cut(item, " "); keyword {
		case "settling":
			r.Settling = append(r.Settling, rest)
		case "waited":
			// A build that does not know this line copies it into its claim, where it no longer holds.
			var rev, milliseconds int64
			if _, err := fmt.Sscanf(item, waitedFormat, &rev, &milliseconds); err == nil && rev == r.Rev {
				r.Drained = true
				r.Waited = time.Duration(milliseconds) * time.Millisecond
			}
		case "revoked":
			_, _ = fmt.Sscanf(item, strikesFormat, &r.Strikes) // without a number there are none
		default:
			r.Lines = append(r.Lines, item)
		}
	}
}

// noteSeen records when this process first saw the row's state, given the row as it was before.
func (r *Row) noteSeen(before *Row, now clock.Instant) {
	r.revSeen, r.epochSeen, r.revokeSeen = now, now, now
	if before.Rev == 0 {
		return
	}
	if before.Epoch == r.Epoch {
		r.epochSeen = before.epochSeen
	}
	if before.Epoch == r.Epoch && before.Rev == r.Rev {
		r.revSeen = before.revSeen
	}
	if before.Owner == "" && before.Strikes == r.Strikes {
		r.revokeSeen = before.revokeSeen
	}
}

// LateLine returns the line of an index that is added to an open row.
func LateLine(index string) string { return latePrefix + index }
