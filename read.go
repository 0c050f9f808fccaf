package kasket

import (
	"context"
	"database/sql"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/warm"
)

// hitComment marks a query in GORM's log as one that never reached the database.
const hitComment = " /* kasket: hit */"

// readSide is what the reads of all databases share.
type readSide struct {
	config     *read.Config
	statements *read.Statements
	shortcuts  gormx.Shortcuts
	builder    *gormx.BuildCache[*read.Statement]
	deliverer  *gormx.Deliverer
	models     gormx.Models
	verifier   *read.Verifier
	loaders    []*warm.Loader
	codecs     fetch.Codecs
}

// openReads checks GORM and the declarations. It needs no database. The caller
// sets config.Stores, and statements once the dialect is known.
func (c *Cache) openReads(db *gorm.DB, player *rowset.Player) (err error) {
	r := &c.reads
	r.shortcuts = gormx.CheckReads(db, player)
	for _, message := range r.shortcuts.Warnings() {
		c.monitor.Warn(message, message)
	}
	r.builder = &gormx.BuildCache[*read.Statement]{Lookup: r.lookUp, Room: len(hitComment), Remember: r.shortcuts.Build}
	r.deliverer = gormx.NewDeliverer(r.shortcuts, player)
	r.models = gormx.Models{Root: c.root, Deliverer: r.deliverer}
	r.verifier = read.NewVerifier(c.config.VerifyRate)
	r.config = &read.Config{
		Monitor: c.monitor, Lifetimes: lifetimes{c.config.TTL},
		MaxRows: c.config.MaxCollectionSize, Strict: c.config.Strict,
	}
	r.config.Declarations, err = c.declare(r.models)
	if err == nil {
		r.loaders = c.newLoaders()
	}
	return err
}

// lookUp returns a text as it is run through a statement's model.
func (r *readSide) lookUp(stmt *gorm.Statement, sql string) *read.Statement {
	text := r.statements.Text(sql)
	return r.statements.Through(text, gormx.ModelOf(stmt, text.Parsed.Select))
}

// spell has GORM build a lookup, so that it is spelled as the application's will be.
func (r *readSide) spell(ctx context.Context, l warm.Lookup) (*read.Statement, []any) {
	db := gormx.WhereIn(r.models.Blank(ctx, l.Model), l.Table, l.Select, l.Columns, l.Tuples)
	s := r.builder.Build(db)
	return s, db.Statement.Vars
}

// whyNot returns why nothing may be cached for a handle with these options, or nil.
func (r *readSide) whyNot(asked options) *reason.Reason {
	switch {
	case asked.bypass:
		return reason.Requested
	case !r.shortcuts.Options:
		return reason.UnknownGORM
	}
	return nil
}

// access is where a read may use the cache.
type access struct {
	database *database.Database
	catalog  *catalog.Catalog
	primary  gorm.ConnPool
}

// enter returns where a handle's read of a table may use the cache, or why it may not. Fetch names no table.
func (c *Cache) enter(db *gorm.DB, table sqltext.Name, began clock.Instant) (access, *reason.Reason) {
	at, why := c.locate(db)
	if why == nil {
		at.catalog, _, why = at.database.Enter(db.Statement.Context, table, began)
	}
	return at, why
}

// locate returns the database and the primary pool of a handle.
func (c *Cache) locate(db *gorm.DB) (access, *reason.Reason) {
	switch gormx.Base(db.Statement.ConnPool).(type) {
	case gorm.TxCommitter:
		return access{}, reason.Transaction
	case *sql.Conn:
		return access{}, reason.Connection
	}
	if !c.running.Load() {
		return access{}, reason.Closed
	}
	pool := c.resolver.Primary(db)
	d := c.databases.ForRead(db.Statement.Context, gormx.Base(pool))
	if d == nil {
		return access{}, reason.Unavailable
	}
	return access{database: d, primary: gormx.Unwatched(pool)}, nil
}

// serve reports whether it has answered a read, which otherwise goes to the database.
func (c *Cache) serve(db *gorm.DB, s *read.Statement, args []any, how gormx.Delivery) (answered bool) {
	ctx, asked := db.Statement.Context, optionsOf(db)
	if !s.Text.Parsed.IsInert() {
		onWrite(db)
		return false
	}
	q := read.Begin(s, args)
	defer q.Release()
	at := c.consult(db, q, asked, how)
	out := &q.Outcome
	if out.State.HasResult() {
		decoded := c.reads.deliverer.Deliver(db, how, &out.Result, q.Layout())
		if !decoded {
			q.Decline(reason.Unavailable)
		}
	} else if out.State != read.Declined {
		c.reads.deliverer.Fail(db, how, out.Err)
	}
	if out.State == read.Hit {
		db.Statement.SQL.WriteString(hitComment)
		c.reads.verifier.Offer(ctx, at.Reader, q)
	}
	if at != nil {
		asked.recorder.Record(at.Fetcher, out)
	} else {
		asked.recorder.Spoil(out.Reason)
	}
	q.Report(ctx, c.monitor)
	return out.State != read.Declined
}

// consult gives the query its outcome. It returns nil if that was settled without a database.
func (c *Cache) consult(db *gorm.DB, q *read.Query, asked options, how gormx.Delivery) *database.Database {
	ctx, s := db.Statement.Context, q.Statement
	why := c.reads.whyNot(asked)
	if why == nil {
		why = s.Never
	}
	if why == nil && how.Streaming {
		why = reason.Streaming
	}
	var at access
	if why == nil {
		at, why = c.enter(db, s.Text.Parsed.Select.Table, q.Began)
	}
	if why != nil {
		q.Decline(why)
		return nil
	}
	q.Catalog, q.Primary = at.catalog, at.primary
	q.TTL, q.Refresh = asked.ttl, asked.refresh
	q.Describe = how.SeesColumnTypes()
	q.Depend = asked.recorder != nil
	// Without a model GORM goes by the driver's column types, which SQLite takes from the first row.
	q.Exact = at.catalog.Dialect.Server == sqltext.SQLite && (how.RowChain || db.Statement.Schema == nil)
	at.database.Reader.Read(ctx, q)
	return at.database
}
