package kasket

import "fmt"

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
	for _, advice := range c.monitor.Advice() {
		all = append(all, Advice(advice))
	}
	return all
}
