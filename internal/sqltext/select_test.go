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
		{all, "SELECT * FROM t WHERE a < now()", "volatile"},
		{all, "SELECT * FROM t WHERE a < CURRENT_DATE", "volatile"},
		{all, "SELECT s.lower(a) FROM t", "volatile"},
		{all, "SELECT * FROM t ORDER BY random()", "volatile"},
		{all, "SELECT * FROM t WHERE a < 1. FOR UPDATE", "locking"},
		{all, "SELECT 1", "unrecognised"},
		{all, "SELECT * FROM t WHERE", "unrecognised"},
		{all, "SELECT * FROM t; SELECT * FROM u", "no read"},
		{on(postgres), "SELECT * FROM t WHERE a > 'yesterday 10:00'", "volatile"},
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

func TestWritesAreTakenApart(t *testing.T) {
	check(t, []example{
		{all, "UPDATE t x SET a = 1, b = f(1, 2) WHERE x.id = 1", "sets [a b] where [id]=[1] repeatable"},
		{all, "UPDATE t SET a = 1 WHERE id = 1 AND b < now()", "sets [a] where [id]=[1]"},
		{all, "DELETE FROM t WHERE a = 1 ORDER BY id LIMIT 1", "where [a]=[1] repeatable limited"},
		{all, "DELETE FROM t WHERE a < 1. RETURNING id", "repeatable returning"},
		{all, "INSERT INTO t (a, b) VALUES (1, NULL), (DEFAULT, f())", "4 values"},
		{all, "INSERT INTO t (a) SELECT a FROM u JOIN v ON b = c", ""},
		{on(postgres, sqlite), "UPDATE t SET (a, b) = (1, 2) FROM u WHERE id = 1", "sets [a b]"},
		{on(postgres, sqlite), "INSERT INTO t (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1 WHERE c", "sets [b] 1 values conflict [a]"},
		{on(postgres), "UPDATE t SET a = $1 WHERE $1 IS NULL", "sets [a]"},
		{on(postgres), "DELETE FROM t WHERE CURRENT OF c", "not simple"},
		{on(mysql), "INSERT IGNORE INTO t (a) VALUES (1)", "1 values conflict []"},
		{on(mysql), "DELETE FROM t WHERE id = 1 AND a < returning OR b", "not simple"},
		{on(sqlite), "INSERT INTO t VALUES (1) ON CONFLICT (a) DO NOTHING ON CONFLICT DO UPDATE SET b = 1", "not simple"},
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
