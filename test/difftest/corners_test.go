package difftest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Entry lives in a table that is named like a keyword.
type Entry struct {
	ID   int64
	Name string `kasket:"index"`
	Team int64  `kasket:"index"`
}

func (Entry) TableName() string { return "history" }

func TestUnusualWritesWorkAndAreNotMissed(t *testing.T) {
	t.Parallel()
	all := []string{testenv.SQLite, testenv.Postgres, testenv.MariaDB, testenv.MySQL}
	for name, c := range map[string]struct {
		kinds        []string
		setup, write string
		args         []any
	}{
		"returning without a count":   {kinds: all[:3], write: "DELETE FROM history WHERE id = 1 AND name = 'a' AND team = 1 RETURNING id"},
		"table named like a keyword":  {kinds: all[2:], write: "REPLACE INTO history VALUES (1, 'b', 2)"},
		"join in parentheses":         {kinds: all[3:], write: "WITH x AS (SELECT 1) UPDATE (history JOIN x) SET team = 2"},
		"number that ends in a point": {kinds: all[:2], write: "UPDATE history SET team = 2 WHERE team < 2. RETURNING id"},
		"argument used twice":         {kinds: all[1:2], write: "UPDATE history SET team = 2 WHERE name = $1 OR $1 IS NULL", args: []any{"a"}},
		"conflict under the index's own collation": {
			kinds: all[:1], setup: "CREATE UNIQUE INDEX caseless ON history (name COLLATE NOCASE)",
			write: "INSERT INTO history (id, name, team) VALUES (5, 'A', 2) ON CONFLICT (name) DO UPDATE SET team = 2",
		},
		"trigger that changes an inserted key": {
			kinds: all[2:], setup: "CREATE TRIGGER shift BEFORE INSERT ON history FOR EACH ROW SET NEW.id = NEW.id + 1",
			write: "INSERT INTO history (id, name, team) VALUES (1, 'b', 2)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			onServers(t, func(t *testing.T, d testenv.Database) {
				a := apptest.Open(t, d, nil)
				a.Must(a.Plain.Exec("CREATE TABLE history (id bigint PRIMARY KEY, name varchar(20), team bigint)"))
				a.Must(a.Plain.Exec("INSERT INTO history VALUES (1, 'a', 1)"))
				if c.setup != "" {
					a.Must(a.Plain.Exec(c.setup))
				}
				a.Use(kasket.Config{}, &Entry{})
				reads := []apptest.Read{apptest.Find[Entry]([]int{1, 2}), apptest.Find[Entry]("team = ?", 1), apptest.Find[Entry]("team = ?", 2)}
				a.Warm(reads...)
				before := reads[0](a.Plain)
				a.Must(a.DB.Exec(c.write, c.args...))
				require.NotEqual(t, before, reads[0](a.Plain))
				a.Warm(reads...)
			}, c.kinds...)
		})
	}
}
