package difftest_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Handle is narrow, so that an index covers every column that the plugin reads.
type Handle struct {
	ID    int64
	Name  string `gorm:"size:20;uniqueIndex" kasket:"index"`
	Score int64
}

func onServers(t *testing.T, test func(*testing.T, testenv.Database), kinds ...string) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, testenv.NewDatabase(t, kind))
		})
	}
}

func handles(from, to int) (rows []Handle) {
	for n := from; n <= to; n++ {
		rows = append(rows, Handle{Name: fmt.Sprint("h", n), Score: 1})
	}
	return rows
}

// In a small table MySQL prefers a scan, which would lock every row.
func TestWritesLockNoOtherRows(t *testing.T) {
	ids := []int{1, 2, 3, 4, 5}
	byName := clause.OnConflict{
		Columns:   []clause.Column{{Name: "name"}},
		DoUpdates: clause.Assignments(map[string]any{"score": 7}),
	}
	type write = func(*gorm.DB) *gorm.DB
	deleteWhere := func(conditions ...any) write {
		return func(db *gorm.DB) *gorm.DB { return db.Delete(&Handle{}, conditions...) }
	}
	updateWhere := func(condition any) write {
		return func(db *gorm.DB) *gorm.DB { return db.Model(&Handle{}).Where(condition).Update("score", 7) }
	}
	writes := map[string]write{
		"delete by ids":       deleteWhere(ids),
		"delete by names":     deleteWhere("name IN ?", []string{"h1", "h2", "h3", "h4"}),
		"delete by range":     deleteWhere("id < 5"),
		"failed lock by name": deleteWhere("name = ? AND score = ?", "h1", 0),
		"some of the ids":     deleteWhere("id IN ? AND id * score > ?", ids, 3),
		"update by ids":       updateWhere(ids),
		"update by range":     updateWhere("id < 5"),
		"update by prefix":    updateWhere("name < 'h4'"),
		"rename by ids": func(db *gorm.DB) *gorm.DB {
			return db.Exec("UPDATE handles SET name = CONCAT(name, 'x') WHERE id IN ?", ids)
		},
		"failed optimistic lock": func(db *gorm.DB) *gorm.DB {
			return db.Model(&Handle{ID: 1}).Where("score = ?", 0).Update("score", 7)
		},
		"batch":          func(db *gorm.DB) *gorm.DB { return db.Create(handles(10, 30)) },
		"upsert by name": func(db *gorm.DB) *gorm.DB { return db.Clauses(byName).Create(handles(1, 5)) },
	}
	onServers(t, func(t *testing.T, d testenv.Database) {
		a := apptest.New(t, d, &Handle{})
		a.Must(a.Plain.Create(handles(1, 8)))
		a.Warm(apptest.First[Handle]("name = ?", "h1"))
		unlocked := func(db *gorm.DB, level sql.IsolationLevel, run write) (ids []int) {
			tx := a.Must(db.Begin(&sql.TxOptions{Isolation: level}))
			defer tx.Rollback()
			a.Must(run(tx))
			a.Must(a.Plain.Raw("SELECT id * score FROM handles FOR UPDATE SKIP LOCKED").Scan(&ids))
			return ids
		}
		for name, run := range writes {
			for _, level := range []sql.IsolationLevel{sql.LevelDefault, sql.LevelReadCommitted} {
				got := unlocked(a.DB, level, run)
				assert.Subset(t, got, unlocked(a.Plain, level, run), "%s, %v: %q", name, level, a.Wire.Queries())
			}
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

// A child's insert holds a weak lock on its parent, for which a change of a unique
// column waits. If that held the row meanwhile, the child could not update it.
func TestChangeOfUniqueColumnAddsNoDeadlock(t *testing.T) {
	for _, set := range []string{"name = 'new'", "id = 9, name = 'new'"} {
		t.Run(set, func(t *testing.T) { changeUniqueColumn(t, set) })
	}
}

const waitingForLocks = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

func changeUniqueColumn(t *testing.T, set string) {
	onServers(t, func(t *testing.T, d testenv.Database) {
		a := apptest.New(t, d, &Handle{})
		a.Must(a.Plain.Create(handles(1, 2)))
		reads := []apptest.Read{apptest.First[Handle]("name = ?", "h1"), apptest.First[Handle]("name = ?", "new")}
		a.Warm(reads...)
		child := a.Must(a.Plain.Begin())
		defer child.Rollback()
		a.Must(child.Exec("SELECT FROM handles WHERE id = 1 FOR KEY SHARE"))

		renamed := make(chan error, 1)
		go func() { renamed <- a.DB.Exec("UPDATE handles SET " + set + " WHERE id = 1").Error }()
		require.Eventually(t, func() bool {
			return len(rowsOf(t, a.Plain, waitingForLocks)) > 0
		}, time.Minute, 5*time.Millisecond)
		a.Must(child.Exec("UPDATE handles SET score = 2 WHERE id = 1"))
		a.Must(child.Commit())
		require.NoError(t, <-renamed)
		a.Miss(reads...)
	}, testenv.Postgres)
}

func readCommitted(d testenv.Database) testenv.Database {
	switch d.Kind {
	case testenv.MySQL:
		d.DSN += "&transaction_isolation=%27READ-COMMITTED%27"
	case testenv.MariaDB:
		d.DSN += "&tx_isolation=%27READ-COMMITTED%27"
	}
	return d
}

func TestOptimisticLockingUnderReadCommittedExpiresOnlyItsRow(t *testing.T) {
	onServers(t, func(t *testing.T, d testenv.Database) {
		a := apptest.New(t, readCommitted(d), &Login{})
		a.Must(a.DB.Create([]Login{{ID: 1, Email: "a", Team: 1, Amount: 1}, {ID: 2, Email: "b", Team: 2, Amount: 1}}))
		own := []apptest.Read{
			apptest.First[Login](1), apptest.First[Login]("email = ?", "a"), apptest.Find[Login]("team = ?", 1),
		}
		others := []apptest.Read{apptest.First[Login](2), apptest.Find[Login]("team = ?", 2)}
		a.Warm(slices.Concat(own, others)...)
		for version, write := range []string{
			"UPDATE logins SET amount = 2", "UPDATE logins SET amount = 3, email = 'c'", "DELETE FROM logins",
		} {
			a.Must(a.DB.Exec(write + " WHERE id = 1 AND amount = 0"))
			a.Warm(own...)
			a.Must(a.DB.Exec(write+" WHERE id = 1 AND amount = ?", version+1))
			a.Miss(own[2])
			a.Warm(own...)
			a.Hit(others...)
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

// Under READ COMMITTED a row can come to match between the plugin's read and the write.
func TestRowThatComesToMatchIsNotMissed(t *testing.T) {
	onServers(t, func(t *testing.T, d testenv.Database) {
		a := apptest.New(t, readCommitted(d), &Login{})
		late := []apptest.Read{
			apptest.First[Login](2), apptest.Find[Login]("team = ?", 2), apptest.First[Login]("email = ?", "late"),
		}
		for _, write := range []string{
			"UPDATE logins SET team = 9 WHERE amount = 1",
			"UPDATE logins SET team = 9 WHERE id IN (1, 2)",
			"UPDATE logins SET team = 9 WHERE id IN (1, 2) AND amount = 1",
			"UPDATE logins SET amount = 2 WHERE id IN (1, 2) AND amount = 1",
			"DELETE FROM logins WHERE id IN (1, 2) AND amount = 1",
			"UPDATE logins SET email = CONCAT(email, 'x') WHERE amount = 1",
			"DELETE FROM logins WHERE email IN ('early', 'late')",
		} {
			a.Must(a.DB.Exec("DELETE FROM logins"))
			a.Must(a.DB.Create(&Login{ID: 1, Email: "early", Team: 1, Amount: 1}))
			a.Warm(late...)
			a.Wire.Before(func(_ context.Context, sql string) error {
				if strings.HasPrefix(sql, write) {
					a.Wire.Before(nil)
					a.Must(a.DB.Create(&Login{ID: 2, Email: "late", Team: 2, Amount: 1}))
					for _, read := range late {
						a.Same(read) // it is cached, unless the write has fenced it ahead
					}
				}
				return nil
			})
			require.EqualValues(t, 2, a.Must(a.DB.Exec(write)).RowsAffected, write)
			a.Warm(late...)
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}
