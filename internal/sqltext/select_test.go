package sqltext_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

func TestReadsAreDeclinedWithTheReason(t *testing.T) {
	check(t, []example{
		{all, "SELECT * FROM t WHERE id = 1;", "plain"},
		{all, "SELECT x.a, b FROM s.t AS x ORDER BY x.id DESC LIMIT 1", "plain"},
		{all, "SELECT count(*), lower(a) FROM t GROUP BY a HAVING count(*) > 1", "computed"},
		{all, "SELECT DISTINCT a FROM t", "computed"},
		{all, "SELECT * FROM t LIMIT 1 OFFSET 2", "plain"},
		{all, "SELECT * FROM t LIMIT 1 + 1 OFFSET 2", "computed"},
		{all, "SELECT * FROM t LIMIT 1, 2", "computed"},
		{all, "SELECT * FROM t, u", "other tables"},
		{all, "SELECT * FROM t JOIN u ON a = b", "other tables"},
		{all, "SELECT * FROM t WHERE id IN (SELECT id FROM u)", "other tables"},
		{all, "SELECT * FROM t UNION SELECT * FROM u", "other tables"},
		{all, "WITH t AS (SELECT 1) SELECT * FROM t", "other tables"},
		{all, "SELECT * FROM t WHERE a < now() + 1", "volatile"},
		{all, "SELECT * FROM t WHERE a < CURRENT_DATE", "volatile"},
		{all, "SELECT s.lower(a) FROM t", "volatile"},
		{all, "SELECT * FROM t ORDER BY random()", "volatile"},
		{all, "SELECT * FROM t WHERE a < 1. FOR UPDATE", "locking"},
		{all, "SELECT 1", "unrecognised"},
		{all, "SELECT * FROM t WHERE", "unrecognised"},
		{all, "SELECT * FROM t; SELECT * FROM u", "no read"},
		{on(postgres), "SELECT delete, update, lock FROM t WHERE id = 1 AND lock AND insert", "plain"},
		{on(postgres), "SELECT to_char(a, 'YYYY'), string_agg(b, ',' ORDER BY b), array_agg(c) FROM t", "computed"},
		{on(postgres), "SELECT count(*) FILTER (WHERE a LIKE ('x')), a::numeric(5, 2) FROM t", "computed"},
		{on(postgres), "SELECT * FROM t WHERE a->>'k' = 'v' AND a @> $1 AND a ?| ARRAY['k'] AND b=-1", "plain"},
		{on(postgres), "SELECT * FROM t WHERE a <=> 1", "volatile"},
		{on(postgres), "SELECT a::regclass FROM t", "volatile"},
		{on(postgres), "SELECT CAST(a AS s.text) FROM t", "volatile"},
		{on(postgres), "SELECT ('no' || 'w')::date FROM t", "volatile"},
		{on(postgres), "SELECT lastval() FROM t", "volatile"},
		{on(mysql), "SELECT * FROM t x USE INDEX (i) FORCE KEY FOR ORDER BY (i, j) WHERE x.id = 1", "plain"},
		{on(mysql), "SELECT * FROM t IGNORE INDEX (i) JOIN u", "other tables"},
		{on(mysql), "SELECT * FROM t USE INDEX (i) FOR UPDATE", "locking"},
		{on(mysql), "SELECT DATE_FORMAT(a, '%Y'), GROUP_CONCAT(b ORDER BY b SEPARATOR ',') FROM t", "computed"},
		{on(mysql), "SELECT * FROM t WHERE a->>'$.k' = 'v' AND 1 MEMBER OF (a)", "plain"},
		{on(mysql), "SELECT SQL_CALC_FOUND_ROWS * FROM t", "volatile"},
		{on(mysql), "SELECT unix_timestamp() FROM t", "volatile"},
		{on(mysql), "SELECT TIMESTAMP(TIME '10:00') FROM t", "volatile"},
		{on(mysql), "SELECT TIMESTAMP({t '10:00'}) FROM t", "volatile"},
		{on(mysql), "SELECT TIMESTAMP(CAST(a AS TIME)) FROM t", "volatile"},
		{on(mysql), "SELECT /*+ SET_VAR(sql_select_limit = 1) */ * FROM t", "unrecognised"},
		{on(sqlite), "SELECT replace, merge FROM t INDEXED BY i WHERE id = 1", "plain"},
		{on(sqlite), "SELECT strftime('%Y', t.a, '+1 day'), total(b) FROM t NOT INDEXED", "computed"},
		{on(sqlite), "SELECT strftime('%Y') FROM t", "volatile"},
		{on(sqlite), "SELECT date('now') FROM t", "volatile"},
		{on(sqlite), "SELECT date(a, 'localtime') FROM t", "volatile"},
		{on(postgres), "SELECT * FROM t WHERE a = user", "volatile"},
		{on(postgres), "SELECT * FROM t TABLESAMPLE system (1)", "unrecognised"},
		{on(postgres), "SELECT * FROM t WHERE id = $2000000000", "unrecognised"},
		{on(postgres), "SELECT * INTO u FROM t", "no read"},
		{on(mysql), "SELECT * FROM t WHERE a = @v", "volatile"},
		{on(mysql), "SELECT * FROM t LOCK IN SHARE MODE", "locking"},
		{on(mysql), "SELECT a INTO @v FROM t", "unrecognised"},
		{on(mysql), "SELECT * FROM t WHERE id = 1 AND a = 1e0or 1", "unrecognised"},
		{on(sqlite), "SELECT * FROM t WHERE id IN u", "other tables"},
		{on(sqlite), "SELECT * FROM t WHERE id = :id", "unrecognised"},
		{on(sqlite), "SELECT * FROM t WHERE id = ?2", "unrecognised"},
	}, func(d sqltext.Dialect, sql string) string {
		q := sqltext.Parse(d, sql).Select
		switch {
		case q == nil:
			return "no read"
		case q.Plain && q.Decline == sqltext.Accepted:
			return "plain"
		}
		return []string{"computed", "unrecognised", "other tables", "volatile", "locking"}[q.Decline]
	})
}

