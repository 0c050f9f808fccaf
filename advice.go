package kasket

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/maypok86/otter/v2"
	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// Advice is one shape of query that has bypassed the cache.
type Advice struct {
	// Query is the SQL, with "?" for each value and each list of values.
	Query string
	Table string
	Count int64
	// Reason is that of its bypass events.
	Reason string
	// Declaration is Go code for an argument of [Plugin] that would cache it,
	// or empty if the query itself must change.
	Declaration string
}

// String returns the advice in a few lines, for a log or a debug page.
func (a Advice) String() string {
	text := fmt.Sprintf("%d× %s\n\t%s", a.Count, a.Query, a.Reason)
	if a.Declaration != "" {
		text += "\n\t" + a.Declaration
	}
	return text
}

// Advice returns the shapes of query that have bypassed the cache most often,
// the most frequent first. It follows 256 shapes, and forgets rare ones to make room.
func (c *Cache) Advice() []Advice {
	var all []Advice
	for counted := range c.monitor.advisor.shapes.Values() {
		advice := counted.Advice
		advice.Count = counted.count.Load()
		all = append(all, advice)
	}
	slices.SortFunc(all, func(a, b Advice) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Query, b.Query)) })
	return all
}

type advisor struct {
	shapes *otter.Cache[shapeKey, *countedAdvice]
}

type shapeKey struct{ shape, reason string }

type countedAdvice struct {
	Advice
	count atomic.Int64
}

func newAdvisor() *advisor {
	const shapesFollowed = 256
	return &advisor{otter.Must(&otter.Options[shapeKey, *countedAdvice]{MaximumSize: shapesFollowed, Executor: inline})}
}

func (a *advisor) count(r *read) {
	if !reason.Lasts(r.Reason) {
		return
	}
	key := shapeKey{r.statement.Shape, r.Reason}
	counted, ok := a.shapes.GetIfPresent(key)
	if !ok {
		counted = &countedAdvice{Advice: Advice{Query: key.shape, Table: r.plan.tally.table, Reason: r.Reason}}
		if q := r.statement.Select; r.Reason == reason.Undeclared || r.Reason == reason.NoIndex {
			counted.Declaration = suggest(q, modelOf(r.db.Statement, q))
		}
		counted, _ = a.shapes.SetIfAbsent(key, counted)
	}
	counted.count.Add(1)
}

// suggest returns a declaration with an index on the columns that the query pins.
func suggest(q *sqltext.Select, model *schema.Schema) string {
	declaration := fmt.Sprintf("kasket.Table(%q)", q.Table)
	var pinned, key []string
	if model != nil && model.ModelType.Name() != "" {
		declaration, key = fmt.Sprintf("kasket.Model(&%s{})", model.ModelType.Name()), model.PrimaryFieldDBNames
	}
	for _, c := range q.Where {
		for _, column := range c.Columns {
			if c.Values[0].Kind != sqltext.Null && !slices.Contains(pinned, column) {
				pinned = append(pinned, column)
			}
		}
	}
	switch {
	case len(pinned) == 0:
		return declaration + ".WholeTable() // if the table is small and rarely written"
	case len(key) > 0 && !slices.ContainsFunc(key, func(column string) bool { return !slices.Contains(pinned, column) }):
		return declaration
	}
	for i, column := range pinned {
		pinned[i] = strconv.Quote(column)
	}
	return declaration + ".HasKasketOn(" + strings.Join(pinned, ", ") + ")"
}
