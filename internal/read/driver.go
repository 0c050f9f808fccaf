package read

import (
	"context"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/filter"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// probes show how a driver sends a time and what it makes of some types.
var probes = map[sqltext.Server]string{
	sqltext.Postgres: `SELECT CAST($1 AS timestamp)::text, TIMESTAMP '2000-07-01 12:00:00.5', ` +
		`TIMESTAMPTZ '2000-07-01 12:00:00+05:45', 1.5::float4, 1.5`,
	sqltext.MySQL:  `SELECT CAST(? AS CHAR), CAST('2000-07-01 12:00:00.5' AS DATETIME(3)), 1, 1.5e0`,
	sqltext.SQLite: `SELECT CAST(? AS TEXT), '2000-07-01 12:00:00.5'`,
}

// probedTime is in a zone that no driver is set to, and shows if one cuts times to whole minutes or the like.
var probedTime = time.Date(2000, 7, 1, 12, 58, 59, 0, time.FixedZone("", 61*60))

// SampleDriver returns a text that differs between drivers, or settings of one, that give different values.
func SampleDriver(ctx context.Context, pool gorm.ConnPool, server sqltext.Server) (string, error) {
	values, err := rowset.Query(ctx, pool, probes[server], []any{probedTime})
	if err != nil {
		return "", err
	}
	values.Columns = make([]string, len(values.Columns)) // some servers put the argument in a name
	sample, err := rowset.Encode(values, nil)
	if err != nil {
		sample.Names = fmt.Sprint(values.Types, values.Rows)
	}
	return string(sample.Append(nil)), nil
}

// timesOf returns what a sample tells of the way that the driver treats times without a zone.
func timesOf(sample string) filter.Times {
	var result rowset.Result
	result.Merge(sample)
	values, err := result.Decode(nil)
	if err != nil || len(values.Rows) != 1 {
		return filter.Times{}
	}
	sent := fmt.Sprintf("%s", values.Rows[0][0])
	read, isTime := values.Rows[0][1].(time.Time)
	if !isTime || read.Format(time.DateTime) != "2000-07-01 12:00:00" {
		return filter.Times{}
	}
	wasSentIn := func(zone *time.Location) bool {
		return strings.HasPrefix(sent, probedTime.In(zone).Format(time.DateTime))
	}
	// MySQL's driver gives text as bytes, and has one zone for both ways. pgx may read in any, but sends in UTC.
	_, hasOneZone := values.Rows[0][0].([]byte)
	switch zone := read.Location(); {
	case wasSentIn(probedTime.Location()):
		return filter.Times{Read: zone}
	case hasOneZone && wasSentIn(zone):
		return filter.Times{Read: zone, Sent: zone}
	case wasSentIn(time.UTC):
		return filter.Times{Read: zone, Sent: time.UTC}
	}
	return filter.Times{}
}
