package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// SQL is the [Table] in the database.
type SQL struct {
	// Schema is where the table is.
	Schema string
	// Locked, if set, reports whether a transaction of this process may have the whole database locked.
	// Swap then fails rather than wait for it.
	Locked func() bool

	session      catalog.Session
	server       server
	name         string
	revokePrefix string
}

// In returns the control table of a schema, which must exist.
func In(session catalog.Session, schema string) *SQL {
	return &SQL{
		Schema: schema, session: session, server: servers[session.Dialect.Server],
		name: qualified(session.Dialect, schema),
	}
}

const columns = "name, epoch, rev, owner, indexes, paused"

// Load implements [Table].
func (t *SQL) Load(ctx context.Context, conn gorm.ConnPool, known int64) ([]*Row, int64, error) {
	b := t.builder()
	b.InlineNumbers = t.server.inlineNumbers
	b.Text("SELECT ", columns, ", checksum, ", t.server.now, " FROM ", t.name)
	b.Text(" JOIN (SELECT COALESCE(SUM(rev + (epoch & ", strconv.Itoa(checksumMask), ")), 0) AS checksum")
	b.Text(" FROM ", t.name, " WHERE name <> '') tables_ ON name = '' OR checksum <> ").Arg(known)
	return t.query(ctx, conn, b)
}

// LoadOne implements [Table].
func (t *SQL) LoadOne(ctx context.Context, conn gorm.ConnPool, name string) ([]*Row, error) {
	b := t.builder().Text("SELECT ", columns, ", 0, 0 FROM ", t.name, " WHERE name IN ('', ").Arg(name).Text(")")
	rows, _, err := t.query(ctx, conn, b)
	return rows, err
}

func (t *SQL) query(ctx context.Context, conn gorm.ConnPool, b *sqltext.Builder) ([]*Row, int64, error) {
	rows, err := conn.QueryContext(ctx, b.SQL(), b.Args...)
	if err != nil {
		return nil, 0, failed(err)
	}
	defer rows.Close()
	var (
		all      []*Row
		checksum int64
	)
	for rows.Next() {
		row, indexes := new(Row), ""
		err := rows.Scan(&row.Name, &row.Epoch, &row.Rev, &row.Owner, &indexes, &row.Paused, &checksum, &row.readAt)
		if err != nil {
			return nil, 0, failed(err)
		}
		row.decodeIndexes(indexes)
		all = append(all, row)
	}
	return all, checksum, failed(rows.Err())
}

// ErrLocked means that a swap was left for later, because it would have had to wait.
var ErrLocked = errors.New("a transaction of this process has the database locked")

// Swap implements [Table].
func (t *SQL) Swap(ctx context.Context, conn gorm.ConnPool, next *Row) error {
	if t.Locked != nil && t.Locked() {
		return failed(ErrLocked)
	}
	// Only a change to the process row is worth waiting for a writer.
	if t.server.dontWait != nil && next.Name != processRow {
		undo := t.server.dontWait(context.WithoutCancel(ctx), conn)
		defer undo()
	}
	// A stalled writer may hold the row's lock, or the database may be holding back all writes.
	ctx, cancel := context.WithTimeout(ctx, 2*ViewTTL)
	defer cancel()
	b := t.builder()
	if next.Rev == 1 {
		b.Text("INSERT INTO ", t.name, " (", columns, ") VALUES (").Arg(next.Name).Text(", ").Arg(next.Epoch)
		b.Text(", 1, ").Arg(next.Owner).Text(", ").Arg(next.encodeIndexes()).Text(", FALSE)", t.server.ignoreDuplicate)
	} else {
		b.Text("UPDATE ", t.name, " SET rev = rev + 1, epoch = ").Arg(next.Epoch).Text(", owner = ").Arg(next.Owner)
		b.Text(", indexes = ").Arg(next.encodeIndexes())
		b.Text(" WHERE name = ").Arg(next.Name).Text(" AND rev = ").Arg(next.Rev - 1)
	}
	_, err := t.exec(ctx, conn, b)
	return err
}

// revoke returns a statement that needs only its condition.
func (t *SQL) revoke(strikes int) *sqltext.Builder {
	indexes := (&Row{Strikes: strikes}).encodeIndexes()
	return t.builder().Text(t.revokePrefix, "UPDATE ", t.name,
		" SET epoch = epoch | 1, rev = rev + 1, owner = '', indexes = '", indexes, "' WHERE ")
}

// Revoke implements [Table].
func (t *SQL) Revoke(ctx context.Context, conn gorm.ConnPool, name string, strikes int) (bool, error) {
	return t.exec(ctx, conn, t.revoke(strikes).Text("name = ").Arg(name))
}

// RevokeAll implements [Table].
func (t *SQL) RevokeAll(ctx context.Context, conn gorm.ConnPool) error {
	_, err := t.exec(ctx, conn, t.revoke(0).Text("name <> '' AND owner <> ''"))
	return err
}

// RevokeIn implements [Table].
func (t *SQL) RevokeIn(ctx context.Context, tx gorm.ConnPool, name string, strikes int, exceptRev int64) (bool, error) {
	b := t.revoke(strikes).Text("name = ").Arg(name).Text(" AND rev <> ").Arg(exceptRev)
	b.Text(" AND owner <> ''", t.server.insideTransaction)
	if t.server.errorsAbort {
		if _, err := tx.ExecContext(ctx, "SAVEPOINT kasket"); err != nil {
			return false, nil //nolint:nilerr // The transaction has failed already, as COMMIT will say.
		}
	}
	result, err := tx.ExecContext(ctx, b.SQL(), b.Args...)
	switch {
	case err == nil:
		changed, err := result.RowsAffected()
		return changed > 0, failed(err)
	case t.server.errorsAbort:
		_, err = tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT kasket")
	case catalog.IsRejection(t.session.Dialect.Server, err):
		err = nil
	}
	return false, failed(err)
}

// Announce implements [Table].
func (t *SQL) Announce(ctx context.Context, conn gorm.ConnPool) error {
	_, err := t.exec(ctx, conn, t.builder().Text("UPDATE ", t.name, " SET rev = rev + 1 WHERE name = ''"))
	return err
}

// SetPaused implements [Table].
func (t *SQL) SetPaused(ctx context.Context, conn gorm.ConnPool, paused bool) error {
	// No process may have run yet.
	err := t.Swap(ctx, conn, &Row{Name: processRow, Epoch: newEpoch(), Rev: 1})
	if err != nil && !errors.Is(err, ErrLocked) {
		return err
	}
	b := t.builder().Text("UPDATE ", t.name, " SET rev = rev + 1, paused = ").Arg(paused).Text(" WHERE name = ''")
	_, err = t.exec(ctx, conn, b)
	return err
}

func (t *SQL) builder() *sqltext.Builder { return &sqltext.Builder{Dialect: t.session.Dialect} }

// exec runs a statement, and reports whether it changed a row.
func (t *SQL) exec(ctx context.Context, conn gorm.ConnPool, b *sqltext.Builder) (bool, error) {
	const attempts = 20
	for attempt := 1; ; attempt++ {
		result, err := conn.ExecContext(ctx, b.SQL(), b.Args...)
		if err == nil {
			changed, err := result.RowsAffected()
			return changed > 0, failed(err)
		}
		if !catalog.IsSerializationFailure(err) || attempt == attempts {
			return false, failed(err)
		}
	}
}

func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", TableName, err)
}
