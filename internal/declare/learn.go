package declare

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// learnt is what the models that have been met say about tables, their own and those of their associations.
type learnt struct {
	// met holds each *schema.Schema that a statement has gone through.
	met sync.Map
	// version grows with each of them.
	version atomic.Int64

	mu sync.RWMutex
	// tables is keyed by tableKey.
	tables map[string]traits
	// joins declares the join tables of the listed models.
	joins []*Declared
}

// traits is what models say about one table. Its lists only grow.
type traits struct {
	// indexes are those in gorm tags, and links the columns that associations look rows up by.
	indexes, links [][]string
	// booleans names the columns that a model holds in a bool.
	booleans []string
	// vetoing lists the models that have a KasketCacheable method.
	vetoing []*schema.Schema
}

func tableKey(table string) string { return strings.ToLower(sqltext.ParseName(table).Table) }

// Version changes when more has been learnt, after which Bind may give other answers.
func (s *Set) Version() int64 { return s.learnt.version.Load() }

// meet learns from a model, which may be nil, when it is first used. A listed model is thus
// read twice, since SetupJoinTable may have changed its associations after db.Use.
func (s *Set) meet(model *schema.Schema) {
	if model == nil {
		return
	}
	if _, met := s.learnt.met.Load(model); !met {
		s.learn(model)
		s.learnt.met.Store(model, true)
	}
}

func (s *Set) learn(model *schema.Schema) {
	indexes := append(s.models.Indexes(model), model.PrimaryFieldDBNames)
	l := &s.learnt
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addModel(model, indexes)
	// Relationships.Relations would not do: parsing another model adds to it.
	all := &model.Relationships
	for _, association := range slices.Concat(all.BelongsTo, all.HasOne, all.HasMany, all.Many2Many) {
		l.addAssociation(model, association)
	}
	if slices.ContainsFunc(s.listed, func(d *Declared) bool { return d.isOf(model) }) {
		for _, association := range all.Many2Many {
			l.addJoin(association.JoinTable)
		}
	}
	l.version.Add(1)
}

func (l *learnt) addModel(model *schema.Schema, indexes [][]string) {
	t := l.tables[tableKey(model.Table)]
	for _, index := range indexes {
		t.indexes = withIndex(t.indexes, index)
	}
	for _, field := range model.Fields {
		if field.GORMDataType == schema.Bool && !slices.Contains(t.booleans, field.DBName) {
			t.booleans = append(t.booleans, field.DBName)
		}
	}
	isSame := func(other *schema.Schema) bool { return other.ModelType == model.ModelType }
	if hasVeto(model) && !slices.ContainsFunc(t.vetoing, isSame) {
		t.vetoing = append(t.vetoing, model)
	}
	l.tables[tableKey(model.Table)] = t
}

// addAssociation links both ends: the foreign key, and the columns that it refers to.
func (l *learnt) addAssociation(model *schema.Schema, association *schema.Relationship) {
	own, other := model.Table, association.FieldSchema.Table
	// referring and referred are keyed by whether the key refers to the model itself.
	referring, referred := map[bool][]string{}, map[bool][]string{}
	for _, reference := range association.References {
		// The type of a polymorphic association refers to no column.
		toOwn := reference.OwnPrimaryKey || reference.PrimaryKey == nil
		referring[toOwn] = append(referring[toOwn], reference.ForeignKey.DBName)
		if reference.PrimaryKey != nil {
			referred[toOwn] = append(referred[toOwn], reference.PrimaryKey.DBName)
		}
	}
	l.addLink(own, referred[true])
	l.addLink(other, referred[false])
	if join := association.JoinTable; join != nil {
		l.addLink(join.Table, referring[true])
		l.addLink(join.Table, referring[false])
		l.addModel(join, nil)
	} else {
		l.addLink(other, referring[true])
		l.addLink(own, referring[false])
	}
}

func (l *learnt) addLink(table string, columns []string) {
	t := l.tables[tableKey(table)]
	t.links = withIndex(t.links, columns)
	l.tables[tableKey(table)] = t
}

func (l *learnt) addJoin(join *schema.Schema) {
	name := sqltext.ParseName(join.Table)
	if !slices.ContainsFunc(l.joins, func(d *Declared) bool { return d.Name == name }) {
		l.joins = append(l.joins, &Declared{Spec: Spec{Table: join.Table}, Name: name, implied: true})
	}
}

func withIndex(indexes [][]string, columns []string) [][]string {
	isSame := func(index []string) bool { return slices.Equal(index, columns) }
	if len(columns) == 0 || slices.ContainsFunc(indexes, isSame) {
		return indexes
	}
	return append(indexes, columns)
}

// joinNaming returns the declaration of a join table, or nil.
func (l *learnt) joinNaming(table sqltext.Name) *Declared {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if at := slices.IndexFunc(l.joins, func(d *Declared) bool { return d.Names(table) }); at >= 0 {
		return l.joins[at]
	}
	return nil
}

// about returns all that is known of a table. If it is read through a model
// of another table, as after db.Table, that model's indexes hold too. The model may be nil.
func (l *learnt) about(table sqltext.Name, model *schema.Schema) traits {
	l.mu.RLock()
	defer l.mu.RUnlock()
	all := l.tables[strings.ToLower(table.Table)]
	if model != nil {
		more := l.tables[tableKey(model.Table)]
		all.indexes = slices.Concat(all.indexes, more.indexes)
		all.links = slices.Concat(all.links, more.links)
		all.booleans = slices.Concat(all.booleans, more.booleans)
	}
	return all
}
