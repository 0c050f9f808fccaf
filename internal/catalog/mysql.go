package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// mysql reads information_schema, on MySQL and on MariaDB. Each runs
// only its own of the comments that start with /*!50720, /*!80000 and /*M!.
type mysql struct{}

var mysqlTraits = traits{
	lower:            strings.ToLower,
	caselessColumns:  true,
	slowSurvey:       true,
	connectionsQuery: "SELECT id FROM information_schema.processlist" + mysqlAllRows,

	answers:    regexp.MustCompile(`^Error [134]\d{3}\b`),
	rejections: regexp.MustCompile(`^Error (1054|1064|1099|1100|1142|1143|1146|1176)\b`),
	violations: regexp.MustCompile(`^Error (1048|1062|1264|1364|1366|1406|1451|1452|3819|4025)\b`),
	denials:    regexp.MustCompile(`Error (114[23]|1290|1792|1836)\b`),

	floatDigits:  true,
	looseText:    true,
	bytesForText: true,
}

func (mysql) traits() *traits { return &mysqlTraits }

var mysqlImitations = regexp.MustCompile(`(?i)TiDB|Vitess|PlanetScale|OceanBase|SingleStore|MemSQL|Doris|StarRocks|` +
	`Dolt|ClickHouse|MatrixOne|Databend|Xpand|Clustrix|PolarDB-X|TDDL|ShardingSphere|Manticore`)

func (mysql) check(ctx context.Context, q Querier) error {
	var version, comment string
	const text = "SELECT VERSION(), @@version_comment /* before information_schema */ LIMIT 1"
	err := query{text: text}.read(ctx, q, func(row []string) {
		version = row[0]
		comment = row[1]
	})
	if err != nil {
		return err
	}
	if imitation := mysqlImitations.FindString(version + " " + comment); imitation != "" {
		return unsupported(imitation)
	}
	if strings.Contains(version, "MariaDB") {
		return checkVersion("MariaDB", strings.TrimPrefix(version, "5.5.5-"), "10.3.4")
	}
	return checkVersion("MySQL", version, "5.7.20")
}

// Collations tailored to a language weigh some pairs of letters as one, so they are left out.
var untailored = regexp.MustCompile(`^(latin1_swedish_ci|(utf8(mb[34])?|ascii|latin1)_` +
	`(general_ci|unicode_ci|unicode_520_ci|(0900|uca1400)_a[is]_c[is]))$`)

func (mysql) equality(typeName, collation, _ string) equality {
	switch typeName {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return integer
	case "uuid":
		return uuid
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return binary
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		if strings.HasSuffix(collation, "_bin") {
			return exact
		}
		if untailored.MatchString(collation) {
			return weighted
		}
	}
	return unknown
}

func (mysql) selector(c *Column, _ string, _ bool) string { return c.session.Dialect.Quote(c.Name) }

func (mysql) splitTrigger(_ sqltext.Dialect, event, text string) (sqltext.Ops, string) {
	return sqltext.OpNamed(event), text
}

// mysqlAllRows overrides the session's sql_select_limit.
const mysqlAllRows = " LIMIT 18446744073709551615"

// mysqlQuery has MariaDB skip a table that DDL has locked, instead of waiting for it.
func mysqlQuery(selects ...string) query {
	return query{text: "/*M! SET STATEMENT lock_wait_timeout = 0 FOR */ " + unionAll(selects...) + mysqlAllRows}
}

func mysqlRow(kind, from string, columns ...string) string {
	return selectRow("CAST(%s AS CHAR)", kind, from, columns...)
}

const mysqlIsolation = `/*!50720 @@transaction_isolation */ /*M! @@tx_isolation */`

