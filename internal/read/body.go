package read

import (
	"context"

	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/rowset"
)

// MaxBytes is the size of the largest entry.
const MaxBytes = 4 << 20

// An entry's body starts with a mark. After any but the first, only the mark is
// stored, so that later reads go straight to the database.
const (
	cacheable    byte = 'r'
	tooMany      byte = 'n'
	tooBig       byte = 'b'
	vetoed       byte = 'v'
	exotic       byte = 'e'
	unsplittable byte = 'u'
	// denied says that the user may not read all that a lookup's entry holds.
	denied byte = 'd'
	// cutShort is for the values of a list whose members were not all read. It is never stored.
	cutShort byte = 'c'
)

var markReasons = map[byte]*reason.Reason{
	tooMany: reason.TooMany, tooBig: reason.TooBig, vetoed: reason.Vetoed, exotic: reason.Exotic,
}

// body returns a result behind its mark.
func (t *table) body(ctx context.Context, result rowset.Result, maxRows int) string {
	body := result.Append([]byte{cacheable})
	switch {
	case len(result.Rows) > maxRows:
		body[0] = tooMany
	case len(body) > MaxBytes:
		body[0] = tooBig
	case len(result.Rows) > 0:
		for _, veto := range t.declared.Policy.Vetoes {
			if !veto.Allows(ctx, result, t.declared.Layout.Columns) {
				body[0] = vetoed
			}
		}
	}
	return string(body)
}

// maxRows returns the most rows that one value's entry may hold.
func (r *run) maxRows() int {
	if r.plan.table.declared.Policy.Whole {
		return max(r.reader.config.MaxRows, MaxBytes/4) // the size is the limit
	}
	return r.reader.config.MaxRows
}

// stored returns the part of a body that goes into the store.
func stored(body string) string {
	if body[0] != cacheable {
		return body[:1]
	}
	return body
}

// merge adds the rows of a body to result, and fails if it has none to give.
func (r *run) merge(result *rowset.Result, body string) error {
	if body[0] != cacheable {
		r.unstored = markReasons[body[0]]
	}
	merged := result.Merge(body[1:])
	switch {
	case merged:
		return nil
	case r.unstored != nil:
		return r.unstored
	}
	return reason.Raced // a migration changed the columns between two entries
}
