package serve

import (
	"context"
	"database/sql/driver"
	"reflect"
	"slices"
	"strconv"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket/internal/gormx"
	"github.com/kasket-go/kasket/internal/read"
)

// direct is a Finder's way around GORM's chain. It exists only where the chain would run none of the
// application's code but the logger, and would build the same SQL for every call.
type direct struct {
	server *Server
	finder *Finder
	// db is the Finder's handle, with the model parsed.
	db    *gorm.DB
	asked Options
	log   gormx.Log

	statement *read.Statement
	// tail holds the arguments after the caller's values.
	tail []any
	// notFound is gorm.ErrRecordNotFound as the handle translates it.
	notFound error
}

// directFor returns nil if the chain has more to do for a Finder than to read.
func (s *Server) directFor(f *Finder) *direct {
	if !s.Shortcuts.Build || !s.chain.IsStock() || !gormx.OnlyReads(f.db, f.model) {
		return nil
	}
	samples := make([]any, len(f.columns))
	for i := range samples {
		samples[i] = strconv.Itoa(i)
	}
	dry := f.db.Session(&gorm.Session{DryRun: true, Logger: logger.Discard})
	built := f.first(dry, f.newRow(), samples)
	args := built.Statement.Vars
	if built.Error != nil || len(args) < len(samples) || !slices.Equal(args[:len(samples)], samples) {
		return nil
	}
	d := &direct{
		server: s, finder: f, asked: OptionsOf(f.db), log: gormx.LogOf(f.db),
		db:        f.db.WithContext(f.db.Statement.Context),
		statement: s.lookUp(built.Statement, built.Statement.SQL.String()),
		tail:      args[len(samples):],
		notFound:  f.db.Session(&gorm.Session{}).AddError(gorm.ErrRecordNotFound),
	}
	d.db.Statement.Schema = built.Statement.Schema
	if !d.statement.Text.Parsed.IsInert() {
		return nil
	}
	return d
}

// takes reports whether a read of these values may go around the chain, which may have changed since.
func (d *direct) takes(values []any) bool {
	for _, value := range values {
		if !isOneArgument(value) {
			return false
		}
	}
	return len(values) == len(d.finder.columns) && d.server.chain.IsStock() && !d.server.Resolver.InUse(d.db)
}

// isOneArgument reports whether GORM spells a comparison with value as "= ?", and passes it on as it is.
func isOneArgument(value any) bool {
	switch value := value.(type) {
	case int, int64, uint, string, time.Time:
		return true
	case gorm.Valuer, clause.Expression:
		return false
	case driver.Valuer:
		if reflect.TypeOf(value).Kind() == reflect.Pointer {
			return false
		}
		stored, err := value.Value()
		return stored != nil && err == nil
	case []byte:
		return len(value) > 0
	}
	v := reflect.ValueOf(value)
	return v.CanInt() || v.CanUint() || v.Kind() == reflect.String || v.Kind() == reflect.Bool
}

// first is [Finder.First].
func (d *direct) first(ctx context.Context, values []any) (row any, err error) {
	s := d.server
	c := consulted{query: read.Begin(d.statement, nil)}
	defer c.query.Release()
	c.query.JoinArgs(values, d.tail)
	c.database = s.consult(ctx, d.db, c.query, d.asked, gormx.Delivery{})
	out := &c.query.Outcome
	if !out.State.HasResult() {
		return d.finishInChain(ctx, c, values)
	}
	found := min(len(out.Result.Rows), 1)
	if found == 0 {
		row, err = d.finder.newRow(), d.notFound
	} else {
		row = s.Models.Deliverer.FirstModel(ctx, d.db.Statement.Schema, &out.Result, c.query.Layout())
	}
	if row == nil {
		return d.finishInChain(ctx, c, values)
	}
	if took := s.account(ctx, c, d.asked.Recorder); d.log.Wants(took, err) {
		sql := d.statement.Text.SQL
		if out.State == read.Hit {
			sql += hitComment
		}
		d.log.Trace(ctx, took, sql, slices.Clone(c.query.Args), found, err)
	}
	return row, err
}

// finishInChain leaves the rest of a read to GORM. The outcome goes along, so that
// the store is not asked twice and the read counts once.
func (d *direct) finishInChain(ctx context.Context, c consulted, values []any) (row any, err error) {
	asked := d.asked
	asked.begun = &c
	db := d.finder.db.WithContext(ctx)
	gormx.Carry(db, asked)
	row = d.finder.newRow()
	return row, d.finder.first(db, row, values).Error
}
