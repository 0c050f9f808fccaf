package sqltext_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

const unchanged = "unchanged"

var commentForms = []example{
	{all, "/* a */ SELECT /*+ b */ * /* c */ FROM t -- d\nWHERE id = 1 /* e */", "SELECT * FROM t WHERE id = 1"},
	{all, "SELECT count(*) FROM t /* a */", "SELECT count(*) FROM t"},
	{all, "SELECT '/* a */', '-- b' FROM t", unchanged},
	{all, "SELECT * FROM t WHERE a = 1 -/**/- 1", unchanged},
	{all, "SELECT * FROM t /* open", unchanged},
	{on(postgres), "SELECT count(/* a /* b */ */*) FROM t; -- c", "SELECT count( *) FROM t; -- c"},
	{on(postgres), "/*+ Set (TimeZone UTC) */ SELECT * FROM t", unchanged},
	{on(mysql, sqlite), "SELECT count(/* part of the column's name */*) FROM t", unchanged},
	{on(mysql), "SELECT * FROM t # a", "SELECT * FROM t"},
	{on(mysql), "SELECT * FROM t /*! WHERE a */", unchanged},
	{on(mysql), "SELECT /*+ set_var(sql_mode = '') */ * FROM t", unchanged},
	{on(sqlite), "SELECT * FROM t; -- a", unchanged},
}

func TestCommentsGoUnlessTheyMayChangeTheResult(t *testing.T) {
	check(t, commentForms, func(d sqltext.Dialect, sql string) string {
		if bare, _ := sqltext.SplitComments(d, sql); bare != sql {
			return bare
		}
		return unchanged
	})
}

func TestCommentsAreRestoredAroundAnotherQuery(t *testing.T) {
	_, comments := sqltext.SplitComments(mysql, "/*a*/ SELECT /*+ b */ * FROM t -- c\nWHERE id = 1 # d")
	require.Equal(t, "/*a*/ SELECT /*+ b */  * FROM u  -- c\n  # d", comments.Restore("SELECT * FROM u"))
}
