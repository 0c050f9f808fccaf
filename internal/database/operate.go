package database

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
)

// Operate runs what an operator asks for, and returns when it will have reached every process.
// act reports whether it has changed another control table than this database's own.
func (d *Database) Operate(
	ctx context.Context, act func(*control.Admin, *control.View) (elsewhere bool, err error),
) (safeAt clock.Instant, err error) {
	err = d.Conns.With(ctx, func(conn gorm.ConnPool) error {
		if err := d.Poll(ctx, conn); err != nil {
			return err
		}
		cat := d.For(ctx, d.Catalogs.Latest())
		admin := &control.Admin{Conn: conn, Catalog: cat, Table: d.Member.Table, Names: d.Names}
		elsewhere, err := act(admin, d.Member.View())
		if err == nil {
			err = d.Poll(ctx, conn)
		}
		view := d.Member.View()
		for name := range view.Tables {
			safeAt = max(safeAt, view.SafeAt(name))
		}
		if elsewhere {
			safeAt = clock.Now().Add(control.ViewTTL)
		}
		return err
	})
	return safeAt, err
}

// Flush revokes those of the named tables that this database has, and returns the other names.
func (d *Database) Flush(ctx context.Context, names []string) (unknown []string, safeAt clock.Instant, err error) {
	d.Catalogs.Check(ctx, Operator) // the tables may be new
	safeAt, err = d.Operate(ctx, func(admin *control.Admin, view *control.View) (elsewhere bool, err error) {
		var targets []control.Target
		for _, name := range names {
			target, err := admin.Find(ctx, view, name)
			switch {
			case errors.As(err, new(*control.NoTableError)):
				unknown = append(unknown, name)
			case err != nil:
				return false, err
			default:
				targets = append(targets, target)
				elsewhere = elsewhere || target.IsElsewhere()
			}
		}
		return elsewhere, admin.Flush(ctx, targets)
	})
	return unknown, safeAt, err
}
