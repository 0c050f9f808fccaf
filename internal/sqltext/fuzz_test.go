package sqltext_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

func addForms(f *testing.F) {
	for _, e := range slices.Concat(writeForms, hiddenForms) {
		f.Add(e.sql)
	}
	for _, e := range conditionForms {
		f.Add("SELECT * FROM t WHERE " + e.sql + " ORDER BY id LIMIT 1")
		f.Add("UPDATE t SET b = 9 WHERE " + e.sql)
	}
}

func FuzzParse(f *testing.F) {
	addForms(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, d := range all {
			sqltext.ScanRoutine(d, text)
			sqltext.SplitTrigger(d, text)
			s := sqltext.Parse(d, text)
			var where []sqltext.Condition
			if s.Select != nil {
				where = s.Select.Where
				require.False(t, s.ChangesRows())
			} else if s.Write != nil {
				where = s.Write.Where
				require.Equal(t, text, s.Write.Body+s.Write.Tail)
				require.Equal(t, s.Write.Table, s.Targets[0].Name)
			}
			for _, c := range where {
				require.Equal(t, len(c.Columns) == 0, len(c.Values) == 0)
				require.Zero(t, len(c.Values)%max(len(c.Columns), 1))
				for _, param := range c.SQL.Params {
					require.True(t, 0 <= param && param < s.Params)
				}
			}
		}
	})
}
