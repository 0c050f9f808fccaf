// Package readtest is one database as the read side sees it, for tests that need no driver.
package readtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"testing"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/near"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
)

// TTL is that of the entries.
const TTL = time.Hour

// Database has a table "posts" in every schema, each with one row. All its ids
// share a guard. Tests set its fields between reads.
type Database struct {
	Config *read.Config
	// Title is that of the row.
	Title string
	// OnQuery, if set, runs when the row has been read.
	OnQuery func() error

	TableEpoch int64
	// Unresolved and Refusal are the reasons that Resolve and Admit give.
	Unresolved, Refusal *reason.Reason
	// StoreErr fails each call of the store.
	StoreErr error
	// Diverged keeps readers from filling, and OtherOwner from using the store.
	Diverged, OtherOwner bool

	// These count the queries, the names resolved and the tables bound.
	Queries, Resolves, Binds int

	t      *testing.T
	memory *memstore.Store
	tables map[string]*catalog.Table
}

// New returns a Database with "posts" declared.
func New(t *testing.T) *Database {
	d := &Database{Title: "old", t: t, memory: memstore.New(memstore.Options{}), tables: map[string]*catalog.Table{}}
	t.Cleanup(func() { _ = d.memory.Close() })
	m := monitor.New(nil)
	declarations, err := declare.NewSet([]declare.Spec{{Table: "posts"}}, nil, m)
	if err != nil {
		t.Fatal(err)
	}
	client := guard.NewClient(failing{d}, time.Minute)
	d.Config = &read.Config{
		Declarations: declarations, Stores: guard.Stores{Shared: client, Local: client},
		Monitor: m, Lifetimes: lifetimes{}, MaxRows: 10,
	}
	return d
}

// Catalog returns a new catalog whose path is one schema.
func Catalog(schema string) *catalog.Catalog {
	return &catalog.Catalog{Session: catalog.Session{Dialect: sqltext.Dialect{Server: sqltext.SQLite}, Path: schema}}
}

// Query returns a read of the row.
func (d *Database) Query(s *read.Statement, cat *catalog.Catalog) *read.Query {
	return &read.Query{Statement: s, Args: []any{1}, Began: clock.Now(), Catalog: cat, Primary: pool{d: d}}
}

// Statement returns that of a text with one argument.
func (d *Database) Statement(text string) *read.Statement {
	statements := read.NewStatements(d.Config, Catalog("").Dialect)
	return statements.Through(statements.Text(text), nil)
}

// Write changes the row of schema "main" as a writer does, and returns the step after the commit.
func (d *Database) Write(title string) (release func()) {
	var fence guard.Fence
	fence.Add([]guard.Guard{guard.NewIndex(control.IndexName([]string{"id"})).Value(nil)})
	if _, err := fence.Hold(d.t.Context(), d.Config.Stores.Shared, d.Space("main.posts")); err != nil {
		d.t.Fatal(err)
	}
	return func() {
		d.Title = title
		if _, err := fence.Release(d.t.Context(), d.Config.Stores.Shared); err != nil {
			d.t.Fatal(err)
		}
	}
}

// Resolve implements [read.Database].
func (d *Database) Resolve(_ context.Context, c *catalog.Catalog, n sqltext.Name) (*catalog.Table, *reason.Reason) {
	d.Resolves++
	if d.Unresolved != nil {
		return nil, d.Unresolved
	}
	if d.tables[c.Path] == nil {
		columns := []*catalog.Column{{Name: "id"}, {Name: "title"}}
		n.Schema = c.Path
		d.tables[c.Path] = &catalog.Table{Name: n, Columns: columns, PrimaryKey: columns[:1]}
	}
	return d.tables[c.Path], nil
}

// RowName implements [read.Database].
func (*Database) RowName(table sqltext.Name) string { return table.String() }

// Space implements [read.Database].
func (*Database) Space(rowName string) guard.Space { return guard.NewSpace(rowName) }

// Admit implements [read.Database].
func (d *Database) Admit(_ context.Context, c *read.Claim, _ clock.Instant) (*read.Grant, *reason.Reason, error) {
	grant := &read.Grant{Epoch: d.TableEpoch, Guards: guard.NewIndex(c.Lines[0])}
	copy(grant.Lines[:], c.Lines)
	return grant, d.Refusal, nil
}

// Serves implements [read.Database].
func (d *Database) Serves(_, _ string) bool { return !d.OtherOwner }

// Epoch implements [read.Database].
func (d *Database) Epoch(_, _ string) (int64, bool) { return d.TableEpoch, !d.OtherOwner }

// Log implements [guard.Nearness].
func (*Database) Log() *near.Log { return nil }

// Near implements [guard.Nearness].
func (*Database) Near(string) near.Terms { return near.Terms{} }

// MayFill implements [read.Database].
func (d *Database) MayFill() bool { return !d.Diverged }

// PollNow implements [read.Database].
func (*Database) PollNow(context.Context) error { return nil }

// Expire implements [read.Database].
func (d *Database) Expire(context.Context, *catalog.Table) error {
	d.TableEpoch += 2
	return nil
}

// Table implements [read.Keys].
func (d *Database) Table(_ *catalog.Session, t *declare.Table) string {
	d.Binds++
	return t.Catalog.Name.String()
}

// Driver implements [read.Keys].
func (*Database) Driver() string { return "" }

type lifetimes struct{}

func (lifetimes) Entry(_, _ time.Duration) time.Duration { return TTL }
func (lifetimes) Token(_, _ time.Duration) time.Duration { return 2 * TTL }
func (lifetimes) Jitter(ttl time.Duration) time.Duration { return ttl }

type failing struct{ d *Database }

func (failing) Close() error         { return nil }
func (failing) Traits() store.Traits { return store.Traits{InProcess: true} }

func (f failing) Do(ctx context.Context, ops []store.Op) (string, error) {
	if f.d.StoreErr != nil {
		return "", f.d.StoreErr
	}
	return f.d.memory.Do(ctx, ops)
}

// pool answers every query with the row. The read side calls none of its other methods.
type pool struct {
	gorm.ConnPool
	d *Database
}

func (p pool) QueryContext(context.Context, string, ...any) (*sql.Rows, error) {
	p.d.Queries++
	values := &rowset.Values{
		Columns: []string{"id", "title"}, Types: []reflect.Type{reflect.TypeFor[int64](), reflect.TypeFor[string]()},
		Rows: [][]driver.Value{{int64(1), p.d.Title}}, Count: 1,
	}
	var err error
	if p.d.OnQuery != nil {
		err = p.d.OnQuery()
	}
	return rowset.NewPlayer().Rows(values, err)
}
