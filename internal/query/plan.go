package query

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/source"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// MaxValues is the longest list of index values that is cached.
const MaxValues = 10_000

// Plan is how one text is answered from a table's entries.
type Plan struct {
	Table *Table
	// Index names the index's columns, for events.
	Index string

	sql       string
	statement *sqltext.Statement
	dialect   sqltext.Dialect
	index     change.Index
	guards    guard.Index
	pins      catalog.Fixed
	claim     source.Claim
	shapeHash uint64
	// exact and lookup are the two ways to ask. lookup is nil unless the query is one.
	exact  question
	lookup *lookup
}

// question is the part of an entry's key that is the same for all values of the index.
type question struct {
	digest guard.Digest
	// params lists the arguments that are part of it too.
	params []int
}

// Compile plans a query, or says why it must bypass.
func Compile(d sqltext.Dialect, t *Table, sql string, s *sqltext.Statement) (p *Plan, bypass string) {
	if bypass = t.whyNotAllowed(s.Select); bypass != "" {
		return nil, bypass
	}
	p = &Plan{Table: t, sql: sql, statement: s, dialect: d, shapeHash: xxh3.HashString(s.Shape)}
	if bypass = p.chooseIndex(); bypass != "" {
		return nil, bypass
	}
	p.Index, p.guards = strings.Join(catalog.Names(p.index.Columns), ","), guard.NewIndex(p.index.Name)
	p.claim = source.Claim{Table: t.RowName, Index: p.index.Name, Indexes: t.indexNames, Client: t.client, Local: t.Policy.Local}

	pinned := make([]bool, s.Params)
	for tuple := range p.pins.Count {
		for column := range p.index.Columns {
			if operand := p.pins.Operand(tuple, column); operand.Kind == sqltext.Argument {
				pinned[operand.Param] = true
			}
		}
	}
	p.exact.digest = p.digest("exact", sql)
	for param, isPinned := range pinned {
		if !isPinned {
			p.exact.params = append(p.exact.params, param)
		}
	}
	p.lookup = p.asLookup()
	return p, ""
}

func (p *Plan) digest(parts ...string) guard.Digest {
	return guard.NewDigest(fmt.Appendf(nil, "%s %q %q", p.Table.salt, p.index.Name, parts))
}

// whyNotAllowed checks the columns that a query names.
func (t *Table) whyNotAllowed(q *sqltext.Select) string {
	if t.Uncacheable != "" {
		return reason.Unsuitable + t.Uncacheable
	}
	policy := t.Policy
	selectable := func(c *catalog.Column) bool {
		return policy.Columns == nil || t.Includes(policy.Columns, c) || slices.Contains(t.PrimaryKey, c)
	}
	if q.Star && slices.ContainsFunc(t.Columns, func(c *catalog.Column) bool { return !selectable(c) }) {
		return reason.Columns
	}
	for _, name := range q.Names {
		switch c := t.Column(name.Name); {
		case c == nil && !name.Optional:
			return reason.UnknownName
		case c != nil && !selectable(c) && (name.Selected || !t.Includes(policy.Filters, c) && !t.Includes(slices.Concat(policy.Indexes...), c)):
			return reason.Columns
		}
	}
	for _, veto := range policy.Vetoes {
		lacks := func(name string) bool { return t.Column(name) != nil && !t.Includes(q.Columns, t.Column(name)) }
		if !q.WholeRows && slices.ContainsFunc(veto.Columns, lacks) {
			return reason.PartialRow
		}
	}
	return ""
}

// chooseIndex picks the pinned index that is likely to be written to least.
func (p *Plan) chooseIndex() (bypass string) {
	t, where, best := p.Table, p.statement.Select.Where, -1
	bypass = reason.NoIndex
	for _, index := range t.Indexes {
		pins, ok := t.FixedValues(where, index.Columns, MaxValues)
		if !ok {
			if pins.Count > MaxValues {
				bypass = reason.LongList
			}
			continue
		}
		score := min(len(index.Columns), 1)
		for column, c := range index.Columns {
			if c.Distinguishes() && pins.Operand(0, column).Kind != sqltext.Null {
				score++
			}
		}
		unique := func(key []*catalog.Column) bool {
			return len(key) > 0 && !slices.ContainsFunc(key, func(c *catalog.Column) bool { return !slices.Contains(index.Columns, c) })
		}
		if score > len(index.Columns) && (unique(t.PrimaryKey) || slices.ContainsFunc(t.UniqueKeys, unique)) {
			score = len(t.Columns) + 2
		}
		if score > best {
			best, p.index, p.pins = score, index, pins
		}
	}
	if best < 0 {
		return bypass
	}
	return ""
}

// Decline returns why a query that the recogniser declined must bypass, or "".
func Decline(s *sqltext.Statement) string {
	if s.Select == nil {
		return reason.Unrecognised
	}
	return [...]string{
		sqltext.Unrecognised: reason.Unrecognised, sqltext.OtherTables: reason.OtherTables,
		sqltext.Volatile: reason.Volatile, sqltext.Locking: reason.Locking,
	}[s.Select.Decline]
}
