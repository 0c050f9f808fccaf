package kasket

import (
	"cmp"
	"fmt"
)

// Advice is one thing that is worth changing. The label of its Reason, before the colon, tells which:
//
//   - "net loss": the table's writes cost more than its hits save, and Query is the worst of them;
//   - "causes misses": Query is a write that is followed by many of the table's misses;
//   - "rarely written": the table would gain from [Declaration.Local], and there is no Query;
//   - any other: Query has bypassed the cache for that reason.
type Advice struct {
	// Query is the SQL, with "?" for each value and each list of values.
	Query string
	Table string
	// Count is how often Query has run, or else how often the table has been used.
	Count  int64
	Reason string
	// Declaration is Go code for an argument of [Plugin] that would help, or empty if none would.
	Declaration string

	// Saved, AddedStatements and StoreCalls are those of the whole table, as in [TableStats].
	Saved, AddedStatements, StoreCalls int64
}

// String returns the advice in a few lines, for a log or a debug page.
func (a Advice) String() string {
	text := fmt.Sprintf("%d× %s\n\t%s", a.Count, cmp.Or(a.Query, a.Table), a.Reason)
	if a.Declaration != "" {
		text += "\n\t" + a.Declaration
	}
	if a.Saved != 0 || a.AddedStatements != 0 || a.StoreCalls != 0 {
		text += fmt.Sprintf("\n\t%s: %d queries saved; %d statements and %d store round trips added to writes",
			a.Table, a.Saved, a.AddedStatements, a.StoreCalls)
	}
	return text
}

// Advice returns what is worth changing, the most frequent first. It does no I/O.
//
// It follows 256 shapes of query that bypass the cache, and forgets rare ones to
// make room. It leaves out those of migrators, those seen only once, and after
// 30 seconds those seen only in the first 10.
func (c *Cache) Advice() []Advice {
	var all []Advice
	for _, advice := range c.monitor.Advice(c.suggestLocal) {
		all = append(all, Advice(advice))
	}
	return all
}

// suggestLocal is only asked about a table that has had hits, and so after db.Use.
func (c *Cache) suggestLocal(table string) string {
	return c.reads.config.Declarations.SuggestLocal(table)
}
