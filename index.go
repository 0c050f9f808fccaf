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

// Declaration says how tables are cached. Start with [Model], [Table] or [AllTables],
// and pass the result to [Plugin]. Its methods change and return it; db.Use reports
// their mistakes.
//
// A table's primary key, its indexes in the database and their leading columns
// are indexes without being declared. One that nobody reads by costs writes nothing.
//
// Columns are named as in the database or as in the struct, in any letter case.
type Declaration struct{ spec declare.Spec }

// Model declares a model, given as a struct or a pointer to one. The indexes in
// its gorm tags and the foreign keys of its associations are indexes too, and its
// many-to-many join tables are cached with it. A field tagged kasket:"index" adds
// an index, and fields tagged kasket:"index:name" with one name a composite one.
//
// The declaration also holds for any table that the model is read from through db.Table.
func Model(model any) *Declaration {
	return (&Declaration{declare.Spec{Model: model}}).require(model != nil, "the model is nil")
}

// Table declares a table by its name.
//
//	kasket.Table("settings").HasKasketOn("scope")
func Table(name string) *Declaration {
	return (&Declaration{declare.Spec{Table: name}}).require(strings.TrimSpace(name) != "", "the name is empty")
}

// AllTables declares every table of the application. Other declarations add to it.
//
//	kasket.AllTables().Except(&AuditLog{}, "sessions")
//
// It learns of a model's associations and of its KasketCacheable method when a
// statement first goes through that model. So list a model with that method too,
// if its table is also read without it. Leave out the tables that other programs write.
func AllTables() *Declaration { return &Declaration{declare.Spec{All: true}} }

// Except leaves tables out of [AllTables], even if their models have kasket tags
// or they are the join table of a listed model. Each is a struct, a pointer to one, or a table's name.
func (d *Declaration) Except(tables ...any) *Declaration {
	for _, table := range tables {
		switch table := table.(type) {
		case string:
			d.spec.Except = append(d.spec.Except, declare.Spec{Table: table})
		case *Declaration, Declaration:
			d.require(false, "Except takes models and the names of tables, not a Declaration")
		default:
			d.spec.Except = append(d.spec.Except, declare.Spec{Model: table})
		}
	}
	return d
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
// the store. Filters may also use the soft-delete column, and the columns of
// indexes that are declared by a kasket tag or by HasKasketOn.
func (d *Declaration) Columns(names ...string) *Declaration {
	names = declare.SplitNames(names)
	d.spec.Columns = append(d.spec.Columns, names...)
	return d.require(len(names) > 0, "Columns needs a column")
}

// Local keeps the table in each process's memory even if Config.Store is shared. It stays never
// stale. With Redis each write then takes at least 2 ms longer, which suits a table that has 20 or
// more reads for each write. With any other store and several processes, each write takes about
// a second and stops the table's caching for about 12, so the table must be rarely written.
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
