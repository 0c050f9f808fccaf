package filter_test

import (
	"database/sql"
	"database/sql/driver"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/filter"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/internal/sqltext"
)

// What becomes of one row.
const (
	passes   = "passes"
	fails    = "fails"
	inDoubt  = "in doubt"
	unbound  = "arguments declined"
	declined = "text declined"
)

// table has the column v, and after it the integer one, which is always 1.
type table struct {
	dialect sqltext.Dialect
	domain  catalog.Domain
	times   filter.Times
	present catalog.Present
}

func on(server sqltext.Server, domain catalog.Domain) *table {
	return &table{dialect: sqltext.Dialect{Server: server}, domain: domain}
}

func (tb *table) compile(where string) *filter.Filter {
	var predicates []*sqltext.Predicate
	for _, c := range sqltext.Parse(tb.dialect, "SELECT * FROM t WHERE "+where).Select.Where {
		predicates = append(predicates, c.Predicate)
	}
	columns := map[string]filter.Column{"v": {Domain: tb.domain}, "one": {Position: 1, Domain: catalog.Integers64}}
	return filter.Compile(tb.dialect.Server, predicates, func(name string) filter.Column { return columns[name] })
}

func rowsOf(t *testing.T, stored ...driver.Value) []rowset.Row {
	values := &rowset.Values{Columns: []string{"v", "one"}, Types: make([]reflect.Type, 2)}
	for _, v := range stored {
		values.Rows = append(values.Rows, []driver.Value{v, int64(1)})
	}
	result, err := rowset.Encode(values, nil)
	require.NoError(t, err)
	return result.Rows
}

func (tb *table) expect(t *testing.T, want string, stored driver.Value, where string, args ...any) {
	t.Helper()
	got := func() string {
		f := tb.compile(where)
		if f == nil {
			return declined
		}
		bound, ok := f.Bind(args, &tb.times, func() catalog.Present { return tb.present })
		if !ok {
			return unbound
		}
		passed, ok := bound.Apply(rowsOf(t, stored), math.MaxInt)
		if !ok {
			return inDoubt
		}
		return []string{fails, passes}[len(passed)]
	}()
	assert.Equal(t, want, got, "%s %v, on %v", where, args, stored)
}

func TestNullIsNeitherTrueNorFalse(t *testing.T) {
	tb := on(sqltext.MySQL, catalog.AnyIntegers)
	for _, where := range []string{
		"v = 1", "v <> 1", "NOT v = 1", "NOT (v = 1 AND one = 1)", "NOT (v = 1 OR one = 2)", "v NOT IN (1)", "v",
		"NOT v", "v IS NOT NULL", "v IS TRUE", "v IS FALSE", "one NOT IN (2, NULL)", "one IN (NULL)",
	} {
		tb.expect(t, fails, nil, where)
	}
	for _, where := range []string{
		"v IS NULL", "v = 1 OR one = 1", "NOT (v = 1 AND one = 2)", "v IS NOT TRUE", "v IS NOT FALSE",
		"one IN (NULL, 1)", "one = 1 OR one = 2 AND v = 1", "NOT one = 2 AND 0 < one",
	} {
		tb.expect(t, passes, nil, where)
	}
	tb.expect(t, fails, int64(1), "NOT v = ?", nil)
	on(sqltext.Postgres, catalog.Integers64).expect(t, unbound, nil, "v = $1", nil)
}

func TestOtherSyntaxIsDeclined(t *testing.T) {
	tb := on(sqltext.MySQL, catalog.AnyIntegers)
	for _, where := range []string{
		"v <=> 1", "v < = 1", "v = 1 = 1", "v = one", "v + 1 = 2", "v BETWEEN 1 AND one", "v = 1 XOR one", "v = 1.0",
		"v = 1 || one", "v IN ()", "v IN (1) IS NULL", "v IS NULL IS NULL", "! v", "v = NULL", "v NOT", "absent = 1",
		"v IS NOT", "other.v = 1", "v << 1", "v = 1 AND", "v =",
	} {
		tb.expect(t, declined, nil, where)
	}
	tb.dialect.TightNot = true
	tb.expect(t, declined, int64(2), "NOT v = 1")
	tb.expect(t, passes, int64(2), "NOT (v = 1)")
}

