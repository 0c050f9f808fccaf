package catalog

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// fact is one row about a table. A describeQuery gives its kind, the schema,
// the table, a stamp, its position among its kind, and these values:
//
//	listed:    none; the table exists
//	stamp:     none
//	table:     words for its traits, its definition
//	column:    name, type, collation, words for its traits, generating expression
//	key:       the index's name or "PRIMARY", one of its columns, "ordinary" unless it is a unique key
//	child:     a referring schema and table, the column referred to, ON DELETE, ON UPDATE
//	reference: the schema and table referred to, the column or "key " and the key, ON DELETE, ON UPDATE
//	view:      its query, or nothing if that is hidden
//	trigger:   name, event, timing, body or nothing if that is hidden
//	call:      what calls a function, event, timing, the function's id
//	parent:    the schema and table that it inherits from, or is a partition of
//	heir:      the schema and table of the opposite, words for their traits
type fact struct {
	kind     factKind
	position int
	values   [5]string
}

// factKind orders facts so that each comes after those that it refers to.
type factKind int

const (
	tableFact factKind = iota
	columnFact
	keyFact
	referenceFact
	viewFact
	// The rest tell what a write sets off.
	childFact
	triggerFact
	callFact
	parentFact
	heirFact
)

var factKinds = map[string]factKind{
	"table": tableFact, "column": columnFact, "key": keyFact, "reference": referenceFact, "view": viewFact,
	"child": childFact, "trigger": triggerFact, "call": callFact, "parent": parentFact, "heir": heirFact,
}

// describe reads the chosen tables in one statement. The schemas that it returns are not linked yet.
func (c *Catalog) describe(ctx context.Context, q Querier, chosen selection) (map[string]schema, error) {
	if len(chosen) == 0 {
		return nil, nil
	}
	entries := map[sqltext.Name]*entry{}
	facts := map[sqltext.Name][]fact{}
	err := servers[c.Dialect.Server].describeQuery(chosen).read(ctx, q, func(row []string) {
		name := c.nameOf(row[1], row[2])
		if entries[name] == nil {
			entries[name] = &entry{watch: new(watch)}
		}
		if row[0] == "listed" {
			entries[name].listed += parseStamp(row[3])
		} else {
			entries[name].stamp += parseStamp(row[3])
		}
		if kind, ok := factKinds[row[0]]; ok {
			position, _ := strconv.Atoi(row[4]) // most kinds have none
			facts[name] = append(facts[name], fact{kind, position, [5]string(row[5:])})
		}
	})
	if err != nil {
		return nil, err
	}
	found := map[string]schema{}
	for name, e := range entries {
		e.described, e.locked = c.build(name, facts[name])
		if found[name.Schema] == nil {
			found[name.Schema] = schema{}
		}
		found[name.Schema][name.Table] = e
	}
	return found, nil
}

func (s *Session) nameOf(schema, table string) sqltext.Name {
	return sqltext.Name{Schema: s.canonical(schema), Table: s.canonical(table)}
}

// build makes a table of its facts, which may come in any order.
func (c *Catalog) build(name sqltext.Name, facts []fact) (t *Table, locked bool) {
	slices.SortFunc(facts, func(a, b fact) int {
		if a.kind != b.kind || a.position != b.position {
			return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.position, b.position))
		}
		return slices.Compare(a.values[:], b.values[:])
	})
	t = &Table{Name: name, caseless: c.traits().caselessColumns}
	if len(facts) == 0 || facts[0].kind != tableFact || hasWord(facts[0].values[0], "locked") {
		return t.unsettled(), true
	}
	t.Signature = xxh3.HashString(c.base.charset)
	definition := facts[0].values[1]
	facts = slices.Compact(facts)
	t.OrdinaryIndexes = ordinaryIndexes(facts)
	for _, f := range slices.DeleteFunc(facts, fact.isOrdinaryIndex) {
		text := strconv.Itoa(int(f.kind)) + strings.Join(f.values[:], "\x00")
		t.Signature = xxh3.HashStringSeed(text, t.Signature)
		if f.kind >= childFact {
			t.effects = xxh3.HashStringSeed(text, t.effects)
		}
		c.addFact(t, f, definition)
	}
	if slices.Contains(t.PrimaryKey, nil) {
		t.PrimaryKey = nil
	}
	return t, false
}

