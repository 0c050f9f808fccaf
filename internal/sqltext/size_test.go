package sqltext_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// A quadratic step that allocates nothing would not end on texts of this size either.
func TestHugeTextsCostInProportion(t *testing.T) {
	const size, mostPerByte = 1 << 18, 400
	for name, c := range map[string]struct{ head, open, middle, shut, want string }{
		"list":            {"SELECT * FROM t WHERE id IN (", "1234567,", "1)", "", ""},
		"terms":           {"SELECT * FROM t WHERE ", "abc = 123 AND ", "b", "", ""},
		"alternatives":    {"SELECT * FROM t WHERE ", "abc = 123 OR ", "abc = 1", "", ""},
		"casts":           {"SELECT ", "CAST( ", "b", " AS char)", ""},
		"queries":         {"SELECT ", "(SELECT ", "b", ")", ""},
		"nesting":         {"DELETE FROM t WHERE ", "(abc = 1 AND ", "b", ")", "t:D"},
		"parentheses":     {"SELECT * FROM t WHERE ", "(   ", "b", "   )", ""},
		"unclosed":        {"SELECT ", "(      ", "", "", "*"},
		"rows":            {"INSERT INTO t (a, b) VALUES ", "(12345, 'text'), ", "(1, 2)", "", "t:I"},
		"assignments":     {"UPDATE t SET ", "abc = 12345, ", "b = 1", "", "t:U"},
		"statements":      {"", "DELETE FROM t WHERE id = 1;", "", "", "t:D"},
		"nested writes":   {"", "WITH x AS (DELETE FROM t WHERE a IN (", "1", "))", "*"},
		"unending writes": {"", "UPDATE t SET a = 1 WHERE b = 1 ", "", "", "*"},
		"joins":           {"INSERT INTO t SELECT * FROM u ", "JOIN v ON a = b ", "", "", "t:I"},
		"dotted name":     {"SELECT * FROM ", "abcdefg.", "t", "", ""},
		"string":          {"UPDATE t SET a = '", "it''s ", "'", "", "t:U"},
		"comments":        {"SELECT 1 ", "/* ", "*/", "", ""},
	} {
		n := size / len(c.open+c.shut)
		sql := c.head + strings.Repeat(c.open, n) + c.middle + strings.Repeat(c.shut, n)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s := sqltext.Parse(mysql, sql)
		runtime.ReadMemStats(&after)
		assert.Less(t, int(after.TotalAlloc-before.TotalAlloc)/size, mostPerByte, name)
		assert.Equal(t, c.want, changes(s), name)
		assert.Less(t, len(s.Shape), 4000, name)
	}
}
