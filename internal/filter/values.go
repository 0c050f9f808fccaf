package filter

import (
	"cmp"
	"database/sql/driver"
	"math"
	"strconv"
	"strings"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// value is an operand. Unless it is NULL, the column's domain says which field holds it.
type value struct {
	isNull  bool
	integer integer
	text    string
	time    span
}

// integer holds any int64 or uint64.
type integer struct {
	// sign is -1 for a negative number, and otherwise 0.
	sign int64
	bits uint64
}

func signed(n int64) integer { return integer{n >> 63, uint64(n)} }

func fromBool(b bool) integer {
	if b {
		return signed(1)
	}
	return signed(0)
}

func (a integer) compare(b integer) int {
	return cmp.Or(cmp.Compare(a.sign, b.sign), cmp.Compare(a.bits, b.bits))
}

func isTime(domain catalog.Domain) bool {
	return domain == catalog.Instants || domain == catalog.WallTimes ||
		domain == catalog.SessionTimes || domain == catalog.TextTimes
}

func (b *Bound) valueOf(o *operand, args []any, present func() catalog.Present) (v value, ok bool) {
	if o.source.Kind == sqltext.Now {
		return value{time: spanOfPresent(o.domain, present())}, isTime(o.domain)
	}
	arg := o.source.Value(args)
	if t, ok := plainTime(arg); ok && isTime(o.domain) {
		v.time, ok = b.times.spanOfArgument(o.domain, t, present)
		return v, ok
	}
	sent, ok := catalog.DriverValue(arg)
	switch {
	case !ok:
	case sent == nil:
		// Under transform_null_equals, PostgreSQL may read "= NULL" as IS NULL.
		return value{isNull: true}, o.operator != sqltext.Equal || b.filter.server != sqltext.Postgres
	case o.domain == catalog.Texts:
		v.text, ok = sent.(string)
		ok = ok && b.isPortable(v.text)
	default:
		v.integer, ok = b.integerArgument(o.domain, sent)
	}
	return v, ok
}

// isPortable reports whether text means the same in every character set and SQL mode.
// MySQL gives "?" for what a connection cannot carry, and MariaDB may take empty text for NULL.
func (b *Bound) isPortable(text string) bool {
	if b.filter.server == sqltext.MySQL && (text == "" || strings.Contains(text, "?")) {
		return false
	}
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}

func (b *Bound) integerArgument(domain catalog.Domain, sent driver.Value) (integer, bool) {
	switch v := sent.(type) {
	case bool:
		isNumber := b.filter.server != sqltext.Postgres && fits(domain, 1)
		return fromBool(v), isNumber || domain == catalog.Booleans
	case int64:
		return signed(v), fits(domain, v)
	case uint64:
		return integer{bits: v}, domain == catalog.AnyIntegers
	}
	return integer{}, false
}

func fits(domain catalog.Domain, n int64) bool {
	switch domain {
	case catalog.Integers16:
		return math.MinInt16 <= n && n <= math.MaxInt16
	case catalog.Integers32:
		return math.MinInt32 <= n && n <= math.MaxInt32
	}
	return domain == catalog.Integers64 || domain == catalog.AnyIntegers
}

func (b *Bound) isNull(cell rowset.Cell) verdict {
	if b.filter.server == sqltext.MySQL && isZeroDate(cell) {
		return inDoubt // it is NULL to IS NULL, if the column is NOT NULL
	}
	return surely(cell.IsNull())
}

func (b *Bound) compare(n *node, cell rowset.Cell, v *value) verdict {
	if cell.IsNull() || v.isNull {
		return isUnknown
	}
	order, known := b.order(n.column.Domain, cell, v)
	switch {
	case !known:
		return inDoubt
	case n.operator == sqltext.Less:
		return surely(order < 0)
	case n.operator == sqltext.Greater:
		return surely(order > 0)
	}
	return surely(order == 0)
}

// order compares a stored value with an operand. Neither is NULL.
func (b *Bound) order(domain catalog.Domain, cell rowset.Cell, v *value) (order int, known bool) {
	switch {
	case isTime(domain):
		return b.times.spanOfStored(domain, cell).compare(v.time)
	case domain == catalog.Texts:
		return b.orderOfText(cell, v.text)
	}
	stored, known := storedInteger(domain, cell)
	return stored.compare(v.integer), known
}

func (b *Bound) orderOfText(cell rowset.Cell, text string) (order int, known bool) {
	stored, known := cell.Text()
	order = strings.Compare(stored, text)
	if b.filter.server != sqltext.MySQL {
		return order, known && !cell.IsBytes() // SQLite can keep a blob in any column
	}
	differsInPadding := order != 0 && strings.TrimRight(stored, " ") == strings.TrimRight(text, " ")
	return order, known && !differsInPadding
}

// storedInteger fails on whatever else SQLite keeps in the column, and on a number that a driver has made a bool.
func storedInteger(domain catalog.Domain, cell rowset.Cell) (integer, bool) {
	if b, ok := cell.Bool(); ok {
		return fromBool(b), domain == catalog.Booleans
	}
	if n, ok := cell.Int(); ok || domain != catalog.AnyIntegers {
		return signed(n), ok
	}
	if n, ok := cell.Uint(); ok {
		return integer{bits: n}, true
	}
	// MySQL's driver gives digits for what is beyond int64, and some versions for any number.
	digits, _ := cell.Text()
	if strings.HasPrefix(digits, "-") {
		n, err := strconv.ParseInt(digits, 10, 64)
		return signed(n), err == nil
	}
	n, err := strconv.ParseUint(digits, 10, 64)
	return integer{bits: n}, err == nil
}