func (c *Catalog) addFact(t *Table, f fact, definition string) {
	v := f.values
	switch f.kind {
	case tableFact:
		t.setTraits(v[0], definition)
	case columnFact:
		c.addColumn(t, v, definition)
	case keyFact:
		t.addKey(v[0], t.Column(v[1]))
	case viewFact:
		t.query = newView(c.base.Dialect, t.Name, v[0])
	case childFact:
		t.children = append(t.children, newChild(c.nameOf(v[0], v[1]), v))
	case referenceFact:
		if key := newChild(t.Name, v); key.onDelete|key.onUpdate != 0 {
			t.references = append(t.references, reference{c.nameOf(v[0], v[1]), key})
		}
	case triggerFact:
		events, body := servers[c.Dialect.Server].splitTrigger(c.base.Dialect, v[1], v[3])
		f := &function{what: "trigger " + v[0], source: body, path: []string{t.Name.Schema}, unreadable: body == ""}
		t.Coarse = t.Coarse || abandonsRow.MatchString(body)
		t.addHook(hook{events: events, what: f.what, body: f.scanned(c.base.Dialect)}, v[2])
	case callFact:
		t.addHook(hook{events: eventsNamed(v[1]), what: v[0], callee: v[3]}, v[2])
	case parentFact:
		t.parents = append(t.parents, c.nameOf(v[0], v[1]))
	case heirFact:
		t.heirs = append(t.heirs, c.nameOf(v[0], v[1]))
		if hasWord(v[2], "foreign") {
			t.Uncacheable = "some of its rows are kept outside the database"
		}
	}
}

var uncacheable = []struct{ trait, why string }{
	{"view", "it is a view"},
	{"secured", "it has row-level security"},
	{"foreign", "its rows are kept outside the database"},
	{"untransactional", "its storage engine has no transactions"},
}

var (
	replacesOnConflict = regexp.MustCompile(`(?i)\bconflict\s+(replace|fail)\b`)
	// abandonsRow matches what keeps a write from reporting a row that it or a trigger has changed.
	abandonsRow = regexp.MustCompile(`(?is)\braise\b.*\bignore\b`)
	readsClock  = regexp.MustCompile(
		`(?i)\b(cur\w+|now|rand|sysdate|utc_\w+|uuid\w*|unix_timestamp|connection_id|user|database)\(`)
)

func (t *Table) setTraits(traits, definition string) {
	t.Partitioned = hasWord(traits, "partitioned")
	t.Rewrites = t.Partitioned // a partition may have triggers of its own
	t.replaces = replacesOnConflict.MatchString(definition)
	t.view = hasWord(traits, "view")
	if t.view {
		t.opaque = "is a view, so a write to it may land anywhere: write to its tables instead"
	} else if hasWord(traits, "rules") {
		t.opaque = "has a rule, which may write anywhere: replace the rule with a trigger"
	}
	for _, u := range uncacheable {
		if hasWord(traits, u.trait) {
			t.Uncacheable = u.why
		}
	}
	t.Coarse = hasWord(traits, "coarse") || t.opaque != "" || t.replaces || t.Uncacheable != ""
}

func (c *Catalog) addColumn(t *Table, values [5]string, definition string) {
	collation, traits := values[2], values[3]
	generated := strings.Contains(strings.ReplaceAll(traits, "default_generated", ""), "generated")
	column := &Column{
		Name:          values[0],
		Derived:       generated || strings.Contains(traits, "on update"),
		AutoIncrement: strings.HasPrefix(traits, "auto_increment"),
		typeName:      strings.ToLower(values[1]),
		equality:      servers[c.Dialect.Server].equality(values[1], collation, definition),
		session:       c.base,
	}
	column.domain = servers[c.Dialect.Server].domain(column, traits)
	if column.equality == weighted {
		column.weights = c.weightsOf(collation)
	}
	// Only MariaDB lets a generated column read the clock.
	if c.base.MariaDB && strings.HasPrefix(traits, "virtual") && readsClock.MatchString(values[4]) {
		t.Uncacheable = "a generated column is not deterministic"
	}
	t.addColumn(column)
}

func (t *Table) addKey(name string, column *Column) {
	if name == "PRIMARY" {
		t.PrimaryKey = append(t.PrimaryKey, column)
		return
	}
	i := slices.Index(t.keyNames, name)
	if i < 0 {
		i = len(t.keyNames)
		t.keyNames = append(t.keyNames, name)
		t.UniqueKeys = append(t.UniqueKeys, nil)
	}
	t.UniqueKeys[i] = append(t.UniqueKeys[i], column)
}

func (t *Table) addHook(h hook, timing string) {
	t.Rewrites = t.Rewrites || timing == "BEFORE" && h.events&sqltext.Update != 0
	t.hooks = append(t.hooks, h)
}

func eventsNamed(words string) (events sqltext.Ops) {
	for word := range strings.FieldsSeq(words) {
		events |= sqltext.OpNamed(word)
	}
	return events
}

func newChild(name sqltext.Name, values [5]string) child {
	return child{name, values[2], action(values[3], sqltext.Delete), action(values[4], sqltext.Update)}
}

// action returns what a foreign key's rule does to the referring rows.
func action(rule string, cascade sqltext.Ops) sqltext.Ops {
	switch {
	case rule == "CASCADE":
		return cascade
	case strings.HasPrefix(rule, "SET"):
		return sqltext.Update
	}
	return 0
}
