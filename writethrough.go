package kasket

import (
	"context"
	"database/sql/driver"
	"slices"

	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// writeThrough returns what runs after each commit. It reads the saved rows
// back like any miss. Storing the writer's own copy would be wrong twice: the
// database may have changed it, and a later writer's copy may arrive first.
func (c *Cache) writeThrough(d *database) func(context.Context, change.Set) {
	return func(ctx context.Context, changes change.Set) {
		if !c.config.WriteThrough || changes.Anything {
			return
		}
		// The write is done, and must not wait long for a connection.
		ctx, cancel := context.WithTimeout(ctx, control.ViewTTL)
		defer cancel()
		for _, changed := range changes.Tables {
			table := c.table(d, changed.Table, changed.Model)
			if table == nil {
				continue
			}
			for _, index := range table.Indexes {
				if values := changed.Indexes[index.Name]; values != nil && table.CanWarm(index) {
					c.warm(ctx, d, table, c.readerOf(table, changed.Model), index, values.Saved, false)
				}
			}
		}
	}
}

// readerOf returns the model through which a table is likely to be read, or nil.
func (c *Cache) readerOf(table *query.Table, writer *schema.Schema) *schema.Schema {
	for _, d := range c.applying(table.Name, writer) {
		if d.schema != nil {
			return d.schema
		}
	}
	return nil
}

// warm fills the entries that plain lookups of the given index values use.
func (c *Cache) warm(ctx context.Context, d *database, table *query.Table, model *schema.Schema, index change.Index, values []driver.Value, refresh bool) (out query.Outcome) {
	var tuples []any
	for tuple := range slices.Chunk(values, len(index.Columns)) {
		if slices.ContainsFunc(tuple, func(value driver.Value) bool { return value == nil }) {
			continue
		}
		args := make([]any, len(tuple))
		for i, value := range tuple {
			args[i] = index.Columns[i].Argument(value)
		}
		if len(args) == 1 {
			tuples = append(tuples, args[0])
		} else {
			tuples = append(tuples, args)
		}
	}
	if len(tuples) == 0 {
		return out
	}
	columns := make([]clause.Column, len(index.Columns))
	for i, column := range index.Columns {
		columns[i].Name = column.Name
	}
	in := clause.IN{Column: columns, Values: tuples}
	if len(columns) == 1 {
		in.Column = columns[0]
	}

	// GORM builds the query, so that it is spelled as the application's will be.
	name := spelling(ctx, d, table, model)
	db := c.blank(ctx, model).Table("?", clause.Table{Name: name.String()}).Where(in)
	stmt := db.Statement
	stmt.Table, stmt.Selects, stmt.BuildClauses = name.Table, table.Selectable(), db.Callback().Query().Clauses
	stmt.ConnPool = d.Pool
	r := &read{db: db, statement: c.statements.Build(db), options: options{refresh: refresh}}
	r.plan, r.request.Began, r.request.Args = c.firstLook(stmt, r.statement), clock.Now(), stmt.Vars
	if out.Reason = c.prepare(ctx, r); out.Reason != "" {
		return out
	}
	r.request.Exact = false
	r.database.reader.Read(ctx, r.plan.Plan, &r.request, &out)
	if !out.Answered && out.Reason == "" {
		out.Reason = reason.Unavailable
	}
	c.monitor.filled(ctx, r.plan, &out)
	return out
}

// spelling returns the shortest name that means the table, the model's own if that does.
func spelling(ctx context.Context, d *database, table *query.Table, model *schema.Schema) sqltext.Name {
	names := []sqltext.Name{{Table: table.Name.Table}}
	if model != nil {
		names = slices.Insert(names, 0, sqltext.ParseName(model.Table))
	}
	for _, name := range names {
		if t, _ := d.Catalog().Resolve(ctx, d.Pool, name); t != nil && t.Name == table.Name {
			return name
		}
	}
	return table.Name
}
