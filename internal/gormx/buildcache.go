package gormx

import (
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
