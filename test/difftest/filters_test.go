package difftest_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Sample has more columns than fields, since its tests look at which rows pass.
type Sample struct {
	ID  int64
	Bin int64 `kasket:"index"`
}

// filtered is a column with its type on each server, the literals that it holds, and what it is compared with.
type filtered struct {
	name                    string
	postgres, mysql, sqlite string
	stored                  []string
	args                    []any
}

// These wall times lie in and around the hours that New York skipped and repeated in 2024.
var wallTimes = []string{
	"'2024-03-10 01:59:59.9'", "'2024-03-10 02:30:00'", "'2024-03-10 03:00:00'", "'2024-03-10 07:10:00'",
	"'2024-11-03 01:30:00'", "'2024-11-03 05:30:00'", "'2024-11-03 06:10:00'", "'2024-07-01 12:00:00.4996'",
	"'2024-07-01 12:00:00.5'", "'2024-07-01 08:01:00'",
}

func timeArguments() (args []any) {
	york, err := time.LoadLocation("America/New_York")
	must(err)
	for _, base := range []time.Time{
		time.Date(2024, 3, 10, 7, 0, 0, 0, time.UTC), time.Date(2024, 11, 3, 6, 0, 0, 0, time.UTC),
		time.Date(2024, 7, 1, 12, 0, 0, 499_999_600, time.UTC),
	} {
		for _, shift := range []time.Duration{0, -15 * time.Minute, 15 * time.Minute, 5 * time.Second, -4 * time.Hour} {
			at := base.Add(shift)
			args = append(args, at, at.In(york), at.In(time.FixedZone("", 20700)))
		}
	}
	return append(args, time.Time{}, time.Unix(0, 0), time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC))
}

var (
	boundaries = []any{
		0, 1, -1, math.MaxInt16, math.MaxInt16 + 1, math.MinInt16, 1 << 53, 1<<53 + 1, math.MaxInt64, math.MinInt64,
		uint64(math.MaxInt64 + 1), uint64(math.MaxUint64),
	}
	filteredColumns = []filtered{
		{"small", "smallint", "smallint", "integer", []string{"0", "1", "-1", "32767", "-32768"}, boundaries[:6]},
		{"big", "bigint", "bigint", "integer", []string{
			"0", "-1", "9007199254740992", "9007199254740993", "9223372036854775807", "-9223372036854775808",
		}, boundaries},
		{"huge", "numeric", "bigint unsigned", "integer", []string{
			"0", "1", "9223372036854775807", "9223372036854775808", "18446744073709551615",
		}, boundaries},
		{"flag", "boolean", "boolean", "numeric", []string{"TRUE", "FALSE"}, []any{true, false}},
		{"word", "text", "varchar(9) COLLATE utf8mb4_bin", "text", []string{"'a'", "'A'", "'a '", "''", "'á'", "'1'"},
			[]any{"a", "A", "a ", "b", "", "á"}},
		{"wall", "timestamp(3)", "datetime(3)", "datetime", wallTimes, timeArguments()},
		{"zoned", "timestamptz", "timestamp NULL", "datetime", wallTimes, timeArguments()},
	}
)

// driverSettings change how times and numbers travel.
var driverSettings = map[string][]string{
	testenv.SQLite: {""},
	testenv.Postgres: {
		"", "&TimeZone=America/New_York", "&TimeZone=Asia/Kathmandu&default_query_exec_mode=exec",
		"&TimeZone=America/New_York&default_query_exec_mode=simple_protocol",
	},
	testenv.MySQL: {
		"", "&loc=America%2FNew_York", "&loc=Asia%2FKathmandu&time_zone=%27-04%3A00%27&interpolateParams=true",
		"&timeTruncate=1h&tinyInt1IsBool=true",
	},
}

