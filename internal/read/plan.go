package read

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// MaxValues is the longest list of index values that is cached.
const MaxValues = 10_000

// plan is how one text is answered from a table's entries.
type plan struct {
	// bypass is why it is not. Then only table may be set.
	bypass *reason.Reason
	table  *table

	// sql is the text without its comments.
	sql     string
	parsed  *sqltext.Statement
	dialect sqltext.Dialect
	index   declare.Index
	// indexLabel names the index's columns, for events.
	indexLabel string
	// fixed is how the query fixes the values of the index.
	fixed catalog.Fixed
	// asksForNull is set if one of them is IS NULL, which on SQLite any number of keys may be.
	asksForNull bool
	// timeParams lists the arguments that the server may read as times.
	timeParams []int
	shapeHash  uint64
	// exact and lookup are the two ways to ask. lookup is nil unless the query is one.
	exact        question
	exactSealing *sealing
	lookup       *lookup
	// columns is the key of the description of an exact entry's columns.
	columns guard.Digest
}

// question is the part of an entry's key that is the same for all values of the index.
type question struct {
	digest guard.Digest
	// params lists the arguments that are part of it too.
	params []int
}

func compile(dialect sqltext.Dialect, t *table, text *Text) *plan {
	q := text.Parsed.Select
	if why := whyNotAllowed(t.declared, q); why != nil {
		return &plan{table: t, bypass: why}
	}
	readsClock, timeParams := q.ReadsClock(t.declared.Catalog.TypeOf)
	if readsClock {
		return &plan{table: t, bypass: reason.Volatile}
	}
	index, fixed, why := chooseIndex(t.declared, q.Where)
	if why != nil {
		return &plan{table: t, bypass: why}
	}
	p := &plan{
		table: t, sql: text.SQL, parsed: text.Parsed, dialect: dialect, index: index, fixed: fixed,
		timeParams: timeParams,
		indexLabel: strings.Join(catalog.Names(index.Columns), ","),
		shapeHash:  xxh3.HashString(t.rowName + " " + text.Parsed.Shape),
	}
	p.exact = question{digest: t.digest(index, "exact", text.SQL), params: p.otherParams()}
	p.asksForNull = slices.ContainsFunc(fixed.Conditions, func(i int) bool {
		return slices.ContainsFunc(q.Where[i].Values, func(o sqltext.Operand) bool { return o.Kind == sqltext.Null })
	})
	p.exactSealing = t.sealingOf(index, false)
	p.lookup = p.asLookup()
	if p.lookup == nil && q.UsesNow {
		return &plan{table: t, bypass: reason.Volatile}
	}
	p.columns = p.description()
	return p
}

// otherParams lists the arguments that are not values of the index.
func (p *plan) otherParams() (params []int) {
	isValue := make([]bool, p.parsed.Params)
	for tuple := range p.fixed.Count {
		for column := range p.index.Columns {
			if operand := p.fixed.Operand(tuple, column); operand.Kind == sqltext.Argument {
				isValue[operand.Param] = true
			}
		}
	}
	for param := range isValue {
		if !isValue[param] {
			params = append(params, param)
		}
	}
	return params
}

func (t *table) digest(index declare.Index, parts ...string) guard.Digest {
	return guard.NewDigest(fmt.Appendf(nil, "%s %q %q", t.salt, index.Name, parts))
}

// lookupDigest returns the question of an index's lookups, given what sets them apart from the usual ones, if anything.
func (t *table) lookupDigest(index declare.Index, variant string) guard.Digest {
	return t.digest(index, "lookup", t.members.list, variant)
}

// whyNotAllowed checks the table, and the columns that a query names.
func whyNotAllowed(declared *declare.Table, q *sqltext.Select) *reason.Reason {
	t := declared.Catalog
	if t.Uncacheable != "" {
		return reason.Unsuitable(t.Uncacheable)
	}
	if q.Star && slices.ContainsFunc(t.Columns, func(c *catalog.Column) bool { return !declared.MaySelect(c) }) {
		return reason.Columns
	}
	for _, name := range q.Names {
		switch c := t.Column(name.Name); {
		case c == nil && name.Optional:
		case c == nil:
			return reason.UnknownName
		case name.Selected && !declared.MaySelect(c), !declared.MayFilter(c):
			return reason.Columns
		}
	}
	isLeftOut := func(name string) bool { return t.Column(name) != nil && !t.Includes(q.Columns, t.Column(name)) }
	for _, veto := range declared.Policy.Vetoes {
		if !q.WholeRows && slices.ContainsFunc(veto.Model.DBNames, isLeftOut) {
			return reason.PartialRow
		}
	}
	return nil
}

// chooseIndex picks, of the indexes whose values are fixed, the one that is likely to be written to least.
func chooseIndex(t *declare.Table, where []sqltext.Condition) (declare.Index, catalog.Fixed, *reason.Reason) {
	var best declare.Index
	var bestFixed catalog.Fixed
	bestScore := -1
	why := reason.NoIndex
	for _, index := range t.Indexes {
		fixed, ok := t.Catalog.FixedValues(where, index.Columns, MaxValues)
		if fixed.Count > MaxValues {
			why = reason.LongList
		}
		if !ok {
			continue
		}
		if score := narrowness(t.Catalog, index, &fixed); score > bestScore {
			best, bestFixed, bestScore = index, fixed, score
		}
	}
	if bestScore < 0 {
		return best, bestFixed, why
	}
	return best, bestFixed, nil
}

// narrowness is higher for an index whose values have fewer rows. A unique key beats all others.
func narrowness(t *catalog.Table, index declare.Index, fixed *catalog.Fixed) int {
	if len(index.Columns) == 0 {
		return 0
	}
	telling := 0
	for i, c := range index.Columns {
		if c.Distinguishes() && fixed.Operand(0, i).Kind != sqltext.Null {
			telling++
		}
	}
	isOutside := func(c *catalog.Column) bool { return !slices.Contains(index.Columns, c) }
	isCovered := func(key []*catalog.Column) bool { return len(key) > 0 && !slices.ContainsFunc(key, isOutside) }
	if telling == len(index.Columns) && (isCovered(t.PrimaryKey) || slices.ContainsFunc(t.UniqueKeys, isCovered)) {
		return len(t.Columns) + 2
	}
	return telling + 1
}
