package gormx

import (
	"database/sql"
	"encoding/binary"
	"reflect"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"
)

// This file writes the form of a statement, by which a [BuildCache] knows its SQL.

var usualClauses = []string{"SELECT", "FROM", "WHERE", "GROUP BY", "ORDER BY", "LIMIT", "FOR"}

// describe appends all that decides the statement's SQL to form, and returns
// the values of its WHERE. It fails for any statement with more to it.
func describe(db *gorm.DB, form []byte) (_ []byte, values []any, simple bool) {
	stmt := db.Statement
	if !isBare(stmt) {
		return nil, nil, false
	}
	// Soft deletion adds its filter here, and only once.
	for _, c := range stmt.Schema.QueryClauses {
		if _, known := c.(gorm.SoftDeleteQueryClause); !known {
			return nil, nil, false
		}
		stmt.AddClause(c)
	}
	d := description{form: form, values: stmt.Vars, simple: true}
	d.text(stmt.Table)
	d.flag(db.QueryFields)
	d.require(!hasClauseBuilders(db))
	described := 0
	for _, name := range [...]string{"WHERE", "ORDER BY", "LIMIT", "soft_delete_enabled"} {
		if described == len(stmt.Clauses) {
			break
		}
		c, present := stmt.Clauses[name]
		d.flag(present)
		if present {
			described++
			d.clause(name, &c)
		}
	}
	return d.form, d.values, d.simple && described == len(stmt.Clauses) && len(d.form) <= maxForm
}

// hasClauseBuilders reports whether code other than GORM's builds a query's clauses. LIMIT does not count:
// SQLite's dialector writes the limit into the text, by a builder that depends on nothing else.
func hasClauseBuilders(db *gorm.DB) bool {
	builds := func(name string) bool { return db.ClauseBuilders[name] != nil }
	return len(db.ClauseBuilders) > 0 && (builds("SELECT") || builds("FROM") || builds("WHERE") || builds("ORDER BY"))
}

// isBare reports whether a statement reads a model's table with nothing but its clauses.
func isBare(stmt *gorm.Statement) bool {
	extras := stmt.SQL.Len() + len(stmt.Vars) + len(stmt.Selects) + len(stmt.Omits) + len(stmt.Joins)
	if extras > 0 || stmt.Distinct || stmt.TableExpr != nil || stmt.Schema == nil {
		return false
	}
	if !stmt.ReflectValue.IsValid() || stmt.ReflectValue.Kind() == reflect.Interface {
		return false
	}
	return slices.Equal(stmt.BuildClauses, usualClauses) && !hasKey(stmt)
}

// hasKey reports whether the destination has a primary key, which GORM adds to the conditions.
func hasKey(stmt *gorm.Statement) bool {
	if stmt.ReflectValue.Type() != stmt.Schema.ModelType || stmt.ReflectValue.IsZero() {
		return false
	}
	return slices.ContainsFunc(stmt.Schema.PrimaryFields, func(f *schema.Field) bool {
		_, zero := f.ValueOf(stmt.Context, stmt.ReflectValue)
		return !zero
	})
}

type description struct {
	form   []byte
	values []any
	simple bool
}

func (d *description) require(ok bool) { d.simple = d.simple && ok }
func (d *description) number(n int)    { d.form = binary.AppendVarint(d.form, int64(n)) }
func (d *description) text(s string)   { d.form = appendText(d.form, s) }

func appendText(form []byte, s string) []byte {
	return append(binary.AppendUvarint(form, uint64(len(s))), s...)
}

func (d *description) flag(set bool) {
	if set {
		d.form = append(d.form, 1)
	} else {
		d.form = append(d.form, 0)
	}
}

func (d *description) clause(name string, c *clause.Clause) {
	d.require(c.BeforeExpression == nil && c.AfterNameExpression == nil && c.AfterExpression == nil && c.Builder == nil)
	d.require(c.Name == name || c.Name == "")
	d.flag(c.Name == "")
	switch e := c.Expression.(type) {
	case nil:
		d.number(-1)
	case clause.Where:
		d.conditions(e.Exprs)
	case clause.OrderBy:
		d.require(e.Expression == nil)
		d.number(len(e.Columns))
		for _, key := range e.Columns {
			d.column(key.Column)
			d.flag(key.Desc)
		}
	case clause.Limit:
		d.flag(e.Limit != nil)
		if e.Limit != nil {
			d.number(*e.Limit)
		}
		d.number(e.Offset)
	default:
		d.simple = false
	}
}

func (d *description) conditions(all []clause.Expression) {
	d.number(len(all))
	for _, condition := range all {
		switch c := condition.(type) {
		case clause.IN:
			d.text("in")
			d.subject(c.Column)
			d.arguments(c.Values...)
		case clause.Eq:
			d.text("=")
			d.subject(c.Column)
			if c.Value == any(sql.NullString{}) {
				d.number(-1) // IS NULL, as soft deletion spells it
			} else {
				d.arguments(c.Value)
			}
		case clause.Expr:
			d.text("?")
			d.text(c.SQL)
			d.flag(c.WithoutParentheses)
			d.variables(c.Vars)
		case clause.AndConditions:
			d.text("and")
			d.conditions(c.Exprs)
		default:
			d.simple = false
		}
	}
}

func (d *description) subject(column any) {
	c, ok := column.(clause.Column)
	if name, isName := column.(string); isName {
		c, ok = clause.Column{Name: name, Alias: " "}, true // unlike any column that GORM makes
	}
	d.require(ok)
	d.column(c)
}

func (d *description) column(c clause.Column) {
	isKey := c == clause.PrimaryColumn // the usual one, whose names are long
	d.flag(isKey)
	if isKey {
		return
	}
	d.form = appendText(appendText(appendText(d.form, c.Table), c.Name), c.Alias)
	d.flag(c.Raw)
}

// variables takes those of an expression, where a list becomes a placeholder for each element.
func (d *description) variables(all []any) {
	d.number(len(all))
	for _, variable := range all {
		switch list := variable.(type) {
		case []int:
			describeList(d, list)
		case []int64:
			describeList(d, list)
		case []uint:
			describeList(d, list)
		case []uint64:
			describeList(d, list)
		case []string:
			describeList(d, list)
		default:
			d.number(0) // no list is empty
			d.arguments(variable)
		}
	}
}

func describeList[T int | int64 | uint | uint64 | string](d *description, list []T) {
	d.require(len(list) > 0)
	if fits := d.makeRoom(len(list)); fits {
		for _, element := range list {
			d.values = append(d.values, element)
		}
	}
}

// makeRoom comes before so many values are taken, and reports whether they may be.
func (d *description) makeRoom(count int) (fits bool) {
	const usualTail = 2 // LIMIT and OFFSET
	d.number(count)
	d.require(len(d.values)+count <= maxValues)
	if d.simple {
		d.values = slices.Grow(d.values, count+usualTail)
	}
	return d.simple
}

// arguments takes values that GORM passes on as they are, each with one placeholder.
func (d *description) arguments(values ...any) {
	if fits := d.makeRoom(len(values)); !fits {
		return
	}
	for _, value := range values {
		switch value.(type) {
		case int, int64, uint, string, uint64, int32, uint32, bool:
		default:
			d.simple = false
		}
	}
	d.values = append(d.values, values...)
}
