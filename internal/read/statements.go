package read

import (
	"strings"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

const (
	// textBytes bounds the memory of remembered texts.
	textBytes = 64 << 20
	// A parsed text takes about this much, and this much more for each of its bytes.
	textOverhead, bytesPerByte = 2 << 10, 16
	// maxModels is the most models that one text remembers.
	maxModels = 32
)

// Statements remembers the verdict on each SQL text. It is safe for concurrent use.
type Statements struct {
	config  *Config
	dialect sqltext.Dialect
	texts   *otter.Cache[string, *Text]
}

// Text is some SQL with the recogniser's verdict.
type Text struct {
	SQL    string
	Parsed *sqltext.Statement

	// bare is set if the text has comments, and is the same without them. Only that one
	// is remembered, as comments may change with each request.
	bare     *Text
	comments sqltext.Comments
	// statements holds one for each model that the text has been run through.
	statements atomic.Pointer[[]*Statement]
}

// Statement is a text as it is run through one model, or none.
type Statement struct {
	Text *Text
	// Never is why no catalog could let it be cached, or nil.
	Never *reason.Reason

	model *schema.Schema
	tally *monitor.Tally
	// bare is the Statement of the text without comments, which holds the plan. It may be this one.
	bare *Statement
	last atomic.Pointer[choice]
}

// NewStatements returns an empty Statements.
func NewStatements(config *Config, dialect sqltext.Dialect) *Statements {
	return &Statements{config: config, dialect: dialect, texts: otter.Must(&otter.Options[string, *Text]{
		MaximumWeight: textBytes,
		Weigher:       func(sql string, _ *Text) uint32 { return weightOf(sql) },
		Executor:      inline,
	})}
}

func weightOf(sql string) uint32 { return uint32(min(textOverhead+bytesPerByte*len(sql), 2*textBytes)) }

// inline keeps otter from starting goroutines.
func inline(task func()) { task() }

// Parse returns the verdict on sql. For a text that it knows, it allocates nothing.
func (ss *Statements) Parse(sql string) *sqltext.Statement { return ss.Text(sql).Parsed }

// Text returns the Text of sql.
func (ss *Statements) Text(sql string) *Text {
	if t, known := ss.texts.GetIfPresent(sql); known {
		return t
	}
	bareSQL, comments := sqltext.SplitComments(ss.dialect, sql)
	bare := ss.remembered(bareSQL)
	if bareSQL == sql {
		return bare
	}
	t := &Text{SQL: sql, Parsed: bare.Parsed, bare: bare, comments: comments}
	if t.Parsed.Write != nil {
		t.Parsed = sqltext.Parse(ss.dialect, sql) // a write is sent from pieces of its text
	}
	return t
}

func (ss *Statements) remembered(sql string) *Text {
	t, ok := ss.texts.GetIfPresent(sql)
	if !ok {
		t = &Text{SQL: strings.Clone(sql)}
		t.Parsed = sqltext.Parse(ss.dialect, t.SQL)
		ss.texts.Set(t.SQL, t)
	}
	return t
}

// Through returns the Statement of a text that reads the rows of a model, which may be nil.
func (ss *Statements) Through(t *Text, model *schema.Schema) *Statement {
	if t.bare != nil {
		bare := ss.Through(t.bare, model)
		return &Statement{Text: t, Never: bare.Never, model: model, tally: bare.tally, bare: bare}
	}
	var known []*Statement
	if list := t.statements.Load(); list != nil {
		known = *list
	}
	for _, s := range known {
		if s.model == model {
			return s
		}
	}
	s := ss.newStatement(t, model)
	// If two callers race, one's Statement is made again later.
	longer := append([]*Statement{s}, known[:min(len(known), maxModels-1)]...)
	t.statements.Store(&longer)
	return s
}

var declines = map[sqltext.Decline]*reason.Reason{
	sqltext.OtherTables: reason.OtherTables,
	sqltext.Volatile:    reason.Volatile,
	sqltext.Locking:     reason.Locking,
}

func (ss *Statements) newStatement(t *Text, model *schema.Schema) *Statement {
	s := &Statement{Text: t, model: model}
	s.bare = s
	q := t.Parsed.Select
	switch {
	case q == nil:
		s.Never = reason.Unrecognised
		s.tally = ss.config.Monitor.Tally("")
		return s
	case declines[q.Decline] != nil:
		s.Never = declines[q.Decline]
	case q.Decline != sqltext.Accepted:
		s.Never = reason.Unrecognised
	case !ss.config.Declarations.Declares(q.Table, model):
		s.Never = reason.Undeclared
	}
	s.tally = ss.config.Monitor.Tally(q.Table.String())
	return s
}
