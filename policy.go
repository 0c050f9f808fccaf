package kasket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// declared is a [Declaration] that has been checked against its struct.
type declared struct {
	Declaration
	// schema is nil for a Table.
	schema *schema.Schema
	name   sqltext.Name
}

// declarations is all that the application has declared.
type declarations struct {
	listed []*declared
	// tagged holds a *declared for each *schema.Schema met, which is nil if it has no tags.
	tagged sync.Map
}

// cacheable is a model that can veto a row.
type cacheable interface{ KasketCacheable() bool }

func (c *Cache) declare(db *gorm.DB, models []any) error {
	c.listed = nil
	for _, model := range models {
		declaration, ok := model.(*Declaration)
		if !ok {
			declaration = Model(model)
		} else if declaration == nil {
			return errors.New("a *Declaration is nil")
		}
		d, err := check(db, *declaration)
		if err == nil {
			err = d.checkLoading(cmp.Or(d.ttl, c.config.TTL))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", declaration.describe(), err)
		}
		c.listed = append(c.listed, d)
	}
	return nil
}

func (d *Declaration) describe() string {
	if d.model != nil || d.table == "" {
		return fmt.Sprintf("Model(%T)", d.model)
	}
	return fmt.Sprintf("Table(%q)", d.table)
}

func check(db *gorm.DB, declaration Declaration) (*declared, error) {
	d := &declared{Declaration: declaration, name: sqltext.ParseName(declaration.table)}
	if d.err != nil || d.model == nil {
		return d, d.err
	}
	if t := reflect.TypeOf(d.model); t.Kind() != reflect.Struct && (t.Kind() != reflect.Pointer || t.Elem().Kind() != reflect.Struct) {
		return nil, errors.New(`a model must be a struct or a pointer to one; for a table's name use kasket.Table`)
	}
	stmt := gorm.Statement{DB: db}
	if err := stmt.Parse(d.model); err != nil {
		return nil, err
	}
	return d, d.bind(stmt.Schema)
}

// bind adds what the struct declares, and turns field names into column names.
func (d *declared) bind(model *schema.Schema) error {
	tagged, err := taggedIndexes(model)
	if err != nil {
		return err
	}
	d.schema, d.name = model, sqltext.ParseName(model.Table)
	d.indexes = slices.Concat(tagged, d.indexes)
	for i := range d.indexes {
		if d.indexes[i], err = columnsOf(model, d.indexes[i]); err != nil {
			return err
		}
	}
	d.columns, err = columnsOf(model, d.columns)
	return err
}

// applying returns the declarations that hold when a table is used through a model, which may be nil.
func (c *Cache) applying(table sqltext.Name, model *schema.Schema) (all []*declared) {
	listed := false
	for _, d := range c.listed {
		isModel := model != nil && d.schema != nil && d.schema.ModelType == model.ModelType
		if listed = listed || isModel; isModel || d.names(table) {
			all = append(all, d)
		}
	}
	if d := c.taggedOnly(model); d != nil && !listed {
		all = append(all, d)
	}
	return slices.DeleteFunc(all, func(*declared) bool { return strings.EqualFold(table.Table, control.TableName) })
}

func (d *declared) names(table sqltext.Name) bool {
	return strings.EqualFold(d.name.Table, table.Table) && (d.name.Schema == "" || table.Schema == "" || strings.EqualFold(d.name.Schema, table.Schema))
}

// taggedOnly returns what a model's tags declare, or nil.
func (c *Cache) taggedOnly(model *schema.Schema) *declared {
	if model == nil {
		return nil
	}
	if known, ok := c.tagged.Load(model); ok {
		return known.(*declared)
	}
	d := new(declared)
	err := d.bind(model)
	if err != nil || len(d.indexes) == 0 {
		d = nil
	}
	// db.Use never saw this model, and its queries must still work.
	if _, reported := c.tagged.LoadOrStore(model, d); err != nil && !reported {
		c.monitor.misdeclared(model.Table, fmt.Errorf("%s is not cached: %w", model.ModelType, err))
	}
	return d
}