func TestIntegersCompareAcrossTheirWholeRange(t *testing.T) {
	tb := on(sqltext.MySQL, catalog.AnyIntegers)
	ascending := []driver.Value{
		int64(math.MinInt64), int64(-1), int64(0), int64(1 << 53), int64(1<<53 + 1), int64(math.MaxInt64),
		uint64(math.MaxInt64 + 1), uint64(math.MaxUint64),
	}
	for i, stored := range ascending {
		for j, arg := range ascending {
			holds := map[string]bool{"<": i < j, "<=": i <= j, "=": i == j, "!=": i != j, ">=": i >= j, ">": i > j}
			for operator, holds := range holds {
				want := map[bool]string{true: passes, false: fails}[holds]
				tb.expect(t, want, stored, "v "+operator+" ?", arg)
			}
		}
	}
	tb.expect(t, passes, []byte("18446744073709551615"), "v > -9223372036854775808")
	tb.expect(t, passes, []byte("-5"), "-4 >= v")
	tb.expect(t, fails, int64(2), "v = TRUE")
	tb.expect(t, passes, int64(2), "v IS TRUE")
	tb.expect(t, inDoubt, true, "v = TRUE")
	tb.expect(t, unbound, int64(1), "v = ?", "1")
	on(sqltext.SQLite, catalog.Integers64).expect(t, inDoubt, "1", "v = 1")
	on(sqltext.SQLite, catalog.Integers64).expect(t, inDoubt, 1.5, "v > 1")
	on(sqltext.Postgres, catalog.Integers16).expect(t, unbound, int64(1), "v < $1", math.MaxInt16+1)
	on(sqltext.Postgres, catalog.Integers32).expect(t, unbound, int64(1), "v = $1", true)
	on(sqltext.Postgres, catalog.Booleans).expect(t, unbound, true, "v = $1", 1)
	on(sqltext.Postgres, catalog.Booleans).expect(t, passes, true, "v")
}

func TestTextIsOnlyEverEqualOrNot(t *testing.T) {
	mysql, postgres := on(sqltext.MySQL, catalog.Texts), on(sqltext.Postgres, catalog.Texts)
	postgres.expect(t, passes, "a", "v IN ('b', $1)", "a")
	postgres.expect(t, fails, "a ", "v = 'a'")
	postgres.expect(t, declined, "a", "v < 'b'")
	postgres.expect(t, unbound, "a", "v = $1", "a\x00")
	mysql.expect(t, fails, []byte("A"), "v = 'a'")
	mysql.expect(t, inDoubt, []byte("a "), "v = 'a'")
	mysql.expect(t, unbound, []byte("0"), "v = 0")
	on(sqltext.SQLite, catalog.Texts).expect(t, inDoubt, []byte("a"), "v = 'a'")
	on(sqltext.MySQL, catalog.Nullable).expect(t, declined, []byte("a"), "v = 'a'")
}

var noon = time.Date(2024, 7, 1, 12, 0, 0, 0, time.UTC)

func TestTimesThatAreCloseAreInDoubt(t *testing.T) {
	tb := on(sqltext.Postgres, catalog.Instants)
	tb.expect(t, passes, noon, "v > $1", noon.Add(-time.Minute).In(time.FixedZone("", 7200)))
	tb.expect(t, fails, noon, "v > $1", sql.NullTime{Time: noon.Add(time.Minute), Valid: true})
	tb.expect(t, inDoubt, noon, "v > $1", noon.Add(-time.Second))
	tb.expect(t, inDoubt, noon, "NOT v = $1", &noon)
	tb.expect(t, passes, noon, "v > $1 OR one = 1", noon)
	tb.expect(t, fails, noon, "v > $1 AND one = 2", noon)
	tb.expect(t, inDoubt, "infinity", "v > $1", noon)
	tb.expect(t, unbound, noon, "v > $1", "2024-01-01")

	text := on(sqltext.SQLite, catalog.TextTimes)
	text.expect(t, passes, nil, "v IS NULL OR v > ?", noon)
	text.expect(t, inDoubt, noon.AddDate(1, 0, 0), "v IS NULL OR v > ?", noon)
}

