package faulttest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/testenv"
)

var mysqlServers = []string{testenv.MariaDB, testenv.MySQL}

func TestAnUncommittedRowIsNeverCached(t *testing.T) {
	const level = " TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"
	each(t, mysqlServers, func(t *testing.T, kind string) {
		t.Parallel()
		for _, how := range []string{"DSN", "SET SESSION", "SET"} {
			t.Run(how, func(t *testing.T) {
				playOn(t, kind, func(s *scene) {
					outsider := s.database.Open(s, nil)
					if how == "DSN" && kind == testenv.MariaDB {
						s.database.DSN += "&tx_isolation=%27READ-UNCOMMITTED%27"
					} else if how == "DSN" {
						s.database.DSN += "&transaction_isolation=%27READ-UNCOMMITTED%27"
					}
					p := s.joinPrivately()
					p.Pool.SetMaxOpenConns(1)
					s.elapse(2*viewTTL, item(2), p)

					tx := p.Must(outsider.Begin())
					defer tx.Rollback()
					require.NoError(s, bump(tx, 1))
					if how != "DSN" {
						p.run(how + level)
					}
					// Without arguments it is one statement, which the level of SET is for.
					read := func() (found Item) {
						p.Must(p.DB.Raw("SELECT * FROM items WHERE id = 1").Find(&found))
						return found
					}
					require.EqualValues(s, 1, read().Version, "as plain GORM, it reads the uncommitted row")
					p.Must(tx.Rollback())
					require.Zero(s, read().Version)
					p.Same(item(1))
				})
			})
		}
	})
}

// onOneConnection plays statements that depend on the one before them. Between
// them the script calls pause, in which housekeeping may fall due.
func onOneConnection(t *testing.T, script func(s *scene, db *gorm.DB, pause func())) {
	each(t, mysqlServers, func(t *testing.T, kind string) {
		t.Parallel()
		for _, name := range []string{"alone", "in a fleet"} {
			t.Run(name, func(t *testing.T) {
				playOn(t, kind, func(s *scene) {
					all := []*process{s.join()}
					all[0].Pool.SetMaxOpenConns(1)
					s.settle(item(1), all...)
					if name == "in a fleet" {
						all = append(all, s.join())
					}
					for _, quiet := range []time.Duration{0, viewTTL * 3 / 4, viewTTL, 4 * viewTTL, 2 * settleTime} {
						for _, between := range []time.Duration{0, quiet} {
							s.Logf("quiet for %v before, and %v between", quiet, between)
							pause := func() { rest(between) }
							s.settle(item(1), all...)
							rest(quiet)
							script(s, all[0].DB, pause)
							rest(quiet)
							require.NoError(s, all[0].DB.Connection(func(conn *gorm.DB) error {
								script(s, conn.Session(&gorm.Session{}), pause)
								return nil
							}))
						}
					}
				})
			})
		}
	})
}

func TestFoundRowsCountsTheApplicationsQuery(t *testing.T) {
	onOneConnection(t, func(s *scene, db *gorm.DB, pause func()) {
		require.NoError(s, db.Raw("SELECT SQL_CALC_FOUND_ROWS * FROM items LIMIT 1").Scan(&Item{}).Error)
		pause()
		var found int
		require.NoError(s, db.Raw("SELECT FOUND_ROWS()").Scan(&found).Error)
		require.Equal(s, itemCount, found)
	})
}

func TestSetTransactionAppliesToTheApplicationsNextTransaction(t *testing.T) {
	onOneConnection(t, func(s *scene, db *gorm.DB, pause func()) {
		require.NoError(s, db.Exec("SET TRANSACTION READ ONLY").Error)
		pause()
		require.ErrorContains(s, db.Transaction(func(tx *gorm.DB) error { return bump(tx, 1) }), "1792")
	})
}

func TestShowWarningsTellsOfTheApplicationsStatement(t *testing.T) {
	onOneConnection(t, func(s *scene, db *gorm.DB, pause func()) {
		require.NoError(s, db.Exec("INSERT IGNORE INTO items (id, version, shelf) VALUES (1, 0, 0)").Error)
		pause()
		type warning struct{ Code int }
		var warnings []warning
		require.NoError(s, db.Raw("SHOW WARNINGS").Scan(&warnings).Error)
		const duplicateKey = 1062
		require.Equal(s, []warning{{duplicateKey}}, warnings)
	})
}

func setTimeZone(kind string) string {
	if kind == testenv.Postgres {
		return "SET TIME ZONE 'Asia/Kathmandu'"
	}
	return "SET time_zone = '+05:45'"
}

func TestHitsReturnWhenAChangedConnectionHasClosed(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			p := s.joinPrivately()
			set := func(db *gorm.DB) error { return db.Exec(setTimeZone(kind)).Error }
			for _, change := range []func() error{
				func() error { return set(p.DB) },
				func() error { return p.DB.Connection(set) },
				func() error { return p.DB.Transaction(set) },
			} {
				s.settle(item(1), p)
				require.NoError(s, change())
				s.elapse(2*viewTTL, item(1), p)
				p.Pool.SetMaxIdleConns(0)
				p.Pool.SetMaxIdleConns(20)
			}
			s.settle(item(1), p)
		})
	})
}
