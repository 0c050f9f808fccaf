package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// postgres reads the system catalogs directly. It calls none of the pg_get_…def
// functions, which lock the tables that they describe.
type postgres struct{}

var postgresTraits = traits{
	errorsAbort: true,
	searchPath:  true,
	longestName: 63,
	booleans:    true,
	hexText:     true,
	namesQuery: `SELECT 'denied', nspname FROM pg_namespace
			WHERE NOT has_schema_privilege(oid, 'USAGE') AND nspname !~ '^pg_'
		UNION ALL SELECT 'home', nspname FROM pg_namespace WHERE nspname = current_user
		UNION ALL SELECT 'namesake', relname FROM pg_class c WHERE ` + postgresUserRelation + `
			GROUP BY relname HAVING count(*) > 1`,
	connectionsQuery: `SELECT pid, pg_backend_pid() FROM pg_stat_activity`,
}

func (postgres) traits() *traits { return &postgresTraits }

var postgresImitations = regexp.MustCompile(`(?i)CockroachDB|Redshift|-YB-|Greenplum|Cloudberry|` +
	`Materialize|RisingWave|CrateDB|QuestDB|openGauss|Postgres-X[LC]`)

func (postgres) check(ctx context.Context, q Querier) error {
	var version string
	err := query{text: "SELECT version() /* before pg_class */"}.read(ctx, q, func(row []string) { version = row[0] })
	if err != nil {
		return err
	}
	switch imitation := postgresImitations.FindString(version); {
	case imitation == "-YB-":
		return unsupported("YugabyteDB")
	case imitation != "":
		return unsupported(imitation)
	case !strings.HasPrefix(version, "PostgreSQL "):
		return unsupported(version)
	}
	return checkVersion("PostgreSQL", version, "12")
}

func (postgres) equality(typeName, collation, _ string) equality {
	switch typeName {
	case "int2", "int4", "int8":
		return integer
	case "bool":
		return boolean
	case "uuid":
		return uuid
	case "bytea":
		return binary
	case "citext":
		return caseless
	case "text", "varchar", "bpchar":
		if collation == "" {
			return exact
		}
	}
	return unknown
}

