package database

import (
	"context"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/tasks"
)

// migrator is the caller that has added a trigger or cascade. Without the catalog it must close every table.
var migrator = Caller{patience: 2 * time.Second}

// Migrated is called when DDL of this process has committed. conn is the connection
// that the caller still holds, if any, which is in no transaction.
func (d *Database) Migrated(ctx context.Context, conn gorm.ConnPool, changesCascades bool) {
	mustTell := changesCascades && !d.Member.View().Alone
	caller := Writer
	if mustTell {
		caller = migrator
	}
	if conn != nil {
		caller = caller.Holding()
	}
	// Where housekeeping takes turns, the next statement that needs the catalog can check it once for many steps.
	checked := (mustTell || d.Conns.place(caller) == tasks.Background) && d.Catalogs.Check(ctx, caller)
	if !checked {
		d.Catalogs.Distrust()
	}
	if !mustTell {
		return
	}
	began := clock.Now()
	if err := d.announce(ctx, conn, checked); err != nil {
		d.config.Monitor.Failed(ctx, "", began, err)
		d.FlushLater()
	}
	invalidate.Wait(clock.Now().Add(control.ViewTTL))
}

// announce tells other processes of a new trigger or cascade. Their writes may miss it for a few seconds,
// so the tables that it changes must be closed: the check has done that, or else all tables are.
func (d *Database) announce(ctx context.Context, conn gorm.ConnPool, checked bool) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	send := func(conn gorm.ConnPool) error {
		if !checked {
			if err := d.flushAll(ctx, conn); err != nil {
				return err
			}
		}
		return d.Member.Table.Announce(ctx, conn)
	}
	if conn != nil {
		return send(conn)
	}
	return d.Conns.With(ctx, send)
}

// catalogChanged revokes the claimed tables among those that a new catalog makes suspect.
func (d *Database) catalogChanged(ctx context.Context, conn gorm.ConnPool, suspect *change.Set) error {
	d.warnOfCatalog()
	switch {
	case suspect.IsEmpty() || d.Catalogs.Latest().ReadOnly:
		return nil
	case suspect.Anything:
		return d.flushAll(ctx, conn)
	}
	if err := d.Poll(ctx, conn); err != nil {
		return err
	}
	view, revoked := d.Member.View(), false
	for name := range suspect.Names() {
		if row := d.Names.Row(name); view.Row(row).Owner != "" {
			if _, err := d.Member.Table.Revoke(ctx, conn, row, 0); err != nil {
				return err
			}
			revoked = true
		}
	}
	if !revoked {
		return nil
	}
	return d.Poll(ctx, conn)
}

func (d *Database) warnOfCatalog() {
	cat := d.Catalogs.Latest()
	// A replica that dbresolver picks is nothing to warn of, so that is left to the first read.
	if cat.Unsuitable != "" && !cat.ReadOnly {
		d.warnUnsuitable(cat)
	}
	for _, warning := range cat.Warnings() {
		d.config.Monitor.Warn(warning, warning)
	}
}

// elsewhere calls visit for each changed table whose schema has a control table
// of its own. The processes that cache such a table do not read ours.
func (d *Database) elsewhere(changes *change.Set, visit func(table *control.SQL, row string)) {
	if d.table == nil {
		return
	}
	cat := d.Catalogs.Latest()
	for name := range changes.Tables {
		if other := control.TableOf(cat, &d.Names, name.Schema); other != nil {
			visit(other, name.Table)
		}
	}
	if len(changes.Families) == 0 || !cat.HasNamesake(control.TableName) {
		return
	}
	for name := range changes.Names() {
		if other := control.TableOf(cat, &d.Names, name.Schema); other != nil && changes.Tables[name] == nil {
			visit(other, name.Table)
		}
	}
}

// HasTablesElsewhere implements [invalidate.Database].
func (d *Database) HasTablesElsewhere(changes *change.Set) (found bool) {
	d.elsewhere(changes, func(*control.SQL, string) { found = true })
	return found
}

// RevokeElsewhere implements [invalidate.Database].
func (d *Database) RevokeElsewhere(ctx context.Context, conn gorm.ConnPool, changes *change.Set) (bool, error) {
	var (
		anyListed bool
		failure   error
	)
	d.elsewhere(changes, func(table *control.SQL, row string) {
		listed, err := table.Revoke(ctx, conn, row, 0)
		anyListed = anyListed || listed
		if err != nil {
			failure = err
		}
	})
	return anyListed, failure
}

func (d *Database) warnUnsuitable(cat *catalog.Catalog) {
	d.config.Monitor.Warn(cat.Unsuitable, "nothing is cached: "+cat.Unsuitable)
}
