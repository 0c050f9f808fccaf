package catalog

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/clock"
)

// stamp is a number that changes with what it stands for. Stamps add up, so
// that one sum from the server can be compared with many tables at once.
type stamp int64

// parseStamp reads a stamp. A server that cannot hash gives texts instead, with a record separator between them.
func parseStamp(text string) (sum stamp) {
	const longestNumber = 20
	if text == "" {
		return 0
	}
	if len(text) <= longestNumber {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return stamp(n)
		}
	}
	for part := range strings.SplitSeq(text, "\x1e") {
		sum += stamp(xxh3.HashString(part))
	}
	return sum
}

// survey is what one statement tells of the whole catalog.
type survey struct {
	session          Session
	functions, names stamp
	// schemas holds the sum of each one's stamps.
	schemas map[string]stamp
}

func (c *Catalog) survey(ctx context.Context, q Querier, scope selection) (survey, error) {
	found := survey{schemas: map[string]stamp{}}
	failure := errNoSession
	asked := clock.Now()
	err := servers[c.Dialect.Server].surveyQuery(scope, false).read(ctx, q, func(row []string) {
		switch row[0] {
		case "session":
			found.session = parseSession(c.Dialect.Server, row)
			c.noteClock(row[9], &found.session, asked)
			failure = nil
		case "functions":
			found.functions += parseStamp(row[3])
		case "names":
			found.names += parseStamp(row[3])
		default:
			found.schemas[c.canonical(row[1])] += parseStamp(row[3])
		}
	})
	if err != nil {
		return found, err
	}
	return found, failure
}

// stamps returns what a survey of a scope should find for each table.
func (s schema) stamps(scope []string) map[string]stamp {
	stamps := make(map[string]stamp, len(s))
	for name, e := range s {
		stamps[name] = e.listed
		if scope == nil {
			stamps[name] += e.stamp
		}
	}
	for _, name := range scope {
		stamps[name] += s[name].stamp
	}
	return stamps
}

// Reload looks for changes to all that c has read. If there are none, it has sent one
// statement, and returns c. Otherwise it reads what has changed, and returns another catalog,
// in which unchanged tables keep their pointers, with the tables whose cached rows may be wrong.
// It may be called inside a transaction: c keeps describing what it did.
func (c *Catalog) Reload(ctx context.Context, q Querier) (*Catalog, Affected, error) {
	return c.reload(ctx, q, func(found Session) Session { return found })
}

// ReloadTables is like Reload, but keeps c's path and settings whatever q's connection has.
func (c *Catalog) ReloadTables(ctx context.Context, q Querier) (*Catalog, Affected, error) {
	return c.reload(ctx, q, func(Session) Session { return c.Session })
}

func (c *Catalog) reload(ctx context.Context, q Querier, choose func(Session) Session) (*Catalog, Affected, error) {
	old := c.snapshot()
	scope := make(selection, len(old))
	for name, tables := range old {
		scope[name] = tables.scope()
	}
	found, err := c.survey(ctx, q, scope)
	if err != nil {
		return c, Affected{}, err
	}
	next := c.successor(choose(found.session))
	changed, err := next.reread(ctx, q, old, scope, found, !next.describesLike(c.base))
	if err != nil {
		return c, Affected{}, err
	}
	for name, tables := range old {
		if changed[name] == nil {
			tables.settle(scope[name])
		}
	}
	sameRest := found.functions == c.functions.stamp && found.names == c.names.stamp
	if len(changed) == 0 && sameRest && next.Session == c.Session {
		return c, Affected{}, nil
	}

	if err := next.inherit(ctx, q, c, changed, found); err != nil {
		return c, Affected{}, err
	}
	missed, err := next.walk(ctx, q, func(w *walk) { w.missed(c, old, changed) })
	if err != nil {
		return c, Affected{}, err
	}
	return next, missed.Affected, nil
}

func (c *Catalog) snapshot() map[string]schema {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.schemas)
}

