package gormx

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"

	"gorm.io/gorm"
)

// CheckInsides tries [Hook] and [SQLTx] on a driver in memory, and reports whether
// database/sql still behaves as they assume.
func CheckInsides() bool {
	ctx, witness := context.Background(), new(witness)
	tx, err := ownerlessConn(witnessConn{borrowed{&proxyDriver{}}, witness}).BeginTx(ctx, nil)
	if err != nil {
		return false
	}
	found, findErr := SQLTx(ctx, struct{ gorm.Tx }{tx})
	_, hookErr := Hook(tx, witness, func() Ender { return witness })
	if errors.Join(findErr, hookErr, tx.Commit()) != nil {
		return false
	}
	return found == tx && slices.Equal(witness.steps, []string{"before", "commit", "after"})
}

// witness is both the driver's transaction and its Ender.
type witness struct{ steps []string }

func (w *witness) note(step string) error {
	w.steps = append(w.steps, step)
	return nil
}

func (w *witness) Commit() error   { return w.note("commit") }
func (w *witness) Rollback() error { return w.note("rollback") }

func (w *witness) End(_ bool, _ func() gorm.ConnPool, finish, _ func() error) error {
	return errors.Join(w.note("before"), finish(), w.note("after"))
}

type witnessConn struct {
	borrowed
	tx driver.Tx
}

func (c witnessConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c witnessConn) Begin() (driver.Tx, error)                    { return c.tx, nil }
