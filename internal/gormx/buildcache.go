package gormx

import (
	"database/sql"
	"encoding/binary"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/zeebo/xxh3"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/schema"
)

// These bound the memory. Longer queries are built every time, and those with
// many values compete for a few slots.
const (
	maxForm, maxValues   = 512, 10_000
	manyValues, fewSlots = 256, 32
)

// BuildCache spares simple queries the building of their SQL, which costs as
// much as the rest of GORM's chain. It never writes SQL itself: it remembers what
// GORM built for a statement with the same form, which is its clauses without
// their values. It keeps a T for each text.
type BuildCache[T any] struct {
	// Lookup returns the T of a statement's text.
	Lookup func(stmt *gorm.Statement, sql string) T
	// Room is the capacity to leave after the text.
	Room int
	// Remember is [Shortcuts.Build]. Without it GORM builds every query.
	Remember bool

	// known is lossy: a form that is displaced is built again.
	known [1 << 12]atomic.Pointer[template[T]]
}

type template[T any] struct {
	form  string
	model *schema.Schema
	dest  reflect.Type

	sql string
	// tail holds the arguments after those of WHERE, which the form fixes.
	tail            []any
	selected, table clause.Clause
	value           T
}

var buffers = sync.Pool{New: func() any { return new([maxForm]byte) }}

// Build leaves the statement as callbacks.BuildQuerySQL does, and returns the T of its SQL.
func (b *BuildCache[T]) Build(db *gorm.DB) T {
	if !b.Remember {
		return b.buildAnew(db)
	}
	stmt := db.Statement
	buffer := buffers.Get().(*[maxForm]byte)
	defer buffers.Put(buffer)
	form, values, simple := describe(db, buffer[:0])
	if !simple {
		return b.buildAnew(db)
	}
	dest := stmt.ReflectValue.Type()
	slots := b.known[fewSlots:]
	if len(values) > manyValues {
		slots = b.known[:fewSlots]
	}
	slot := &slots[xxh3.HashSeed(form, uint64(reflect.ValueOf(dest).Pointer()))%uint64(len(slots))]
	if t := slot.Load(); t != nil && t.model == stmt.Schema && t.dest == dest && t.form == string(form) {
		stmt.SQL.Grow(len(t.sql) + b.Room)
		stmt.SQL.WriteString(t.sql)
		stmt.Vars = append(values, t.tail...)
		stmt.Clauses["SELECT"], stmt.Clauses["FROM"] = t.selected, t.table
		return t.value
	}
	values = slices.Clone(values) // they are in the array that GORM is about to fill
	callbacks.BuildQuerySQL(db)
	t := &template[T]{form: string(form), model: stmt.Schema, dest: dest, sql: stmt.SQL.String()}
	t.value = b.Lookup(stmt, t.sql)
	if n := len(values); db.Error == nil && n <= len(stmt.Vars) && slices.Equal(values, stmt.Vars[:n]) {
		t.tail = slices.Clone(stmt.Vars[n:])
		t.selected, t.table = stmt.Clauses["SELECT"], stmt.Clauses["FROM"]
		slot.Store(t)
	}
	return t.value
}

func (b *BuildCache[T]) buildAnew(db *gorm.DB) T {
	callbacks.BuildQuerySQL(db)
	return b.Lookup(db.Statement, db.Statement.SQL.String())
}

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
			d.clause(&c)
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

func (d *description) clause(c *clause.Clause) {
	d.require(c.BeforeExpression == nil && c.AfterNameExpression == nil && c.AfterExpression == nil && c.Builder == nil)
	d.text(c.Name)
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
			d.arguments(c.Vars...)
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
	d.form = appendText(appendText(appendText(d.form, c.Table), c.Name), c.Alias)
	d.flag(c.Raw)
}

// arguments takes values that GORM passes on as they are, each with one placeholder.
func (d *description) arguments(values ...any) {
	d.number(len(values))
	d.require(len(d.values)+len(values) <= maxValues)
	if !d.simple {
		return
	}
	for _, value := range values {
		switch value.(type) {
		case int, int64, uint, string, uint64, int32, uint32, bool:
		default:
			d.simple = false
		}
	}
	const usualTail = 2 // LIMIT and OFFSET
	d.values = append(slices.Grow(d.values, len(values)+usualTail), values...)
}
