package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// TableName is the name of the control table.
const TableName = "kasket_control"

// IndexName spells an index as the control table lists it: a JSON array of its
// columns in byte order. That with no columns stands for any query on the table.
func IndexName(columns []string) string {
	name, _ := json.Marshal(append([]string{}, slices.Sorted(slices.Values(columns))...)) // strings always encode
	return string(name)
}

// IndexColumns is the inverse of [IndexName].
func IndexColumns(name string) (columns []string, ok bool) {
	ok = json.Unmarshal([]byte(name), &columns) == nil
	return columns, ok
}

// DDL returns the statement that creates the control table, in a schema if one is named.
func DDL(d sqltext.Dialect, schema string) string {
	options := ""
	if d.Server == sqltext.MySQL {
		options = " ENGINE=InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
	}
	return "CREATE TABLE IF NOT EXISTS " + qualified(d, schema) + ` (
  name    VARCHAR(191) NOT NULL PRIMARY KEY,
  epoch   BIGINT NOT NULL,
  rev     BIGINT NOT NULL,
  owner   VARCHAR(191) NOT NULL,
  indexes TEXT NOT NULL,
  paused  BOOLEAN NOT NULL
)` + options
}

func qualified(d sqltext.Dialect, schema string) string {
	if schema == "" {
		return TableName
	}
	return d.Quote(schema) + "." + TableName
}

// SQL is the [Table] in the database.
type SQL struct {
	// Schema is where the table is.
	Schema string
	// Busy, if set, makes Swap fail rather than wait for a lock.
	Busy func() bool

	session catalog.Session
	name    string
	// unisolated keeps MariaDB from failing a transaction whose snapshot lacks the row's last update.
	unisolated string
}

// In returns the control table of a schema, which must exist.
func In(session catalog.Session, schema string) *SQL {
	return &SQL{Schema: schema, session: session, name: qualified(session.Dialect, schema)}
}

// Find returns the control table that the session sees, or nil.
func Find(ctx context.Context, conn gorm.ConnPool, cat *catalog.Catalog) (*SQL, error) {
	table, err := cat.Resolve(ctx, conn, sqltext.Name{Table: TableName})
	if table == nil {
		return nil, err
	}
	return In(cat.Session, table.Name.Schema), nil
}

// ErrCannotCreate means that a database has no control table, and refused to create one.
var ErrCannotCreate = errors.New("cannot create the control table")

// Ensure returns the control table, which it creates if there is none. It
// prefers the end of the search path, which tenants are likely to share.
func Ensure(ctx context.Context, conn gorm.ConnPool, cat *catalog.Catalog) (*SQL, error) {
	t, err := Find(ctx, conn, cat)
	if err != nil {
		return nil, err
	}
	err = errors.New("no schema is selected")
	for _, schema := range slices.Backward(cat.Schemas()) {
		if t == nil {
			candidate := In(cat.Session, schema)
			if err = candidate.Create(ctx, conn); err == nil {
				t = candidate
			}
		}
	}
	if t == nil {
		return nil, fmt.Errorf("%w: %w\nHave it created, with the rights to select, insert and update, "+
			"or set Config.SingleProcess if no other process writes to this database:\n%s;", ErrCannotCreate, err, DDL(cat.Dialect, ""))
	}
	const unisolated = "SET STATEMENT innodb_snapshot_isolation=OFF FOR "
	if cat.MariaDB {
		if _, err := conn.ExecContext(ctx, unisolated+"DO 0"); err == nil {
			t.unisolated = unisolated
		}
	}
	return t, nil
}

// Create creates the table if it is missing.
func (t *SQL) Create(ctx context.Context, conn gorm.ConnPool) error {
	_, err := conn.ExecContext(ctx, DDL(t.session.Dialect, t.Schema))
	if err != nil {
		// Processes that start together race, and the loser gets an error.
		if _, missing := t.Load(ctx, conn); missing == nil {
			return nil
		}
	}
	return err
}