func TestRandomFiltersMatchPlainGORM(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		family := strings.Replace(d.Kind, testenv.MariaDB, testenv.MySQL, 1)
		random := rand.New(rand.NewPCG(*firstSeed, 2))
		createSamples(t, d.Open(t, nil), family, random)
		for _, setting := range driverSettings[family] {
			t.Run(setting, func(t *testing.T) {
				// GORM's dialector registers the zone of PostgreSQL's timestamps only on a pool of its own.
				db := testenv.Database{Kind: d.Kind, DSN: d.DSN + setting}
				a := &apptest.App{T: t, Database: db, DB: db.Open(t, nil), Plain: db.Open(t, nil)}
				a.Use(kasket.Config{}, &Sample{})
				reads, hits := 20**steps, 0
				for range reads {
					where, args := randomFilter(random, 2)
					if a.Same(filteredRead(random, where, args))[0].Kind == kasket.EventHit {
						hits++
					}
				}
				// Filters hardly repeat, so a hit is one that was evaluated.
				t.Logf("%d of %d hit", hits, reads)
				require.Greater(t, hits, reads/5)
			})
		}
	})
}

func createSamples(t *testing.T, db *gorm.DB, family string, random *rand.Rand) {
	definition := "id bigint PRIMARY KEY, bin bigint"
	for _, c := range filteredColumns {
		types := map[string]string{testenv.Postgres: c.postgres, testenv.MySQL: c.mysql, testenv.SQLite: c.sqlite}
		definition += ", " + c.name + " " + types[family]
	}
	require.NoError(t, db.Exec("CREATE TABLE samples ("+definition+")").Error)
	var rows []string
	for id := range 3 * bins {
		row := fmt.Sprint(id, ", ", id%bins)
		for _, c := range filteredColumns {
			row += ", " + anyOf(random, anyOf(random, c.stored...), anyOf(random, c.stored...), "NULL")
		}
		rows = append(rows, "("+row+")")
	}
	require.NoError(t, db.Exec("INSERT INTO samples VALUES "+strings.Join(rows, ", ")).Error)
}

const bins = 20

func anyOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomFilter(random *rand.Rand, depth int) (where string, args []any) {
	if depth > 0 && random.IntN(2) == 0 {
		left, leftArgs := randomFilter(random, depth-1)
		right, rightArgs := randomFilter(random, depth-1)
		form := anyOf(random, "%s AND %s", "%s OR %s", "(%s OR %s)",
			"NOT (%s AND %s)", "NOT (%s OR %s)", "NOT %s OR %s")
		return fmt.Sprintf(form, left, right), append(leftArgs, rightArgs...)
	}
	c := anyOf(random, filteredColumns...)
	argument := func() any {
		if random.IntN(20) == 0 {
			return anyOf(random, misfits...)
		}
		return anyOf(random, c.args...)
	}
	operator := anyOf(random, "=", "<>", "!=", "<", "<=", ">", ">=")
	switch random.IntN(10) {
	case 0:
		return c.name + anyOf(random, " IS NULL", " IS NOT NULL"), nil
	case 1:
		list := anyOf(random, " IN (?, ?)", " NOT IN (?, ?)", " NOT IN (?, NULL, ?)")
		return c.name + list, []any{argument(), argument()}
	case 2:
		return "? " + operator + " " + c.name, []any{argument()}
	case 3:
		return anyOf(random, "flag", "flag IS TRUE", "flag IS NOT FALSE", "small "+operator+" -1",
			"wall "+operator+" CURRENT_TIMESTAMP", "zoned "+operator+" CURRENT_TIMESTAMP"), nil
	}
	return c.name + " " + operator + " ?", []any{argument()}
}

// filteredRead puts the query into its answer, for a failure's message.
func filteredRead(random *rand.Rand, where string, args []any) apptest.Read {
	bin, counts := random.IntN(bins), random.IntN(4) == 0
	order, limit := anyOf(random, "id", "id DESC", "small, id"), anyOf(random, -1, -1, 1)
	return func(db *gorm.DB) apptest.Answer {
		db = db.Model(&Sample{}).Where("bin = ?", bin).Where("("+where+")", args...)
		var found []int64
		if counts {
			found = make([]int64, 1)
			db = db.Count(&found[0])
		} else {
			db = db.Order(order).Limit(limit).Pluck("id", &found)
		}
		return answer(db, fmt.Sprint(found, " in bin ", bin, " where ", where, args))
	}
}
