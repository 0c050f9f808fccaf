//go:build !mattn && !glebarez

package testenv

import (
	"github.com/libtnb/sqlite"
	"gorm.io/gorm"
)

// SQLiteDriver names the driver that this build uses. Build tags choose it, since
// libtnb's and glebarez's both register the name "sqlite" and so cannot be in one program.
const SQLiteDriver = "libtnb"

const (
	sqliteDriverName = sqlite.DriverName
	sqliteOptions    = "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)" +
		"&_pragma=synchronous(OFF)&_pragma=foreign_keys(1)&_txlock=immediate" +
		"&_texttotime=1&_inttotime=1&_time_format=sqlite" // what the dialector adds, for pools opened without it
)

func sqliteDialector(dsn string, conn gorm.ConnPool) gorm.Dialector {
	return sqlite.New(sqlite.Config{DSN: dsn, Conn: conn})
}