// Load implements [Table].
func (t *SQL) Load(ctx context.Context, conn gorm.ConnPool) (all []*Row, err error) {
	rows, err := conn.QueryContext(ctx, "SELECT name, epoch, rev, owner, indexes, paused FROM "+t.name)
	if err != nil {
		return nil, failed(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		row, indexes := new(Row), ""
		if err := rows.Scan(&row.Name, &row.Epoch, &row.Rev, &row.Owner, &indexes, &row.Paused); err != nil {
			return nil, failed(err)
		}
		if indexes != "" {
			row.Indexes = strings.Split(indexes, "\n")
		}
		all = append(all, row)
	}
	return all, failed(rows.Err())
}

// Epoch implements [Table].
func (t *SQL) Epoch(ctx context.Context, conn gorm.ConnPool, table string) (epoch int64, err error) {
	b := t.builder().Text("SELECT epoch FROM ", t.name, " WHERE name = ").Arg(table)
	err = conn.QueryRowContext(ctx, b.SQL(), b.Args...).Scan(&epoch)
	return epoch, failed(err)
}

var errBusy = errors.New("a transaction of this process has the database locked")

// Swap implements [Table].
func (t *SQL) Swap(ctx context.Context, conn gorm.ConnPool, old, next *Row) error {
	if t.Busy != nil && t.Busy() {
		return failed(errBusy)
	}
	// Readers swap, and on SQLite they never wait for a writer. Only registering is worth it.
	registers := next.Name == processRow && old.Owner != Several && (old.Rev == 0 || old.Owner != next.Owner)
	if t.session.Server == sqltext.SQLite && !registers {
		defer dontWait(context.WithoutCancel(ctx), conn)()
	}
	// A stalled writer may hold the row's lock.
	ctx, cancel := context.WithTimeout(ctx, 2*ViewTTL)
	defer cancel()
	b, indexes := t.builder(), strings.Join(next.Indexes, "\n")
	if old.Rev != 0 {
		b.Text("UPDATE ", t.name, " SET rev = rev + 1, epoch = ").Arg(next.Epoch).Text(", owner = ").Arg(next.Owner).
			Text(", indexes = ").Arg(indexes).Text(" WHERE name = ").Arg(next.Name).Text(" AND rev = ").Arg(old.Rev)
		return t.exec(ctx, conn, b)
	}
	b.Text("INSERT INTO ", t.name, " (name, epoch, rev, owner, indexes, paused) VALUES (").
		Arg(next.Name).Text(", ").Arg(next.Epoch).Text(", 1, ").Arg(next.Owner).Text(", ").Arg(indexes).Text(", FALSE)")
	if t.session.Server == sqltext.MySQL {
		return t.exec(ctx, conn, b.Text(" ON DUPLICATE KEY UPDATE name = name"))
	}
	return t.exec(ctx, conn, b.Text(" ON CONFLICT DO NOTHING"))
}

// dontWait keeps an SQLite connection from waiting long for a lock, until undo is called.
func dontWait(ctx context.Context, conn gorm.ConnPool) (undo func()) {
	const briefly = 10 // ms
	set := func(wait int) { _, _ = conn.ExecContext(ctx, fmt.Sprint("PRAGMA busy_timeout = ", wait)) }
	var wait int
	if conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&wait) != nil || wait <= briefly {
		return func() {}
	}
	set(briefly)
	return func() { set(wait) }
}

func (t *SQL) revoke(prefix, table string) *sqltext.Builder {
	return t.builder().Text(prefix, "UPDATE ", t.name, " SET epoch = epoch | 1, rev = rev + 1, owner = '', indexes = '' WHERE name = ").Arg(table)
}

// Revoke implements [Table].
func (t *SQL) Revoke(ctx context.Context, conn gorm.ConnPool, table string) error {
	return t.exec(ctx, conn, t.revoke(t.unisolated, table))
}

// RevokeListed revokes a table for a caller that takes no part in the protocol,
// and reports whether it has a row. If so, its entries are dead one [ViewTTL] later.
func (t *SQL) RevokeListed(ctx context.Context, conn gorm.ConnPool, table string) (bool, error) {
	rows, err := t.Load(ctx, conn)
	if !slices.ContainsFunc(rows, func(row *Row) bool { return row.Name == table }) {
		return false, err
	}
	return true, t.Revoke(ctx, conn, table)
}

// RevokeIn implements [Table]. Where it can, it gives up rather than cost the
// user's transaction, and leaves the work to the revoke after the commit.
func (t *SQL) RevokeIn(ctx context.Context, tx gorm.ConnPool, table string, exceptRev int64) (bool, error) {
	b := t.revoke(t.unisolated, table).Text(" AND rev <> ").Arg(exceptRev)
	postgres := t.session.Server == sqltext.Postgres
	if postgres {
		// Merely reading the row could make a serializable commit fail.
		b.Text(" AND current_setting('transaction_isolation') <> 'serializable'")
		if _, err := tx.ExecContext(ctx, "SAVEPOINT kasket"); err != nil {
			return false, nil //nolint:nilerr // The transaction has failed already, as COMMIT will say.
		}
	}
	result, err := tx.ExecContext(ctx, b.SQL(), b.Args...)
	switch {
	case err == nil:
		n, err := result.RowsAffected()
		return n > 0, failed(err)
	case postgres:
		_, err = tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT kasket")
	case t.session.Survives(err):
		err = nil
	}
	return false, failed(err)
}

// Announce implements [Table].
func (t *SQL) Announce(ctx context.Context, conn gorm.ConnPool) error {
	return t.exec(ctx, conn, t.builder().Text("UPDATE ", t.name, " SET rev = rev + 1 WHERE name = ''"))
}

// SetPaused implements [Table].
func (t *SQL) SetPaused(ctx context.Context, conn gorm.ConnPool, paused bool) error {
	// No process may have run yet.
	if err := t.Swap(ctx, conn, unclaimed, &Row{Name: processRow, Epoch: newEpoch()}); err != nil && !errors.Is(err, errBusy) {
		return err
	}
	return t.exec(ctx, conn, t.builder().Text("UPDATE ", t.name, " SET rev = rev + 1, paused = ").Arg(paused).Text(" WHERE name = ''"))
}

func (t *SQL) builder() *sqltext.Builder { return &sqltext.Builder{Dialect: t.session.Dialect} }

// exec tries again after an error, because a database whose default isolation
// is strict fails an update that met another.
func (t *SQL) exec(ctx context.Context, conn gorm.ConnPool, b *sqltext.Builder) (err error) {
	const attempts = 20
	for range attempts {
		var state interface{ SQLState() string }
		if _, err = conn.ExecContext(ctx, b.SQL(), b.Args...); !errors.As(err, &state) || state.SQLState() != "40001" {
			break
		}
	}
	return failed(err)
}

func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", TableName, err)
}
