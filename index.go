package kasket

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Declaration says how one table is cached. Start with [Model] or [Table], and
// pass the result to [Plugin]. Its methods change and return it; db.Use reports
// their mistakes.
//
// Columns are named as in the database or as in the struct, in any letter case.
type Declaration struct{ spec declare.Spec }

// Model declares a model, given as a struct or a pointer to one. Its primary
// key is always indexed, and so are its fields tagged kasket:"index". Fields
// tagged kasket:"index:name" with one name make a composite index.
//
// The declaration also holds for any table that the model is read from through db.Table.
func Model(model any) *Declaration {
	return (&Declaration{declare.Spec{Model: model}}).require(model != nil, "the model is nil")
}

// Table declares a table that has no struct, such as the join table of a
// many-to-many Preload. Its primary key is always indexed.
//
//	kasket.Table("post_tags").HasKasketOn("post_id")
func Table(name string) *Declaration {
	return (&Declaration{declare.Spec{Table: name}}).require(strings.TrimSpace(name) != "", "the name is empty")
}

// HasKasketOn adds one index. A query is cached if it fixes every column of an
// index by = or IN. Call it again for another index.
func (d *Declaration) HasKasketOn(columns ...string) *Declaration {
	columns = declare.SplitNames(columns)
	d.spec.Indexes = append(d.spec.Indexes, columns)
	return d.require(len(columns) > 0, "HasKasketOn needs a column")
}

// Columns limits what may be cached to the named columns and the primary key.
// A query that selects another goes to the database, so the others never reach
// the store. Filters may also use indexed columns and the soft-delete column.
func (d *Declaration) Columns(names ...string) *Declaration {
	names = declare.SplitNames(names)
	d.spec.Columns = append(d.spec.Columns, names...)
	return d.require(len(names) > 0, "Columns needs a column")
}

// Local keeps the table in each process's memory even if Config.Store is
// shared. It stays never stale, so with several processes each write takes
// about a second and stops the table's caching for about 12. Use it for tables
// that are rarely written.
func (d *Declaration) Local() *Declaration {
	d.spec.Local = true
	return d
}

func (d *Declaration) require(ok bool, format string, args ...any) *Declaration {
	if !ok {
		d.spec.Err = errors.Join(d.spec.Err, fmt.Errorf(format, args...))
	}
	return d
}

// declare checks the arguments of [Plugin].
func (c *Cache) declare(models declare.Models) (*declare.Set, error) {
	specs := make([]declare.Spec, len(c.models))
	for i, model := range c.models {
		switch d := model.(type) {
		case *Declaration:
			if d == nil {
				return nil, errors.New("a *Declaration is nil")
			}
			specs[i] = d.spec
		case Declaration:
			specs[i] = d.spec
		default:
			specs[i] = Model(model).spec
		}
	}
	return declare.NewSet(specs, models, c.monitor)
}

// resolverFor resolves names in the present catalog of the database that has a declared table.
func (c *Cache) resolverFor(ctx context.Context, d *declare.Declared) declare.Resolver {
	return func(name sqltext.Name) (*catalog.Table, *reason.Reason) {
		w, why := c.warmerOf(ctx, d)
		if why != nil {
			return nil, why
		}
		cat, _, why := w.Database.Enter(ctx, name, clock.Now())
		if why != nil {
			return nil, reason.Unavailable
		}
		return w.Database.Resolve(ctx, cat, name)
	}
}

// watchDeclarations logs what is declared but never comes to exist.
func (c *Cache) watchDeclarations() {
	main := c.databases.Main()
	current := c.resolverFor
	if main.Catalogs.Latest().Transient {
		// Another connection would open another in-memory database.
		current = func(context.Context, *declare.Declared) declare.Resolver { return main.ResolveKnown }
	}
	c.reads.config.Declarations.Watch(c.tasks, main.ResolveKnown, current)
}
