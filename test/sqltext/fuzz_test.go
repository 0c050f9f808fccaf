package sqltext_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// These would reach files, or outlast the input's own database.
var unsafeToRun = regexp.MustCompile(`(?i)attach|vacuum|pragma`)

// FuzzWritesAreSeen has SQLite run the text. A table that changes must be a
// target, and a row that changes must have the id that the text pins.
func FuzzWritesAreSeen(f *testing.F) {
	seeds, err := os.ReadFile("testdata/statements.txt")
	require.NoError(f, err)
	for seed := range strings.SplitSeq(strings.TrimSpace(string(seeds)), "\n\n") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dialect := sqltext.Dialect{Server: sqltext.SQLite}
		bare, _ := sqltext.SplitComments(dialect, text)
		s := sqltext.Parse(dialect, bare)
		if s.Anything || s.Temporary != nil || unsafeToRun.MatchString(text) {
			return
		}
		db, err := sql.Open("sqlite", ":memory:")
		require.NoError(t, err)
		defer db.Close()
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.ExecContext(t.Context(), `CREATE TABLE t (id INTEGER PRIMARY KEY, a, b, offset);
			CREATE INDEX i ON t (a); CREATE TABLE u (a); CREATE TABLE history (a);
			INSERT INTO t VALUES (1, 1, 0, 2), (2, 0, 2, 1), (3, 'x', NULL, 0); INSERT INTO u VALUES (1)`)
		require.NoError(t, err)
		contents := func(from string) (rows string) {
			// The table may be dropped.
			_ = conn.QueryRowContext(t.Context(), "SELECT group_concat(rowid || quote(a)"+from).Scan(&rows)
			return rows
		}
		spared := map[string]string{}
		for _, table := range []string{"t", "u", "history"} {
			isTable := func(target sqltext.Target) bool { return strings.EqualFold(target.Name.Table, table) }
			if !slices.ContainsFunc(s.Targets, isTable) {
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
