package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// function is code in the database that a statement can set off: a function of the user's, the
// body of a trigger, or something that calls functions indirectly, such as a view or an operator.
type function struct {
	// what names it for people.
	what string
	// name is what a call says, in lower case.
	name string
	// mention is set instead for an indirect caller. It is the text, in lower case, without
	// which a statement cannot use it, or anywhere.
	mention string
	// ids and schemas list its copies, on a server that has ids.
	ids, schemas []string

	source string
	// unreadable is set if there is no source that could show it to be harmless.
	unreadable bool
	// callsAny is set if it writes nothing itself, but may call any function of its schema.
	callsAny bool
	// callees holds the ids of the functions that the server says it calls.
	callees []string
	// path lists the schemas where its bare names may be. Nil is its caller's path.
	path []string

	// trigger is set if only a trigger can call it.
	trigger bool
	// overrides is set if it must not be mistaken for a built-in function or operator of its name.
	overrides bool

	body func() *sqltext.Statement
	// text returns the source in lower case.
	text func() string
}

// anywhere is the mention of what any statement may use.
const anywhere = "\x00"

// scanned prepares f to read its source when that is first needed.
func (f *function) scanned(d sqltext.Dialect) *function {
	f.text = sync.OnceValue(func() string { return sqltext.Lower(f.source) })
	f.body = sync.OnceValue(func() *sqltext.Statement {
		if f.unreadable {
			return &sqltext.Statement{Anything: true, Session: true, Lasting: true}
		}
		return sqltext.ScanRoutine(d, f.source)
	})
	return f
}

func newView(d sqltext.Dialect, name sqltext.Name, definition string) *function {
	f := &function{
		what: "view " + name.Table, mention: sqltext.Lower(name.Table),
		source: definition, callsAny: definition == "", path: []string{name.Schema},
	}
	return f.scanned(d)
}

// identity is the same for functions that do the same under the same name.
func (f *function) identity() string {
	return fmt.Sprintf("%q %q %q %q %q %t", f.name, f.mention, f.source, f.path, f.callees, f.unreadable)
}

// functions holds all that the database has. It does not change.
type functions struct {
	stamp        stamp
	all          []*function
	indirect     []*function
	byName, byID map[string][]*function
}

func (c *Catalog) readFunctions(ctx context.Context, q Querier, stamp stamp) (*functions, error) {
	fs := &functions{stamp: stamp, byName: map[string][]*function{}, byID: map[string][]*function{}}
	return fs, servers[c.Dialect.Server].readFunctions(ctx, q, func(f *function) {
		for i, name := range f.schemas {
			f.schemas[i] = c.canonical(name)
		}
		fs.add(f.scanned(c.Dialect))
	})
}

func (fs *functions) add(f *function) {
	fs.all = append(fs.all, f)
	if f.mention != "" {
		fs.indirect = append(fs.indirect, f)
	} else {
		fs.byName[f.name] = append(fs.byName[f.name], f)
	}
	for _, id := range f.ids {
		fs.byID[id] = append(fs.byID[id], f)
	}
}

// usedBy returns the functions that a statement or body may call. text is in lower case.
func (fs *functions) usedBy(s *sqltext.Statement, text string, indirect []*function) (used []*function) {
	for _, name := range s.Calls {
		used = append(used, fs.byName[name]...)
	}
	for _, name := range s.Builtins {
		for _, f := range fs.byName[name] {
			if f.overrides {
				used = append(used, f)
			}
		}
	}
	for _, f := range indirect {
		if mentions(text, f.mention) {
			used = append(used, f)
		}
	}
	return used
}

// calledBy returns the functions that f may call.
func (fs *functions) calledBy(f *function, indirect []*function) []*function {
	called := fs.usedBy(f.body(), f.text(), indirect)
	for _, id := range f.callees {
		called = append(called, fs.byID[id]...)
	}
	if f.callsAny {
		for _, other := range fs.all {
			if other.isIn(f.path) {
				called = append(called, other)
			}
		}
	}
	return called
}

func (f *function) isIn(schemas []string) bool {
	return slices.ContainsFunc(f.schemas, func(name string) bool { return slices.Contains(schemas, name) })
}