func pins(where []sqltext.Condition) string {
	var pinned []string
	for _, c := range where {
		var values []any
		for _, operand := range c.Values {
			values = append(values, operand.Value([]any{"first", "second"}))
		}
		if c.Columns != nil {
			pinned = append(pinned, fmt.Sprintf("%v=%v", c.Columns, values))
		}
	}
	return strings.Join(pinned, " ")
}

var conditionForms = []example{
	{all, "id = 1", "[id]=[1]"},
	{all, "(('it''s' = t.a) AND (b IS NULL)) AND c > 1", "[a]=[it's] [b]=[<nil>]"},
	{all, "id IN (1, 2) AND (a = 1 OR b = 2)", "[id]=[1 2]"},
	{all, "(a, b) IN ((1, 2), (3, 4))", "[a b]=[1 2 3 4]"},
	{all, "a BETWEEN 1 AND 2 AND id = true", "[id]=[true]"},
	{all, "a BETWEEN 1 AND id = 1", ""},
	{all, "id = 1 AND a = 1\nOR b = 2", ""},
	{all, "NOT id = 1", ""},
	{all, "id NOT IN (1)", ""},
	{all, "id IS NOT NULL", ""},
	{all, "1 <= id", ""},
	{all, "id = 1 + 1", ""},
	{all, "id = 1.5", ""},
	{all, "id = 1 IS FALSE", ""},
	{all, "id = 99999999999999999999", ""},
	{all, "id IN (1, a)", ""},
	{all, "id IN (NULL)", "[id]=[<nil>]"},
	{all, "id NOT IN (NULL)", ""},
	{all, "u.id = 1", ""},
	{all, "id = 1 OR (t.id IN (2, 3) OR 4 = id)", "[id]=[1 2 3 4]"},
	{all, "(id = 1 OR id = 2) AND a = 3", "[id]=[1 2] [a]=[3]"},
	{all, "id = 1 OR id = 2 AND a = 3", ""},
	{all, "id = 1 OR a = 2", ""},
	{all, "NOT (id = 1 OR id = 2)", ""},
	{all, "CASE WHEN id = 1 OR id = 2 OR id = 3 THEN 0 ELSE 1 END", ""},
	{on(postgres), "a[1] = 2 AND id = 1 AND b = ARRAY[c AND a = 1 AND c]", "[id]=[1]"},
	{all, "a = 'x' COLLATE nocase", ""},
	{all, "CASE WHEN a AND id = 1 AND b THEN 0 ELSE 1 END = 1", ""},
	{on(postgres), "b = $2 AND A = $1", "[b]=[second] [a]=[first]"},
	{on(mysql, sqlite), "a = ? AND `b` IN (?)", "[a]=[first] [b]=[second]"},
	{on(mysql, sqlite), "id = 1 AND a < offset OR b", ""},
	{on(mysql), "CASE WHEN end AND id = 1 AND b THEN 0 ELSE 1 END", ""},
	{on(mysql), "id = 1 AND a || b", ""},
	{on(mysql), "id = 1 AND a XOR b", ""},
	{on(mysql), `a = 'x\n'`, ""},
	{on(mysql), `a = "x"`, "[a]=[x]"},
	{on(ansi), `a = "x"`, ""},
}

