// Package catalog reads what a database says about its tables: their columns,
// which values they take as equal, and which other tables a write to them changes.
//
// Each kind of server has one file, which implements the interface in server.go.
package catalog

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Catalog is a database's tables as one session sees them. Each schema is read
// when it is first needed. Reload returns another Catalog when something has changed.
type Catalog struct {
	Session
	*contents
}

// contents is what catalogs that differ only in their session share.
type contents struct {
	// base is the session under which tables are described.
	base      *Session
	functions *functions
	names     *names
	rights    rights
	// collations outlives reloads, since weights never change.
	collations *sync.Map
	// clock outlives them too, since every survey reads it.
	clock *atomic.Pointer[reading]

	// mu guards the rest. It is never held across a query.
	mu         sync.RWMutex
	schemas    map[string]schema
	tableCount int
	// indirect holds the views, operators and the like that lead to a function that may write.
	indirect []*function
	paths    map[pathKey]*Catalog
	families map[*Table]*Family
	walks    map[string]Affected
}

// maxRemembered bounds each map of answers that could be worked out again.
const maxRemembered = 10000

// remember adds to such a map, and starts it afresh when it is full.
func remember[K comparable, V any](answers map[K]V, key K, answer V) map[K]V {
	if answers == nil || len(answers) >= maxRemembered {
		answers = map[K]V{}
	}
	answers[key] = answer
	return answers
}

// NotLoadedError says that an answer needs a call of LoadSchema first.
type NotLoadedError struct{ Schema string }

func (e *NotLoadedError) Error() string { return "schema " + e.Schema + " has not been read" }

// Load checks that the server is supported, and reads the session's settings,
// the functions and the schemas on the path.
func Load(ctx context.Context, q Querier, server sqltext.Server) (*Catalog, error) {
	if err := servers[server].check(ctx, q); err != nil {
		return nil, err
	}
	blank := &Catalog{contents: &contents{collations: new(sync.Map), rights: servers[server].readRights(ctx, q)}}
	blank.clock = new(atomic.Pointer[reading])
	blank.Dialect.Server = server
	return blank.Anew(ctx, q)
}

// Anew reads the catalog as q sees it now, sharing nothing that can change.
func (c *Catalog) Anew(ctx context.Context, q Querier) (*Catalog, error) {
	found, err := c.survey(ctx, q, nil)
	if err != nil {
		return nil, err
	}
	next := c.successor(found.session)
	if next.functions, err = next.readFunctions(ctx, q, found.functions); err != nil {
		return nil, err
	}
	if next.names, err = next.readNames(ctx, q, found.names); err != nil {
		return nil, err
	}
	next.indirect = next.functions.writersAmong(nil, next.functions.indirect)
	return next, next.loadSchemas(ctx, q, next.Schemas())
}

// successor returns a catalog that has no schemas yet.
func (c *Catalog) successor(session Session) *Catalog {
	return &Catalog{session, &contents{
		base: &session, functions: c.functions, names: c.names, rights: c.rights,
		collations: c.collations, clock: c.clock, schemas: map[string]schema{},
	}}
}

// On returns the same tables under the settings of q's own connection.
func (c *Catalog) On(ctx context.Context, q Querier) (*Catalog, error) {
	session, _, err := ReadSession(ctx, q, c.Dialect.Server)
	return &Catalog{session, c.contents}, err
}

// Resolve returns the table that name means, or nil if there is none. With a
// nil q it reads nothing, and returns a [NotLoadedError] if it would have to.
func (c *Catalog) Resolve(ctx context.Context, q Querier, name sqltext.Name) (*Table, error) {
	for {
		t, unread := c.find(name)
		if unread == "" {
			return t, nil
		}
		if q == nil {
			return nil, &NotLoadedError{unread}
		}
		if err := c.LoadSchema(ctx, q, unread); err != nil {
			return nil, err
		}
	}
}

// find looks for a table in what has been read. It names the schema that must be
// loaded before the answer can be trusted, if there is one.
func (c *Catalog) find(name sqltext.Name) (t *Table, unread string) {
	if name.Schema != "" {
		return c.findIn(c.canonical(name.Schema), name.Table)
	}
	for schemaName := range c.eachSchema() {
		if t, unread = c.findIn(schemaName, name.Table); t != nil || unread != "" {
			break
		}
	}
	return t, unread
}

func (c *Catalog) findIn(schemaName, table string) (t *Table, unread string) {
	tables, loaded := c.loaded(schemaName)
	if !loaded {
		return nil, schemaName
	}
	e := tables[c.canonical(table)]
	if e == nil {
		return nil, ""
	}
	t, trusted := e.use()
	if !trusted {
		return t, schemaName
	}
	return t, ""
}

func (c *Catalog) loaded(name string) (schema, bool) {
	if only := c.traits().onlySchema; only != "" && name != only {
		return nil, true
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	tables, ok := c.schemas[name]
	return tables, ok
}

// Knows reports whether a schema that has been read has a table of this name.
func (c *Catalog) Knows(schemaName, table string) bool {
	tables, _ := c.loaded(c.canonical(schemaName))
	return tables[c.canonical(table)] != nil
}

// LoadSchema reads what a [NotLoadedError] has asked for, in one statement.
func (c *Catalog) LoadSchema(ctx context.Context, q Querier, name string) error {
	return c.loadSchemas(ctx, q, []string{c.canonical(name)})
}

// loadSchemas reads the schemas that are new, and checks the wanted tables of the others.
func (c *Catalog) loadSchemas(ctx context.Context, q Querier, names []string) error {
	chosen := selection{}
	for _, name := range names {
		if tables, loaded := c.loaded(name); !loaded {
			chosen[name] = nil
		} else if wanted := tables.wanted(); len(wanted) > 0 {
			chosen[name] = wanted
		}
	}
	found, err := c.describe(ctx, q, chosen)
	if err != nil {
		return err
	}
	for name, wanted := range chosen {
		if wanted == nil {
			c.addSchema(name, found[name].link())
			continue
		}
		tables, _ := c.loaded(name)
		for _, table := range wanted {
			tables[table].confirm(found[name][table])
		}
	}
	return nil
}

func (c *Catalog) addSchema(name string, tables schema) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, raced := c.schemas[name]; raced {
		return
	}
	c.schemas[name] = tables
	c.tableCount += len(tables)
	if !c.traits().slowSurvey || c.tableCount <= maxWatchedUnused {
		tables.watchNew()
	}
	if more := c.functions.writersAmong(c.indirect, tables.views()); len(more) > len(c.indirect) {
		c.indirect = more
		c.walks = nil
	}
}
