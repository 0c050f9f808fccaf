package catalog

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// draft is a table while its schema is being read.
type draft struct {
	*Table
	// session is a copy, so that a table that is still in use does not keep its whole catalog.
	session    *Session
	definition string
	keys       map[string][]*Column
}

func (c *Catalog) readSchema(ctx context.Context, q Querier, name string) (schema, error) {
	tables, drafts, queries := schema{}, map[string]*draft{}, queriesFor[c.Server]
	err := readStrings(ctx, q, queries.tables, []any{name}, func(row []string) {
		d := c.newDraft(sqltext.Name{Schema: name, Table: c.canonical(row[0])}, row[1], row[2])
		tables[d.Name.Table], drafts[d.Name.Table] = d.Table, d
	})
	each := func(query string, add func(*draft, []string)) {
		if query == "" || err != nil {
			return
		}
		err = readStrings(ctx, q, query, []any{name}, func(row []string) {
			if query == queries.children && c.Server == sqltext.MySQL && c.canonical(row[1]) != name {
				// The parent's schema does not list this key, so its writers would miss it.
				if d := drafts[c.canonical(row[2])]; d != nil && action(row[4], sqltext.Delete)|action(row[5], sqltext.Update) != 0 {
					d.Uncacheable = "a foreign key into another database changes its rows"
				}
			} else if d := drafts[c.canonical(row[0])]; d != nil {
				d.Signature = xxh3.HashStringSeed(strings.Join(row, "\x00"), d.Signature)
				add(d, row[1:])
			}
		})
	}
	each(queries.columns, c.addColumn)
	each(queries.keys, (*draft).addKey)
	each(queries.children, c.addChild)
	each(queries.triggers, c.addTrigger)
	each(queries.relatives, func(d *draft, row []string) {
		d.relatives = append(d.relatives, sqltext.Name{Schema: row[0], Table: row[1]})
	})
	for _, d := range drafts {
		for name, columns := range d.keys {
			if name != "PRIMARY" {
				d.UniqueKeys = append(d.UniqueKeys, columns)
			} else if !slices.Contains(columns, nil) {
				d.PrimaryKey = columns
			}
		}
	}
	return tables, err
}

var uncacheable = []struct{ trait, why string }{
	{"view", "it is a view"},
	{"secured", "it has row-level security"},
	{"foreign", "its rows are kept outside the database"},
	{"untransactional", "its storage engine has no transactions"},
}

var replacesOnConflict = regexp.MustCompile(`(?i)\bconflict\s+(replace|fail)\b`)

func (c *Catalog) newDraft(name sqltext.Name, traits, definition string) *draft {
	has := func(trait string) bool { return slices.Contains(strings.Fields(traits), trait) }
	t := &Table{
		Name:        name,
		Signature:   xxh3.HashString(traits + definition),
		Partitioned: has("partitioned"),
		Rewrites:    has("partitioned"), // a partition may have triggers of its own
		opaque:      has("view") || has("rules"),
		replaces:    replacesOnConflict.MatchString(definition),
		caseless:    c.Server != sqltext.Postgres,
	}
	for _, u := range uncacheable {
		if has(u.trait) {
			t.Uncacheable = u.why
		}
	}
	t.Coarse = has("coarse") || t.opaque || t.replaces || t.Uncacheable != ""
	return &draft{Table: t, session: new(c.Session), definition: definition, keys: map[string][]*Column{}}
}

func (c *Catalog) addColumn(d *draft, row []string) {
	name, typeName, collation, traits, expression := row[0], row[1], row[2], row[3], row[4]
	column := &Column{
		Name:          name,
		Derived:       strings.Contains(strings.ReplaceAll(traits, "default_generated", ""), "generated") || strings.Contains(traits, "on update"),
		AutoIncrement: strings.HasPrefix(traits, "auto_increment"),
		session:       d.session,
	}
	switch c.Server {
	case sqltext.Postgres:
		column.equality = postgresEquality(typeName, collation)
	case sqltext.MySQL:
		if column.equality = mysqlEquality(typeName, collation); column.equality == weighted {
			column.weights = c.weightsOf(collation)
		}
	case sqltext.SQLite:
		column.equality = sqliteEquality(typeName, d.definition)
	}
	// Only MariaDB lets a generated column read the clock.
	if c.MariaDB && strings.HasPrefix(traits, "virtual") && readsClock.MatchString(expression) {
		d.Uncacheable = "a generated column is not deterministic"
	}
	d.Columns = append(d.Columns, column)
}

var readsClock = regexp.MustCompile(`(?i)\b(cur\w+|now|rand|sysdate|utc_\w+|uuid\w*|unix_timestamp|connection_id|user|database)\(`)

func (d *draft) addKey(row []string) {
	d.keys[row[0]] = append(d.keys[row[0]], d.Column(row[1]))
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

func (c *Catalog) addChild(d *draft, row []string) {
	name, onDelete, onUpdate := sqltext.Name{Schema: row[0], Table: row[1]}, action(row[3], sqltext.Delete), action(row[4], sqltext.Update)
	// MySQL names the key, SQLite may name nothing; an unknown column matches any update.
	references := []*Column{d.Column(row[2])}
	if key := d.keys[row[2]]; c.Server == sqltext.MySQL {
		references = key
	} else if row[2] == "" {
		references = d.keys["PRIMARY"]
	}
	if onDelete|onUpdate != 0 {
		d.children = append(d.children, child{name, references, onDelete, onUpdate})
	}
}

// abandonsRow matches what keeps a write from reporting a row that it or a trigger has changed.
var abandonsRow = regexp.MustCompile(`(?is)\braise\b.*\bignore\b`)

func (c *Catalog) addTrigger(d *draft, row []string) {
	events, before, body := sqltext.OpNamed(row[0]), row[1] == "BEFORE", row[2]
	if row[0] == "DEFAULT" {
		events = sqltext.Insert | sqltext.Update
	}
	if c.Server == sqltext.SQLite {
		events, body = sqltext.SplitTrigger(c.Dialect, body)
		d.Coarse = d.Coarse || abandonsRow.MatchString(body)
	}
	d.Rewrites = d.Rewrites || before && events&sqltext.Update != 0
	d.triggers = append(d.triggers, trigger{events, c.scanLater(body)})
}

func (c *Catalog) scanLater(body string) func() *sqltext.Statement {
	dialect := c.Dialect
	return sync.OnceValue(func() *sqltext.Statement { return sqltext.ScanRoutine(dialect, body) })
}

func (c *Catalog) readFunctions(ctx context.Context, q Querier) (map[string]*function, error) {
	functions, query := map[string]*function{}, queriesFor[c.Server].functions
	if query == "" {
		return functions, nil
	}
	return functions, readStrings(ctx, q, query, nil, func(row []string) {
		name, source, path := sqltext.Lower(row[0]), row[1], strings.Split(strings.NewReplacer(`"`, "", ", ", ",").Replace(row[2]), ",")
		if overload := functions[name]; overload != nil {
			source, path = overload.source+"\n;"+source, append(path, overload.path...)
		}
		functions[name] = &function{source, path, c.scanLater(source)}
	})
}
