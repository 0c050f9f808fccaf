package catalog

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

type sqlite struct{}

var sqliteTraits = traits{
	onlySchema:      "main",
	lower:           sqltext.Lower,
	caselessColumns: true,
	inProcess:       true,
	rejections: regexp.MustCompile(`no such (column|table|function): |": syntax error|incomplete input|` +
		`unrecognized token: |foreign key mismatch - |cannot UPDATE generated column|RETURNING is not available`),
	denials: regexp.MustCompile(`readonly database`),
}

func (sqlite) traits() *traits { return &sqliteTraits }

func (sqlite) check(ctx context.Context, q Querier) error {
	var version string
	const text = "SELECT sqlite_version() /* before sqlite_master */"
	if err := (query{text: text}).read(ctx, q, func(row []string) { version = row[0] }); err != nil {
		return err
	}
	return checkVersion("SQLite", version, "3.26")
}

var (
	anyCollation     = regexp.MustCompile(`(?i)\bcollate\b`)
	builtInCollation = regexp.MustCompile(`(?i)\bcollate\W+(binary|nocase|rtrim)\b`)
)

// This follows SQLite's rules for type affinity. A column's collation is not
// listed, so any in the table's definition may be this column's.
func (sqlite) equality(typeName, _, definition string) equality {
	typeName = strings.ToLower(typeName)
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(typeName, part) })
	}
	if has("int") {
		return integer
	}
	collations := len(anyCollation.FindAllStringIndex(definition, -1))
	switch {
	case collations > 0 && collations > len(builtInCollation.FindAllStringIndex(definition, -1)):
		return unknown
	case has("char", "clob", "text") && collations == 0:
		return exact
	case has("char", "clob", "text"):
		return caseless
	case has("blob") && collations == 0:
		return binary
	case has("blob", "real", "floa", "doub"): //nolint:misspell // SQLite looks for these fragments
		return unknown
	case has("date", "time", "dec", "any") || typeName == "":
		return unknown
	}
	return numeric
}

func (sqlite) selector(c *Column, _ string, _ bool) string { return c.session.Dialect.Quote(c.Name) }

func (sqlite) splitTrigger(d sqltext.Dialect, _, text string) (sqltext.Ops, string) {
	return sqltext.SplitTrigger(d, text)
}

func (sqlite) readRights(context.Context, Querier) rights { return nil }

// The cast keeps a driver from going by a column's declared type.
func sqliteRow(kind, from string, columns ...string) string {
	return selectRow("CAST(%s AS TEXT)", kind, from, columns...)
}

// The comparison gives away PRAGMA case_sensitive_like.
var sqliteSession = sqliteRow("session", "FROM pragma_database_list WHERE name = 'main'",
	"0", "file", "''", "'main'",
	"('a' LIKE 'A') || (SELECT * FROM pragma_reverse_unordered_selects)",
	`'NO_BACKSLASH_ESCAPES caseless' || CASE WHEN COALESCE(file, '') = '' THEN ' transient' ELSE '' END ||
		CASE WHEN (SELECT * FROM pragma_read_uncommitted) THEN ' read_uncommitted' ELSE '' END`)

func (sqlite) sessionQuery() query { return query{text: sqliteSession} }

// sqliteChosen starts a query with m, the definitions of the chosen tables and of their indexes and triggers.
// ANALYZE makes tables of its own.
func sqliteChosen(chosen selection) string {
	filter := "sql IS NOT NULL AND tbl_name NOT GLOB 'sqlite_stat*'"
	if tables, ok := chosen["main"]; !ok {
		filter = "0"
	} else if tables != nil {
		quoted := make([]string, len(tables))
		for i, name := range tables {
			quoted[i] = "'" + strings.ReplaceAll(name, "'", "''") + "'"
		}
		filter += " AND tbl_name COLLATE NOCASE IN (" + strings.Join(quoted, ",") + ")"
	}
	return "WITH m AS (SELECT * FROM main.sqlite_master WHERE " + filter + ")\n"
}

// A definition is its own stamp. PRAGMA schema_version would be quicker, but a rollback takes it back.
var sqliteStamps = sqliteRow("stamp", "FROM m", "'main'", "tbl_name", "sql")

func (sqlite) surveyQuery(chosen selection, byTable bool) query {
	if byTable {
		return query{text: sqliteChosen(chosen) + sqliteStamps}
	}
	total := sqliteRow("stamp", "FROM m", "'main'", "''", "group_concat(sql, char(30))")
	return query{text: sqliteChosen(chosen) + unionAll(sqliteSession, total)}
}

var sqliteFacts = func() string {
	fact := func(kind, position, from string, values ...string) string {
		return sqliteRow(kind, from, slices.Concat([]string{"'main'", "m.tbl_name", "''", position}, values)...)
	}
	// A virtual table's pragmas fail if its module is missing.
	const stored = " WHERE m.type = 'table' AND m.rootpage > 0"
	return unionAll(
		sqliteStamps,
		fact("table", "0", `FROM m LEFT JOIN (SELECT tbl_name, group_concat(sql) AS sql FROM m
				WHERE type = 'index' AND upper(sql) GLOB '*UNIQUE*COLLATE*' GROUP BY tbl_name) i USING (tbl_name)
			WHERE m.type IN ('table', 'view')`,
			"CASE WHEN m.type = 'view' THEN 'view' WHEN m.sql GLOB 'CREATE VIRTUAL*' THEN 'foreign' END",
			"m.sql || COALESCE(i.sql, '')"),
		fact("column", "c.cid", "FROM m, pragma_table_xinfo(m.name, 'main') c"+stored, "c.name", "c.type", "''",
			`CASE WHEN c.hidden > 1 THEN 'generated'
				WHEN c.pk = 1 AND lower(c.type) = 'integer' AND c.dflt_value IS NULL THEN 'auto_increment' END`),
		fact("key", "c.pk", "FROM m, pragma_table_info(m.name, 'main') c"+stored+" AND c.pk > 0",
			"'PRIMARY'", "c.name"),
		fact("key", "c.seqno", "FROM m, pragma_index_list(m.name, 'main') i, pragma_index_info(i.name, 'main') c"+
			stored+" AND i.origin <> 'pk'", "i.name", "c.name",
			`CASE WHEN NOT i."unique" OR i.partial THEN 'ordinary' END`),
		fact("reference", "f.id", "FROM m, pragma_foreign_key_list(m.name, 'main') f"+stored,
			"'main'", `f."table"`, `COALESCE(f."to", 'key PRIMARY')`, "f.on_delete", "f.on_update"),
		fact("trigger", "0", "FROM m WHERE m.type = 'trigger'", "m.name", "''", "''", "m.sql"),
	)
}()

func (sqlite) describeQuery(chosen selection) query {
	return query{text: sqliteChosen(chosen) + sqliteFacts}
}

// The program's own functions cannot write, but may take the name of a built-in one.
func (sqlite) readFunctions(ctx context.Context, q Querier, add func(*function)) error {
	const deterministic = "2048"
	const text = "SELECT DISTINCT name FROM pragma_function_list WHERE NOT builtin AND NOT flags & " + deterministic
	err := query{text: text}.read(ctx, q, func(row []string) {
		add(&function{name: sqltext.Lower(row[0]), schemas: []string{"main"}, overrides: true})
	})
	if err != nil && sqliteTraits.rejections.MatchString(err.Error()) {
		return nil // some builds lack the list
	}
	return err
}