// mayWrite reports whether any of start, or of what they call, may change rows or the connection's settings.
func (fs *functions) mayWrite(start, indirect []*function) bool {
	if len(start) == 0 {
		return false
	}
	for f := range closure(start, func(f *function) []*function { return fs.calledBy(f, indirect) }) {
		if f.body().ChangesRows() || f.body().Session {
			return true
		}
	}
	return false
}

// writersAmong returns known, with those of the indirect callers that may write.
func (fs *functions) writersAmong(known, candidates []*function) []*function {
	if len(fs.all) == 0 {
		return known
	}
	writers := slices.Clip(known)
	// One may lead to a writer only through another.
	for before := -1; before < len(writers); {
		before = len(writers)
		var harmless []*function
		for _, f := range candidates {
			if fs.mayWrite([]*function{f}, writers) {
				writers = append(writers, f)
			} else {
				harmless = append(harmless, f)
			}
		}
		candidates = harmless
	}
	return writers
}

func (c *Catalog) activeIndirect() []*function {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.indirect
}

// HasFunction reports whether the user has a function of this name, which is in lower case.
func (c *Catalog) HasFunction(name string) bool { return len(c.functions.byName[name]) > 0 }

// SetsOffWrites reports whether a statement may call a function of the user's that changes rows or its
// connection's settings: among its Calls, overridden Builtins, and the functions behind the views,
// operators, casts and policies that it uses. It reads nothing.
func (c *Catalog) SetsOffWrites(s *sqltext.Statement) bool {
	indirect := c.activeIndirect()
	return c.functions.mayWrite(c.usedBy(s, indirect), indirect)
}

func (c *Catalog) usedBy(s *sqltext.Statement, indirect []*function) []*function {
	if len(indirect) == 0 {
		return c.functions.usedBy(s, "", nil)
	}
	return c.functions.usedBy(s, textOf(s), indirect)
}

// Overrides reports whether a query could call a function of the user's by one of these built-in names.
func (c *Catalog) Overrides(builtins []string) bool {
	for _, name := range builtins {
		for _, f := range c.functions.byName[name] {
			if f.overrides && f.isIn(c.Schemas()) {
				return true
			}
		}
	}
	return false
}

// Redefines reports whether a query that looks deterministic may not be: it has
// Builtins that are overridden, or may use an operator or cast of the user's that is not immutable.
func (c *Catalog) Redefines(s *sqltext.Statement) bool {
	if c.contents == nil {
		return false // it has only a Session
	}
	if s.Select != nil && s.Select.UsesNow && len(c.functions.byName["now"]) > 0 {
		return true
	}
	return c.Overrides(s.Builtins) || slices.ContainsFunc(c.functions.indirect, func(f *function) bool {
		return f.overrides && mentions(textOf(s), f.mention)
	})
}

// textOf returns a statement's text in lower case, or anywhere if only its start is known.
func textOf(s *sqltext.Statement) string {
	const longestShape = 1000
	if len(s.Shape) >= longestShape {
		return anywhere
	}
	return sqltext.Lower(s.Shape)
}

// mentions reports whether text has word, other than as a part of a longer name.
func mentions(text, word string) bool {
	if text == anywhere || word == anywhere {
		return true
	}
	// A quote inside a name is doubled, so only what comes before it can be looked for.
	if quote := strings.IndexAny(word, "\"`"); quote >= 0 {
		return strings.Contains(text, word[:quote])
	}
	for from := 0; word != ""; {
		i := strings.Index(text[from:], word)
		if i < 0 {
			break
		}
		start, end := from+i, from+i+len(word)
		if !joins(text, start) && !joins(text, end) {
			return true
		}
		from = start + 1
	}
	return false
}

// joins reports whether position i is in the middle of a name.
func joins(text string, i int) bool {
	inName := func(b byte) bool { return b == '_' || 'a' <= b && b <= 'z' || '0' <= b && b <= '9' }
	return i > 0 && i < len(text) && inName(text[i-1]) && inName(text[i])
}

// mayQualify reports whether text may call name with a schema in front.
func mayQualify(text, name string) bool {
	if text == anywhere || strings.ContainsAny(name, "\"`") {
		return true
	}
	pieces := strings.Split(text, name)
	return slices.ContainsFunc(pieces[:len(pieces)-1], func(before string) bool {
		before = strings.TrimRight(before, " \t\r\n\"`")
		return strings.HasSuffix(before, ".") || strings.HasSuffix(before, "*/")
	})
}