// The high bits of UUID_SHORT are the server's id and start time.
var mysqlSession = mysqlRow("session", "", "CONNECTION_ID()", "DATABASE()",
	`CONCAT_WS(' ', @@hostname, @@port, @@datadir, /*!50720 @@server_uuid, */ UUID_SHORT() >> 24)`,
	"DATABASE()",
	`CONCAT_WS(' ', CURRENT_USER(), /*!80000 CURRENT_ROLE(), */ /*M! CURRENT_ROLE(), */ @@time_zone, @@sql_mode,
		@@collation_connection, @@character_set_results, @@character_set_client, @@sql_select_limit,
		@@div_precision_increment, @@group_concat_max_len, @@lc_time_names, @@default_week_format, @@max_sort_length,
		/*M! @@system_versioning_asof, @@old_mode, */ @@sql_auto_is_null)`,
	`CONCAT_WS(' ', @@sql_mode, `+mysqlIsolation+`, IF(@@lower_case_table_names > 0, 'caseless', NULL),
		IF(@@version LIKE '%MariaDB%', 'MariaDB', NULL), IF(@@autocommit, NULL, 'manual'),
		IF(@@sql_select_limit < 18446744073709551615, 'cuts', NULL), IF(@@sql_auto_is_null, 'auto_is_null', NULL),
		IF(CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only, 'replica', NULL))`,
	"@@character_set_client", "''", mysqlClock)

// mysqlClock gives what noteClock reads.
var mysqlClock = fmt.Sprintf(`CONCAT_WS(' ', UNIX_TIMESTAMP(), TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW()),
	TIMESTAMPDIFF(SECOND, FROM_UNIXTIME(UNIX_TIMESTAMP() - %[1]d), FROM_UNIXTIME(UNIX_TIMESTAMP() + %[1]d)))`,
	SteadySeconds)

func (mysql) sessionQuery() query { return query{text: mysqlSession + mysqlAllRows} }

// mysqlPart is a kind of fact, and the view of information_schema that has it.
type mysqlPart struct {
	kind, view, schema, table, filter, position string
	values                                      []string
}

// Newer versions of MariaDB list the connection's temporary tables.
const mysqlLasting = "/*M!110200 AND table_type <> 'TEMPORARY' */"

// mysqlListing opens no table, so it is quick and skips none.
var mysqlListing = mysqlPart{"listed", "tables", "table_schema", "table_name", mysqlLasting, "0", nil}

var mysqlParts = []mysqlPart{
	{"table", "tables", "table_schema", "table_name", mysqlLasting, "0", []string{
		`CASE WHEN table_type LIKE '%VIEW' THEN 'view' WHEN engine IS NULL THEN 'locked'
			WHEN engine NOT IN ('InnoDB', 'ROCKSDB') THEN 'untransactional' ELSE '' END`,
	}},
	{"column", "columns", "table_schema", "table_name", "", "ordinal_position", []string{
		"column_name", "data_type", "collation_name", "LOWER(CONCAT(extra, ' ', column_type))", "generation_expression",
	}},
	{"key", "statistics", "table_schema", "table_name", "", "seq_in_index", []string{
		"index_name", "column_name", "IF(non_unique = 0, '', 'ordinary')",
	}},
	{"reference", "referential_constraints", "constraint_schema", "table_name", "", "0", []string{
		"unique_constraint_schema", "referenced_table_name", "CONCAT('key ', unique_constraint_name)",
		"delete_rule", "update_rule",
	}},
	{"trigger", "triggers", "event_object_schema", "event_object_table", "", "0", []string{
		"trigger_name", "event_manipulation", "action_timing", "action_statement",
	}},
	{"view", "views", "table_schema", "table_name", "", "0", []string{"view_definition"}},
}

func (p mysqlPart) stamp() string {
	return mysqlStamp(slices.Concat([]string{p.table, p.position}, p.values)...)
}

// mysqlStamp does not depend on the connection's character set.
func mysqlStamp(columns ...string) string {
	bytes := make([]string, len(columns))
	for i, column := range columns {
		bytes[i] = "CAST(" + column + " AS BINARY)"
	}
	return "CRC32(CONCAT_WS(' ', " + strings.Join(bytes, ", ") + "))"
}

