package api_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// The writes of this file seem to say what they store, but the database stores something else, or more.

func codesWhere(condition string, args ...any) read {
	return rawRows("SELECT * FROM codes WHERE "+condition, args...)
}

// withCodes returns an app that caches the table codes, which the statements make.
func withCodes(t *testing.T, d database, statements ...string) *app {
	a := apptest.Open(t, d, nil)
	for _, statement := range statements {
		a.Must(a.Plain.Exec(statement))
	}
	return a.Use(kasket.Config{}, kasket.Table("codes"))
}

// follows checks that write changes the answer of the first read, and that all are right and hit again afterwards.
func follows(a *app, write func(), reads ...read) {
	a.T.Helper()
	for _, r := range reads {
		hitsSoon(a, r)
	}
	before := reads[0](a.Plain)
	write()
	require.NotEqual(a.T, before, reads[0](a.Plain), "the write has not changed the answer")
	for _, r := range reads {
		hitsSoon(a, r)
	}
}

func TestMySQLCutsWhiteSpaceEvenInStrictMode(t *testing.T) {
	for _, column := range []string{"char(2)", "varchar(2)", "varchar(2) COLLATE utf8mb4_bin"} {
		t.Run(column, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				const create = "CREATE TABLE codes (id %[1]s PRIMARY KEY, code %[1]s, KEY (code))"
				a := withCodes(t, d, fmt.Sprintf(create, column))
				follows(a, func() { a.Must(a.DB.Exec("INSERT INTO codes (id, code) VALUES (?, ?)", "np\n", "as")) },
					codesWhere("id = ?", "np"), codesWhere("code = ?", "as"))
				follows(a, func() { a.Must(a.DB.Exec("UPDATE codes SET code = ? WHERE id = ?", "eu\t\r\n", "np")) },
					codesWhere("code = ?", "eu"), codesWhere("code = ?", "as"))
			}, testenv.MariaDB, testenv.MySQL)
		})
	}
}

const smallCodes = "CREATE TABLE codes (id bigint PRIMARY KEY, code varchar(2), n tinyint, KEY (code), KEY (n))"

func TestMySQLCutsAndClampsUnlessItIsStrict(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += "&sql_mode=%27%27"
		a := withCodes(t, d, smallCodes)
		follows(a, func() { run(a, "INSERT INTO codes (id, code) VALUES (1, 'abc')") }, codesWhere("code = 'ab'"))
		follows(a, func() { run(a, "UPDATE codes SET n = 300 WHERE id = 1") }, codesWhere("n = 127"))
	}, testenv.MariaDB, testenv.MySQL)
}

func TestMySQLMayBeLaxForOneTransactionOrStatement(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withCodes(t, d, smallCodes, "INSERT INTO codes VALUES (1, 'a', 1)")
		if d.Kind == testenv.MariaDB {
			const lax = "SET STATEMENT sql_mode = '' FOR UPDATE codes SET code = 'xyz' WHERE id = 1"
			follows(a, func() { run(a, lax) }, codesWhere("code = 'xy'"))
		}
		follows(a, func() {
			require.NoError(t, a.DB.Transaction(func(tx *gorm.DB) error {
				a.Must(tx.Exec("SET sql_mode = ''"))
				a.Must(tx.Exec("UPDATE codes SET code = 'abc' WHERE id = 1"))
				return tx.Exec("SET sql_mode = DEFAULT").Error
			}))
		}, codesWhere("code = 'ab'"))
	}, testenv.MariaDB, testenv.MySQL)
}

func TestAnInsertThatMeetsARowSetsOffItsUpdateTrigger(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withCodes(t, d, "CREATE TABLE codes (id bigint AUTO_INCREMENT PRIMARY KEY, code varchar(2) UNIQUE, n int)",
			"INSERT INTO codes VALUES (1, 'a', 1)",
			"CREATE TRIGGER met BEFORE UPDATE ON codes FOR EACH ROW SET NEW.n = OLD.n + 1")
		follows(a, func() { run(a, "INSERT INTO codes (code) VALUES ('a') ON DUPLICATE KEY UPDATE id = id") },
			codesWhere("id = 1"))
	}, testenv.MariaDB, testenv.MySQL)
}

