package gormx

import (
	"context"
	"database/sql"
	"strings"

	"gorm.io/gorm"
)

// Under PrepareStmt, GORM wraps the pool in a cache of *sql.Stmt, whose runs the pool never sees.
// So while a statement's callbacks run, that cache is moved beneath the gate. Any other user of the
// cache prepares through the gate, and gets a proxy. The two must not find each other's statements,
// so those beneath the gate are filed under a marked text.
const beneathGate = "kasket:"

// peel removes GORM's prepared statements from around a pool or transaction, and returns their cache.
func peel(pool gorm.ConnPool) (inner gorm.ConnPool, prepared *gorm.PreparedStmtDB) {
	for {
		switch p := pool.(type) {
		case *gorm.PreparedStmtDB:
			pool, prepared = p.ConnPool, p
		case *gorm.PreparedStmtTX:
			pool, prepared = p.Tx, p.PreparedStmtDB
		default:
			return pool, prepared
		}
	}
}

// Via returns what runs the call on base: base itself, or GORM's prepared statements over it.
func (c *Call) Via(base gorm.ConnPool) gorm.ConnPool {
	if c.prepared == nil || isSavepoint(c.SQL) {
		return base
	}
	if tx, ok := base.(gorm.Tx); ok {
		return marking{&gorm.PreparedStmtTX{Tx: unmarkingTx{tx}, PreparedStmtDB: c.prepared}}
	}
	if base != Base(c.prepared) {
		return base // a statement of one connection must not be kept for the pool
	}
	return marking{&gorm.PreparedStmtDB{ConnPool: unmarking{base}, Mux: c.prepared.Mux, Stmts: c.prepared.Stmts}}
}

// isSavepoint recognises what GORM does not prepare, because MySQL would refuse.
func isSavepoint(text string) bool {
	return strings.HasPrefix(text, "SAVEPOINT ") || strings.HasPrefix(text, "ROLLBACK TO ")
}

type marking struct{ gorm.ConnPool }

func (m marking) ExecContext(ctx context.Context, text string, args ...any) (sql.Result, error) {
	return m.ConnPool.ExecContext(ctx, beneathGate+text, args...)
}

func (m marking) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	return m.ConnPool.QueryContext(ctx, beneathGate+text, args...)
}

func (m marking) QueryRowContext(ctx context.Context, text string, args ...any) *sql.Row {
	return m.ConnPool.QueryRowContext(ctx, beneathGate+text, args...)
}

type unmarking struct{ gorm.ConnPool }

func (u unmarking) PrepareContext(ctx context.Context, text string) (*sql.Stmt, error) {
	return u.ConnPool.PrepareContext(ctx, strings.TrimPrefix(text, beneathGate))
}

type unmarkingTx struct{ gorm.Tx }

func (u unmarkingTx) PrepareContext(ctx context.Context, text string) (*sql.Stmt, error) {
	return unmarking{u.Tx}.PrepareContext(ctx, text)
}
