package faulttest

import (
	"context"
	"database/sql/driver"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/apptest"
)

// commitLate fails the COMMIT of write, lets the process read the old row, and
// then makes the change behind its back, as a commit does that was still on its way.
func (p *process) commitLate(failure error, write func() error) {
	p.Wire.Before(func(_ context.Context, sql string) error {
		if strings.EqualFold(sql, apptest.Commit) {
			return failure
		}
		return nil
	})
	require.ErrorIs(p.T, write(), failure)
	p.Wire.Before(nil)
	time.Sleep(viewTTL)
	p.Same(item(1))
	require.NoError(p.T, bump(p.Plain, 1))
}

func TestALateCommitIsSeenOnATableThatWasNotCachedYet(t *testing.T) {
	play(t, func(s *scene) {
		p := s.joinPrivately()
		p.commitLate(driver.ErrBadConn, func() error { return bump(p.DB, 1) })
		s.settle(item(1), p)
	})
}

func TestALateRawCommitIsSeen(t *testing.T) {
	play(t, func(s *scene) {
		p := s.joinPrivately()
		p.Warm(item(1))
		p.commitLate(driver.ErrBadConn, func() error {
			return p.DB.Connection(func(db *gorm.DB) error {
				db = db.Session(&gorm.Session{NewDB: true})
				p.Must(db.Exec("BEGIN"))
				p.Must(db.Exec("UPDATE items SET version = 1 WHERE id = 1"))
				return db.Exec("COMMIT").Error
			})
		})
		s.settle(item(1), p)
	})
}

func TestALateUnseenCommitIsSeenInTheEnd(t *testing.T) {
	play(t, func(s *scene) {
		p := s.joinPrivately()
		p.Warm(item(1))
		p.commitLate(errFault, func() error {
			tx, err := p.Pool.BeginTx(s.Context(), nil)
			require.NoError(s, err)
			db := p.DB.WithContext(s.Context())
			db.Statement.ConnPool = tx
			require.NoError(s, bump(db, 1))
			return tx.Commit()
		})
		time.Sleep(fenceTime)
		synctest.Wait()
		p.Miss(item(1))
	})
}
