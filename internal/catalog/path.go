package catalog

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// names is what a search path depends on, in schemas that are loaded or not.
type names struct {
	stamp stamp
	// denied holds the schemas that the user may not use, which a search skips.
	denied map[string]bool
	// namesakes holds the names that relations have in several schemas.
	namesakes map[string]bool
	// home is the schema that has the user's name, if there is one.
	home string
}

func (c *Catalog) readNames(ctx context.Context, q Querier, stamp stamp) (*names, error) {
	n := &names{stamp: stamp, denied: map[string]bool{}, namesakes: map[string]bool{}}
	text := c.traits().namesQuery
	if text == "" {
		return n, nil
	}
	return n, query{text: text}.read(ctx, q, func(row []string) {
		switch kind, name := row[0], row[1]; kind {
		case "denied":
			n.denied[name] = true
		case "namesake":
			n.namesakes[name] = true
		case "home":
			n.home = name
		}
	})
}

// HasNamesake reports whether several schemas of a PostgreSQL database have a relation of this name.
func (c *Catalog) HasNamesake(table string) bool { return c.names.namesakes[c.canonical(table)] }

type pathKey struct {
	session Session
	path    string
}

// WithPath returns the same tables under a search path, written as in SET search_path.
// It reads nothing. On MySQL the path is the name of a database.
func (c *Catalog) WithPath(path string) *Catalog {
	key := pathKey{c.Session, path}
	c.mu.RLock()
	known := c.paths[key]
	c.mu.RUnlock()
	if known != nil {
		return known
	}
	next := &Catalog{c.Session, c.contents}
	next.Path = strings.Join(c.searched(splitPath(path, c.traits().searchPath)), "\n")

	c.mu.Lock()
	defer c.mu.Unlock()
	if first := c.paths[key]; first != nil {
		return first
	}
	c.paths = remember(c.paths, key, next)
	return next
}

// searched returns the schemas of a path where a table of the user's may be found. One
// that is not known to exist stays, since it may have been created a moment ago.
func (c *Catalog) searched(path []string) (schemas []string) {
	for _, name := range path {
		if name == "$user" && c.user == c.base.user {
			name = c.names.home
		} else if name == "$user" {
			name = c.user
		}
		name = c.canonical(name)
		skipped := name == "" || name == "pg_temp" || name == "pg_catalog" || c.names.denied[name]
		if !skipped && !slices.Contains(schemas, name) {
			schemas = append(schemas, name)
		}
	}
	return schemas
}

var pathItem = regexp.MustCompile(`"(?:[^"]|"")*"|'(?:[^']|'')*'|` + "`(?:[^`]|``)*`" + `|[^\s,]+`)

// splitPath returns the names in a search path. With lower, those without quotes are put in lower case.
func splitPath(path string, lower bool) []string {
	items := pathItem.FindAllString(path, -1)
	for i, name := range items {
		quote := name[:1]
		if len(name) > 1 && strings.Contains("\"'`", quote) && strings.HasSuffix(name, quote) {
			items[i] = strings.ReplaceAll(name[1:len(name)-1], quote+quote, quote)
		} else if lower {
			items[i] = sqltext.Lower(name)
		}
	}
	return items
}
