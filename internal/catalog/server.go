package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

var imitations = regexp.MustCompile(`(?i)TiDB|CockroachDB|Vitess|OceanBase|Redshift|-YB-`)

func checkServer(ctx context.Context, q Querier, server sqltext.Server) error {
	if server == sqltext.SQLite {
		return nil
	}
	var name string
	err := readStrings(ctx, q, "SELECT version() AS information_schema", nil, func(row []string) { name = imitations.FindString(row[0]) })
	if name != "" {
		return fmt.Errorf("the server is %s, which is not supported", name)
	}
	return err
}

// HasNamesake reports whether several schemas of a PostgreSQL database have a relation of this name.
func (c *Catalog) HasNamesake(table string) bool { return c.namesakes[c.canonical(table)] }

// Overrides reports whether a query could call a function of the user's by one of these built-in names.
func (c *Catalog) Overrides(builtins []string) bool {
	return slices.ContainsFunc(builtins, func(name string) bool { return c.overrides[name] || c.functions[name] != nil })
}

// Warnings describes what the user's rights keep the catalog from seeing.
func (c *Catalog) Warnings() []string { return nil }

func (c *Catalog) readNames(ctx context.Context, q Querier) error {
	if c.Server != sqltext.Postgres {
		return nil
	}
	c.usable, c.namesakes, c.overrides = map[string]bool{}, map[string]bool{}, map[string]bool{}
	sets := map[string]map[string]bool{"schema": c.usable, "table": c.namesakes, "function": c.overrides}
	const query = `SELECT 'schema', nspname FROM pg_namespace WHERE has_schema_privilege(oid, 'USAGE') AND nspname !~ '^pg_(toast_)?temp'
		UNION ALL SELECT 'table', relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
			GROUP BY relname HAVING count(*) > 1
		UNION ALL SELECT 'function', proname FROM pg_proc WHERE oid >= 16384 AND provolatile <> 'i'`
	return readStrings(ctx, q, query, nil, func(row []string) { sets[row[0]][row[1]] = true })
}

// LiveConnections returns those of the ids from [ReadSession] whose connections still exist.
func LiveConnections(ctx context.Context, q Querier, server sqltext.Server, ids []string) ([]string, error) {
	query := "SELECT pid, pg_backend_pid() FROM pg_stat_activity"
	switch server {
	case sqltext.SQLite:
		return ids, nil
	case sqltext.MySQL:
		query = "SELECT id FROM information_schema.processlist"
	}
	var live []string
	err := readStrings(ctx, q, query, nil, func(row []string) {
		if slices.Contains(ids, row[0]) {
			live = append(live, row[0])
		}
	})
	return live, err
}
