package catalog

import (
	"slices"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// Fixed is how a WHERE clause fixes the values of some columns.
type Fixed struct {
	// Conditions holds the positions of the conditions that fix them.
	Conditions []int
	// Count is the number of tuples that they allow, counting repeats.
	Count int

	sources []pinSource
}

// pinSource is where one column takes its values from.
type pinSource struct {
	values                []sqltext.Operand
	offset, width, stride int
}

// FixedValues returns how where fixes all of columns, to at most limit tuples.
func (t *Table) FixedValues(where []sqltext.Condition, columns []*Column, limit int) (Fixed, bool) {
	p := Fixed{Count: 1}
	strides := map[int]int{}
	for _, column := range columns {
		best, offset := -1, 0
		for i, c := range where {
			at := slices.IndexFunc(c.Columns, func(name string) bool { return t.Column(name) == column })
			if at >= 0 && !c.Verbatim && c.Values[0].Kind != sqltext.SameRow && (best < 0 || len(c.Values) < len(where[best].Values)) {
				best, offset = i, at
			}
		}
		if best < 0 {
			return p, false
		}
		c := where[best]
		if strides[best] == 0 {
			strides[best], p.Conditions = p.Count, append(p.Conditions, best)
			if p.Count *= len(c.Values) / len(c.Columns); p.Count > limit {
				return p, false
			}
		}
		p.sources = append(p.sources, pinSource{c.Values, offset, len(c.Columns), strides[best]})
	}
	return p, true
}

// Operand returns the value of one column in one of the tuples.
func (p *Fixed) Operand(tuple, column int) *sqltext.Operand {
	s := &p.sources[column]
	return &s.values[tuple/s.stride%(len(s.values)/s.width)*s.width+s.offset]
}
