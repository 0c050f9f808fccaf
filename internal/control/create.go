package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// DDL returns the statement that creates the control table, in a schema if one is named.
func DDL(d sqltext.Dialect, schema string) string {
	return "CREATE TABLE IF NOT EXISTS " + qualified(d, schema) + ` (
  name    VARCHAR(191) NOT NULL PRIMARY KEY,
  epoch   BIGINT NOT NULL,
  rev     BIGINT NOT NULL,
  owner   VARCHAR(191) NOT NULL,
  indexes TEXT NOT NULL,
  paused  BOOLEAN NOT NULL
)` + servers[d.Server].tableOptions
}

func qualified(d sqltext.Dialect, schema string) string {
	if schema == "" {
		return TableName
	}
	return d.Quote(schema) + "." + TableName
}

// Find returns the control table that the session sees, or nil.
func Find(ctx context.Context, conn gorm.ConnPool, cat *catalog.Catalog) (*SQL, error) {
	table, err := cat.Resolve(ctx, conn, sqltext.Name{Table: TableName})
	if table == nil {
		return nil, err
	}
	return In(cat.Session, table.Name.Schema), nil
}

// Ensure returns the control table, which it creates if there is none.
func Ensure(ctx context.Context, conn gorm.ConnPool, cat *catalog.Catalog) (*SQL, error) {
	t, err := Find(ctx, conn, cat)
	if err == nil && t == nil {
		t, err = createOnPath(ctx, conn, cat)
	}
	if err != nil {
		return nil, err
	}
	if cat.MariaDB {
		// Older versions have no such setting.
		if _, err := conn.ExecContext(ctx, withoutSnapshot+"DO 0"); err == nil {
			t.revokePrefix = withoutSnapshot
		}
	}
	return t, nil
}

// createOnPath prefers the end of the search path, which tenants are likely to share.
func createOnPath(ctx context.Context, conn gorm.ConnPool, cat *catalog.Catalog) (*SQL, error) {
	err := errors.New("no schema is selected")
	for _, schema := range slices.Backward(cat.Schemas()) {
		t := In(cat.Session, schema)
		if cat.ReadOnly {
			return t, nil // it is created if the server is ever promoted
		}
		if err = t.Create(ctx, conn); err == nil {
			return t, nil
		}
	}
	return nil, fmt.Errorf("cannot create the control table: %w\n"+
		"Have it created, with the rights to select, insert and update, "+
		"or set Config.SingleProcess if no other process writes to this database:\n%s;", err, DDL(cat.Dialect, ""))
}

// Create creates the table if it is missing.
func (t *SQL) Create(ctx context.Context, conn gorm.ConnPool) error {
	_, err := conn.ExecContext(ctx, DDL(t.session.Dialect, t.Schema))
	if err != nil {
		// Processes that start together race, and the loser gets an error.
		if _, missing := t.LoadOne(ctx, conn, processRow); missing == nil {
			return nil
		}
	}
	return err
}
