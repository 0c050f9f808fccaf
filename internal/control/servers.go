package control

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// server is how one kind of server differs in what the control table needs of it.
type server struct {
	// tableOptions follows CREATE TABLE, and ignoreDuplicate follows INSERT.
	tableOptions, ignoreDuplicate string
	// now is the server's time in Unix milliseconds, where it can have a follower.
	now string
	// inlineNumbers spares a poll the round trip of preparing it.
	inlineNumbers bool
	// errorsAbort is set if any error ends a transaction, unless a savepoint comes before it.
	errorsAbort bool
	// insideTransaction is a further condition for a revoke in the application's transaction.
	insideTransaction string
	// dontWait, if set, keeps a connection from waiting long for a lock until undo is called.
	dontWait func(context.Context, gorm.ConnPool) (undo func())
}

var servers = map[sqltext.Server]server{
	sqltext.Postgres: {
		ignoreDuplicate: " ON CONFLICT DO NOTHING",
		now:             "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
		errorsAbort:     true,
		// Merely reading the row could make a serializable commit fail.
		insideTransaction: " AND current_setting('transaction_isolation') <> 'serializable'",
	},
	sqltext.MySQL: {
		tableOptions:    " ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
		ignoreDuplicate: " ON DUPLICATE KEY UPDATE name = name",
		now:             "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
		inlineNumbers:   true,
	},
	sqltext.SQLite: {
		ignoreDuplicate: " ON CONFLICT DO NOTHING",
		now:             "0",
		dontWait:        shortenBusyTimeout,
	},
}

// withoutSnapshot keeps MariaDB from failing a transaction whose snapshot lacks the row's last update.
const withoutSnapshot = "SET STATEMENT innodb_snapshot_isolation=OFF FOR "

func shortenBusyTimeout(ctx context.Context, conn gorm.ConnPool) (undo func()) {
	const briefly = 10 // ms
	set := func(wait int) { _, _ = conn.ExecContext(ctx, fmt.Sprint("PRAGMA busy_timeout = ", wait)) }
	var wait int
	err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&wait)
	if err != nil || wait <= briefly {
		return func() {}
	}
	set(briefly)
	return func() { set(wait) }
}
