package sqltext_test

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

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

// These would reach files, or outlast the input's own database.
var unsafeToRun = regexp.MustCompile(`(?i)attach|vacuum|pragma`)

// FuzzWritesAreSeen has SQLite run the text. A table that changes must be a
// target, and a row that changes must have the id that the text pins.
func FuzzWritesAreSeen(f *testing.F) {
	addForms(f)
	f.Fuzz(func(t *testing.T, text string) {
		s := sqltext.Parse(sqlite, text)
		if s.Anything || s.Temporary != nil || unsafeToRun.MatchString(text) {
			return
		}
		db, err := sql.Open("sqlite", ":memory:")
		require.NoError(t, err)
		defer db.Close()
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.ExecContext(t.Context(), `CREATE TABLE t (id INTEGER PRIMARY KEY, a, b, offset); CREATE TABLE u (a); CREATE TABLE history (a);
			INSERT INTO t VALUES (1, 1, 0, 2), (2, 0, 2, 1), (3, 'x', NULL, 0); INSERT INTO u VALUES (1)`)
		require.NoError(t, err)
		contents := func(from string) (rows string) {
			_ = conn.QueryRowContext(t.Context(), "SELECT group_concat(rowid || quote(a)"+from).Scan(&rows) // it may be dropped
			return rows
		}
		spared := map[string]string{}
		for _, table := range []string{"t", "u", "history"} {
			if !slices.ContainsFunc(s.Targets, func(target sqltext.Target) bool { return strings.EqualFold(target.Name.Table, table) }) {
				spared[") FROM main."+table] = ""
			}
		}
		if ids := pinnedIDs(s.Write); ids != "" {
			spared[" || quote(b)) FROM main.t WHERE id NOT IN ("+ids+")"] = ""
		}
		for from := range spared {
			spared[from] = contents(from)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, _ = conn.ExecContext(ctx, text); ctx.Err() != nil {
			return
		}
		for from, before := range spared {
			require.Equal(t, before, contents(from), from)
		}
	})
}

// pinnedIDs lists the ids of t to which a write is confined, if it is.
func pinnedIDs(w *sqltext.Write) string {
	if w == nil || slices.ContainsFunc(w.Assigned, func(name string) bool { return name != "a" && name != "b" }) {
		return ""
	}
	for _, c := range w.Where {
		ids := []string{"0"}
		for _, operand := range c.Values {
			if id, ok := operand.Literal.(int64); ok {
				ids = append(ids, fmt.Sprint(id))
			}
		}
		if slices.Equal(c.Columns, []string{"id"}) && len(ids) > len(c.Values) {
			return strings.Join(ids, ",")
		}
	}
	return ""
}