// policy merges the declarations that apply. It returns nil if there are none.
func (c *Cache) policy(t *catalog.Table, model *schema.Schema) (*query.Policy, error) {
	all := c.applying(t.Name, model)
	if len(all) == 0 {
		return nil, nil
	}
	p, errs := new(query.Policy), error(nil)
	var models []*schema.Schema
	for _, d := range all {
		spell := func(names []string) []string {
			spelled, err := c.spell(t, d, names)
			errs = cmp.Or(errs, err)
			return spelled
		}
		for _, index := range d.indexes {
			p.Indexes = append(p.Indexes, spell(index))
		}
		if allowed := spell(d.columns); p.Columns == nil {
			p.Columns = allowed
		} else if allowed != nil {
			p.Columns = slices.DeleteFunc(p.Columns, func(name string) bool { return !slices.Contains(allowed, name) })
		}
		if d.ttl > 0 && (p.TTL == 0 || d.ttl < p.TTL) {
			p.TTL = d.ttl
		}
		p.Whole, p.Local = p.Whole || d.whole, p.Local || d.local
		if d.schema != nil && !slices.Contains(models, d.schema) {
			models = append(models, d.schema)
		}
	}
	if hasVeto(model) && !slices.Contains(models, model) {
		models = append(models, model)
	}
	for _, m := range models {
		c.addModel(p, m)
		// All structs that read a listed table share its entries.
		if isListed := func(d *declared) bool { return d.schema == m }; !slices.Contains(c.listed, all[0]) || slices.ContainsFunc(c.listed, isListed) {
			p.Structs += describeStruct(m)
		}
	}
	p.TTL = cmp.Or(p.TTL, c.config.TTL)
	return p, errs
}

// spell returns the table's own spelling of columns. A model's column that is
// missing is no error, since its migration may be still to come.
func (c *Cache) spell(t *catalog.Table, d *declared, names []string) (spelled []string, err error) {
	for _, name := range names {
		column := cmp.Or(t.Column(name), t.Column(strings.ToLower(name)), t.Column(c.root.NamingStrategy.ColumnName("", name)))
		if column != nil {
			name = column.Name
		} else if d.schema == nil && t.Uncacheable == "" {
			err = fmt.Errorf("%s: %w", d.describe(), unknownColumn(name, catalog.Names(t.Columns)))
		}
		if !slices.Contains(spelled, name) {
			spelled = append(spelled, name)
		}
	}
	return spelled, err
}

func (c *Cache) addModel(p *query.Policy, model *schema.Schema) {
	p.Indexes = append(p.Indexes, model.PrimaryFieldDBNames)
	for _, field := range model.Fields {
		// Such a field, like gorm.DeletedAt, adds a filter to every query.
		if reflect.PointerTo(field.IndirectFieldType).Implements(reflect.TypeFor[schema.QueryClausesInterface]()) {
			p.Filters = append(p.Filters, field.DBName)
		}
	}
	if hasVeto(model) {
		p.Vetoes = append(p.Vetoes, query.Veto{Columns: model.DBNames, Allows: c.veto(model)})
	}
}

func hasVeto(model *schema.Schema) bool {
	return model != nil && reflect.PointerTo(model.ModelType).Implements(reflect.TypeFor[cacheable]())
}

// veto returns a function that asks the model about each row, without running its hooks.
func (c *Cache) veto(model *schema.Schema) func(context.Context, rowset.Result, []string) bool {
	return func(ctx context.Context, result rowset.Result, tableColumns []string) bool {
		db := c.blank(ctx, model)
		if !c.replay(db, result, tableColumns) || db.Error != nil {
			return false
		}
		for _, row := range db.Statement.ReflectValue.Seq2() {
			if !row.Addr().Interface().(cacheable).KasketCacheable() {
				return false
			}
		}
		return true
	}
}

// blank returns a handle whose destination is an empty slice of the model, which may be nil.
func (c *Cache) blank(ctx context.Context, model *schema.Schema) *gorm.DB {
	db := c.root.Session(&gorm.Session{NewDB: true, Context: ctx, Initialized: true})
	if model != nil {
		rows := reflect.New(reflect.SliceOf(model.ModelType))
		db.Statement.Schema, db.Statement.Dest, db.Statement.ReflectValue = model, rows.Interface(), rows.Elem()
	}
	return db
}

// checkTables reports a Table declaration that names a column which its table lacks.
func (c *Cache) checkTables(ctx context.Context, pool gorm.ConnPool, cat *catalog.Catalog) error {
	for _, d := range c.listed {
		if d.schema != nil {
			continue
		}
		t, err := resolve(ctx, pool, cat, d.name)
		if t != nil {
			_, err = c.policy(t, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// resolve finds a table whose name a person typed, in whatever letter case.
func resolve(ctx context.Context, pool gorm.ConnPool, cat *catalog.Catalog, name sqltext.Name) (*catalog.Table, error) {
	t, err := cat.Resolve(ctx, pool, name)
	if t != nil || err != nil {
		return t, err
	}
	return cat.Resolve(ctx, pool, sqltext.ParseName(strings.ToLower(name.String())))
}