func TestAWallTimeIsComparedAsTheDriverSendsIt(t *testing.T) {
	york, err := time.LoadLocation("America/New_York")
	require.NoError(t, err)
	tb := on(sqltext.MySQL, catalog.WallTimes)
	tb.expect(t, unbound, noon, "v > ?", noon.Add(time.Hour))
	tb.times = filter.Times{Read: time.UTC}
	tb.expect(t, passes, noon, "v > ?", noon.Add(time.Hour).In(york))
	tb.times = filter.Times{Read: york, Sent: york}
	tb.expect(t, fails, noon.In(york), "v > ?", noon.Add(time.Hour))
	tb.expect(t, inDoubt, time.Time{}, "v IS NULL")

	// The second 01:15 of that night is later than the first 01:30, but not on the wall.
	firstHalfPast := time.Date(2024, 11, 3, 5, 30, 0, 0, time.UTC).In(york)
	tb.expect(t, inDoubt, firstHalfPast, "v > ?", firstHalfPast.Add(45*time.Minute))
	// There was no 02:30 that night, so the driver gives another time.
	skipped := time.Date(2024, 3, 10, 2, 30, 0, 0, york)
	tb.expect(t, inDoubt, skipped, "v > ?", time.Date(2024, 3, 10, 1, 45, 0, 0, york))
	tb.expect(t, passes, skipped.Add(5*time.Hour), "v > ?", skipped.Add(5*time.Hour-time.Minute))
}

func TestThePresentIsTheDatabases(t *testing.T) {
	instants, walls := on(sqltext.Postgres, catalog.Instants), on(sqltext.MySQL, catalog.SessionTimes)
	walls.times = filter.Times{Read: time.UTC, Sent: time.UTC}
	instants.expect(t, inDoubt, noon, "v > now()")
	instants.present = catalog.Present{Earliest: noon.Unix(), Latest: noon.Unix() + 2, Offset: 3600}
	instants.expect(t, passes, noon.Add(time.Minute), "v > now()")
	instants.expect(t, inDoubt, noon.Add(3*time.Second), "CURRENT_TIMESTAMP < v")

	wall := noon.Add(time.Hour)
	walls.present = instants.present
	walls.expect(t, inDoubt, wall.Add(time.Minute), "v > NOW()")
	walls.expect(t, inDoubt, wall.Add(time.Minute), "v > ?", wall)
	walls.present.Steady = true
	walls.expect(t, passes, wall.Add(time.Minute), "v > NOW()")
	walls.expect(t, fails, wall.Add(-time.Minute), "v > NOW(3)")
	walls.expect(t, passes, wall.Add(time.Minute), "v > ?", wall)
	walls.expect(t, inDoubt, wall.AddDate(0, 4, 0).Add(time.Minute), "v > ?", wall.AddDate(0, 4, 0))
}

func TestRowsAreJudgedWithoutAllocating(t *testing.T) {
	tb := on(sqltext.MySQL, catalog.WallTimes)
	tb.times = filter.Times{Read: time.UTC}
	bound, ok := tb.compile("(v IS NULL OR v > ?) AND one IN (1, 2)").Bind([]any{noon}, &tb.times, nil)
	require.True(t, ok)
	rows := rowsOf(t, nil, noon.Add(-time.Hour), noon.Add(time.Hour).In(time.FixedZone("east", 60)))
	scratch := slices.Clone(rows)
	var passed []rowset.Row
	require.Zero(t, testing.AllocsPerRun(100, func() {
		copy(scratch, rows)
		passed, _ = bound.Apply(scratch, math.MaxInt)
	}))
	require.Equal(t, []rowset.Row{rows[0], rows[2]}, passed)
}
