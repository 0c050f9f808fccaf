package read

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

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

// SampleDriver returns a text that differs between drivers, or settings of one, that give different values.
func SampleDriver(ctx context.Context, pool gorm.ConnPool, server sqltext.Server) (string, error) {
	moment := time.Date(2000, 7, 1, 12, 0, 0, 0, time.FixedZone("", 3600))
	values, err := rowset.Query(ctx, pool, probes[server], []any{moment})
	if err != nil {
		return "", err
	}
	values.Columns = nil
	sample, err := rowset.Encode(values, nil)
	if err != nil {
		sample.Names = fmt.Sprint(values.Types, values.Rows)
	}
	return string(sample.Append(nil)), nil
}
