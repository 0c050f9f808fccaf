package declare

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/rowset"
)

// Policy is the sum of the declarations that apply to a table.
type Policy struct {
	// Indexes lists the columns of each declared index, even if the table lacks some.
	Indexes [][]string
	// TTL is the shortest that is declared, or zero.
	TTL time.Duration
	// Columns lists those that may be selected, and Filters those that may
	// only be filtered on. A nil Columns allows all.
	Columns, Filters []string
	Whole, Local     bool
	Vetoes           []Veto
	// Structs lists the models whose fields version the entries.
	Structs []*schema.Schema
}

// Veto is a model that decides which of its rows may be cached.
type Veto struct {
	Model  *schema.Schema
	models Models
}

type cacheable interface{ KasketCacheable() bool }

func hasVeto(model *schema.Schema) bool {
	return model != nil && reflect.PointerTo(model.ModelType).Implements(reflect.TypeFor[cacheable]())
}

// Allows asks the model about each row.
func (v Veto) Allows(ctx context.Context, result rowset.Result, tableColumns []string) bool {
	rows, ok := v.models.Decode(ctx, v.Model, result, tableColumns)
	if !ok {
		return false
	}
	for i := range rows.Len() {
		if !rows.Index(i).Addr().Interface().(cacheable).KasketCacheable() {
			return false
		}
	}
	return true
}

// merge adds up the declarations that apply when a table is used through a model, which may be nil.
func (s *Set) merge(t *catalog.Table, model *schema.Schema, all []*Declared, known traits) Policy {
	var p Policy
	var models []*schema.Schema
	for _, d := range all {
		s.addSpec(&p, t, &d.Spec)
		if d.Schema != nil && !slices.Contains(models, d.Schema) {
			models = append(models, d.Schema)
		}
	}
	vetoing := []*schema.Schema{model}
	isImplied := slices.ContainsFunc(all, func(d *Declared) bool { return d.implied })
	if isImplied {
		// The table's model need not be listed, so each that has been met has its say.
		vetoing = append(vetoing, known.vetoing...)
	}
	for _, m := range vetoing {
		if hasVeto(m) && !slices.Contains(models, m) {
			models = append(models, m)
		}
	}
	tableIsListed := isImplied || slices.Contains(s.listed, all[0])
	for _, m := range models {
		s.addModel(&p, m)
		// All structs that read a listed table share its entries.
		if !tableIsListed || slices.ContainsFunc(s.listed, func(d *Declared) bool { return d.Schema == m }) {
			p.Structs = append(p.Structs, m)
		}
	}
	return p
}

func (s *Set) addSpec(p *Policy, t *catalog.Table, spec *Spec) {
	for _, index := range spec.Indexes {
		p.Indexes = append(p.Indexes, s.spell(t, index))
	}
	if allowed := s.spell(t, spec.Columns); p.Columns == nil {
		p.Columns = allowed
	} else if allowed != nil {
		p.Columns = slices.DeleteFunc(p.Columns, func(name string) bool { return !slices.Contains(allowed, name) })
	}
	if spec.TTL > 0 && (p.TTL == 0 || spec.TTL < p.TTL) {
		p.TTL = spec.TTL
	}
	p.Whole = p.Whole || spec.Whole
	p.Local = p.Local || spec.Local
}

func (s *Set) addModel(p *Policy, model *schema.Schema) {
	p.Indexes = append(p.Indexes, model.PrimaryFieldDBNames)
	for _, field := range model.Fields {
		// Such a field, like gorm.DeletedAt, adds a filter to every query.
		if reflect.PointerTo(field.IndirectFieldType).Implements(reflect.TypeFor[schema.QueryClausesInterface]()) {
			p.Filters = append(p.Filters, field.DBName)
		}
	}
	if hasVeto(model) {
		p.Vetoes = append(p.Vetoes, Veto{Model: model, models: s.models})
	}
}

// spell returns the table's own spelling of columns. A missing one stays as it
// is, since its migration may be still to come.
func (s *Set) spell(t *catalog.Table, names []string) (spelled []string) {
	for _, name := range names {
		if column := s.column(t, name); column != nil {
			name = column.Name
		}
		if !slices.Contains(spelled, name) {
			spelled = append(spelled, name)
		}
	}
	return spelled
}

func (s *Set) column(t *catalog.Table, name string) *catalog.Column {
	return cmp.Or(t.Column(name), t.Column(strings.ToLower(name)), t.Column(s.models.ColumnName(name)))
}
