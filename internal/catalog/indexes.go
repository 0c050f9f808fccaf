package catalog

import "slices"

// An ordinary index is one that does not make its columns unique in the whole table. It has
// no bearing on any row, so it is no part of a table's Signature: creating one expires nothing.

// isOrdinaryIndex reports whether a fact is about a column of such an index.
func (f fact) isOrdinaryIndex() bool { return f.kind == keyFact && f.values[2] == "ordinary" }

// ordinaryIndexes returns the names of the columns of each, given sorted facts.
func ordinaryIndexes(facts []fact) (indexes [][]string) {
	positions := map[string]int{}
	for _, f := range facts {
		if !f.isOrdinaryIndex() {
			continue
		}
		name, column := f.values[0], f.values[1]
		if _, seen := positions[name]; !seen {
			positions[name] = len(indexes)
			indexes = append(indexes, nil)
		}
		indexes[positions[name]] = append(indexes[positions[name]], column)
	}
	return indexes
}

func (t *Table) hasIndexesOf(other *Table) bool {
	return slices.EqualFunc(t.OrdinaryIndexes, other.OrdinaryIndexes, slices.Equal)
}

// HasFewValues reports whether the column's type allows only a handful of values.
func (c *Column) HasFewValues() bool {
	return slices.Contains([]string{"bool", "boolean", "tinyint", "smallint", "int2"}, c.typeName)
}
