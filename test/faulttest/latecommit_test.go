package faulttest

import (
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/testenv"
)

// externalTransactions begin where the plugin cannot hook the commit. Each runs body in one.
var externalTransactions = map[string]func(p *process, body func(*gorm.DB) error) error{
	"on db.Connection": func(p *process, body func(*gorm.DB) error) error {
		return p.DB.Connection(func(conn *gorm.DB) error { return conn.Transaction(body) })
	},
	"the user's own": func(p *process, body func(*gorm.DB) error) error {
		tx, err := p.Pool.BeginTx(p.T.Context(), nil)
		if err != nil {
			return err
		}
		db := p.DB.WithContext(p.T.Context())
		db.Statement.ConnPool = tx
		if err := body(db); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	},
}

func TestATransactionThatCommitsLongAfterCloseIsSeen(t *testing.T) {
	t.Parallel()
	for name, transaction := range externalTransactions {
		for _, begins := range []string{"before Close", "after Close"} {
			t.Run(name+", "+begins, func(t *testing.T) {
				play(t, func(s *scene) {
					reader, writer := s.pair(item(1))
					if begins == "after Close" {
						require.NoError(s, writer.Cache.Close())
					}
					require.NoError(s, transaction(writer, func(tx *gorm.DB) error {
						err := errors.Join(bump(tx, 1), writer.Cache.Close())
						s.elapse(3*settleTime, item(1), reader)
						return err
					}))
					s.settle(item(1), reader)
				})
			})
		}
	}
}

// longestDoubt is how long a table stays uncached where nobody can tell whether a commit may still land.
const longestDoubt = 2 * time.Minute

func TestACommitThatTimesOutAndLandsLaterIsSeen(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		t.Parallel()
		for name, delay := range map[string]time.Duration{"alone": 12 * time.Second, "in a fleet": 100 * time.Second} {
			t.Run(name, func(t *testing.T) {
				playOn(t, kind, func(s *scene) {
					writer := s.join()
					writer.Warm(item(1))
					all := []*process{writer}
					if name == "in a fleet" {
						all = append(all, s.join())
					}
					land := writer.Wire.StrandNextCommit()
					require.Error(s, bump(writer.DB, 1))
					s.elapse(delay, item(1), all...)
					require.NoError(s, land())
					s.settleWithin(longestDoubt-delay+3*settleTime, item(1), all...)
				})
			})
		}
	})
}

func TestHandlesOnOneInMemoryDatabaseSeeEachOthersWrites(t *testing.T) {
	t.Parallel()
	for name, dsn := range map[string]string{
		"unnamed": "file::memory:?cache=shared",
		"named":   "file:" + rand.Text() + "?mode=memory&cache=shared",
		"memdb":   "file:/" + rand.Text() + "?vfs=memdb",
	} {
		t.Run(name, func(t *testing.T) {
			playAt(t, testenv.Database{Kind: testenv.SQLite, DSN: dsn}, func(s *scene) {
				first := s.joinPrivately()
				s.settle(item(1), first)
				second := s.joinPrivately()
				for _, writer := range []*process{second, first, second} {
					writer.bump(1)
					first.Same(item(1))
					second.Same(item(1))
					s.elapse(2*settleTime, item(1), first, second)
				}
			})
		})
	}
}
