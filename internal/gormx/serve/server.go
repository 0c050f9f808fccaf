// Package serve takes reads from GORM to the cache, and their results back. A
// [Server] stands in GORM's chain of callbacks, and a [Finder] goes around it.
package serve

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/fetch"
	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/warm"
)

// hitComment marks a query in GORM's log as one that never reached the database.
const hitComment = " /* kasket: hit */"

// Options is what a handle asks of the cache.
type Options struct {
	Bypass, Refresh bool
	TTL             time.Duration
	// Recorder is set inside the function of a Fetch.
	Recorder *fetch.Recorder

	// begun is a read that a Finder has left for the chain to finish.
	begun *consulted
}

// OptionsOf returns those of a handle.
func OptionsOf(db *gorm.DB) Options { return gormx.Carried[Options](db) }

// OnWrite keeps a function that writes from being cached by Fetch.
func OnWrite(db *gorm.DB) { OptionsOf(db).Recorder.Spoil(reason.Wrote) }

// Server answers the reads of one *gorm.DB. It is safe for concurrent use once it is installed.
type Server struct {
	Shortcuts gormx.Shortcuts
	Models    gormx.Models
	Verifier  *read.Verifier
	Monitor   *monitor.Monitor
	Resolver  *gormx.Resolver
	// Running is set while the cache may be used.
	Running *atomic.Bool

	databases  *database.Registry
	statements *read.Statements
	builder    *gormx.BuildCache[*read.Statement]
	chain      *gormx.QueryChain
}

// Install puts the Server into db's chains. displaced is [gormx.ReadHook.Displaced].
func (s *Server) Install(
	db *gorm.DB, databases *database.Registry, statements *read.Statements, displaced func(name string),
) (err error) {
	s.databases = databases
	s.statements = statements
	s.builder = &gormx.BuildCache[*read.Statement]{Lookup: s.lookUp, Room: len(hitComment), Remember: s.Shortcuts.Build}
	s.chain, err = gormx.ReadHook{Instead: s.onRead, Beneath: s.onReadBeneath, Displaced: displaced}.Install(db)
	return err
}

// onRead answers a query if it can. The built SQL is what the database would see, however the query was spelled.
func (s *Server) onRead(db *gorm.DB, rowChain bool) (answered bool) {
	statement := s.builder.Build(db)
	return db.Error != nil || s.serve(db, statement, db.Statement.Vars, s.Models.Deliverer.DeliveryOf(db, rowChain))
}

// onReadBeneath answers a query that another plugin's callback has sent.
func (s *Server) onReadBeneath(
	db *gorm.DB, rowChain bool, text string, args []any, take func(*rowset.Values, error),
) (answered bool) {
	how := s.Models.Deliverer.DeliveryOf(db, rowChain)
	how.Take = take
	return s.serve(db, s.lookUp(db.Statement, text), args, how)
}

// lookUp returns a text as it is run through a statement's model.
func (s *Server) lookUp(stmt *gorm.Statement, sql string) *read.Statement {
	text := s.statements.Text(sql)
	return s.statements.Through(text, gormx.ModelOf(stmt, text.Parsed.Select))
}

// Spell has GORM build a lookup, so that it is spelled as the application's will be.
func (s *Server) Spell(ctx context.Context, l warm.Lookup) (*read.Statement, []any) {
	db := gormx.WhereIn(s.Models.Blank(ctx, l.Model), l.Table, l.Select, l.Columns, l.Tuples)
	statement := s.builder.Build(db)
	return statement, db.Statement.Vars
}

// WhyNot returns why nothing may be cached for a handle with these options, or nil.
func (s *Server) WhyNot(asked Options) *reason.Reason {
	switch {
	case asked.Bypass:
		return reason.Requested
	case !s.Shortcuts.Options:
		return reason.UnknownGORM
	}
	return nil
}

// Access is where a read may use the cache.
type Access struct {
	Database *database.Database
	Catalog  *catalog.Catalog
	primary  gorm.ConnPool
}

