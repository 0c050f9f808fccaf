package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// target is what an operator names: a row of a control table.
type target struct {
	name    string
	control *control.SQL
	row     string
	// columns is empty for computed values, and for a table that has been dropped.
	columns []string
}

func (d *database) rowTarget(row string) target {
	return target{name: monitor.DisplayName(row), control: d.control, row: row}
}

func (d *database) tableTarget(table *catalog.Table) target {
	t := d.rowTarget(table.Name.String())
	switch schema := table.Name.Schema; {
	case schema == d.control.Schema:
		t = d.rowTarget(table.Name.Table)
	case d.catalog.Knows(schema, control.TableName):
		// The processes that cache it read their own schema's control table.
		t.control, t.row = control.In(d.catalog.Session, schema), table.Name.Table
	}
	t.columns = catalog.Names(table.Columns)
	return t
}

// find prefers the exact spelling, then lower case, then that of a cached table in any case.
func (d *database) find(ctx context.Context, view *control.View, typed string) (target, error) {
	if strings.EqualFold(typed, kasket.Computed) {
		return d.rowTarget(monitor.ComputedRow), nil
	}
	name := sqltext.ParseName(typed)
	rows := slices.DeleteFunc(slices.Sorted(maps.Keys(view.Tables)), func(row string) bool {
		return !strings.EqualFold(row, name.String()) && !strings.EqualFold(d.control.Schema+"."+row, name.String())
	})
	for _, spelling := range append([]string{typed, strings.ToLower(typed)}, rows...) {
		table, err := d.catalog.Resolve(ctx, d.pool, sqltext.ParseName(spelling))
		if err != nil {
			return target{}, err
		}
		if table != nil {
			return d.tableTarget(table), nil
		}
	}
	if len(rows) > 0 {
		return d.rowTarget(rows[0]), nil
	}
	return target{}, fmt.Errorf("there is no table %q", typed)
}

func (t target) hasColumn(typed string) bool {
	name := sqltext.ParseName(typed) // as in posts.id, where Schema is the table
	if name.Schema != "" && !strings.EqualFold(name.Schema, sqltext.ParseName(t.row).Table) {
		return false
	}
	return slices.ContainsFunc(t.columns, func(column string) bool { return strings.EqualFold(column, name.Table) })
}
