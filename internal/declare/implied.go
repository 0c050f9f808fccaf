package declare

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
)

// These are guesses, which serve only to choose among the indexes that one query fixes.
var (
	flagName = regexp.MustCompile(`(?i)^(is|has)_|^deleted_at$|` +
		`(^|_)(status|state|type|kind|role|level|priority|flag|enabled|disabled|active|deleted|visible|published)$`)
	tenantName = regexp.MustCompile(`(?i)^(tenant|org|organi[sz]ation)_`)
)

// breadth is how many rows are likely to share a value.
type breadth int

const (
	narrow breadth = iota
	ofTenant
	// ofFlag is that of a column with a handful of values, such as a boolean or a status.
	ofFlag
)

// breadthOf returns that of the narrowest column.
func (t *Table) breadthOf(columns []*catalog.Column, known traits) breadth {
	least := ofFlag
	for _, c := range columns {
		switch {
		case c.HasFewValues(), flagName.MatchString(c.Name), t.Catalog.Includes(known.booleans, c):
		case tenantName.MatchString(c.Name):
			least = ofTenant
		default:
			return narrow
		}
	}
	return least
}

// addImplied adds the indexes that need no declaration, the narrower ones first.
func (t *Table) addImplied(known traits) {
	var candidates [][]*catalog.Column
	for _, key := range t.Catalog.UniqueKeys {
		if len(t.usablePart(key)) == len(key) {
			candidates = append(candidates, key)
		}
	}
	// Any other query on a whole table is cached anyway, and each index would be loaded as one more copy of it.
	if !t.Policy.Whole {
		candidates = append(candidates, t.sharedIndexes(known)...)
	}
	for _, columns := range candidates {
		t.addIndex(columns, true)
	}
}

// sharedIndexes returns the implied indexes whose values may have several rows.
func (t *Table) sharedIndexes(known traits) [][]*catalog.Column {
	indexes := append([][]*catalog.Column{t.Catalog.PrimaryKey}, t.Catalog.UniqueKeys...)
	for _, names := range slices.Concat(t.Catalog.OrdinaryIndexes, known.indexes) {
		columns, _ := t.Catalog.Lookup(names) // usablePart ends at a missing one
		indexes = append(indexes, columns)
	}
	var complete, links, prefixes [][]*catalog.Column
	for _, columns := range indexes {
		usable := t.usablePart(columns)
		for n := len(usable); n > 0; n-- {
			if n == len(columns) {
				complete = append(complete, columns)
			} else {
				prefixes = append(prefixes, usable[:n])
			}
		}
	}
	for _, names := range known.links {
		if columns, _ := t.Catalog.Lookup(names); len(t.usablePart(columns)) == len(columns) {
			links = append(links, columns)
		}
	}
	// A reader prefers more columns, and then the first. Several flags must
	// not win over one narrow column, so the leading one stands for them.
	all := slices.DeleteFunc(slices.Concat(complete, links, prefixes), func(columns []*catalog.Column) bool {
		return len(columns) > 1 && t.breadthOf(columns, known) == ofFlag
	})
	slices.SortStableFunc(all, func(a, b []*catalog.Column) int {
		return cmp.Compare(t.breadthOf(a, known), t.breadthOf(b, known))
	})
	return all
}

// usablePart returns the columns before the first that is an expression, that
// has no known equality, or that Policy.Columns keeps out of filters.
func (t *Table) usablePart(columns []*catalog.Column) []*catalog.Column {
	for i, c := range columns {
		if c == nil || !c.Distinguishes() || !t.MayFilter(c) {
			return columns[:i]
		}
	}
	return columns
}
