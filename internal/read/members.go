package read

import (
	"fmt"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/filter"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// memberColumns is the columns that every lookup entry of a table holds.
type memberColumns struct {
	// list is the select list that reads them, and names the Header.Names of its result.
	list, names string
	// stored holds those whose values may reach the store, in order.
	stored []*catalog.Column
	// masked comes after them. Of these, which Columns leaves out but soft
	// delete needs, an entry tells only whether they are NULL.
	masked []*catalog.Column
	// description is the key of the driver's description of them all.
	description guard.Digest
}

func memberColumnsOf(t *declare.Table, dialect sqltext.Dialect, salt string) memberColumns {
	m := memberColumns{list: "*", stored: t.Catalog.Columns}
	if selectable := t.Selectable(); selectable != nil {
		m.stored, _ = t.Catalog.Lookup(selectable)
		names := catalog.Names(m.stored)
		b := (&sqltext.Builder{Dialect: dialect}).Names(names...)
		for _, c := range t.Catalog.Columns {
			if !t.MaySelect(c) && t.Catalog.Includes(t.Policy.Filters, c) {
				alias := fmt.Sprint("kasket_mask_", len(m.masked))
				b.Text(",CASE WHEN ").Names(c.Name).Text(" IS NOT NULL THEN 1 END AS ", alias)
				m.masked = append(m.masked, c)
				names = append(names, alias)
			}
		}
		m.list = b.SQL()
		m.names = rowset.NamesOf(names, t.Layout.Columns)
	}
	m.description = guard.NewDigest(fmt.Appendf(nil, "%s members %q", salt, m.list))
	return m
}

func (m *memberColumns) holdsAll(columns []*catalog.Column) bool {
	return !slices.ContainsFunc(columns, func(c *catalog.Column) bool { return !slices.Contains(m.stored, c) })
}

// find returns a column, which may be nil, as a filter sees it.
func (m *memberColumns) find(c *catalog.Column) filter.Column {
	if at := slices.Index(m.stored, c); at >= 0 {
		return filter.Column{Position: at, Domain: c.Domain()}
	}
	if at := slices.Index(m.masked, c); at >= 0 && c.Domain() != catalog.Opaque {
		return filter.Column{Position: len(m.stored) + at, Domain: catalog.Nullable}
	}
	return filter.Column{Domain: catalog.Opaque}
}
