package pgfollow

import (
	"context"

	"github.com/kasket-go/kasket/follow"
)

// The kinds of relation.
const (
	ordinary    = "r"
	partitioned = "p"
)

// part is a wanted table, one of its partitions or heirs, or another table in the publication.
type part struct {
	// wanted is the table that shows its rows. It is zero if none is wanted.
	wanted, name follow.Table
	oid          uint32
	kind         string
	isLogged     bool
	// hasIdentity is set if the table can be updated while it is published.
	hasIdentity bool
	// entry is the OID of its entry in the publication, or zero. isWhole is set if that leaves nothing out.
	entry   uint32
	isWhole bool
	// version changes with the entry, and when the table is rewritten, which the stream does not show.
	version string
}

func (t part) isMissing() bool {
	return t.kind == ordinary && t.isLogged && t.hasIdentity && t.entry == 0
}

func (t part) isHarmed() bool { return t.kind == ordinary && !t.hasIdentity && t.entry != 0 }

// isPlainSQL is true of a publication p that has all changes, each under the table that stores the
// row. Through a partition's root, its TRUNCATE would be hidden. Older servers lack some columns.
const isPlainSQL = `p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate
	AND NOT to_jsonb(p) @> '{"pubviaroot": true}'`

const surveySQL = `
	WITH RECURSIVE
	pub AS (SELECT oid, xmin::text AS version, ` + isPlainSQL + ` AS is_plain FROM pg_publication p WHERE pubname = $1),
	family AS (
		SELECT n.nspname, c.relname, c.oid
		FROM unnest($2::text[], $3::text[]) AS wanted (schema, name)
		JOIN pg_namespace n ON n.nspname = wanted.schema::name
		JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name::name
		UNION
		SELECT f.nspname, f.relname, i.inhrelid FROM family f JOIN pg_inherits i ON i.inhparent = f.oid),
	parts AS (
		SELECT * FROM family
		UNION ALL
		SELECT '', '', prrelid FROM pg_publication_rel JOIN pub ON prpubid = pub.oid
		WHERE prrelid NOT IN (SELECT oid FROM family))
	SELECT parts.nspname, parts.relname, n.nspname, c.relname, c.oid::bigint, c.relkind::text, c.relpersistence = 'p',
		(c.relreplident = 'f' OR EXISTS (
			SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
			AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END))
		-- From version 18 on, a generated column in the identity makes updates fail too.
		AND NOT (current_setting('server_version_num')::int >= 180000 AND EXISTS (
			SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated <> '' AND NOT a.attisdropped
			AND (c.relreplident = 'f' OR EXISTS (
				SELECT FROM pg_index i WHERE i.indrelid = c.oid AND a.attnum = ANY (i.indkey)
				AND CASE c.relreplident WHEN 'd' THEN i.indisprimary ELSE i.indisreplident END)))),
		COALESCE(r.oid::bigint, 0),
		COALESCE(pub.is_plain AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL, false),
		concat_ws('/', c.oid, c.relfilenode, r.oid, pub.version)
	FROM parts
	JOIN pg_class c ON c.oid = parts.oid
	JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN pub ON true
	LEFT JOIN pg_publication_rel r ON r.prpubid = pub.oid AND r.prrelid = c.oid
	ORDER BY c.oid`

// survey returns the parts of the tables and of the control table, and whatever else is published. It takes no lock.
func (p *publication) survey(ctx context.Context, tables []follow.Table) (parts []part, err error) {
	schemas, names := []string{p.control.Schema}, []string{p.control.Name}
	for _, t := range tables {
		schemas = append(schemas, t.Schema)
		names = append(names, t.Name)
	}
	rows, err := p.db.QueryContext(ctx, surveySQL, p.name, schemas, names)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var t part
		err := rows.Scan(&t.wanted.Schema, &t.wanted.Name, &t.name.Schema, &t.name.Name, &t.oid, &t.kind,
			&t.isLogged, &t.hasIdentity, &t.entry, &t.isWhole, &t.version)
		if err != nil {
			return nil, err
		}
		parts = append(parts, t)
	}
	return parts, rows.Err()
}