func TestOnlyTermsThatMustHoldPinColumns(t *testing.T) {
	check(t, conditionForms, func(d sqltext.Dialect, where string) string {
		return pins(sqltext.Parse(d, "SELECT * FROM t WHERE "+where+" ORDER BY id").Select.Where)
	})
	check(t, conditionForms, func(d sqltext.Dialect, where string) string {
		return pins(sqltext.Parse(d, "DELETE FROM t WHERE "+where).Write.Where)
	})
}

var verbatimForms = []example{
	{all, "id = 1 OR id IS NULL", "[id]=[1 <nil>]"},
	{all, "id = CAST(1 AS integer)", "[id]=[1] to integer"},
	{all, "id = CAST(1 AS char)", ""},
	{all, "id = CAST(1 AS integer) + 1", ""},
	{all, "CAST(id AS integer) = 1", ""},
	{on(postgres), "id IN ($1::bigint, $2::bigint)", "[id]=[first second] to integer"},
	{on(postgres), "a = $1::varchar", "[a]=[first] to text"},
	{on(postgres), "a = $1::varchar(3)", ""},
	{on(postgres), "id = $1::bool::int", ""},
	{on(postgres), "id = ANY($1)", "[id]=[first] array"},
	{on(postgres), "id = ANY($1::uuid[])", "[id]=[first] array to uuid"},
	{on(postgres), "id = SOME(ARRAY[1, 2]::int[])", "[id]=[1 2] to integer"},
	{on(postgres), "id = ANY(ARRAY[1, a])", ""},
	{on(postgres), "id = ANY(ARRAY[1] || a)", ""},
	{on(postgres), "id = ANY($1) IS FALSE", ""},
	{on(postgres), "id = ANY($1) OR id = 1", ""},
	{on(postgres), "id <> ANY($1)", ""},
	{on(postgres), "id = ALL($1)", ""},
	{on(postgres), "$1 = ANY(a)", ""},
	{on(mysql), "id = CAST(? AS UNSIGNED INTEGER)", "[id]=[first] to integer"},
}

func TestCastsAndArraysFixColumnsVerbatim(t *testing.T) {
	check(t, verbatimForms, func(d sqltext.Dialect, where string) string {
		c := sqltext.Parse(d, "SELECT * FROM t WHERE "+where).Select.Where[0]
		require.Equal(t, c.Columns != nil, c.Verbatim, where)
		require.Empty(t, pins(sqltext.Parse(d, "DELETE FROM t WHERE "+where).Write.Where))
		if c.Columns == nil {
			return ""
		}
		description := pins([]sqltext.Condition{c})
		if c.Array {
			description += " array"
		}
		return description + []string{"", " to integer", " to text", " to uuid"}[c.Values[0].Cast]
	})
}

func TestArrayElements(t *testing.T) {
	for array, want := range map[string][]any{
		`{}`:                         nil,
		`{1,-2}`:                     {"1", "-2"},
		`{null,"NULL","","a\"\\,}"}`: {nil, "NULL", "", `a"\,}`},
	} {
		got, ok := sqltext.ArrayElements(array)
		require.True(t, ok, array)
		require.Equal(t, want, got)
	}
	malformed := []string{``, `1`, `{`, `{1`, `{1,}`, `{1}x`, `{{1}}`, `{1, 2}`, `{"a}`, `{"a\}`, `[0:0]={1}`}
	for _, array := range malformed {
		_, ok := sqltext.ArrayElements(array)
		require.False(t, ok, array)
	}
}

