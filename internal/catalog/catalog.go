// Package catalog reads what a database says about its tables: their columns,
// which values they take as equal, and which other tables a write to them changes.
package catalog

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Catalog is a database's tables as one session sees them. Each schema is read
// when it is first needed, and is not read again.
type Catalog struct {
	Session
	*contents
}

// NotLoadedError says that an answer needs a schema that has not been read.
type NotLoadedError struct{ Schema string }

func (e *NotLoadedError) Error() string { return "schema " + e.Schema + " has not been read" }

type contents struct {
	mu      sync.RWMutex
	schemas map[string]schema
	// functions holds the bodies of those that may write, by name. Overloads share one.
	functions map[string]*function
	// collations outlives reloads, since weights never change.
	collations *sync.Map
	// usable holds the schemas that a search path can name, and namesakes the names that several have.
	usable, namesakes map[string]bool
	// overrides holds the names of the user's functions.
	overrides map[string]bool
	paths     map[pathKey]*Catalog
}

type schema map[string]*Table

type function struct {
	source string
	// path lists the schemas where its bare names may be; "" is the session's path.
	path []string
	body func() *sqltext.Statement
}

// Load reads the session's settings, its functions and its default schemas.
func Load(ctx context.Context, q Querier, server sqltext.Server) (*Catalog, error) {
	if err := checkServer(ctx, q, server); err != nil {
		return nil, err
	}
	return load(ctx, q, server, new(sync.Map))
}

func load(ctx context.Context, q Querier, server sqltext.Server, collations *sync.Map) (*Catalog, error) {
	session, _, err := ReadSession(ctx, q, server)
	if err != nil {
		return nil, err
	}
	return loadUnder(ctx, q, session, collations)
}

func loadUnder(ctx context.Context, q Querier, session Session, collations *sync.Map) (*Catalog, error) {
	c := &Catalog{session, &contents{schemas: map[string]schema{}, collations: collations}}
	err := c.readNames(ctx, q)
	if err != nil {
		return nil, err
	}
	if c.functions, err = c.readFunctions(ctx, q); err != nil {
		return nil, err
	}
	return c, c.loadSchemas(ctx, q, c.Schemas())
}

// Anew reads the catalog as q sees it now, sharing nothing that can change.
func (c *Catalog) Anew(ctx context.Context, q Querier) (*Catalog, error) {
	return load(ctx, q, c.Server, c.collations)
}

// On returns the same tables under the settings of q's own connection.
func (c *Catalog) On(ctx context.Context, q Querier) (*Catalog, error) {
	session, _, err := ReadSession(ctx, q, c.Server)
	return &Catalog{session, c.contents}, err
}

// Reload reads again all that c has read. It returns c if nothing differs, and
// otherwise the new catalog, with the tables whose cached rows may be wrong.
func (c *Catalog) Reload(ctx context.Context, q Querier) (*Catalog, Affected, error) {
	session, _, err := ReadSession(ctx, q, c.Server)
	if err != nil {
		return c, Affected{}, err
	}
	return c.reloadUnder(ctx, q, session)
}

// ReloadTables is like Reload, but keeps c's path and settings whatever q's connection has.
func (c *Catalog) ReloadTables(ctx context.Context, q Querier) (*Catalog, Affected, error) {
	return c.reloadUnder(ctx, q, c.Session)
}

func (c *Catalog) reloadUnder(ctx context.Context, q Querier, session Session) (*Catalog, Affected, error) {
	c.mu.RLock()
	old := maps.Clone(c.schemas)
	c.mu.RUnlock()
	next, err := loadUnder(ctx, q, session, c.collations)
	if err == nil {
		err = next.loadSchemas(ctx, q, slices.Collect(maps.Keys(old)))
	}
	if err != nil {
		return c, Affected{}, err
	}
	same := next.Session == c.Session && maps.EqualFunc(c.functions, next.functions, func(a, b *function) bool {
		return a.source == b.source && slices.Equal(a.path, b.path)
	})
	same = same && maps.Equal(c.usable, next.usable) && maps.Equal(c.namesakes, next.namesakes) && maps.Equal(c.overrides, next.overrides)
	w := next.walk(ctx, q)
	for name, tables := range old {
		current, _ := next.schema(ctx, q, name)
		same = same && len(tables) == len(current)
		for key, was := range tables {
			now := current[key]
			if now != nil && now.Signature == was.Signature {
				current[key] = was
				continue
			}
			same = false
			w.add(was)
			if now != nil {
				// Writes may have missed a new trigger or foreign key until now.
				w.follow(now, sqltext.Target{Ops: sqltext.AnyOp}, false)
			}
		}
	}
	if same {
		return c, Affected{}, nil
	}
	for name, f := range next.functions {
		if was := c.functions[name]; was != nil && was.source != f.source {
			w.call(name)
		}
	}
	return next, w.Affected, w.err
}

// Resolve returns the table that name means, or nil if there is none. With a nil q it
// reads nothing, and returns a [NotLoadedError] if it would have to.
func (c *Catalog) Resolve(ctx context.Context, q Querier, name sqltext.Name) (*Table, error) {
	path := []string{name.Schema}
	if name.Schema == "" {
		path = c.Schemas()
	}
	for _, schemaName := range path {
		tables, err := c.schema(ctx, q, schemaName)
		if t := tables[c.canonical(name.Table)]; t != nil || err != nil {
			return t, err
		}
	}
	return nil, nil
}

// Knows reports whether a schema that has been read has a table of this name.
func (c *Catalog) Knows(schemaName, table string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.schemas[c.canonical(schemaName)][c.canonical(table)] != nil
}

// MayWrite reports whether any of the named functions is one of the user's that may write.
func (c *Catalog) MayWrite(calls []string) bool {
	return slices.ContainsFunc(calls, func(name string) bool {
		f := c.functions[name]
		return f != nil && (f.body().ChangesRows() || f.body().Session ||
			slices.ContainsFunc(f.body().Calls, func(inner string) bool { return c.functions[inner] != nil }))
	})
}

// LoadSchema reads a schema, unless it has been read.
func (c *Catalog) LoadSchema(ctx context.Context, q Querier, name string) error {
	return c.loadSchemas(ctx, q, []string{name})
}

func (c *Catalog) loadSchemas(ctx context.Context, q Querier, names []string) error {
	for _, name := range names {
		if _, err := c.schema(ctx, q, name); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) schema(ctx context.Context, q Querier, name string) (schema, error) {
	name = c.canonical(name)
	c.mu.RLock()
	tables, ok := c.schemas[name]
	c.mu.RUnlock()
	if ok || c.Server == sqltext.SQLite && name != "main" {
		return tables, nil
	}
	if q == nil {
		return nil, &NotLoadedError{name}
	}
	// No lock is held meanwhile: the reader may be waiting for a connection.
	tables, err := c.readSchema(ctx, q, name)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := c.schemas[name]; ok {
		return first, nil
	}
	c.schemas[name] = tables
	return tables, nil
}
