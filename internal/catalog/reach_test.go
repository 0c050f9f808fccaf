package catalog

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// madeUp returns a PostgreSQL catalog whose schema "public" has tables with these facts.
func madeUp(tables map[string][]fact, functionRows ...[]string) *Catalog {
	blank := &Catalog{contents: &contents{
		functions: &functions{byName: map[string][]*function{}, byID: map[string][]*function{}},
		names:     &names{denied: map[string]bool{"secret": true}},
	}}
	c := blank.successor(Session{Dialect: sqltext.Dialect{Server: sqltext.Postgres}, Path: "public"})
	for _, row := range functionRows {
		c.functions.add(postgresFunction(row).scanned(c.Dialect))
	}
	described := schema{}
	for name, facts := range tables {
		t, _ := c.build(c.nameOf("public", name), append(facts, fact{kind: tableFact}))
		described[name] = &entry{described: t, watch: new(watch)}
	}
	c.addSchema("public", described.link())
	return c
}

func factOf(kind factKind, values ...string) fact {
	f := fact{kind: kind}
	copy(f.values[:], values)
	return f
}

func functionRow(name, language, volatility, source string) []string {
	return []string{name, language, volatility, "", "false", source, "", "", "", "public"}
}

func TestWhichFunctionsMayWrite(t *testing.T) {
	c := madeUp(nil,
		functionRow("writer", "sql", "v", "DELETE FROM logs"),
		functionRow("stable", "sql", "s", "SELECT writer()"),
		functionRow("recursive", "sql", "v", "SELECT recursive()"),
		functionRow("python", "plpython3u", "i", "return 1"),
		functionRow("compiled", "c", "v", "anything"),
		functionRow("pure", "c", "i", "anything"),
		functionRow("insert_blocker", "c", "v", "ts_hypertable_insert_blocker"))
	for name, want := range map[string]bool{
		"writer": true, "stable": true, "python": true, "compiled": true,
		"recursive": false, "pure": false, "insert_blocker": false, "now": false,
	} {
		require.Equal(t, want, c.SetsOffWrites(&sqltext.Statement{Calls: []string{name}}), name)
	}
}

func TestAWriteToManyPartitionsIsFollowedOnce(t *testing.T) {
	tables := map[string][]fact{}
	for i := range 1000 {
		name := fmt.Sprint("p", i)
		tables[name] = []fact{factOf(parentFact, "public", "posts")}
		tables["posts"] = append(tables["posts"], factOf(heirFact, "public", name))
	}
	c := madeUp(tables)
	update := sqltext.Parse(c.Dialect, "UPDATE posts SET n = 1")
	affected, err := c.AffectedTables(t.Context(), nil, update)
	require.NoError(t, err)
	require.Empty(t, affected.Tables)
	require.Len(t, affected.Families[0].Members(), 1000)
	require.Less(t, testing.AllocsPerRun(5, func() { _, _ = c.AffectedTables(t.Context(), nil, update) }), 10.0)
}

func TestACascadeIntoAnUnreadSchemaAsksForIt(t *testing.T) {
	c := madeUp(map[string][]fact{"posts": {factOf(childFact, "archive", "copies", "id", "CASCADE")}})
	_, err := c.AffectedTables(t.Context(), nil, sqltext.Parse(c.Dialect, "DELETE FROM posts"))
	require.Equal(t, &NotLoadedError{"archive"}, err)
	_, err = c.AffectedTables(t.Context(), nil, sqltext.Parse(c.Dialect, "INSERT INTO posts VALUES (1)"))
	require.NoError(t, err)
}

func TestAPathSkipsOnlySchemasThatAreKnownToBeSkipped(t *testing.T) {
	c := madeUp(nil).WithPath(`"$user", Secret,NEW , "a""b, c", new`)
	require.Equal(t, []string{"new", `a"b, c`}, c.Schemas())
}

func TestColumnsAreFoundInNarrowAndWideTables(t *testing.T) {
	for _, caseless := range []bool{false, true} {
		table := &Table{caseless: caseless}
		for i := range 2 * narrowTable {
			table.addColumn(&Column{Name: fmt.Sprint("Column", i)})
			require.Same(t, table.Columns[0], table.Column("Column0"))
			require.Equal(t, caseless, table.Column(fmt.Sprint("COLUMN", i)) == table.Columns[i])
			require.Nil(t, table.Column("other"))
		}
	}
}
