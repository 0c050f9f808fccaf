//go:build mattn

package testenv

import (
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
)

// SQLiteDriver names the driver that this build uses.
const SQLiteDriver = "mattn"

const (
	sqliteDriverName = sqlite.DriverName
	sqliteOptions    = "?_busy_timeout=30000&_journal_mode=WAL&_synchronous=OFF&_foreign_keys=1&_txlock=immediate"
)

func sqliteDialector(dsn string, conn gorm.ConnPool) gorm.Dialector {
	return sqlite.New(sqlite.Config{DSN: dsn, Conn: conn})
}