func TestWritesAreTakenApart(t *testing.T) {
	check(t, []example{
		{all, "UPDATE t x SET a = 1, b = f(1, 2) WHERE x.id = 1", "sets [a b] where [id]=[1] repeatable"},
		{all, "UPDATE t SET a = 1 WHERE id = 1 AND b < now()", "sets [a] where [id]=[1]"},
		{all, "DELETE FROM t WHERE a = 1 ORDER BY id LIMIT 1", "where [a]=[1] repeatable limited"},
		{all, "DELETE FROM t WHERE a < 1. RETURNING id", "repeatable returning"},
		{all, "INSERT INTO t (a, b) VALUES (1, NULL), (DEFAULT, f())", "4 values"},
		{all, "INSERT INTO t (a) SELECT a FROM u JOIN v ON b = c", ""},
		{on(postgres, sqlite), "UPDATE t SET (a, b) = (1, 2) FROM u WHERE id = 1", "sets [a b]"},
		{on(postgres, sqlite), "INSERT INTO t (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1 WHERE c",
			"sets [b] 1 values conflict [a]"},
		{on(postgres), "UPDATE t SET a = $1 WHERE $1 IS NULL", "sets [a]"},
		{on(postgres), "DELETE FROM t WHERE CURRENT OF c", "not simple"},
		{on(mysql), "INSERT IGNORE INTO t (a) VALUES (1)", "1 values conflict []"},
		{on(mysql), "DELETE FROM t WHERE id = 1 AND a < returning OR b", "not simple"},
		{on(sqlite), "INSERT INTO t VALUES (1) ON CONFLICT (a) DO NOTHING ON CONFLICT DO UPDATE SET b = 1",
			"not simple"},
		{on(mysql), "UPDATE t SET a = returning, b = 2", "not simple"},
		{on(mysql), "UPDATE t USE INDEX (i, j) SET t.a = 1 WHERE id = 1", "sets [a] where [id]=[1] repeatable"},
		{on(postgres), "UPDATE t SET t.field = 1", "not simple"},
		{on(postgres), "DELETE FROM t WHERE id = ANY($1) AND a = $2::int AND (b = 1 OR b IS NULL)", "repeatable"},
	}, func(d sqltext.Dialect, sql string) string {
		w := sqltext.Parse(d, sql).Write
		if w == nil {
			return "not simple"
		}
		var words []string
		add := func(set bool, word ...any) {
			if set {
				words = append(words, fmt.Sprint(word...))
			}
		}
		add(w.Assigned != nil, "sets ", w.Assigned)
		add(pins(w.Where) != "", "where ", pins(w.Where))
		add(w.Values != nil, len(w.Values), " values")
		add(w.OnConflict, "conflict ", w.ConflictColumns)
		add(w.Repeatable, "repeatable")
		add(w.Limited, "limited")
		add(w.Returning, "returning")
		return strings.Join(words, " ")
	})
}

func TestBodyEndsBeforeTrailingComments(t *testing.T) {
	w := sqltext.Parse(sqlite, "DELETE FROM t /* a */ WHERE b; -- c").Write
	require.Equal(t, []string{"DELETE FROM t /* a */ WHERE b", "; -- c"}, []string{w.Body, w.Tail})
}

func TestBuilderRenumbersArguments(t *testing.T) {
	w := sqltext.Parse(postgres, "UPDATE t SET a = $1 WHERE b = $3 AND c -- d\n> $2").Write
	b := &sqltext.Builder{Dialect: postgres}
	b.All(w.Where, []any{1, 2, 3}).Text(" AND ").In([]string{`x"`, "y"}, []any{4, 5, 6, 7})
	require.Equal(t, "(b = $1) AND (c -- d\n"+`> $2) AND ("x""","y") IN (($3,$4),($5,$6))`, b.SQL())
	require.Equal(t, []any{3, 2, 4, 5, 6, 7}, b.Args)
}
