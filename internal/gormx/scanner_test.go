package gormx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/gorm/schema"
	"gorm.io/gorm/utils/tests"

	"github.com/kasket-go/kasket/internal/rowset"
	m "github.com/kasket-go/kasket/testmodels"
)

type nickname string

type mixed struct {
	gorm.Model
	m.Specimen `gorm:"embedded;embeddedPrefix:s_"`
	Nickname   nickname
	Byte       uint8
	Wide       *uint64
	Weight     *float32
	Count      sql.NullInt64
	Remark     *sql.NullString
	Stamp      int64  `gorm:"autoCreateTime"`
	Unread     string `gorm:"->:false"`
}

var moment = time.Date(2024, 2, 29, 12, 0, 0, 123456789, time.UTC)

// driverValues holds all that the drivers give, by the type of column that would give it.
var driverValues = map[schema.DataType][]driver.Value{
	schema.Int: {
		int64(0), int64(1), int64(-1), int64(127), int64(128), int64(256), int64(math.MaxInt64), int64(math.MinInt64),
		[]byte("12"),
	},
	schema.Uint: {
		int64(0), int64(7), int64(1 << 32), uint64(3), uint64(math.MaxUint64), []byte("18446744073709551615"),
	},
	schema.Bool:   {true, false, int64(0), int64(1), int64(2), []byte{1}, "true"},
	schema.Float:  {0.0, 0.1, -1e300, math.Inf(1), float32(1.2345678), int64(3), "1.50", []byte("1e-3"), "1e999"},
	schema.String: {"", "é", "a\xff", `{"k":"v"}`, []byte("a b"), []byte(`{}`)},
	schema.Bytes:  {[]byte{}, []byte(nil), []byte{0, 0xff}, "", "text"},
	schema.Time:   {moment, moment.Local(), moment.In(time.FixedZone("", -3600)), time.Time{}, "2024-02-29 12:00:00"},
}

var dataTypes = []schema.DataType{
	schema.Int, schema.Uint, schema.Bool, schema.Float, schema.String, schema.Bytes, schema.Time,
}

func open(t testing.TB) (*gorm.DB, *schema.Schema) {
	db, err := gorm.Open(tests.DummyDialector{}, &gorm.Config{Logger: logger.Discard})
	require.NoError(t, err)
	stmt := gorm.Statement{DB: db}
	require.NoError(t, stmt.Parse(&mixed{}))
	return db, stmt.Schema
}

// randomValues returns up to three rows of some of the model's columns, with mostly fitting values.
func randomValues(random *rand.Rand, model *schema.Schema) *rowset.Values {
	v := &rowset.Values{Count: random.IntN(4)}
	names := append(slices.Clone(model.DBNames), "stranger")
	for _, i := range random.Perm(len(names))[:1+random.IntN(4)] {
		v.Columns, v.Types = append(v.Columns, names[i]), append(v.Types, reflect.TypeFor[any]())
	}
	for range v.Count {
		row := make([]driver.Value, len(v.Columns))
		for i, name := range v.Columns {
			values := driverValues[dataTypes[random.IntN(len(dataTypes))]]
			if f := model.LookUpField(name); f != nil && driverValues[f.GORMDataType] != nil && random.IntN(8) > 0 {
				values = driverValues[f.GORMDataType]
			}
			if random.IntN(5) > 0 {
				row[i] = values[random.IntN(len(values))]
			}
		}
		v.Rows = append(v.Rows, row)
	}
	return v
}

func used() mixed {
	return mixed{
		Model: gorm.Model{ID: 9, CreatedAt: moment, DeletedAt: gorm.DeletedAt{Time: moment, Valid: true}},
		Specimen: m.Specimen{
			Number: new(int64(9)), Flag: new(true), Label: new("old"), Digest: []byte("old"), Day: new(moment),
			Small: 9, Ratio: 9,
			Done: true, Text: "old", Note: sql.NullString{String: "old", Valid: true}, Level: 9,
			Words: m.Words{"old"}, Settings: map[string]string{"old": ""},
		},
		Nickname: "old", Wide: new(uint64(9)), Remark: &sql.NullString{String: "old", Valid: true}, Unread: "old",
	}
}

var destinations = []func() any{
	func() any { return new(mixed) },
	func() any { return new(used()) },
	func() any { return new([]mixed) },
	func() any { return &[]mixed{used(), used()} },
	func() any { return new([]*mixed) },
	func() any { return &[]*mixed{new(used()), new(used())} },
}

func TestScannerFillsStructsAsGORMDoes(t *testing.T) {
	db, model := open(t)
	player := rowset.NewPlayer()
	replay := func(v *rowset.Values, dest any) *gorm.DB {
		tx := db.Session(&gorm.Session{NewDB: true, Initialized: true, Context: context.Background()})
		tx.Statement.Schema, tx.Statement.Dest, tx.Statement.ReflectValue = model, dest, reflect.ValueOf(dest).Elem()
		rows, err := player.Rows(v, nil)
		require.NoError(t, err)
		defer rows.Close()
		gorm.Scan(rows, tx, 0)
		return tx
	}
	const rounds = 10_000
	random, taken := rand.New(rand.NewPCG(1, 2)), 0
	for range rounds {
		v, destination := randomValues(random, model), destinations[random.IntN(len(destinations))]
		result, err := rowset.Encode(v, nil)
		require.NoError(t, err)
		want, got := destination(), destination()
		plain := replay(v, want)
		n, ok := newScanner(model, v.Columns).scan(t.Context(), result.Rows, reflect.ValueOf(got).Elem())
		if ok {
			taken++
			require.NoError(t, plain.Error, "%+v", v)
			require.EqualValues(t, plain.RowsAffected, n, "%+v", v)
		} else if replay(v, got).Error != nil {
			continue
		}
		require.Equal(t, want, got, "%+v", v)
	}
	require.Greater(t, taken, rounds/3)
}
