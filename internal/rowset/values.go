// Package rowset captures the raw values of a query's result, encodes them, and
// gives them back to GORM as if they came from the database. Raw values keep a
// hit exact, and keep encrypted columns encrypted.
package rowset

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"math"
	"reflect"
	"slices"

	"gorm.io/gorm"
)

// Values is a result as the driver gave it.
type Values struct {
	Columns []string
	// Types holds what the driver would scan each column into.
	Types []reflect.Type
	// Described holds all that the driver tells of each column. It is nil for rows from the cache.
	Described []*sql.ColumnType
	Rows      [][]driver.Value
	// Count is the number of rows, counting those that were not kept.
	Count int
	// Err is what ended the rows early, if anything did.
	Err error
	// Next is the following result of a query that has several.
	Next *Values
}

// Query runs a query, and returns what [Capture] makes of its rows.
func Query(ctx context.Context, pool gorm.ConnPool, text string, args []any) (*Values, error) {
	rows, err := pool.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	return Capture(rows)
}

// Capture reads and closes rows. If they end in an error, it returns those before it too.
func Capture(rows *sql.Rows) (*Values, error) {
	defer func() { _ = rows.Close() }()
	types, err := rows.ColumnTypes()
	if err != nil {
		return nil, err
	}
	v := &Values{Columns: make([]string, len(types)), Types: make([]reflect.Type, len(types)), Described: types}
	for i, t := range types {
		v.Columns[i], v.Types[i] = t.Name(), t.ScanType()
	}
	if err := v.read(rows, math.MaxInt); err != nil {
		return nil, err
	}
	if rows.Err() == nil && rows.NextResultSet() {
		v.Next, err = Capture(rows)
		return v, err
	}
	v.Err = cmp.Or(rows.Err(), rows.Close())
	return v, v.Err
}

// Skim is [Capture] for rows that no caller will see: it keeps the first few, and not their types.
func Skim(rows *sql.Rows, keep int) (v *Values, err error) {
	defer func() { _ = rows.Close() }()
	v = new(Values)
	if v.Columns, err = rows.Columns(); err != nil {
		return nil, err
	}
	if err := cmp.Or(v.read(rows, keep), rows.Err(), rows.Close()); err != nil {
		return nil, err
	}
	return v, nil
}

func (v *Values) read(rows *sql.Rows, keep int) error {
	scanned, targets := make([]any, len(v.Columns)), make([]any, len(v.Columns))
	for i := range targets {
		targets[i] = &scanned[i]
	}
	for ; rows.Next(); v.Count++ {
		if v.Count >= keep {
			continue
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		row := make([]driver.Value, len(scanned))
		for i, value := range scanned {
			row[i] = value
		}
		v.Rows = append(v.Rows, row)
	}
	return nil
}

// CutColumns removes the last n columns and returns them.
func (v *Values) CutColumns(n int) [][]driver.Value {
	width := len(v.Columns) - n
	cut := make([][]driver.Value, len(v.Rows))
	for i, row := range v.Rows {
		v.Rows[i], cut[i] = row[:width], row[width:]
	}
	v.Columns = v.Columns[:width]
	v.Types = v.Types[:min(width, len(v.Types))]
	v.Described = v.Described[:min(width, len(v.Described))]
	return cut
}

// Positions returns where the named columns are, unless one is missing.
func (v *Values) Positions(names []string, equal func(a, b string) bool) ([]int, bool) {
	positions := make([]int, len(names))
	for i, name := range names {
		positions[i] = slices.IndexFunc(v.Columns, func(column string) bool { return equal(column, name) })
	}
	return positions, !slices.Contains(positions, -1)
}
