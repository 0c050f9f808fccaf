package gormx

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// IsStockRead reports whether a callback is GORM's own step that queries, in the Row chain or
// else the Query chain. If the comparison ever fails, the callback is only taken for another plugin's.
func IsStockRead(callback func(*gorm.DB), rowChain bool) bool {
	stock := callbacks.Query
	if rowChain {
		stock = callbacks.RowQuery
	}
	return reflect.ValueOf(callback).Pointer() == reflect.ValueOf(stock).Pointer()
}

// ModelOf returns the statement's model if the query reads that model's rows.
// A raw query may scan any table into any struct.
func ModelOf(stmt *gorm.Statement, q *sqltext.Select) *schema.Schema {
	if q != nil && (stmt.TableExpr != nil || strings.EqualFold(stmt.Table, q.Table.Table)) {
		return stmt.Schema
	}
	return nil
}

// Models does with the application's structs what takes a *gorm.DB, outside any chain of callbacks.
type Models struct {
	// Root is a handle without conditions.
	Root      *gorm.DB
	Deliverer *Deliverer
}

// Parse returns the schema of a struct.
func (m Models) Parse(model any) (*schema.Schema, error) {
	stmt := gorm.Statement{DB: m.Root}
	err := stmt.Parse(model)
	return stmt.Schema, err
}

// ColumnName returns the column that a field of this name would have.
func (m Models) ColumnName(field string) string { return m.Root.NamingStrategy.ColumnName("", field) }

// Indexes returns the columns of the indexes in a model's gorm tags. An expression is "".
func (m Models) Indexes(model *schema.Schema) (indexes [][]string) {
	// ParseIndexes writes to the schema, so it gets one that no other goroutine has.
	private, err := schema.Parse(reflect.New(model.ModelType).Interface(), new(sync.Map), m.Root.NamingStrategy)
	if err != nil {
		return nil
	}
	for _, field := range private.Fields {
		if field.Unique {
			indexes = append(indexes, []string{field.DBName})
		}
	}
	for _, index := range private.ParseIndexes() {
		columns := make([]string, len(index.Fields))
		for i, field := range index.Fields {
			if field.Expression == "" {
				columns[i] = field.DBName
			}
		}
		indexes = append(indexes, columns)
	}
	return indexes
}

// Blank returns a handle whose destination is an empty slice of the model, which may be nil.
func (m Models) Blank(ctx context.Context, model *schema.Schema) *gorm.DB {
	db := m.Root.Session(&gorm.Session{NewDB: true, Context: ctx, Initialized: true})
	if model != nil {
		rows := reflect.New(reflect.SliceOf(model.ModelType))
		db.Statement.Schema = model
		db.Statement.Dest, db.Statement.ReflectValue = rows.Interface(), rows.Elem()
	}
	return db
}

// Decode returns a result as a slice of the model, without running its hooks.
func (m Models) Decode(
	ctx context.Context, model *schema.Schema, result rowset.Result, tableColumns []string,
) (rows reflect.Value, ok bool) {
	db := m.Blank(ctx, model)
	decoded := m.Deliverer.replay(db, result, tableColumns)
	return db.Statement.ReflectValue, decoded && db.Error == nil
}

// WhereIn makes a blank handle ready to build the query for the rows whose columns equal one of the tuples.
func WhereIn(blank *gorm.DB, table sqltext.Name, selected, columns []string, tuples [][]any) *gorm.DB {
	names := make([]clause.Column, len(columns))
	for i, column := range columns {
		names[i].Name = column
	}
	in := clause.IN{Column: names, Values: make([]any, len(tuples))}
	for i, tuple := range tuples {
		in.Values[i] = tuple
		if len(columns) == 1 {
			in.Column, in.Values[i] = names[0], tuple[0]
		}
	}
	db := blank.Table("?", clause.Table{Name: table.String()}).Where(in)
	db.Statement.Table = table.Table
	db.Statement.Selects = selected
	db.Statement.BuildClauses = db.Callback().Query().Clauses
	return db
}

// Scope is the rows that a handle names, as the DELETE that would remove them.
type Scope struct {
	Context context.Context
	Pool    gorm.ConnPool
	SQL     string
	Args    []any
	Model   *schema.Schema
}

// ErrNoTable is the error of a handle that names no rows.
var ErrNoTable = errors.New("the scope must name one table, by db.Model or db.Table")

// ScopeOf returns the rows that a handle names. A DELETE names them in every way that GORM has,
// and a dry run only builds it.
func ScopeOf(db *gorm.DB) (Scope, error) {
	switch {
	case db == nil || db.Statement == nil:
		return Scope{}, errors.New("the scope is nil")
	case db.Statement.Model == nil && db.Statement.Table == "" && db.Statement.TableExpr == nil:
		return Scope{}, ErrNoTable
	}
	dry := db.Session(&gorm.Session{
		DryRun: true, SkipHooks: true, SkipDefaultTransaction: true, AllowGlobalUpdate: true, Logger: logger.Discard,
	}).Unscoped().Delete(db.Statement.Model)
	stmt := dry.Statement
	return Scope{stmt.Context, stmt.ConnPool, stmt.SQL.String(), stmt.Vars, stmt.Schema}, dry.Error
}
