package kasket

import (
	"context"

	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/database"
	"github.com/kasket-go/kasket/internal/warm"
)

// writeThrough runs after each commit. It reads the saved rows back like any
// miss. Storing the writer's own copy would be wrong twice: the database may
// have changed it, and a later writer's copy may arrive first.
func (c *Cache) writeThrough(ctx context.Context, d *database.Database, changes change.Set) {
	if changes.Anything {
		return
	}
	// The write is done, and must not wait long for a connection.
	ctx, cancel := context.WithTimeout(ctx, control.ViewTTL+database.ExtraPatience)
	defer cancel()
	declarations := c.reads.config.Declarations
	for _, changed := range changes.Tables {
		table := declarations.Bind(changed.Table, changed.Model)
		if table == nil {
			continue
		}
		model := declarations.ReaderOf(changed.Table.Name, changed.Model)
		for _, index := range table.Indexes {
			if values := changed.ValuesOf(index.Name); values != nil && table.CanWarm(index) {
				// What is not filled now is filled by its next read.
				_, _ = d.Warmer.Warm(ctx, warm.Values{Table: table, Model: model, Index: index, Stored: values.Saved})
			}
		}
	}
}
