package lead

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/kasket-go/kasket/follow"
	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// expire ends the entries that a batch has made stale, in every process.
func (t *term) expire(ctx context.Context, b *batch) error {
	if b.isEmpty() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// Until a change is visible, a reader would fill the old row again.
	if err := t.stream.AwaitVisible(ctx, b.xids); err != nil {
		return err
	}
	var sets []change.Set
	err := t.database.Consult(ctx, func(cat *catalog.Catalog) (err error) {
		sets, err = t.setsOf(ctx, cat, b)
		return err
	})
	if err != nil {
		return err
	}
	for _, set := range sets {
		if err := t.invalidate(ctx, set); err != nil {
			return err
		}
	}
	return nil
}

// invalidate does not wait after a revoke: a reader that has not seen the revoke has not seen the next beat either.
func (t *term) invalidate(ctx context.Context, set change.Set) error {
	// A deadline this near also keeps Around from waiting.
	ctx, cancel := context.WithTimeout(ctx, control.ViewTTL)
	defer cancel()
	_, err := t.database.Invalidator.Around(ctx, invalidate.Commit{Changes: set, Conn: t.stream.DB()})
	return err
}

// setsOf returns what a batch has changed, in as many sets as it takes to keep its rows apart.
func (t *term) setsOf(ctx context.Context, cat *catalog.Catalog, b *batch) ([]change.Set, error) {
	sets := []change.Set{{Anything: b.anything}}
	for _, s := range b.statements {
		affected, err := cat.WithPath(s.schema).AffectedTables(ctx, nil, s.parsed)
		if err != nil {
			return nil, err
		}
		sets[0].AddAffected(affected)
		for _, name := range affected.Missing {
			sets[0].AddWhole(undescribed(follow.Table{Schema: s.schemaOf(name), Name: name.Table}))
		}
	}
	for name, changed := range b.tables {
		table, err := cat.Resolve(ctx, nil, nameOf(name))
		if err != nil {
			return nil, err
		}
		if table == nil {
			sets[0].AddWhole(undescribed(name))
			continue
		}
		if t.isMySQL && changed.ops != sqltext.Insert {
			cascades, err := cat.AffectedTables(ctx, nil, changed.asStatement(table))
			if err != nil {
				return nil, err
			}
			sets[0].AddLearnt(nil, cascades)
		}
		if changed.rows == nil {
			sets[0].AddWhole(table)
		}
		for i, rows := range slices.Collect(slices.Chunk(changed.rows, change.MaxRows)) {
			if i == len(sets) {
				sets = append(sets, change.Set{})
			}
			sets[i].Add(t.changeOf(ctx, table, rows))
		}
	}
	return sets, nil
}

// changeOf returns the guards that rows of one table touch. The rows are in the order of their commits.
func (t *term) changeOf(ctx context.Context, table *catalog.Table, rows []follow.Row) *change.Table {
	var values change.Rows
	for _, name := range rows[0].Columns {
		values.Columns = append(values.Columns, table.Column(name))
	}
	for _, row := range rows {
		if row.Old != nil {
			values.Before = append(values.Before, row.Old)
		}
		if row.New != nil {
			values.After = append(values.After, row.New)
		}
	}
	// A follow.Unknown cannot be folded, so an index that needs it expires whole.
	indexes := t.database.Indexes(table, nil)
	changed := change.FromRows(ctx, t.stream.DB(), table, indexes, values)
	for _, row := range rows {
		for _, image := range [][]driver.Value{row.Old, row.New} {
			// The last to change a key decides, even if it has only taken the row away.
			if key := keyOf(table, values.Columns, image); key != nil && row.XID != 0 {
				changed.Spare(ctx, t.stream.DB(), indexes, key, row.XID)
			}
		}
	}
	return changed
}

// keyOf returns the primary key in a row's values, or nil if they lack it.
func keyOf(table *catalog.Table, columns []*catalog.Column, values []driver.Value) (key []driver.Value) {
	for _, column := range table.PrimaryKey {
		at := slices.Index(columns, column)
		if at < 0 || values == nil {
			return nil
		}
		key = append(key, values[at])
	}
	return key
}

// undescribed stands for a table that is too new for the catalog of this process, but perhaps not for another's.
func undescribed(t follow.Table) *catalog.Table { return &catalog.Table{Name: nameOf(t)} }

func (s statement) schemaOf(name sqltext.Name) string {
	if name.Schema == "" {
		return s.schema
	}
	return name.Schema
}

// asStatement returns a write that sets off what these changes have.
func (c *changedTable) asStatement(table *catalog.Table) *sqltext.Statement {
	target := sqltext.Target{Name: table.Name, Ops: c.ops}
	if !c.changedAny {
		target.Assigned = append([]string{}, c.changed...) // nil would mean any
	}
	return &sqltext.Statement{Write: &sqltext.Write{Table: table.Name}, Targets: []sqltext.Target{target}}
}
