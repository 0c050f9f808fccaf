package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
)

const pageSize = 256

// weights holds what a MySQL collation makes of each character. They come from
// the server, a page at a time, so "José" and "JOSE" fold alike exactly where
// the server takes them as equal.
type weights struct {
	collation string
	// contracts is set if some sequences of characters are weighed as one.
	contracts bool
	pages     [(unicode.MaxRune + 1) / pageSize]atomic.Pointer[[pageSize]string]
}

var sensitivity = regexp.MustCompile(`_a[is]_c[is]$`)

func (c *Catalog) weightsOf(collation string) *weights {
	// Values that are equal with accents and case are equal without them too.
	collation = sensitivity.ReplaceAllString(collation, "_ai_ci")
	w, ok := c.collations.Load(collation)
	if !ok {
		blank := &weights{collation: collation, contracts: strings.Contains(collation, "uca1400")}
		w, _ = c.collations.LoadOrStore(collation, blank)
	}
	return w.(*weights)
}

func (w *weights) append(ctx context.Context, q Querier, dst []byte, text string) ([]byte, bool) {
	for _, r := range text {
		if w.contracts && mayContract(r) {
			return dst, false
		}
		page := w.pages[r/pageSize].Load()
		if page == nil {
			if page = w.read(ctx, q, r/pageSize*pageSize); page == nil {
				return dst, false
			}
			w.pages[r/pageSize].Store(page)
		}
		dst = append(dst, page[r%pageSize]...)
	}
	return dst, true
}

func mayContract(r rune) bool {
	return r == '\u00b7' || r == '\u0387' || unicode.In(r, unicode.M, unicode.Logical_Order_Exception)
}

// read returns the weights of a page of characters. Those of spaces are left
// out, since most collations ignore them at the end of a value.
func (w *weights) read(ctx context.Context, q Querier, first rune) (page *[pageSize]string) {
	if q == nil {
		return nil
	}
	charset, _, _ := strings.Cut(w.collation, "_")
	weigh := func(text string) string {
		return fmt.Sprintf("WEIGHT_STRING(CONVERT(_utf8mb4 X'%x' USING %s) COLLATE %s)", text, charset, w.collation)
	}
	columns := []string{weigh(" a")}
	for r := range rune(pageSize) {
		columns = append(columns, weigh(string(first+r)))
	}
	err := query{text: "SELECT " + strings.Join(columns, ",") + mysqlAllRows}.read(ctx, q, func(row []string) {
		page = new([pageSize]string)
		space := row[0][:len(row[0])/2]
		for i, weight := range row[1:] {
			for unit := range slices.Chunk([]byte(weight), max(len(space), 1)) {
				if string(unit) != space {
					page[i] += string(unit)
				}
			}
		}
	})
	if err != nil {
		return nil
	}
	return page
}
