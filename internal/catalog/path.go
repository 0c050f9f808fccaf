package catalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// maxPaths bounds the catalogs that WithPath remembers.
const maxPaths = 10000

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
	var schemas []string
	for _, name := range splitPath(path, c.usable != nil) {
		if name == "$user" {
			name = c.user
		}
		// The server skips a schema that is missing, or that the user may not use.
		name = c.canonical(name)
		if (c.usable == nil || c.usable[name]) && !slices.Contains(schemas, name) {
			schemas = append(schemas, name)
		}
	}
	next := &Catalog{c.Session, c.contents}
	next.Path = strings.Join(schemas, "\n")

	c.mu.Lock()
	defer c.mu.Unlock()
	if first := c.paths[key]; first != nil {
		return first
	}
	if c.paths == nil || len(c.paths) >= maxPaths {
		c.paths = map[pathKey]*Catalog{}
	}
	c.paths[key] = next
	return next
}

var pathItem = regexp.MustCompile(`"(?:[^"]|"")*"|'(?:[^']|'')*'|` + "`(?:[^`]|``)*`" + `|[^\s,]+`)

// splitPath returns the names in a search path. With lower, those without quotes are put in lower case.
func splitPath(path string, lower bool) []string {
	names := pathItem.FindAllString(path, -1)
	for i, name := range names {
		quote := name[:1]
		if len(name) > 1 && strings.Contains("\"'`", quote) && strings.HasSuffix(name, quote) {
			names[i] = strings.ReplaceAll(name[1:len(name)-1], quote+quote, quote)
		} else if lower {
			names[i] = sqltext.Lower(name)
		}
	}
	return names
}
