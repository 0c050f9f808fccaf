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

// unusualWrite changes the row (1, 'a', 1) of history, or adds one with id 2.
type unusualWrite struct {
	kinds        []string
	setup, write string
	args         []any
}

var unusualWrites = map[string]unusualWrite{
	"returning without a count": {
		kinds: []string{testenv.SQLite, testenv.Postgres, testenv.MariaDB},
		write: "DELETE FROM history WHERE id = 1 AND name = 'a' AND team = 1 RETURNING id",
	},
	"table named like a keyword": {
		kinds: []string{testenv.MariaDB, testenv.MySQL},
		write: "REPLACE INTO history VALUES (1, 'b', 2)",
	},
	"join in parentheses": {
		kinds: []string{testenv.MySQL},
		write: "WITH x AS (SELECT 1) UPDATE (history JOIN x) SET team = 2",
	},
	"number that ends in a point": {
		kinds: []string{testenv.SQLite, testenv.Postgres},
		write: "UPDATE history SET team = 2 WHERE team < 2. RETURNING id",
	},
	"argument used twice": {
		kinds: []string{testenv.Postgres},
		write: "UPDATE history SET team = 2 WHERE name = $1 OR $1 IS NULL",
		args:  []any{"a"},
	},
	"conflict under the index's own collation": {
		kinds: []string{testenv.SQLite},
		setup: "CREATE UNIQUE INDEX caseless ON history (name COLLATE NOCASE)",
		write: "INSERT INTO history (id, name, team) VALUES (5, 'A', 2) ON CONFLICT (name) DO UPDATE SET team = 2",
	},
	"trigger that changes an inserted key": {
		kinds: []string{testenv.MariaDB, testenv.MySQL},
		setup: "CREATE TRIGGER shift BEFORE INSERT ON history FOR EACH ROW SET NEW.id = NEW.id + 1",
		write: "INSERT INTO history (id, name, team) VALUES (1, 'b', 2)",
	},
}

func TestUnusualWritesWorkAndAreNotMissed(t *testing.T) {
	t.Parallel()
	for name, w := range unusualWrites {
		t.Run(name, func(t *testing.T) { onServers(t, w.check, w.kinds...) })
	}
}

func (w unusualWrite) check(t *testing.T, d testenv.Database) {
	a := apptest.Open(t, d, nil)
	a.Must(a.Plain.Exec("CREATE TABLE history (id bigint PRIMARY KEY, name varchar(20), team bigint)"))
	a.Must(a.Plain.Exec("INSERT INTO history VALUES (1, 'a', 1)"))
	if w.setup != "" {
		a.Must(a.Plain.Exec(w.setup))
	}
	a.Use(kasket.Config{}, &Entry{})
	reads := []apptest.Read{
		apptest.Find[Entry]([]int{1, 2}), apptest.Find[Entry]("team = ?", 1), apptest.Find[Entry]("team = ?", 2),
	}
	a.Warm(reads...)
	before := reads[0](a.Plain)
	a.Must(a.DB.Exec(w.write, w.args...))
	require.NotEqual(t, before, reads[0](a.Plain))
	a.Warm(reads...)
}