// reread returns the schemas that differ from old, as they are now. With all, it trusts no stamp.
func (c *Catalog) reread(
	ctx context.Context, q Querier, old map[string]schema, scope selection, found survey, all bool,
) (map[string]schema, error) {
	suspects := selection{}
	for name, tables := range old {
		var sum stamp
		for _, stamp := range tables.stamps(scope[name]) {
			sum += stamp
		}
		if all {
			suspects[name] = nil
		} else if sum != found.schemas[name] {
			suspects[name] = scope[name]
		}
	}
	if !all {
		var err error
		if suspects, err = c.narrow(ctx, q, old, suspects); err != nil {
			return nil, err
		}
	}
	described, err := c.describe(ctx, q, suspects)
	if err != nil {
		return nil, err
	}
	changed := map[string]schema{}
	for name, asked := range suspects {
		if tables := old[name].merge(asked, described[name]); !maps.Equal(tables, old[name]) {
			changed[name] = tables.link()
		}
	}
	return changed, nil
}

// narrow returns the tables that differ, given the scopes of the schemas that do.
func (c *Catalog) narrow(ctx context.Context, q Querier, old map[string]schema, scope selection) (selection, error) {
	if len(scope) == 0 {
		return nil, nil
	}
	now := map[string]map[string]stamp{}
	for name := range scope {
		now[name] = map[string]stamp{}
	}
	err := servers[c.Dialect.Server].surveyQuery(scope, true).read(ctx, q, func(row []string) {
		if stamps := now[c.canonical(row[1])]; row[0] == "stamp" && stamps != nil {
			stamps[c.canonical(row[2])] += parseStamp(row[3])
		}
	})
	differing := selection{}
	for name, stamps := range now {
		was := old[name].stamps(scope[name])
		for table, stamp := range stamps {
			if before, known := was[table]; !known || before != stamp {
				differing[name] = append(differing[name], table)
			}
		}
		for table, e := range old[name] {
			if _, exists := stamps[table]; exists {
				continue
			}
			// If it was renamed, the keys that refer to it have changed too.
			differing[name] = append(differing[name], table)
			for _, key := range e.table.children {
				if key.name.Schema == name {
					differing[name] = append(differing[name], key.name.Table)
				}
			}
		}
	}
	return differing, err
}

// merge returns s with the tables that were asked about, or all for nil, as they were described.
func (s schema) merge(asked []string, described schema) schema {
	merged := schema{}
	maps.Copy(merged, s)
	if asked == nil {
		asked = slices.AppendSeq(slices.Collect(maps.Keys(s)), maps.Keys(described))
	}
	for _, name := range asked {
		was, now := s[name], described[name]
		switch {
		case now == nil:
			delete(merged, name)
		case was == nil:
			merged[name] = now
		case now.locked, now.skippedColumnsOf(was):
			// It is as it was, until whoever has locked it is done.
		case now.stamp != was.stamp || now.described.Signature != was.described.Signature:
			if was.watch.state.Load() != idle {
				now.watch.state.Store(watched)
			}
			now.table = was.table // link keeps it if it is still right
			merged[name] = now
		}
	}
	return merged
}

// skippedColumnsOf reports whether the table was locked for only a part of the statement that described it.
func (e *entry) skippedColumnsOf(was *entry) bool {
	return len(e.described.Columns) == 0 && len(was.described.Columns) > 0 && !e.described.view
}

// inherit fills a new catalog with what has changed, and with the rest of the old one.
func (c *Catalog) inherit(
	ctx context.Context, q Querier, old *Catalog, changed map[string]schema, found survey,
) (err error) {
	if found.functions != old.functions.stamp || !c.describesLike(old.base) {
		if c.functions, err = c.readFunctions(ctx, q, found.functions); err != nil {
			return err
		}
	}
	if found.names != old.names.stamp {
		if c.names, err = c.readNames(ctx, q, found.names); err != nil {
			return err
		}
	}
	// Other schemas may have been loaded since the survey began.
	c.schemas = old.snapshot()
	maps.Copy(c.schemas, changed)
	candidates := slices.Clone(c.functions.indirect)
	for _, tables := range c.schemas {
		c.tableCount += len(tables)
		candidates = append(candidates, tables.views()...)
	}
	c.indirect = c.functions.writersAmong(nil, candidates)
	if !c.traits().slowSurvey || c.tableCount <= maxWatchedUnused {
		for _, tables := range changed {
			tables.watchNew()
		}
	}
	return c.loadSchemas(ctx, q, c.Schemas())
}
