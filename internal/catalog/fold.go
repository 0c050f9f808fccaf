package catalog

import (
	"context"
	"database/sql/driver"
	bin "encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// DriverValue returns the value that a driver sends for arg: nil, int64, uint64,
// float64, bool, string, []byte or time.Time. It fails if drivers may differ.
func DriverValue(arg any) (driver.Value, bool) {
	switch v := arg.(type) {
	case int64, string:
		return arg, true
	case int:
		return int64(v), true
	case driver.Valuer:
	default:
		value := reflect.Indirect(reflect.ValueOf(arg))
		if value.CanUint() && int64(value.Uint()) < 0 {
			return value.Uint(), true
		}
		if driversDiffer(arg, value) {
			return nil, false
		}
	}
	value, err := driver.DefaultParameterConverter.ConvertValue(arg)
	if valuer, ok := arg.(driver.Valuer); ok && err != nil {
		// database/sql refuses a uint64 here, but pgx and MySQL's driver take it.
		if value, err := valuer.Value(); err == nil {
			if n, ok := value.(uint64); ok {
				return DriverValue(n)
			}
		}
	}
	return value, err == nil
}

// driversDiffer reports whether a driver may send something other than the value that arg is or points to.
func driversDiffer(arg any, value reflect.Value) bool {
	const exactFloat32 = 1 << 24
	stringer, isStringer := arg.(fmt.Stringer)
	switch {
	case value.Kind() == reflect.Slice:
		// pgx sends net.IP and json.RawMessage as text, and other drivers their bytes.
		return value.NumMethod() > 0
	case value.Kind() == reflect.Float32:
		return math.Abs(value.Float()) > exactFloat32 // as text, it is rounded
	case !isStringer:
		return false
	case value.Kind() == reflect.String:
		// pgx may send what String returns.
		return stringer.String() != value.String()
	case value.CanInt(), value.CanUint():
		// A name in place of a number is an error, but another number is not.
		n, err := strconv.ParseInt(strings.TrimSpace(stringer.String()), 10, 64)
		return err == nil && !reflect.ValueOf(n).Convert(value.Type()).Equal(value)
	}
	return false
}

// wholeNumber returns f as an integer, if no other integer is equal to it as a float.
func wholeNumber(f float64) (int64, bool) {
	const exactFloat64 = 1 << 53
	return int64(f), f == math.Trunc(f) && math.Abs(f) < exactFloat64
}

// AppendEqualityKey appends a form of value that is the same for all values that the column
// takes as equal. It fails if the value's type does not match the column's. The
// value comes from [DriverValue] or from the driver; q is used to learn a collation.
//
// Builds share guards that are named after these bytes, so they must not change.
func (c *Column) AppendEqualityKey(ctx context.Context, q Querier, dst []byte, value driver.Value) ([]byte, bool) {
	if c.equality == unknown {
		return dst, true
	}
	numbers := c.equality == integer || c.equality == numeric
	switch v := value.(type) {
	case nil:
		return append(dst, 0), true
	case int64:
		return appendInt(dst, v), numbers
	case uint64:
		return bin.BigEndian.AppendUint64(append(dst, 2), v), numbers
	case float64:
		n, whole := wholeNumber(v)
		return appendInt(dst, n), whole && c.equality == integer
	case bool:
		if v {
			return appendInt(dst, 1), numbers || c.equality == boolean
		}
		return appendInt(dst, 0), numbers || c.equality == boolean
	case string:
		const exactDigits = 15
		traits := c.session.traits()
		inexact := c.equality == integer && traits.floatDigits && len(v) > exactDigits
		if inexact || c.equality == binary && traits.hexText {
			return dst, false
		}
		return c.foldText(ctx, q, dst, v)
	case []byte:
		// Without the column's type to go by, pgx sends bytes in hex, which a text column keeps as it is.
		if c.session.traits().hexText && (c.equality == exact || c.equality == caseless) {
			return dst, false
		}
		return c.foldText(ctx, q, dst, string(v))
	}
	return dst, false
}

// Sorts reports whether folded values compare as the database sorts them.
func (c *Column) Sorts() bool {
	return c.equality == integer || c.equality == uuid && !c.session.MariaDB
}

// Restates reports whether assigning value, from [DriverValue], changes nothing in a
// row where the column equals it. Most collations would let the spelling change.
func (c *Column) Restates(value driver.Value) bool {
	switch value.(type) {
	case int64:
		return c.equality == integer
	case string:
		return c.equality == uuid || c.equality == exact && !c.session.traits().looseText
	}
	return false
}

// Distinguishes reports whether AppendEqualityKey tells any values apart.
func (c *Column) Distinguishes() bool { return c.equality != unknown }

// IgnoresCase reports whether a comparison with the column may ignore letter case.
func (c *Column) IgnoresCase() bool {
	return c.equality == caseless || c.equality == weighted || c.equality == unknown
}

// Canonical returns one spelling for folded arguments that mean the same: 7 for "7".
func (c *Column) Canonical(value driver.Value) driver.Value {
	switch v := value.(type) {
	case string:
		if c.equality == boolean {
			return v == "true"
		}
		if c.equality == integer {
			if n, err := strconv.ParseInt(v, 10, 64); err == nil {
				return n
			}
		}
	case float64:
		if n, whole := wholeNumber(v); whole && c.equality == integer {
			return n
		}
	case bool:
		if c.session.traits().booleans {
			return v
		}
		if v {
			return int64(1)
		}
		return int64(0)
	}
	return value
}

// Argument returns a stored value as an application would pass it.
func (c *Column) Argument(stored driver.Value) driver.Value {
	if text, ok := stored.([]byte); ok && c.equality != binary && c.session.traits().bytesForText {
		stored = string(text)
	}
	// MySQL's driver gives text for an unsigned value beyond int64.
	if text, ok := stored.(string); ok && c.equality == integer {
		if n, err := strconv.ParseUint(text, 10, 64); err == nil && int64(n) < 0 {
			return n
		}
	}
	return c.Canonical(stored)
}

// Selector returns the expression by which a writer reads the column of a row called
// alias. With mayBeGone, it does not cost the transaction if the column has been dropped.
func (c *Column) Selector(alias string, mayBeGone bool) string {
	return servers[c.session.Dialect.Server].selector(c, alias, mayBeGone)
}

func appendInt(dst []byte, n int64) []byte {
	return bin.BigEndian.AppendUint64(append(dst, byte(2+n>>63)), uint64(n))
}

func (c *Column) foldText(ctx context.Context, q Querier, dst []byte, text string) ([]byte, bool) {
	switch c.equality {
	case integer:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return appendInt(dst, n), strconv.FormatInt(n, 10) == text
		}
		n, err := strconv.ParseUint(text, 10, 64)
		return bin.BigEndian.AppendUint64(append(dst, 2), n), err == nil && strconv.FormatUint(n, 10) == text
	case boolean:
		dst, _ = c.AppendEqualityKey(ctx, q, dst, text == "true")
		return dst, text == "true" || text == "false"
	case uuid:
		return appendUUID(append(dst, 3), text)
	case binary:
		return append(append(append(dst, 3), text...), 0), true
	case numeric:
		_, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err == nil || strings.Trim(text, "0123456789+-.eE \t\r\n\f\v") == "" {
			return dst, false
		}
	}
	ok := c.session.carries(text)
	dst = append(dst, 3)
	text = strings.TrimRight(text, " ")
	switch {
	case !ok:
	case c.equality == exact:
		dst = append(dst, text...)
	case c.equality == weighted:
		dst, ok = c.weights.append(ctx, q, dst, text)
	default:
		dst = appendCaseless(dst, text)
		ok = !strings.Contains(text, "\x00")
	}
	return append(dst, 0), ok
}

// carries reports whether text means the same on every MySQL connection. A
// narrow character set turns what it lacks into "?".
func (s *Session) carries(text string) bool {
	switch {
	case s.charset == "":
		return true
	case s.charset == "utf8mb4":
		return utf8.ValidString(text)
	case strings.HasPrefix(s.charset, "utf8"):
		return !strings.ContainsFunc(text, func(r rune) bool { return r == '?' || r >= utf8.RuneError })
	}
	return !strings.ContainsFunc(text, func(r rune) bool { return r == '?' || r >= utf8.RuneSelf })
}

func appendUUID(dst []byte, text string) ([]byte, bool) {
	if len(text) == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-' {
		text = strings.ReplaceAll(text, "-", "")
	}
	dst, err := hex.AppendDecode(dst, []byte(text))
	return dst, err == nil && len(text) == 32
}

// appendCaseless ignores case in any locale, the Turkish dotted and dotless i included.
func appendCaseless(dst []byte, text string) []byte {
	const dotAbove = '\u0307'
	for _, r := range text {
		if r != dotAbove {
			dst = utf8.AppendRune(dst, unicode.ToLower(unicode.ToUpper(r)))
		}
	}
	return dst
}
