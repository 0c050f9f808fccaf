package sqltext_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

func addForms(f *testing.F) {
	for _, e := range slices.Concat(writeForms, hiddenForms, commentForms, clockForms) {
		f.Add(e.sql)
	}
	for _, e := range slices.Concat(conditionForms, verbatimForms) {
		f.Add("SELECT * FROM t WHERE " + e.sql + " ORDER BY id LIMIT 1")
		f.Add("UPDATE t SET b = 9 WHERE " + e.sql)
	}
}

func FuzzParse(f *testing.F) {
	addForms(f)
	f.Fuzz(func(t *testing.T, text string) {
		sqltext.ArrayElements(text)
		for _, d := range all {
			sqltext.ScanRoutine(d, text)
			sqltext.SplitTrigger(d, text)
			s := sqltext.Parse(d, text)
			requireSameWithoutComments(t, d, text, s)
			var where []sqltext.Condition
			if s.Select != nil {
				where = s.Select.Where
				require.False(t, s.ChangesRows())
				s.Select.ReadsClock(func(string) (string, bool) { return "time", true })
			} else if s.Write != nil {
				where = s.Write.Where
				require.Equal(t, text, s.Write.Body+s.Write.Tail)
				require.Equal(t, s.Write.Table, s.Targets[0].Name)
			}
			for _, c := range where {
				require.Equal(t, len(c.Columns) == 0, len(c.Values) == 0)
				require.Zero(t, len(c.Values)%max(len(c.Columns), 1))
				require.False(t, c.Verbatim && s.Select == nil)
				require.True(t, !c.Array || c.Verbatim && len(c.Values) == 1)
				for _, param := range c.SQL.Params {
					require.True(t, 0 <= param && param < s.Params)
				}
			}
		}
	})
}

// requireSameWithoutComments checks that taking comments out, and putting them back, keeps the verdict.
func requireSameWithoutComments(t *testing.T, d sqltext.Dialect, text string, s *sqltext.Statement) {
	verdict := func(s *sqltext.Statement) []any {
		all := []any{changes(s), effects(s), s.Calls, s.Builtins, s.Params, s.Atomic, s.Write == nil}
		if s.Select != nil {
			all = append(all, s.Select.Decline, s.Select.Table, s.Select.Names, len(s.Select.Where))
		}
		return all
	}
	bare, comments := sqltext.SplitComments(d, text)
	require.Equal(t, verdict(s), verdict(sqltext.Parse(d, bare)), bare)
	if s.Select != nil && s.Select.Decline == sqltext.Accepted && strings.HasPrefix(bare, "SELECT ") {
		require.Equal(t, verdict(s), verdict(sqltext.Parse(d, comments.Restore(bare))), bare)
	}
}