// from returns FROM clauses that together give the part's rows for the chosen tables. MariaDB
// looks in every database unless a query names just one, but then opens only the tables that match.
func (p mysqlPart) from(chosen selection) (clauses []string) {
	const fewSchemas = 4
	from := "FROM information_schema." + p.view + " WHERE " + p.schema
	schemas, whole, tables := chosen.split()
	if len(schemas) > fewSchemas {
		var choices []string
		if len(whole) > 0 {
			choices = append(choices, p.schema+mysqlIn(whole))
		}
		if len(tables) > 0 {
			choices = append(choices, "CONCAT("+p.schema+", '.', "+p.table+")"+mysqlIn(tables))
		}
		from += mysqlIn(schemas)
		if len(whole) < len(schemas) {
			from += " AND (" + strings.Join(choices, " OR ") + ")"
		}
		return []string{from + " " + p.filter}
	}
	for _, name := range schemas {
		clause := from + " = " + mysqlString(name)
		if chosen[name] != nil {
			clause += " AND " + p.table + mysqlIn(chosen[name])
		}
		clauses = append(clauses, clause+" "+p.filter)
	}
	return clauses
}

func mysqlIn(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = mysqlString(name)
	}
	return " IN (" + strings.Join(quoted, ",") + ")"
}

// mysqlString returns a literal that means the same in every sql_mode.
func mysqlString(text string) string {
	if strings.Contains(text, `\`) {
		return fmt.Sprintf("X'%x'", text)
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

const mysqlFunctions = ` FROM information_schema.routines WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'`

func (mysql) surveyQuery(chosen selection, byTable bool) query {
	var selects []string
	if !byTable {
		stamp := mysqlStamp("routine_schema", "routine_name", "routine_definition")
		selects = []string{mysqlSession, mysqlRow("functions", mysqlFunctions, "''", "''", "SUM("+stamp+")")}
	}
	add := func(p mysqlPart, chosen selection) {
		// Names that differ only in case must not be grouped together.
		schema, table := "CAST("+p.schema+" AS BINARY)", "''"
		groups := schema
		if byTable {
			table = "MIN(" + p.table + ")"
			groups += ", CAST(" + p.table + " AS BINARY)"
		}
		for _, from := range p.from(chosen) {
			sum := "SUM(" + p.stamp() + ")"
			selects = append(selects, mysqlRow("stamp", from+" GROUP BY "+groups, "MIN("+p.schema+")", table, sum))
		}
	}
	everything, inScope := selection{}, selection{}
	for name, tables := range chosen {
		everything[name] = nil
		if tables == nil || len(tables) > 0 {
			inScope[name] = tables
		}
	}
	add(mysqlListing, everything)
	for _, p := range mysqlParts {
		add(p, inScope)
	}
	return mysqlQuery(selects...)
}

func (mysql) describeQuery(chosen selection) query {
	var selects []string
	for _, p := range append([]mysqlPart{mysqlListing}, mysqlParts...) {
		columns := slices.Concat([]string{p.schema, p.table, p.stamp(), p.position}, p.values)
		for _, from := range p.from(chosen) {
			selects = append(selects, mysqlRow(p.kind, from, columns...))
		}
	}
	return mysqlQuery(selects...)
}

func (mysql) readFunctions(ctx context.Context, q Querier, add func(*function)) error {
	const text = "SELECT routine_schema, routine_name, routine_definition" + mysqlFunctions + mysqlAllRows
	return query{text: text}.read(ctx, q, func(row []string) {
		add(&function{
			what: "function " + row[1], name: sqltext.Lower(row[1]), source: row[2], unreadable: row[2] == "",
			schemas: []string{row[0]}, path: []string{row[0]}, overrides: true,
		})
	})
}
