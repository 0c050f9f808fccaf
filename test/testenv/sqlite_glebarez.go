//go:build glebarez

package testenv

import (
	"github.com/glebarez/sqlite"
	"gorm.io/gorm"
)

// SQLiteDriver names the driver that this build uses.
const SQLiteDriver = "glebarez"

const (
	sqliteDriverName = sqlite.DriverName
	sqliteOptions    = "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)" +
		"&_pragma=synchronous(OFF)&_pragma=foreign_keys(1)&_txlock=immediate"
)

func sqliteDialector(dsn string, conn gorm.ConnPool) gorm.Dialector {
	return &sqlite.Dialector{DSN: dsn, Conn: conn}
}
