package monitor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/reason"
)

const (
	shapesFollowed = 256
	// A query that was last seen during startUp is left out once the cache is as old as settled.
	startUp, settled = 10 * time.Second, 30 * time.Second
)

// housekeeping matches the queries of migrators and health checks: those about the
// server's own tables or about no table, and the one by which AutoMigrate finds a table's columns.
var housekeeping = regexp.MustCompile(`(?i)\b(information_schema|performance_schema|pg_catalog)\b|` +
	`\b(from|join) \W?(pg|sqlite|pragma)_|^(pragma|show|describe|explain)\b|` +
	`^select (\?|@@\w+|\w+\(\))( ?;)?$|^select \* from \S+ limit \?$`)

// Advice is the root package's Advice.
type Advice struct {
	Query       string
	Table       string
	Count       int64
	Reason      string
	Declaration string

	Saved, AddedStatements, StoreCalls int64
}

type advisor struct {
	shapes  *otter.Cache[shapeKey, *countedAdvice]
	started clock.Instant
}

type shapeKey struct{ shape, reason string }

type countedAdvice struct {
	advice Advice
	tally  *Tally
	count  atomic.Int64
	// afterStartUp is set once the query has been seen then.
	afterStartUp atomic.Bool
}

func newAdvisor() advisor {
	return advisor{started: clock.Now(), shapes: otter.Must(&otter.Options[shapeKey, *countedAdvice]{
		MaximumSize: shapesFollowed,
		Executor:    func(task func()) { task() }, // or otter would start goroutines
	})}
}

// Advise counts a bypass of a shape of query, if the reason lasts. When the shape
// is new, it asks suggest for the declaration that would cache it.
func (m *Monitor) Advise(shape string, t *Tally, why *reason.Reason, suggest func() string) {
	if !why.Lasts() {
		return
	}
	key := shapeKey{shape, why.Error()}
	counted, ok := m.advisor.shapes.GetIfPresent(key)
	if !ok {
		if housekeeping.MatchString(shape) {
			return
		}
		advice := Advice{Query: shape, Table: t.table, Reason: key.reason, Declaration: suggest()}
		counted, _ = m.advisor.shapes.SetIfAbsent(key, &countedAdvice{advice: advice, tally: t})
	}
	counted.count.Add(1)
	if !counted.afterStartUp.Load() && clock.Since(m.advisor.started) > startUp {
		counted.afterStartUp.Store(true)
	}
}

// Advice returns what is worth changing, the most frequent first. suggestLocal returns
// the declaration that would give a table near copies, or "" if it has them or cannot.
func (m *Monitor) Advice(suggestLocal func(table string) string) []Advice {
	counts := m.Counts()
	all := m.adviceOnBypasses()
	for table, c := range counts {
		all = append(all, m.adviceOnTable(table, &c, suggestLocal)...)
	}
	for i := range all {
		c := counts[all[i].Table]
		all[i].Saved = c.Saved()
		all[i].AddedStatements = c.AddedStatements
		all[i].StoreCalls = c.StoreCalls
	}
	slices.SortFunc(all, func(a, b Advice) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Query, b.Query), cmp.Compare(a.Table, b.Table))
	})
	return all
}

func (m *Monitor) adviceOnBypasses() (all []Advice) {
	isSettled := clock.Since(m.advisor.started) >= settled
	for counted := range m.advisor.shapes.Values() {
		advice := counted.advice
		advice.Count = counted.count.Load()
		if advice.Count < 2 || isSettled && !counted.afterStartUp.Load() {
			continue
		}
		if !wouldPay(&advice, counted.tally) {
			advice.Declaration = ""
			advice.Reason = Label(advice.Reason) + ": the table is written too often for caching this to pay"
		}
		all = append(all, advice)
	}
	return all
}

// wouldPay reports whether a table is written rarely enough for the declaration that is suggested, if any.
func wouldPay(advice *Advice, t *Tally) bool {
	writes := t.writes.Load()
	switch {
	case advice.Declaration == "":
		return true
	case strings.Contains(advice.Declaration, ".WholeTable()"):
		// One write is allowed for, which may have seeded the table.
		return advice.Count >= readsPerRareWrite*(writes-1)
	}
	return writes < writesForVerdict || advice.Count >= writes
}
