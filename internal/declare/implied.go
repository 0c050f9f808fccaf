package declare

import (
	"regexp"
	"slices"

	"github.com/kasket-go/kasket/internal/catalog"
)

// broadName matches the usual names of columns in which many rows share each value.
var broadName = regexp.MustCompile(`(?i)^(is|has|tenant|org|organi[sz]ation)_|` +
	`(^|_)(status|state|type|kind|role|level|priority|flag|enabled|disabled|active|deleted|visible|published)$|` +
	`^deleted_at$`)

// IsBroad reports whether many rows are likely to share each value of a column.
// It is a guess, which serves only to choose among indexes.
func (t *Table) IsBroad(c *catalog.Column) bool {
	return c.HasFewValues() || broadName.MatchString(c.Name) || t.Catalog.Includes(t.booleans, c)
}

// addImplied adds the indexes that need no declaration, the narrower ones first.
func (t *Table) addImplied(known traits) {
	t.booleans = known.booleans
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
	var narrow, broad [][]*catalog.Column
	for _, columns := range slices.Concat(complete, links, prefixes) {
		if slices.ContainsFunc(columns, t.IsBroad) {
			broad = append(broad, columns)
		} else {
			narrow = append(narrow, columns)
		}
	}
	return append(narrow, broad...)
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
