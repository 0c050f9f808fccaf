package catalog

import "github.com/kasket-go/kasket/internal/sqltext"

// queries describe one schema, whose name is the only argument. The first
// column of each result is a table's name.
type queries struct {
	// tables gives words for the table's traits, and SQLite's CREATE TABLE.
	tables string
	// columns gives name, type, collation, words for traits, and generating expression.
	columns string
	// keys gives a unique key's name ("PRIMARY" for that one) and each of its columns.
	keys string
	// children gives a referring schema and table, the column referred to, and both rules.
	children string
	// triggers gives the event, the timing and the body. A default that calls a function counts as one.
	triggers string
	// relatives gives the schema and name of each ancestor and descendant.
	relatives string
	// functions takes no argument. It gives the name and body of those that may
	// write, and the schemas that bare names mean there if not the session's.
	functions string
}

// unknownBody stands in for the body of a routine that cannot be read.
const unknownBody = `'EXECUTE'`

const postgresTables = ` JOIN pg_namespace n ON n.oid = c.relnamespace AND n.nspname = $1 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') `

var queriesFor = map[sqltext.Server]queries{
	sqltext.Postgres: {
		tables: `SELECT c.relname, concat_ws(' ', c.oid,
				CASE c.relkind WHEN 'r' THEN '' WHEN 'p' THEN 'partitioned' WHEN 'f' THEN 'foreign' ELSE 'view' END,
				CASE WHEN c.relrowsecurity THEN 'secured' END, CASE WHEN c.relhasrules THEN 'rules' END,
				CASE WHEN c.relkind = 'r' AND c.relhassubclass OR NOT has_table_privilege(c.oid, 'SELECT') THEN 'coarse' END), ''
			FROM pg_class c` + postgresTables,
		columns: `SELECT c.relname, a.attname, COALESCE(b.typname, CASE t.typtype WHEN 'e' THEN 'text' ELSE t.typname END),
				CASE WHEN NOT l.collisdeterministic THEN 'nondeterministic' END,
				concat_ws(' ', a.atttypid, a.atttypmod, a.attcollation, CASE WHEN a.attgenerated <> '' THEN 'generated' END), ''
			FROM pg_class c` + postgresTables + `
			JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
			JOIN pg_type t ON t.oid = a.atttypid LEFT JOIN pg_type b ON b.oid = t.typbasetype
			LEFT JOIN pg_collation l ON l.oid = a.attcollation ORDER BY a.attrelid, a.attnum`,
		keys: `SELECT c.relname, CASE WHEN i.indisprimary THEN 'PRIMARY' ELSE i.indexrelid::text END, a.attname
			FROM pg_class c` + postgresTables + `
			JOIN pg_index i ON i.indrelid = c.oid AND i.indisunique AND i.indpred IS NULL
			JOIN unnest(i.indkey) WITH ORDINALITY k(attnum, position) ON k.position <= i.indnkeyatts
			LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum ORDER BY i.indexrelid, k.position`,
		children: `SELECT c.relname, s.nspname, r.relname, a.attname,
				CASE f.confdeltype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET' WHEN 'd' THEN 'SET' END,
				CASE f.confupdtype WHEN 'c' THEN 'CASCADE' WHEN 'n' THEN 'SET' WHEN 'd' THEN 'SET' END
			FROM pg_class c` + postgresTables + `
			JOIN pg_constraint f ON f.confrelid = c.oid AND f.contype = 'f'
			JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (f.confkey)
			JOIN pg_class r ON r.oid = f.conrelid JOIN pg_namespace s ON s.oid = r.relnamespace ORDER BY f.oid, a.attnum`,
		triggers: `SELECT c.relname, e.name, CASE WHEN g.tgtype & 3 = 3 THEN 'BEFORE' END, quote_ident(p.proname) || '()'
			FROM pg_class c` + postgresTables + `
			JOIN pg_trigger g ON g.tgrelid = c.oid AND NOT g.tgisinternal JOIN pg_proc p ON p.oid = g.tgfoid
			JOIN (VALUES (4, 'INSERT'), (8, 'DELETE'), (16, 'UPDATE'), (32, 'DELETE')) e(bit, name) ON g.tgtype & e.bit <> 0
			UNION ALL SELECT c.relname, 'DEFAULT', NULL, quote_ident(p.proname) || '()'
			FROM pg_class c` + postgresTables + `JOIN pg_attrdef a ON a.adrelid = c.oid
			JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_proc'::regclass
			JOIN pg_proc p ON p.oid = d.refobjid AND p.provolatile = 'v'
			ORDER BY 1, 2, 3, 4`,
		relatives: `WITH RECURSIVE line(a, b) AS (
				SELECT inhparent, inhrelid FROM pg_inherits
				UNION SELECT a, inhrelid FROM line JOIN pg_inherits ON inhparent = b)
			SELECT c.relname, s.nspname, r.relname FROM pg_class c` + postgresTables + `
			JOIN (SELECT a, b FROM line UNION SELECT b, a FROM line) l ON l.a = c.oid
			JOIN pg_class r ON r.oid = l.b JOIN pg_namespace s ON s.oid = r.relnamespace ORDER BY c.oid, r.oid`,
		// Compiled functions are taken not to write, but for unfamiliar triggers.
		functions: `SELECT DISTINCT p.proname, CASE WHEN l.lanname IN ('sql', 'plpgsql') AND p.prosrc <> '' THEN p.prosrc ELSE ` + unknownBody + ` END,
				(SELECT substr(s, 13) FROM unnest(p.proconfig) s WHERE s LIKE 'search_path=%')
			FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
			WHERE p.oid >= 16384 AND p.provolatile = 'v' AND (l.lanname NOT IN ('c', 'internal') OR p.proname = 'dblink_exec'
				OR p.prorettype = 'trigger'::regtype AND p.proname NOT IN ('moddatetime', 'insert_username', 'autoinc'))
			ORDER BY 1, 2, 3`,
	},
	sqltext.MySQL: {
		tables: `SELECT table_name, CASE WHEN table_type LIKE '%VIEW' THEN 'view'
				WHEN engine NOT IN ('InnoDB', 'ROCKSDB') THEN 'untransactional' END, ''
			FROM information_schema.tables WHERE table_schema = ?`,
		columns: `SELECT table_name, column_name, data_type, collation_name, LOWER(CONCAT(extra, ' ', column_type)), generation_expression
			FROM information_schema.columns WHERE table_schema = ? ORDER BY ordinal_position`,
		keys: `SELECT table_name, index_name, column_name FROM information_schema.statistics
			WHERE table_schema = ? AND non_unique = 0 ORDER BY index_name, seq_in_index`,
		// Listed from the referring side, which is the quick one on MariaDB.
		children: `SELECT referenced_table_name, unique_constraint_schema, table_name, unique_constraint_name, delete_rule, update_rule
			FROM information_schema.referential_constraints WHERE constraint_schema = ? ORDER BY table_name, constraint_name`,
		triggers: `SELECT event_object_table, event_manipulation, action_timing, COALESCE(action_statement, ` + unknownBody + `)
			FROM information_schema.triggers WHERE event_object_schema = ? ORDER BY trigger_name`,
		functions: `SELECT routine_name, COALESCE(NULLIF(routine_definition, ''), ` + unknownBody + `), routine_schema FROM information_schema.routines
			WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys' AND (routine_schema = DATABASE()
				OR routine_name NOT IN (SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()))
			ORDER BY routine_schema, routine_name`,
	},
	sqltext.SQLite: {
		tables: `SELECT name, CASE WHEN type = 'view' THEN 'view' WHEN sql LIKE 'CREATE VIRTUAL%' THEN 'foreign' END,
				sql || COALESCE((SELECT group_concat(i.sql) FROM sqlite_master i
					WHERE i.type = 'index' AND i.tbl_name = m.name AND i.sql LIKE '%UNIQUE%COLLATE%'), '')
			FROM sqlite_master m WHERE type IN ('table', 'view') AND ? = 'main'`,
		columns: `SELECT m.name, c.name, c.type, '', CASE WHEN c.hidden > 1 THEN 'generated'
				WHEN c.pk = 1 AND c.type LIKE 'integer' AND c.dflt_value IS NULL THEN 'auto_increment' END, ''
			FROM sqlite_master m, pragma_table_xinfo(m.name) c WHERE m.type = 'table' AND m.rootpage > 0 AND ? = 'main' ORDER BY c.cid`,
		keys: `SELECT m.name, 'PRIMARY', c.name, c.pk FROM sqlite_master m, pragma_table_info(m.name) c
			WHERE m.type = 'table' AND m.rootpage > 0 AND c.pk > 0 AND ? = 'main'
			UNION ALL SELECT m.name, i.name, c.name, c.seqno FROM sqlite_master m, pragma_index_list(m.name) i, pragma_index_info(i.name) c
			WHERE m.type = 'table' AND i."unique" AND NOT i.partial AND i.origin <> 'pk' ORDER BY 2, 4`,
		children: `SELECT f."table", 'main', m.name, f."to", f.on_delete, f.on_update
			FROM sqlite_master m, pragma_foreign_key_list(m.name) f WHERE m.type = 'table' AND ? = 'main' ORDER BY m.name, f.id, f.seq`,
		triggers: `SELECT tbl_name, '', '', sql FROM sqlite_master WHERE type = 'trigger' AND ? = 'main' ORDER BY name`,
	},
}