// Enter returns where a handle's read of a table may use the cache, or why it may not. Fetch names no table.
func (s *Server) Enter(
	ctx context.Context, db *gorm.DB, table sqltext.Name, began clock.Instant,
) (Access, *reason.Reason) {
	at, why := s.Locate(ctx, db)
	if why == nil {
		at.Catalog, _, why = at.Database.Enter(ctx, table, began)
	}
	return at, why
}

// Locate returns the database and the primary pool of a handle.
func (s *Server) Locate(ctx context.Context, db *gorm.DB) (Access, *reason.Reason) {
	switch gormx.Base(db.Statement.ConnPool).(type) {
	case gorm.TxCommitter:
		return Access{}, reason.Transaction
	case *sql.Conn:
		return Access{}, reason.Connection
	}
	if !s.Running.Load() {
		return Access{}, reason.Closed
	}
	pool := s.Resolver.Primary(db)
	d := s.databases.ForRead(ctx, gormx.Base(pool))
	if d == nil {
		return Access{}, reason.Unavailable
	}
	return Access{Database: d, primary: gormx.Unwatched(pool)}, nil
}

// consulted is a query that has its outcome. Its database is nil if that was settled without one.
type consulted struct {
	query    *read.Query
	database *database.Database
}

// serve reports whether it has answered a read, which otherwise goes to the database.
func (s *Server) serve(db *gorm.DB, statement *read.Statement, args []any, how gormx.Delivery) (answered bool) {
	if !statement.Text.Parsed.IsInert() {
		OnWrite(db)
		return false
	}
	ctx, asked := db.Statement.Context, OptionsOf(db)
	var c consulted
	if asked.begun != nil {
		c = *asked.begun
	} else {
		c.query = read.Begin(statement, args)
		defer c.query.Release()
		c.database = s.consult(ctx, db, c.query, asked, how)
	}
	out := &c.query.Outcome
	if out.State.HasResult() {
		decoded := s.Models.Deliverer.Deliver(db, how, &out.Result, c.query.Layout())
		if !decoded {
			c.query.Decline(reason.Unavailable)
		}
	} else if out.State != read.Declined {
		s.Models.Deliverer.Fail(db, how, out.Err)
	}
	if out.State == read.Hit {
		db.Statement.SQL.WriteString(hitComment)
	}
	s.account(ctx, c, asked.Recorder)
	return out.State != read.Declined
}

// consult gives the query its outcome. It returns nil if that was settled without a database.
func (s *Server) consult(
	ctx context.Context, db *gorm.DB, q *read.Query, asked Options, how gormx.Delivery,
) *database.Database {
	why := s.WhyNot(asked)
	if why == nil {
		why = q.Statement.Never
	}
	if why == nil && how.Streaming {
		why = reason.Streaming
	}
	var at Access
	if why == nil {
		at, why = s.Enter(ctx, db, q.Statement.Text.Parsed.Select.Table, q.Began)
	}
	if why != nil {
		q.Decline(why)
		return nil
	}
	q.Catalog, q.Primary = at.Catalog, at.primary
	q.TTL, q.Refresh = asked.TTL, asked.Refresh
	q.Describe = how.SeesColumnTypes()
	q.Depend = asked.Recorder != nil
	// Without a model GORM goes by the driver's column types, which SQLite takes from the first row.
	q.Exact = at.Catalog.Dialect.Server == sqltext.SQLite && (how.RowChain || db.Statement.Schema == nil)
	at.Database.Reader.Read(ctx, q)
	return at.Database
}

// account tells the verifier, any Fetch and the monitor how a read ended, and returns how long it took.
func (s *Server) account(ctx context.Context, c consulted, recorder *fetch.Recorder) time.Duration {
	out := &c.query.Outcome
	if out.State == read.Hit {
		s.Verifier.Offer(ctx, c.database.Reader, c.query)
	}
	switch {
	case recorder == nil:
	case c.database != nil:
		recorder.Record(c.database.Fetcher, out)
	default:
		recorder.Spoil(out.Reason)
	}
	return c.query.Report(ctx, s.Monitor)
}
