package monitor

import (
	"fmt"

	"github.com/kasket-go/kasket/internal/control"
)

const (
	// readsPerRareWrite is how many reads a table needs for each write to count as rarely written.
	readsPerRareWrite = 20
	// A write is named once it has caused this many misses, and one for each readsPerMiss reads of its table.
	missesForVerdict, readsPerMiss = 20, 10
	// hitsForVerdict is how many hits it takes to suggest near copies.
	hitsForVerdict = 100
)

// OfferNearCopies says that the store is shared, and that a table declared Local
// would get near copies of it. Until then Advice never suggests Local.
func (m *Monitor) OfferNearCopies() { m.offersNearCopies.Store(true) }

// adviceOnTable judges a table by what its reads and writes have come to.
func (m *Monitor) adviceOnTable(table string, c *Counts, suggestLocal func(string) string) (all []Advice) {
	if !isOneTable(table) || table == control.DisplayName(control.ComputedRow) {
		return nil
	}
	writes := c.Invalidations.Count
	if c.IsNetLoss() {
		loss := Advice{Table: table, Count: writes, Reason: "net loss: " + c.describeLoss()}
		if len(c.Writes) > 0 {
			loss.Query = c.Writes[0].Query
			loss.Count = c.Writes[0].Count
		}
		return []Advice{loss}
	}
	reads := c.Hits.Count + c.Misses.Count + c.SharedMisses.Count
	for _, w := range c.Writes {
		if w.Misses >= max(missesForVerdict, reads/readsPerMiss) {
			all = append(all, Advice{Query: w.Query, Table: table, Count: w.Count, Reason: fmt.Sprintf(
				"causes misses: about %d of the table's %d reads missed after this write", w.Misses, reads)})
		}
	}
	if !m.offersNearCopies.Load() || c.Hits.Count < hitsForVerdict || reads < readsPerRareWrite*writes {
		return all
	}
	if declaration := suggestLocal(table); declaration != "" {
		all = append(all, Advice{Table: table, Count: reads, Declaration: declaration, Reason: fmt.Sprintf(
			"rarely written: this process has made %d reads and %d writes; if the others are alike, "+
				"copies in each process would spare the hits their round trip", reads, writes)})
	}
	return all
}
