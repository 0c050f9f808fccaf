package kasket

import (
	"cmp"
	"context"
	"database/sql"
	"reflect"
	"sync"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/commit"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// hitComment marks a query in GORM's log as one that never reached the database.
const hitComment = " /* kasket: hit */"

// read is one query on its way through the cache.
type read struct {
	db *gorm.DB
	delivery
	options
	statement *statement
	plan      *readPlan
	database  *database
	request   query.Request
	query.Outcome
}

// delivery is how a read's caller takes its rows.
type delivery struct {
	// row is set in GORM's Row chain, which serves Scan, Row and Rows, and streaming for the last.
	row, streaming bool
	// take is set if the rows go through a tap.
	take func(*rowset.Values, error)
}

// onRead replaces the step of a chain that queries. Preloads, hooks and the logger run as ever.
func (c *Cache) onRead(row bool, stock callback) func(next callback) callback {
	return func(next callback) callback {
		how := func(db *gorm.DB) delivery { return delivery{row: row, streaming: row && isStreaming(db)} }
		if reflect.ValueOf(next).Pointer() != reflect.ValueOf(stock).Pointer() {
			// Another plugin's callback may change the query, so it must run, and the cache sits beneath it.
			return func(db *gorm.DB) { (&tap{cache: c, db: db, reads: new(how(db))}).around(next) }
		}
		write := c.onWrite(next)
		return func(db *gorm.DB) {
			if db.Error != nil || db.DryRun {
				next(db)
				return
			}
			// The built SQL is what the database would see, however the query was spelled.
			switch s := c.statements.Build(db); {
			case db.Error != nil:
			case c.mayChange(db.Statement.Context, db.Statement.ConnPool, s.Statement):
				write(db)
			case !c.serve(db, s, db.Statement.Vars, how(db)):
				next(db)
			}
		}
	}
}

var reads = sync.Pool{New: func() any { return new(read) }}

// serve reports whether it has answered the read, which otherwise goes to the database.
func (c *Cache) serve(db *gorm.DB, s *statement, args []any, how delivery) (answered bool) {
	r, stmt, ctx := reads.Get().(*read), db.Statement, db.Statement.Context
	r.db, r.delivery, r.options, r.statement, r.request.Args = db, how, optionsOf(db), s, args
	r.plan = c.firstLook(stmt, r.statement)
	r.request.Began = clock.Now()
	if r.Reason = c.prepare(ctx, r); r.Reason != "" {
		r.Verdict = query.Bypass
	} else {
		r.database.reader.Read(ctx, r.plan.Plan, &r.request, &r.Outcome)
	}
	switch {
	case r.Err != nil:
		answered = c.deliverRows(r, nil, r.Err)
	case r.Answered:
		answered = c.deliver(r)
	}
	if !answered && r.Verdict != query.Bypass {
		r.Verdict, r.Reason = query.Bypass, reason.Unavailable
	}
	if r.Verdict == query.Hit {
		stmt.SQL.WriteString(hitComment)
		c.sample(r)
	}
	if r.recorder != nil {
		r.record()
	}
	c.monitor.read(ctx, r)
	r.release()
	return answered
}

// release gives the read back to its pool, with room for the next one's rows.
func (r *read) release() {
	const mostKept = 256
	rows := r.Result.Rows
	if *r = (read{}); cap(rows) <= mostKept {
		clear(rows[:cap(rows)]) // they would keep entries alive
		r.Result.Rows = rows[:0]
	}
	reads.Put(r)
}

// prepare finds the read's database and plan, or returns why it must bypass.
func (c *Cache) prepare(ctx context.Context, r *read) (bypass string) {
	stmt := r.db.Statement
	switch {
	case r.bypass:
		return reason.Requested
	case r.plan.neverCached():
		return r.plan.bypass
	case r.streaming:
		return reason.Streaming
	}
	if r.database, r.request.Primary, bypass = c.readable(ctx, r.db, r.request.Began); bypass != "" {
		return bypass
	}
	if r.database.IsHidden(r.statement.Select.Table) {
		return reason.Session
	}
	r.plan = c.plan(ctx, r.database, stmt, r.statement)
	r.request.TTL, r.request.Refresh, r.request.Depend = r.ttl, r.refresh, r.recorder != nil
	// Without a model GORM goes by the driver's column types, which SQLite takes from the first row.
	r.request.Exact = r.database.Server == sqltext.SQLite && (r.row || stmt.Schema == nil)
	return r.plan.bypass
}

// readable returns the database and primary pool of a handle, or why it cannot use the cache now.
func (c *Cache) readable(ctx context.Context, db *gorm.DB, began clock.Instant) (d *database, pool gorm.ConnPool, bypass string) {
	switch commit.Base(db.Statement.ConnPool).(type) {
	case gorm.TxCommitter:
		return nil, nil, reason.Transaction
	case *sql.Conn, *tap:
		return nil, nil, reason.Connection
	}
	if !c.running.Load() {
		return nil, nil, reason.Closed
	}
	pool = c.primary(db)
	d, err := c.databaseOf(ctx, pool)
	switch {
	case err != nil || ctx.Err() != nil:
		bypass = reason.Unavailable
	case d.InTransaction():
		bypass = reason.Transaction
	case d.Diverged():
		bypass = reason.Session
	case d.Ready(ctx, nil, began, source.Current) != nil || d.CatalogExpired(began):
		bypass = reason.Unavailable
	}
	return d, pool, bypass
}

var scanLogger = reflect.TypeOf(logger.Recorder.New())

// isStreaming tells Rows from Row, and from Scan, which installs a logger of its own.
func isStreaming(db *gorm.DB) bool { return wantsRows(db) && reflect.TypeOf(db.Logger) != scanLogger }

func wantsRows(db *gorm.DB) bool {
	setting, _ := db.Get("rows")
	rows, _ := setting.(bool)
	return rows
}

// deliver gives the result to the caller as GORM's own callback would.
func (c *Cache) deliver(r *read) bool {
	db, stmt, columns := r.db, r.db.Statement, r.plan.Table.ColumnNames
	if r.row || r.take != nil {
		values, err := r.Result.Decode(columns)
		return err == nil && c.deliverRows(r, values, nil)
	}
	if n, ok := r.scanner().Scan(stmt.Context, r.Result.Rows, stmt.ReflectValue); ok {
		if db.RowsAffected = int64(n); n == 0 && stmt.RaiseErrorOnNotFound {
			_ = db.AddError(gorm.ErrRecordNotFound)
		}
	} else if !c.replay(db, r.Result, columns) {
		return false
	}
	if stmt.Result != nil {
		stmt.Result.RowsAffected = db.RowsAffected
	}
	return true
}

func (r *read) scanner() *rowset.Scanner {
	stmt := r.db.Statement
	// gorm.Scan has other rules behind an interface or a second pointer.
	if len(stmt.ColumnMapping) > 0 || !stmt.ReflectValue.CanAddr() || reflect.TypeOf(stmt.Dest).Elem() != stmt.ReflectValue.Type() {
		return nil
	}
	row := stmt.ReflectValue.Type()
	for _, kind := range [...]reflect.Kind{reflect.Slice, reflect.Pointer} {
		if row.Kind() == kind {
			row = row.Elem()
		}
	}
	s := r.plan.scanner.Load()
	if s == nil || s.row != row || s.names != r.Result.Names {
		s = &scanner{row: row, names: r.Result.Names}
		columns, parsed := r.Result.Columns(r.plan.Table.ColumnNames), gorm.Statement{DB: r.db}
		switch {
		case stmt.Schema != nil && stmt.Schema.ModelType == row:
			s.Scanner = rowset.NewScanner(stmt.Schema, columns)
		case stmt.Schema != nil && row.Kind() == reflect.Struct && parsed.Parse(stmt.Dest) == nil:
			s.Scanner = rowset.NewScanner(parsed.Schema, columns)
		case len(columns) == 1:
			s.Scanner = rowset.NewScalarScanner(row)
		}
		r.plan.scanner.Store(s)
	}
	return s.Scanner
}

// replay has gorm.Scan fill the destination. It fails if the result cannot be decoded.
func (c *Cache) replay(db *gorm.DB, result rowset.Result, tableColumns []string) bool {
	rows, err := c.player.Rows(result.Decode(tableColumns))
	if err != nil {
		return false
	}
	defer func() { _ = db.AddError(rows.Close()) }()
	gorm.Scan(rows, db, 0)
	return true
}

// deliverRows gives values, or else err, to a caller that scans for itself. GORM's Query chain takes only the error.
func (c *Cache) deliverRows(r *read, values *rowset.Values, err error) bool {
	switch db := r.db; {
	case r.take != nil:
		r.take(values, err)
	case !r.row:
		_ = db.AddError(err)
	case wantsRows(db):
		db.Statement.Settings.Delete("rows")
		db.RowsAffected = -1
		db.Statement.Dest, db.Error = c.player.Rows(values, err)
	default:
		db.RowsAffected, db.Statement.Dest = -1, c.player.Row(values, err)
	}
	return true
}

// record makes the value of the enclosing Fetch depend on this read.
func (r *read) record() {
	switch {
	case r.Verdict == query.Bypass:
		r.recorder.Spoil(r.Reason)
	case r.Err != nil:
		r.recorder.Spoil(reason.Unavailable)
	case r.Dependency == nil:
		r.recorder.Spoil(reason.Raced)
	case r.database.Source != r.recorder.Source:
		r.recorder.Spoil(reason.OtherDatabase)
	default:
		r.recorder.Depend(time.Now().Add(cmp.Or(r.ttl, r.plan.Table.Policy.TTL)), *r.Dependency)
	}
}
