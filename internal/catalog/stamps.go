package catalog

import (
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Stamps reports whether a trigger may give an inserted row another value of c than the statement does.
func (t *Table) Stamps(c *Column) bool {
	return slices.ContainsFunc(t.triggers, func(trigger trigger) bool {
		return trigger.events&sqltext.Insert != 0 && t.Includes(trigger.body().Stamped, c)
	})
}