// A failed statement would cost the transaction, so the expression's type survives
// a migration, and with mayBeGone the expression survives a dropped column.
func (postgres) selector(c *Column, alias string, mayBeGone bool) string {
	quote := c.session.Dialect.Quote
	switch {
	case mayBeGone:
		name := strings.NewReplacer(`'`, `''`, `\`, `\\`).Replace(c.Name)
		return "(to_jsonb(" + quote(alias) + ".*) ->> E'" + name + "')"
	case c.equality == binary:
		return quote(alias) + "." + quote(c.Name)
	}
	return quote(alias) + "." + quote(c.Name) + "::text"
}

// No trigger has a body of its own here.
func (postgres) splitTrigger(_ sqltext.Dialect, event, text string) (sqltext.Ops, string) {
	return sqltext.OpNamed(event), text
}

// The system catalogs hide nothing.
func (postgres) readRights(context.Context, Querier) rights { return nil }

func postgresRow(kind, from string, columns ...string) string {
	return selectRow("(%s)::text", kind, from, columns...)
}

// Crash recovery may lose rows and keep the postmaster, but it always resets the statistics.
// The thresholds of pg_trgm exist only once a connection has used it.
var postgresSession = postgresRow("session", "", "pg_backend_pid()", "current_database()",
	`concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
		extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), current_setting('port'))`,
	`array_to_string(ARRAY(SELECT s FROM unnest(current_schemas(false)) s WHERE s !~ '^pg_temp_'), chr(10))`,
	`concat_ws(' ', current_user, current_setting('TimeZone'), current_setting('DateStyle'),
		current_setting('IntervalStyle'), current_setting('extra_float_digits'), current_setting('bytea_output'),
		current_setting('client_encoding'), current_setting('timezone_abbreviations'), current_setting('lc_monetary'),
		current_setting('lc_numeric'), current_setting('lc_time'), current_setting('transform_null_equals'),
		current_setting('array_nulls'), current_setting('xmlbinary'), current_setting('xmloption'),
		current_setting('default_text_search_config'), current_setting('gin_fuzzy_search_limit'),
		current_setting('quote_all_identifiers'), current_setting('standard_conforming_strings'),
		COALESCE(current_setting('pg_trgm.similarity_threshold', true), '0.3'),
		COALESCE(current_setting('pg_trgm.word_similarity_threshold', true), '0.6'),
		COALESCE(current_setting('pg_trgm.strict_word_similarity_threshold', true), '0.5'))`,
	`concat_ws(' ', CASE current_setting('standard_conforming_strings') WHEN 'on' THEN 'NO_BACKSLASH_ESCAPES' END,
		CASE WHEN pg_is_in_recovery() THEN 'replica' END,
		CASE WHEN NOT EXISTS (SELECT FROM pg_extension WHERE extname IN ('citus', 'citus_columnar', 'orioledb'))
			THEN 'xmax' END)`,
	"''", "current_user", postgresClock)

// postgresClock gives what noteClock reads. Unlike now(), this clock does not stop in a transaction.
var postgresClock = fmt.Sprintf(`concat_ws(' ', floor(extract(epoch FROM %[1]s))::int8,
	extract(timezone FROM %[1]s)::int8,
	extract(epoch FROM (%[1]s + interval '%[2]d s')::timestamp - (%[1]s - interval '%[2]d s')::timestamp)::int8)`,
	"statement_timestamp()", SteadySeconds)

func (postgres) sessionQuery() query { return query{text: postgresSession} }

// Objects of the user's have ids from 16384 on.
const postgresUserRelation = `c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'`

// postgresChosen starts a query with rel, the chosen tables. Its text does not vary
// with them, so that it takes one place among the driver's prepared statements. The
// subqueries hide the arguments from the planner, which therefore plans it once.
func postgresChosen(chosen selection) query {
	schemas, whole, tables := chosen.split()
	rel := query{args: []any{postgresArray(schemas)}}
	rel.text = `WITH rel AS MATERIALIZED (
		SELECT c.oid, n.nspname, c.relname, c.relkind, c.relfilenode, c.relrowsecurity, c.relhasrules,
			c.relhassubclass, COALESCE(has_table_privilege(c.oid, 'SELECT'), false) AS readable,
			` + postgresVersion("c") + ` AS version
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname IN (SELECT unnest((SELECT $1::text::name[])))`
	if len(whole) < len(schemas) {
		rel.text += ` AND (n.nspname IN (SELECT unnest((SELECT $2::text::name[])))
			OR n.nspname || '.' || c.relname IN (SELECT unnest((SELECT $3::text::text[]))))`
		rel.args = append(rel.args, postgresArray(whole), postgresArray(tables))
	}
	rel.text += ")\n"
	return rel
}

func postgresArray(items []string) string {
	escape := strings.NewReplacer(`"`, `\"`, `\`, `\\`)
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = `"` + escape.Replace(item) + `"`
	}
	return "{" + strings.Join(quoted, ",") + "}"
}

// postgresVersion stamps a row of a system catalog. DDL writes a new version
// of the row, whereas VACUUM and ANALYZE change it in place.
func postgresVersion(alias string) string {
	return "(hashtext(" + alias + ".xmin::text) # hashtid(" + alias + ".ctid))::int8"
}

// A foreign key that changes rows puts one of these triggers on the table that it refers to.
const postgresActions = `('"RI_FKey_cascade_del"'::regproc, '"RI_FKey_cascade_upd"'::regproc,
	'"RI_FKey_setnull_del"'::regproc, '"RI_FKey_setnull_upd"'::regproc,
	'"RI_FKey_setdefault_del"'::regproc, '"RI_FKey_setdefault_upd"'::regproc)`

// postgresOther joins the table with the given id as o, and its schema as s.
func postgresOther(id string) string {
	return " JOIN pg_class o ON o.oid = " + id + " AND o.relpersistence <> 't'" +
		" JOIN pg_namespace s ON s.oid = o.relnamespace "
}

// postgresStamps gives a stamp for each row that a table's description depends on. Every
// join has an index, so that the cost stays linear even if the planner's estimates are wrong.
var postgresStamps = func() string {
	part := func(stamp, joins string) string { return "SELECT nspname, relname, " + stamp + " FROM rel " + joins }
	other := func(stamp, joins string) string {
		return "SELECT rel.nspname, rel.relname, hashtext(concat_ws(' ', s.nspname, o.relname, " + stamp + ")) " +
			"FROM rel " + joins
	}
	x := postgresVersion("x")
	return "(" + unionAll(
		part("version + readable::int", ""),
		part(x+" + COALESCE(labels.stamp, 0)", `JOIN pg_attribute x ON x.attrelid = rel.oid AND x.attnum > 0
			LEFT JOIN `+postgresLabels+` ON labels.type = x.atttypid`),
		part(x, "JOIN pg_index x ON x.indrelid = rel.oid"),
		part(x, "JOIN pg_attrdef x ON x.adrelid = rel.oid"),
		part(x, "JOIN pg_constraint x ON x.conrelid = rel.oid AND x.contype = 'c'"),
		part(x, "JOIN pg_trigger x ON x.tgrelid = rel.oid AND NOT x.tgisinternal"),
		other("x.oid", "JOIN pg_trigger x ON x.tgrelid = rel.oid AND x.tgfoid IN "+postgresActions+
			postgresOther("x.tgconstrrelid")),
		other("o.relfilenode", "JOIN pg_inherits x ON x.inhparent = rel.oid"+postgresOther("x.inhrelid")),
		other("o.oid", "JOIN pg_inherits x ON x.inhrelid = rel.oid"+postgresOther("x.inhparent")),
	) + ") stamps(nspname, relname, stamp)"
}()

// Renaming a label of an enum changes rows.
const postgresLabels = `(SELECT enumtypid, sum(hashtext(oid || ' ' || enumlabel)) FROM pg_enum GROUP BY 1)
	labels(type, stamp)`

var postgresTableStamps = postgresRow("stamp", "FROM "+postgresStamps+" GROUP BY nspname, relname",
	"nspname", "relname", "sum(stamp)")

var postgresSurvey = func() string {
	total := func(kind, stamp, from string) string { return postgresRow(kind, from, "''", "''", "sum("+stamp+")") }
	x := postgresVersion("x")
	return unionAll(
		postgresSession,
		postgresRow("stamp", "FROM "+postgresStamps+" GROUP BY nspname", "nspname", "''", "sum(stamp)"),
		total("names", "hashtext(relname) # hashoid(relnamespace)", "FROM pg_class c WHERE "+postgresUserRelation),
		total("names", "hashtext(concat(nspname, has_schema_privilege(oid, 'USAGE'), nspname = current_user))",
			"FROM pg_namespace WHERE nspname !~ '^pg_'"),
		total("functions", x, "FROM pg_proc x WHERE oid >= 16384"),
		total("functions", x, "FROM pg_operator x WHERE oid >= 16384"),
		total("functions", x, "FROM pg_cast x WHERE oid >= 16384"),
		total("functions", x, "FROM pg_constraint x WHERE contypid >= 16384"),
		total("functions", x, "FROM pg_type x WHERE oid >= 16384 AND typtype = 'd'"),
		total("functions", "hashtext(nspname)",
			"FROM pg_namespace WHERE oid IN (SELECT pronamespace FROM pg_proc WHERE oid >= 16384)"),
		total("functions", x+" + hashtext(o.relname)",
			"FROM pg_rewrite x"+postgresOther("x.ev_class")+"WHERE x.oid >= 16384"),
		total("functions", x+" + hashtext(o.relname)", "FROM pg_policy x"+postgresOther("x.polrelid")),
		total("functions", "hashtext(s.nspname || '.' || o.relname)", "FROM pg_depend d"+postgresOther("d.refobjid")+
			"WHERE d.classid = 'pg_proc'::regclass AND d.refclassid = 'pg_class'::regclass"),
	)
}()

func (postgres) surveyQuery(chosen selection, byTable bool) query {
	q := postgresChosen(chosen)
	if byTable {
		q.text += postgresTableStamps
	} else {
		q.text += postgresSurvey
	}
	return q
}

// postgresCallees joins, as d, the functions and operators that an object of a system catalog uses.
func postgresCallees(catalog, id string) string {
	return " JOIN pg_depend d ON d.classid = '" + catalog + "'::regclass AND d.objid = " + id +
		" AND d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) "
}

var postgresFacts = func() string {
	fact := func(kind, position, joins string, values ...string) string {
		columns := slices.Concat([]string{"rel.nspname", "rel.relname", "''", position}, values)
		return postgresRow(kind, "FROM rel "+joins, columns...)
	}
	call := func(what, joins string) string {
		return fact("call", "0", joins, what, "'INSERT UPDATE'", "''", "d.refobjid")
	}
	rule := func(column string) string {
		return "CASE " + column + " WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET' WHEN 'd' THEN 'SET' END"
	}
	return unionAll(
		postgresTableStamps,
		// TRUNCATE and an ALTER that rewrites rows give the table a new file.
		fact("table", "0", "", `concat_ws(' ', oid, relfilenode,
			CASE relkind WHEN 'r' THEN '' WHEN 'p' THEN 'partitioned' WHEN 'f' THEN 'foreign' ELSE 'view' END,
			CASE WHEN relrowsecurity THEN 'secured' END, CASE WHEN relhasrules THEN 'rules' END,
			CASE WHEN relkind = 'r' AND relhassubclass OR NOT readable THEN 'coarse' END)`),
		fact("column", "a.attnum", `JOIN pg_attribute a ON a.attrelid = rel.oid AND a.attnum > 0 AND NOT a.attisdropped
			JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type b ON b.oid = t.typbasetype
			LEFT JOIN pg_collation l ON l.oid = a.attcollation LEFT JOIN `+postgresLabels+` ON labels.type = t.oid`,
			"a.attname", "COALESCE(b.typname, CASE t.typtype WHEN 'e' THEN 'text' ELSE t.typname END)",
			"CASE WHEN NOT l.collisdeterministic THEN 'nondeterministic' END",
			`concat_ws(' ', a.atttypid, a.atttypmod, a.attcollation, labels.stamp,
				CASE WHEN a.attgenerated <> '' THEN 'generated' END)`),
		fact("key", "k.position", `JOIN pg_index i ON i.indrelid = rel.oid
			JOIN unnest(i.indkey) WITH ORDINALITY k(attnum, position) ON k.position <= i.indnkeyatts
			LEFT JOIN pg_attribute a ON a.attrelid = rel.oid AND a.attnum = k.attnum`,
			"CASE WHEN i.indisprimary THEN 'PRIMARY' ELSE i.indexrelid::text END", "a.attname",
			"CASE WHEN NOT i.indisunique OR i.indpred IS NOT NULL THEN 'ordinary' END"),
		fact("child", "0", "JOIN pg_trigger g ON g.tgrelid = rel.oid AND g.tgfoid IN "+postgresActions+`
			JOIN pg_constraint f ON f.oid = g.tgconstraint
			JOIN pg_attribute a ON a.attrelid = rel.oid AND a.attnum = ANY (f.confkey)`+postgresOther("f.conrelid"),
			"s.nspname", "o.relname", "a.attname", rule("f.confdeltype"), rule("f.confupdtype")),
		// Before version 15, the copy of a trigger on a partition counts as internal. The parent has it too.
		fact("call", "0", `JOIN pg_trigger g ON g.tgrelid = rel.oid AND NOT g.tgisinternal, LATERAL (SELECT g.tgfoid
			UNION SELECT d.refobjid FROM (SELECT) one`+postgresCallees("pg_trigger", "g.oid")+`) callee(id)`,
			"'trigger ' || g.tgname", `concat_ws(' ', CASE WHEN g.tgtype & 4 <> 0 THEN 'INSERT' END,
				CASE WHEN g.tgtype & 40 <> 0 THEN 'DELETE' END, CASE WHEN g.tgtype & 16 <> 0 THEN 'UPDATE' END)`,
			"CASE WHEN g.tgtype & 3 = 3 THEN 'BEFORE' END", "callee.id"),
		call("'a default'", "JOIN pg_attrdef x ON x.adrelid = rel.oid"+postgresCallees("pg_attrdef", "x.oid")),
		call("'check ' || x.conname", "JOIN pg_constraint x ON x.conrelid = rel.oid AND x.contype = 'c'"+
			postgresCallees("pg_constraint", "x.oid")),
		call("'an index'", "JOIN pg_index x ON x.indrelid = rel.oid"+postgresCallees("pg_class", "x.indexrelid")),
		// Before version 15, a generated column's functions are filed under its table.
		call("'a generated column'", postgresCallees("pg_class", "rel.oid")),
		fact("parent", "0", "JOIN pg_inherits x ON x.inhrelid = rel.oid"+postgresOther("x.inhparent"),
			"s.nspname", "o.relname"),
		fact("heir", "0", "JOIN pg_inherits x ON x.inhparent = rel.oid"+postgresOther("x.inhrelid"),
			"s.nspname", "o.relname", "concat_ws(' ', o.relfilenode, CASE o.relkind WHEN 'f' THEN 'foreign' END)"),
	)
}()

func (postgres) describeQuery(chosen selection) query {
	q := postgresChosen(chosen)
	q.text += postgresFacts
	return q
}
