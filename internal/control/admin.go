package control

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Admin does what an operator asks, for the library and for the command. Its
// changes have reached every process one [ViewTTL] after its methods return.
type Admin struct {
	Conn    gorm.ConnPool
	Catalog *catalog.Catalog
	Table   Table
	Names   Names
}

// Target is a row of a control table, as an operator has named it.
type Target struct {
	// Name is what people call it.
	Name string
	// Table is nil for computed values, and for a table that has been dropped.
	Table *catalog.Table

	row string
	// elsewhere is set if the row is in another schema's control table.
	elsewhere *SQL
}

// IsElsewhere reports whether the processes that cache the target read another control table.
func (t Target) IsElsewhere() bool { return t.elsewhere != nil }

// TableOf returns the control table of a schema that has its own, or nil.
func TableOf(cat *catalog.Catalog, names *Names, schema string) *SQL {
	if schema == names.home || !cat.Knows(schema, TableName) {
		return nil
	}
	return In(cat.Session, schema)
}

// NoTableError says that a name means no table.
type NoTableError struct{ Name string }

func (e *NoTableError) Error() string { return fmt.Sprintf("there is no table %q", e.Name) }

// Find returns what a typed name means. It prefers the exact spelling, then lower
// case, then that of a cached table in any case.
func (a *Admin) Find(ctx context.Context, view *View, typed string) (Target, error) {
	if strings.EqualFold(typed, ComputedName) {
		return Target{Name: ComputedName, row: ComputedRow}, nil
	}
	name := sqltext.ParseName(typed).String()
	rows := slices.DeleteFunc(slices.Sorted(maps.Keys(view.Tables)), func(row string) bool {
		return !strings.EqualFold(row, name) && !strings.EqualFold(a.Names.home+"."+row, name)
	})
	for _, spelling := range append([]string{typed, strings.ToLower(typed)}, rows...) {
		table, err := a.Catalog.Resolve(ctx, a.Conn, sqltext.ParseName(spelling))
		if err != nil {
			return Target{}, err
		}
		if table != nil {
			return a.targetOf(table), nil
		}
	}
	if len(rows) == 0 {
		return Target{}, &NoTableError{typed}
	}
	return Target{Name: DisplayName(rows[0]), row: rows[0]}, nil
}

func (a *Admin) targetOf(table *catalog.Table) Target {
	row := a.Names.Row(table.Name)
	t := Target{Name: DisplayName(row), Table: table, row: row}
	t.elsewhere = TableOf(a.Catalog, &a.Names, table.Name.Schema)
	if t.elsewhere != nil {
		t.row = table.Name.Table
	}
	return t
}

// Flush revokes the targets.
func (a *Admin) Flush(ctx context.Context, targets []Target) error {
	for _, t := range targets {
		table := a.Table
		if t.elsewhere != nil {
			table = t.elsewhere
		}
		if _, err := table.Revoke(ctx, a.Conn, t.row, 0); err != nil {
			return fmt.Errorf("cannot flush %s: %w", t.Name, err)
		}
	}
	return nil
}

// FlushAll revokes every table.
func (a *Admin) FlushAll(ctx context.Context) error { return a.Table.RevokeAll(ctx, a.Conn) }

// Pause stops all caching. It flushes too, so that writes from outside are safe until Resume.
func (a *Admin) Pause(ctx context.Context) error {
	if err := a.Table.SetPaused(ctx, a.Conn, true); err != nil {
		return err
	}
	return a.FlushAll(ctx)
}

// Resume ends a pause.
func (a *Admin) Resume(ctx context.Context) error { return a.Table.SetPaused(ctx, a.Conn, false) }
