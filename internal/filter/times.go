package filter

import (
	"database/sql"
	"math"
	"strings"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/rowset"
)

// These are in seconds.
const (
	// rounding covers what drivers and servers do to fractions of a second.
	rounding = 2
	// longestFold is the most that a wall clock has been set back since 1970.
	longestFold = 3 * 60 * 60
	// longestGap is more than any wall clock has skipped.
	longestGap = 25 * 60 * 60
)

// Times is how a driver treats columns that have no zone. The zero value says that it is not known.
type Times struct {
	// Read is the zone in which it puts their values.
	Read *time.Location
	// Sent is the zone whose wall time it sends for an argument, or nil for the argument's own.
	Sent *time.Location
}

// span encloses a time, in whole seconds since 1970. A wall time is counted as if it were in UTC.
type span struct{ earliest, latest int64 }

// anyTime compares with nothing.
var anyTime = span{math.MinInt64, math.MaxInt64}

func around(seconds, slack int64) span { return span{seconds - slack, seconds + slack} }

// compare fails if the spans overlap, so it never finds two times equal.
func (s span) compare(other span) (order int, known bool) {
	if s.latest < other.earliest {
		return -1, true
	}
	return 1, s.earliest > other.latest
}

// plainTime returns an argument of the types that all drivers send as they do a time.Time.
func plainTime(arg any) (time.Time, bool) {
	switch v := arg.(type) {
	case time.Time:
		return v, true
	case *time.Time:
		if v != nil {
			return *v, true
		}
	case sql.NullTime:
		return v.Time, v.Valid
	}
	return time.Time{}, false
}

func offsetAt(seconds int64, zone *time.Location) int64 {
	_, offset := time.Unix(seconds, 0).In(zone).Zone()
	return int64(offset)
}

// spanOfArgument returns a time as the driver would send it. It fails near the ends of what the column can hold.
func (ts *Times) spanOfArgument(domain catalog.Domain, t time.Time, present func() catalog.Present) (span, bool) {
	year := t.Year()
	switch {
	case domain == catalog.TextTimes:
		return anyTime, true
	case year <= 1000 || year >= 9999:
		return anyTime, false
	case domain == catalog.Instants:
		return around(t.Unix(), rounding), true
	case ts.Read == nil:
		return anyTime, false
	}
	zone := ts.Sent
	if zone == nil {
		zone = t.Location()
	}
	wall := t.Unix() + offsetAt(t.Unix(), zone)
	if domain == catalog.WallTimes {
		return around(wall, rounding), true
	}
	// MySQL compares a TIMESTAMP now by wall time and now by instant. The two
	// orders differ near a change of the session's offset, which is known only for the present.
	slack := int64(rounding + longestFold)
	if now := present(); now.Steady && distance(wall, now.Earliest+now.Offset)+slack < catalog.SteadySeconds {
		slack = rounding
	}
	return around(wall, slack), 1970 < year && year < 2038
}

// spanOfPresent returns NOW() as it is compared with a column.
func spanOfPresent(domain catalog.Domain, now catalog.Present) span {
	switch {
	case now == catalog.Present{}:
		return anyTime
	case domain == catalog.Instants:
		return span{now.Earliest - rounding, now.Latest + rounding}
	case !now.Steady:
		return anyTime
	}
	return span{now.Earliest + now.Offset - rounding, now.Latest + now.Offset + rounding}
}

// spanOfStored returns the time that the database holds.
func (ts *Times) spanOfStored(domain catalog.Domain, cell rowset.Cell) span {
	seconds, ok := cell.Unix()
	switch {
	case !ok, domain == catalog.TextTimes:
		return anyTime
	case domain == catalog.Instants:
		return around(seconds, 0)
	case ts.Read == nil, isZeroDate(cell):
		return anyTime
	}
	// If the driver's zone skips the stored wall time, the driver has moved it by as much, to either side.
	gap := distance(offsetAt(seconds-longestGap, ts.Read), offsetAt(seconds+longestGap, ts.Read))
	if gap > 0 && offsetAt(seconds-gap, ts.Read) == offsetAt(seconds+gap, ts.Read) {
		gap = 0
	}
	return around(seconds+offsetAt(seconds, ts.Read), gap)
}

// isZeroDate reports whether a value may be MySQL's 0000-00-00.
func isZeroDate(cell rowset.Cell) bool {
	if seconds, ok := cell.Unix(); ok {
		return seconds == time.Time{}.Unix()
	}
	text, _ := cell.Text()
	return strings.HasPrefix(text, "0000-00-00")
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
