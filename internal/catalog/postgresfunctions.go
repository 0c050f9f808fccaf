package catalog

import (
	"context"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

const (
	// The compiled functions of these extensions, and their other ones that are not
	// volatile, change no table of the user's.
	harmlessExtensions = `uuid-ossp pgcrypto pg_uuidv7 tcn moddatetime insert_username autoinc lo citext hstore ltree
		intarray isn seg cube earthdistance unaccent fuzzystrmatch pg_trgm btree_gin btree_gist bloom vector postgis
		pg_stat_statements pgstattuple pg_buffercache pg_prewarm sslinfo tsm_system_rows tsm_system_time`
	// Nor do the compiled functions with these symbols.
	harmlessSymbols = `moddatetime insert_username autoinc triggered_change_notification check_primary_key
		ts_hypertable_insert_blocker ts_continuous_agg_invalidation_trigger`

	// setConfig is the id of the built-in set_config. No dependency on a built-in is recorded.
	setConfig      = "2078"
	callsSetConfig = `LIKE '%:funcid ` + setConfig + ` %'`
)

// Identical copies, as tenants have, come as one row. A BEGIN ATOMIC body is kept as
// a parse tree, so a source is made up that changes all of its tables if it changes any.
var postgresFunctions = `WITH proc AS (
		SELECT p.oid, p.proname, p.provolatile, p.prorettype, p.proconfig, p.prosrc, n.nspname, l.lanname, e.extname,
			CASE WHEN l.lanname = 'sql' AND p.prosrc = '' THEN to_jsonb(p) ->> 'prosqlbody' END AS tree
		FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang JOIN pg_namespace n ON n.oid = p.pronamespace
		LEFT JOIN pg_depend m ON m.classid = 'pg_proc'::regclass AND m.objid = p.oid AND m.deptype = 'e'
		LEFT JOIN pg_extension e ON e.oid = m.refobjid WHERE p.oid >= 16384
	), described AS (
		SELECT oid, nspname, proname, lanname, provolatile, extname, prorettype = 'trigger'::regtype AS is_trigger,
			CASE WHEN tree IS NULL THEN prosrc ELSE (
				SELECT string_agg(DISTINCT CASE WHEN tree ~ ':commandType [2-9]' THEN 'MERGE INTO ' ELSE 'TABLE ' END ||
					quote_ident(s.nspname) || '.' || quote_ident(o.relname), ';')
				FROM pg_depend d` + postgresOther("d.refobjid") + `WHERE d.classid = 'pg_proc'::regclass
					AND d.objid = proc.oid AND d.refclassid = 'pg_class'::regclass AND o.relkind <> 'S') END AS source,
			(SELECT substr(s, 13) FROM unnest(proconfig) s WHERE s LIKE 'search_path=%' LIMIT 1) AS path,
			concat_ws(' ', CASE WHEN tree ` + callsSetConfig + ` THEN ` + setConfig + ` END,
				(SELECT string_agg(d.refobjid::text, ' ' ORDER BY d.refobjid)
				FROM (SELECT) one` + postgresCallees("pg_proc", "proc.oid") + `)) AS callees
		FROM proc
	) SELECT proname, lanname, provolatile::text, extname, is_trigger::text, source, path, callees,
		string_agg(oid::text, ' '), string_agg(nspname, chr(10))
	FROM described GROUP BY 1, 2, 3, 4, 5, 6, 7, 8`

// Each row gives a kind, a name, the text that uses it, its own id, what it calls, and whether it overrides.
var postgresIndirect = `WITH RECURSIVE uses(relation, callee) AS (
		SELECT r.ev_class, d.refobjid FROM pg_rewrite r` + postgresCallees("pg_rewrite", "r.oid") + `
			WHERE r.ev_type = '1'
		UNION SELECT ev_class, ` + setConfig + ` FROM pg_rewrite
			WHERE CASE WHEN oid >= 16384 AND ev_type = '1' THEN ev_action::text ` + callsSetConfig + ` END
		UNION SELECT p.polrelid, d.refobjid FROM pg_policy p` + postgresCallees("pg_policy", "p.oid") + `
		UNION SELECT r.ev_class, u.callee FROM uses u
			JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = u.relation
				AND d.classid = 'pg_rewrite'::regclass
			JOIN pg_rewrite r ON r.oid = d.objid AND r.ev_type = '1'
	), domains(name, callee) AS (
		SELECT t.typname, d.refobjid FROM pg_type t JOIN pg_constraint x ON x.contypid = t.oid
			` + postgresCallees("pg_constraint", "x.oid") + `
		UNION SELECT t.typname, d.refobjid FROM pg_type t` + postgresCallees("pg_type", "t.oid") + `
			WHERE t.typtype = 'd'
	), own AS (
		SELECT oid FROM pg_proc p WHERE oid >= 16384 AND provolatile <> 'i' AND NOT EXISTS (
			SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
	) SELECT CASE c.relkind WHEN 'v' THEN 'view' ELSE 'a policy of' END, c.relname::text, c.relname::text, '',
			string_agg(DISTINCT u.callee::text, ' '), 'false'
		FROM uses u JOIN pg_class c ON c.oid = u.relation AND c.relkind <> 'm' GROUP BY 1, 2
	UNION ALL SELECT 'operator', oprname, CASE WHEN oprname::text ~ '^(=|<>|[<>]=?|!?~~[*]?)$' THEN '' ELSE oprname END,
			oid::text, oprcode::oid::text, (oprcode::oid IN (TABLE own))::text
		FROM pg_operator WHERE oid >= 16384
	UNION ALL SELECT 'the cast to', t.typname,
			CASE WHEN x.castcontext = 'e' AND t.oid >= 16384 THEN t.typname ELSE '' END,
			'', x.castfunc::text, (x.castfunc IN (TABLE own))::text
		FROM pg_cast x JOIN pg_type t ON t.oid = x.casttarget WHERE x.oid >= 16384 AND x.castfunc >= 16384
	UNION ALL SELECT 'domain', name, word, '', string_agg(DISTINCT callee::text, ' '), 'false'
		FROM domains, unnest(ARRAY[name::text, 'insert', 'update', 'copy']) word GROUP BY name, word`

func (postgres) readFunctions(ctx context.Context, q Querier, add func(*function)) error {
	add(&function{what: "set_config", ids: []string{setConfig}, source: "SELECT set_config(name, value, false)"})
	// These built-ins run the query that they are given.
	for _, name := range []string{"query_to_xml", "query_to_xml_and_xmlschema", "ts_stat"} {
		add(&function{what: "function " + name, name: name, source: "EXECUTE query"})
	}
	err := query{text: postgresFunctions}.read(ctx, q, func(row []string) { add(postgresFunction(row)) })
	if err != nil {
		return err
	}
	return query{text: postgresIndirect}.read(ctx, q, func(row []string) {
		f := &function{
			what: row[0] + " " + row[1], mention: sqltext.Lower(row[2]),
			ids: strings.Fields(row[3]), callees: strings.Fields(row[4]), overrides: row[5] == "true",
		}
		if f.mention == "" {
			// Comparisons have other spellings, such as IN and LIKE, and casts may need none.
			f.mention = anywhere
		}
		add(f)
	})
}

func postgresFunction(row []string) *function {
	language, volatility, extension, source := row[1], row[2], row[3], row[5]
	f := &function{
		what:      "function " + row[0],
		name:      sqltext.Lower(row[0]),
		trigger:   row[4] == "true",
		callees:   strings.Fields(row[7]),
		ids:       strings.Fields(row[8]),
		schemas:   strings.Split(row[9], "\n"),
		overrides: extension == "" || volatility != "i",
	}
	if row[6] != "" {
		f.path = splitPath(row[6], true)
	}
	volatile := volatility == "v"
	wellKnown := extension != "" && hasWord(harmlessExtensions, extension)
	switch language {
	case "internal":
		// It is another name for a built-in.
		if source == "set_config_by_name" {
			f.callees = append(f.callees, setConfig)
		}
	case "c":
		f.unreadable = volatile && !wellKnown && !hasWord(harmlessSymbols, source)
	case "sql", "plpgsql":
		// One that is not volatile cannot write, but may call one that does.
		if volatile || !wellKnown {
			f.source = source
		}
	default:
		f.unreadable = true
	}
	return f
}
