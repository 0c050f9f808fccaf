package kasket

import (
	"context"
	"reflect"
	"strings"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/prebuilt"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

const (
	// statementBytes bounds the memory of remembered statements.
	statementBytes = 64 << 20
	// A parsed statement takes about this much, and this much more for each byte of text.
	statementOverhead, bytesPerByte = 2 << 10, 16
)

// statements remembers the verdict on each SQL text.
type statements struct {
	prebuilt.Builder[*statement]
	dialect sqltext.Dialect
	known   *otter.Cache[statementKey, *statement]
}

type statementKey struct {
	sql   string
	model *schema.Schema
}

// statement is one text, as it is run through one model or none.
type statement struct {
	*sqltext.Statement
	statementKey
	read atomic.Pointer[readPlan]
}

// readPlan is how a query is served under one catalog.
type readPlan struct {
	*query.Plan
	// bypass is set in place of Plan.
	bypass string
	// catalog is nil if no catalog could change the verdict.
	catalog *catalog.Catalog
	tally   *tally
	scanner atomic.Pointer[scanner]
}

// scanner is a rowset.Scanner with the type and columns that it was made for.
type scanner struct {
	*rowset.Scanner
	row   reflect.Type
	names string
}

func newStatements(dialect sqltext.Dialect) *statements {
	ss := &statements{dialect: dialect, known: otter.Must(&otter.Options[statementKey, *statement]{
		MaximumWeight: statementBytes,
		Executor:      inline,
		Weigher: func(key statementKey, _ *statement) uint32 {
			return uint32(min(statementOverhead+bytesPerByte*len(key.sql), 2*statementBytes))
		},
	})}
	ss.Lookup, ss.Room = ss.get, len(hitComment)
	return ss
}

func (ss *statements) get(sql string, model *schema.Schema) *statement {
	s, ok := ss.known.GetIfPresent(statementKey{sql, model})
	if !ok {
		key := statementKey{strings.Clone(sql), model}
		s = &statement{Statement: sqltext.Parse(ss.dialect, key.sql), statementKey: key}
		ss.known.Set(key, s)
	}
	return s
}

// modelOf returns the statement's model if the query reads that model's rows.
// A raw query may scan any table into any struct.
func modelOf(stmt *gorm.Statement, q *sqltext.Select) *schema.Schema {
	if stmt.TableExpr != nil || strings.EqualFold(stmt.Table, q.Table.Table) {
		return stmt.Schema
	}
	return nil
}

// firstLook returns the statement's latest plan. The first says, without the
// catalog, whether the query could ever be cached.
func (c *Cache) firstLook(stmt *gorm.Statement, s *statement) *readPlan {
	if p := s.read.Load(); p != nil {
		return p
	}
	p, table := &readPlan{bypass: query.Decline(s.Statement)}, ""
	if s.Select != nil {
		table = s.Select.Table.String()
	}
	if p.bypass == "" && len(c.applying(s.Select.Table, modelOf(stmt, s.Select))) == 0 {
		p.bypass = reason.Undeclared
	}
	p.tally = c.monitor.tally(table)
	s.read.CompareAndSwap(nil, p)
	return p
}

func (p *readPlan) neverCached() bool { return p.bypass != "" && p.catalog == nil }

// plan returns the plan of a query that may be cached, under the latest catalog.
func (c *Cache) plan(ctx context.Context, d *database, stmt *gorm.Statement, s *statement) *readPlan {
	cat, last := d.Catalog(), s.read.Load()
	if last.catalog == cat {
		return last
	}
	p := &readPlan{catalog: cat, tally: last.tally, bypass: reason.NoTable}
	t, err := cat.Resolve(ctx, d.Pool, s.Select.Table)
	if err != nil {
		return &readPlan{catalog: cat, tally: last.tally, bypass: reason.Unavailable}
	}
	if t != nil {
		switch table := c.table(d, t, modelOf(stmt, s.Select)); {
		case table == nil:
			p.bypass = reason.Undeclared
		case d.Foreign(t.Name.Schema) != nil:
			p.bypass = reason.Unsuitable + "its schema has a control table of its own"
		default:
			p.Plan, p.bypass = query.Compile(cat.Dialect, table, s.sql, s.Statement)
			p.tally = c.monitor.tally(table.RowName)
		}
	}
	s.read.Store(p)
	return p
}
