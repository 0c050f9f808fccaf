package commit

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/source"
)

// Pool wraps a pool or connection, so that its transactions are a [Tx]. GORM
// has no callback for an explicit commit, and this is the only place to see one.
type Pool struct {
	gorm.ConnPool
	database func(context.Context) (*Database, error)
}

// Wrap returns pool with a Pool inside. That goes beneath GORM's prepared
// statements, or savepoints would get prepared, which MySQL refuses.
func Wrap(pool gorm.ConnPool, database func(context.Context) (*Database, error)) gorm.ConnPool {
	switch p := pool.(type) {
	case *Pool, gorm.TxCommitter:
		return pool
	case *gorm.PreparedStmtDB:
		if inner := Wrap(p.ConnPool, database); inner != p.ConnPool {
			return &gorm.PreparedStmtDB{ConnPool: inner, Mux: p.Mux, Stmts: p.Stmts}
		}
		return pool
	}
	return &Pool{pool, database}
}

// Peel removes GORM's prepared statements from around a pool or transaction.
func Peel(pool gorm.ConnPool) gorm.ConnPool {
	for {
		switch p := pool.(type) {
		case *gorm.PreparedStmtDB:
			pool = p.ConnPool
		case *gorm.PreparedStmtTX:
			pool = p.Tx
		default:
			return pool
		}
	}
}

// Base removes a [Pool] too.
func Base(pool gorm.ConnPool) gorm.ConnPool {
	pool = Peel(pool)
	if p, ok := pool.(*Pool); ok {
		return p.ConnPool
	}
	return pool
}

// connectionOf returns base if it is a single connection, and nil if it is a pool.
func connectionOf(base gorm.ConnPool) gorm.ConnPool {
	if conn, ok := base.(*sql.Conn); ok {
		return conn
	}
	return nil
}

// answered reports whether the server is done with a statement that returned
// err. It is if the same connection answers again.
func answered(ctx context.Context, conn gorm.ConnPool, err error) bool {
	if err == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), control.ViewTTL)
	defer cancel()
	c, ok := conn.(*sql.Conn)
	return ok && c.PingContext(ctx) == nil
}

func begin(ctx context.Context, pool gorm.ConnPool, opts *sql.TxOptions) (gorm.ConnPool, error) {
	switch beginner := pool.(type) {
	case gorm.TxBeginner:
		return beginner.BeginTx(ctx, opts)
	case gorm.ConnPoolBeginner:
		return beginner.BeginTx(ctx, opts)
	}
	return nil, gorm.ErrInvalidTransaction
}

// BeginTx implements [gorm.ConnPoolBeginner].
func (p *Pool) BeginTx(ctx context.Context, opts *sql.TxOptions) (gorm.ConnPool, error) {
	d, err := p.database(ctx)
	if err != nil || d.manual(p.ConnPool, nil) != nil {
		// A replica, or a transaction inside a raw one. Any write in it is an unseen one.
		return begin(ctx, p.ConnPool, opts)
	}
	// database/sql retries dead connections only for those that it picks itself.
	const attempts = 100
	var noTx *sql.Tx // what GORM's Rollback expects after a failed Begin
	for attempt := 1; ; attempt++ {
		conn, release, err := source.Pin(ctx, p.ConnPool)
		if err != nil {
			return noTx, err
		}
		tx, err := d.beginOn(ctx, conn, release, opts)
		if err == nil {
			return tx, nil
		}
		release()
		if dead := errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone); !dead || conn == p.ConnPool || attempt == attempts {
			return noTx, err
		}
	}
}

// GetDBConn implements [gorm.GetDBConnector], which keeps db.DB working.
func (p *Pool) GetDBConn() (*sql.DB, error) { return DBOf(p.ConnPool) }

// DBOf returns the *sql.DB behind a pool or transaction.
func DBOf(pool gorm.ConnPool) (*sql.DB, error) {
	return (&gorm.DB{Config: &gorm.Config{ConnPool: pool}}).DB()
}

// These reach the *sql.DB, for plugins such as dbresolver that look for them on the pool.

// Ping pings the database.
func (p *Pool) Ping() (err error) {
	p.withDB(func(db *sql.DB) { err = db.Ping() })
	return err
}

// Close closes the *sql.DB.
func (p *Pool) Close() (err error) {
	p.withDB(func(db *sql.DB) { err = db.Close() })
	return err
}

// SetMaxOpenConns is that of the *sql.DB.
func (p *Pool) SetMaxOpenConns(n int) { p.withDB(func(db *sql.DB) { db.SetMaxOpenConns(n) }) }

// SetMaxIdleConns is that of the *sql.DB.
func (p *Pool) SetMaxIdleConns(n int) { p.withDB(func(db *sql.DB) { db.SetMaxIdleConns(n) }) }

// SetConnMaxLifetime is that of the *sql.DB.
func (p *Pool) SetConnMaxLifetime(d time.Duration) {
	p.withDB(func(db *sql.DB) { db.SetConnMaxLifetime(d) })
}

// SetConnMaxIdleTime is that of the *sql.DB.
func (p *Pool) SetConnMaxIdleTime(d time.Duration) {
	p.withDB(func(db *sql.DB) { db.SetConnMaxIdleTime(d) })
}

func (p *Pool) withDB(use func(*sql.DB)) {
	if db, err := p.GetDBConn(); err == nil {
		use(db)
	}
}
