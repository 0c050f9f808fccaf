package catalog

import (
	"context"
	"crypto/rand"
	"errors"
)

// SQLite has no server that could commit after the caller has gone.
func (sqlite) openTransactions(context.Context, Querier) ([]string, error) { return nil, nil }

func (postgres) openTransactions(ctx context.Context, q Querier) (ids []string, err error) {
	const text = `SELECT concat(pid, ' ', xact_start, ' ', backend_xid) FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_xid IS NOT NULL`
	err = query{text: text}.read(ctx, q, func(row []string) { ids = append(ids, row[0]) })
	return ids, err
}

var errOutdatedList = errors.New("the server's list of transactions is out of date")

// MySQL's list needs the PROCESS right, and is not refreshed for as long as anybody
// keeps reading it. So it counts only if it shows the very query that asks for it.
func (mysql) openTransactions(ctx context.Context, q Querier) (ids []string, err error) {
	if err := (query{text: "START TRANSACTION WITH CONSISTENT SNAPSHOT"}).read(ctx, q, func([]string) {}); err != nil {
		return nil, err
	}
	isOwn := "trx_query LIKE '%" + rand.Text() + "%'"
	text := "SELECT IF(" + isOwn + ", 'own', trx_id) FROM information_schema.innodb_trx" +
		" JOIN information_schema.processlist ON id = trx_mysql_thread_id" +
		" WHERE " + isOwn + " OR trx_rows_modified > 0 AND db = DATABASE()" + mysqlAllRows
	outcome := errOutdatedList
	err = query{text: text}.read(ctx, q, func(row []string) {
		if row[0] == "own" {
			outcome = nil
		} else {
			ids = append(ids, row[0])
		}
	})
	return ids, errors.Join(err, outcome)
}
