package monitor

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/kasket-go/kasket/internal/reason"
)

const shapesFollowed = 256

// Advice is the root package's Advice.
type Advice struct {
	Query       string
	Table       string
	Count       int64
	Reason      string
	Declaration string
}

type advisor struct {
	shapes *otter.Cache[shapeKey, *countedAdvice]
}

type shapeKey struct{ shape, reason string }

type countedAdvice struct {
	advice Advice
	count  atomic.Int64
}

func newAdvisor() advisor {
	return advisor{otter.Must(&otter.Options[shapeKey, *countedAdvice]{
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
		advice := Advice{Query: shape, Table: t.table, Reason: key.reason, Declaration: suggest()}
		counted, _ = m.advisor.shapes.SetIfAbsent(key, &countedAdvice{advice: advice})
	}
	counted.count.Add(1)
}

// Advice returns the shapes that are followed, the most frequent first.
func (m *Monitor) Advice() []Advice {
	var all []Advice
	for counted := range m.advisor.shapes.Values() {
		advice := counted.advice
		advice.Count = counted.count.Load()
		all = append(all, advice)
	}
	slices.SortFunc(all, func(a, b Advice) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Query, b.Query))
	})
	return all
}