func TestSQLiteReplacesRowsAndNulls(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withCodes(t, d, "CREATE TABLE codes (id integer PRIMARY KEY, code text UNIQUE ON CONFLICT REPLACE, "+
			"n integer NOT NULL ON CONFLICT REPLACE DEFAULT 7)", "CREATE INDEX codes_n ON codes (n)",
			"INSERT INTO codes VALUES (1, 'a', 1), (2, 'b', 1)")
		follows(a, func() { run(a, "INSERT INTO codes (id, code, n) VALUES (3, 'a', 2)") }, codesWhere("id = 1"))
		follows(a, func() { run(a, "UPDATE codes SET code = 'b' WHERE id = 3") }, codesWhere("id = 2"))
		follows(a, func() { run(a, "UPDATE codes SET n = NULL WHERE id = 3") }, codesWhere("n = 7"))
	}, testenv.SQLite)
}

func TestPostgreSQLCutsNames(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withCodes(t, d, "CREATE TABLE codes (id bigint PRIMARY KEY, code name)", "CREATE INDEX ON codes (code)")
		long := strings.Repeat("x", 70)
		cut := codesWhere("code = ?", long[:63])
		a.Same(cut)
		a.Must(a.DB.Exec("INSERT INTO codes (id, code) VALUES (1, ?)", long))
		a.Same(cut)
	}, testenv.Postgres)
}

func TestDefaultsNullsAndExpressionsMoveRows(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := withCodes(t, d, "CREATE TABLE codes (id bigint PRIMARY KEY, a bigint DEFAULT 7, b bigint)",
			"CREATE INDEX codes_ab ON codes (a, b)")
		for _, step := range [][2]string{
			{"INSERT INTO codes (id) VALUES (1)", "a = 7"},
			{"UPDATE codes SET b = 2 WHERE id = 1", "a = 7 AND b = 2"},
			{"UPDATE codes SET a = a + 1, b = 2 WHERE id = 1", "a = 8 AND b = 2"},
			{"UPDATE codes SET a = 1, b = NULL WHERE id = 1", "a = 1 AND b IS NULL"},
			{"UPDATE codes SET a = '02', b = 2.0 WHERE id = 1", "a = 2 AND b = 2"},
			{"UPDATE codes SET id = 5 WHERE id = 1", "id = 5"},
			{"INSERT INTO codes (id, a) VALUES (3 + 3, 1), (7, 1)", "id = 6"},
			{"INSERT INTO codes (id) SELECT 8", "id = 8"},
		} {
			follows(a, func() { run(a, step[0]) }, codesWhere(step[1]), codesWhere("a = 2"), codesWhere("id = 1"))
		}
	})
}

func TestAGeneratedKeyEndsWhatFoundNothing(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		for i, query := range []string{
			"SELECT * FROM meters WHERE id = ?",
			"SELECT count(*) AS n FROM meters WHERE id = ?",
			"SELECT count(*) AS n FROM meters WHERE id = ? AND secret LIKE 'n%'",
			"SELECT id FROM meters WHERE id IN (1, ?) AND secret LIKE '%' ORDER BY id",
		} {
			next := 4 + i
			fetched := func(db *gorm.DB) apptest.Answer {
				found, err := kasket.Fetch(db, fmt.Sprint("has ", next), func(db *gorm.DB) (found []meter, err error) {
					err = db.Find(&found, next).Error
					return found, err
				})
				assert.NoError(t, err)
				return apptest.Answer{Value: len(found)}
			}
			insert := func() { a.Must(a.DB.Create(&meter{Secret: fmt.Sprint("n", i)})) }
			follows(a, insert, rawRows(query, next), fetched)
		}
	})
}
