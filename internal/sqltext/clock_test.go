package sqltext_test

import (
	"fmt"
	"testing"

	"github.com/kasket-go/kasket/internal/sqltext"
)

var clockForms = []example{
	{on(postgres), "SELECT * FROM t WHERE title = 'now' AND lower(title) LIKE $1 AND at > $2", "arguments [1]"},
	{on(postgres), "SELECT * FROM t WHERE data->>'k' = 'today' AND at IS NULL", "arguments []"},
	{on(postgres), "SELECT * FROM t WHERE at > 'yesterday 10:00'", "clock"},
	{on(postgres), "SELECT * FROM t WHERE at > 'no'\n'w'", "clock"},
	{on(postgres), `SELECT * FROM t WHERE at > E'\x6eow'`, "clock"},
	{on(postgres), "SELECT * FROM t WHERE span @> $1", "arguments [0]"},
	{on(postgres), "SELECT date 'today' FROM t", "clock"},
	{on(postgres), "SELECT $1::date, at::date, date(t.at) FROM t", "arguments [0]"},
	{on(postgres), "SELECT title::date FROM t", "clock"},
	{on(postgres), "SELECT at::text::date FROM t", "clock"},
	{on(postgres), "SELECT CAST(title AS timestamp) FROM t", "clock"},
	{on(postgres), "SELECT * FROM t ORDER BY coalesce(at, 'now')", "clock"},
	{on(mysql), "SELECT opens, year(at) FROM t WHERE opens < ? AND at > 'now' ORDER BY opens", "arguments []"},
	{on(mysql), "SELECT TIMESTAMP(opens) FROM t", "clock"},
	{on(mysql), "SELECT CAST(opens AS DATETIME) FROM t", "clock"},
	{on(mysql), "SELECT * FROM t WHERE opens < at", "clock"},
	{on(mysql), "SELECT opens AS o FROM t HAVING year(o) > 2000", "clock"},
	{on(sqlite), "SELECT date(at) FROM t WHERE at > 'now'", "arguments []"},
	{on(sqlite), "SELECT date(title) FROM t", "clock"},
}

func TestColumnTypesTellWhetherAQueryReadsTheClock(t *testing.T) {
	types := map[string]string{"title": "text", "data": "jsonb", "at": "timestamp", "opens": "time", "span": "tsrange"}
	typeOf := func(column string) (string, bool) { return types[column], types[column] != "" }
	check(t, clockForms, func(d sqltext.Dialect, sql string) string {
		q := sqltext.Parse(d, sql).Select
		reads, params := q.ReadsClock(typeOf)
		if reads {
			return "clock"
		}
		return fmt.Sprint("arguments ", params)
	})
}
