package difftest_test

import (
	"math"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"

	m "github.com/kasket-go/kasket/testmodels"
)

// Item is soft-deleted, and has three unique keys and a column of each awkward type.
type Item struct {
	ID        int64
	Code      string     `gorm:"size:20;uniqueIndex" kasket:"index"`
	Serial    *int64     `gorm:"uniqueIndex" kasket:"index"`
	Bin       int32      `gorm:"index" kasket:"index;index:slot"`
	Label     *string    `gorm:"size:20" kasket:"index;index:slot"`
	Flag      bool       `kasket:"index"`
	Digest    []byte     `gorm:"size:8" kasket:"index"`
	At        *time.Time `kasket:"index"`
	Amount    int64
	Ratio     float64
	Single    float32
	Money     string            `gorm:"type:decimal(12,2);default:0"`
	Words     m.Words           `gorm:"size:50"`
	Settings  map[string]string `gorm:"serializer:json"`
	UpdatedAt time.Time
	DeletedAt gorm.DeletedAt
	Parts     []Part `gorm:"constraint:OnDelete:CASCADE,OnUpdate:CASCADE"`
}

// Part follows its item's key.
type Part struct {
	ID     int64
	ItemID *int64 `kasket:"index"`
	Name   string `gorm:"size:20" kasket:"index"`
	Amount int64
	Item   *Item
}

// Login has one unique key beside the generated one.
type Login struct {
	ID     int64
	Email  string `gorm:"size:20;uniqueIndex" kasket:"index"`
	Team   int64  `kasket:"index"`
	Amount int64
}

type table struct {
	name  string
	model any
	// unique starts with the primary key. All of them are among the indexes too.
	unique, indexes [][]string
	// counter is an integer column for expressions, and text a column of text.
	counter, text string
	association   string
	columns       []column
}

// column has the values that it is given, or names the table whose ids those are.
type column struct {
	name   string
	values []any
	idOf   string
}

var (
	noon = time.Date(2024, 2, 29, 12, 0, 0, 0, time.UTC)

	// Many of these are equal under one collation and not under another.
	texts = []any{
		"a", "A", "a ", "á", "b", "", " ", "ss", "ß", "s", "José", "JOSE",
		"a\u200b", "😀", "😁", "1", "01", "it's", `a\`, "?", "日本",
	}
	small = []any{0, 1, 2, 3, -1}
	large = []any{0, 1, 2, 3, 4, 5, 6, 7, -7, 1<<53 + 1, 1 << 53, math.MaxInt64, math.MinInt64, nil, nil, nil, nil}
	times = []any{nil, noon, noon.In(time.FixedZone("", 3600)), noon.Add(123600 * time.Microsecond), time.Unix(1, 0)}
	blobs = []any{nil, []byte{}, []byte{0}, []byte("a"), []byte("A"), []byte("a\x00"), []byte{0xff, 0xfe}}
	uuids = []any{newUUID(0), newUUID(1), newUUID(0xab), newUUID(0xf0), newUUID(0x7f)}

	// misfits are arguments whose type may not be the column's.
	misfits = []any{
		"1", "01", " 1", "1abc", "1.0", 1.0, 1.5, 0, 1, true, nil,
		[]byte("1"), uint64(math.MaxUint64), "true", new(2), "a\xff", m.Level(1),
	}
)

func newUUID(b byte) m.UUID { return m.UUID{UUID: uuid.UUID{0: b, 6: 0x40, 8: 0x80, 15: ^b}} }

var items = &table{
	name: "items", model: Item{}, counter: "amount", text: "label", association: "Parts",
	unique:  [][]string{{"id"}, {"code"}, {"serial"}},
	indexes: [][]string{{"bin"}, {"label"}, {"bin", "label"}, {"flag"}, {"digest"}, {"at"}},
	columns: []column{
		{name: "id", idOf: "items"},
		{name: "code", values: texts},
		{name: "serial", values: large},
		{name: "bin", values: small},
		{name: "label", values: append([]any{nil, nil}, texts[:10]...)},
		{name: "flag", values: []any{true, false}},
		{name: "digest", values: blobs},
		{name: "at", values: times},
		{name: "amount", values: small},
		{name: "ratio", values: []any{0.0, 0.1, -1e300, 5e-324}},
		{name: "single", values: []any{float32(1.2345678), float32(0)}},
		{name: "money", values: []any{"1.005", "-3", "0.10"}},
		{name: "words", values: []any{m.Words(nil), m.Words{"x", "y"}}},
	},
}

var logins = &table{
	name: "logins", model: Login{}, counter: "team", text: "email",
	unique: [][]string{{"id"}, {"email"}}, indexes: [][]string{{"team"}},
	columns: []column{
		{name: "id", idOf: "logins"},
		{name: "email", values: texts[:12]},
		{name: "team", values: small},
		{name: "amount", values: small},
	},
}

var tables = []*table{
	items, items, items,
	{
		name: "parts", model: Part{}, counter: "amount", text: "name", association: "Item",
		unique: [][]string{{"id"}}, indexes: [][]string{{"item_id"}, {"name"}},
		columns: []column{
			{name: "id", idOf: "parts"},
			{name: "item_id", idOf: "items"},
			{name: "name", values: texts[:5]},
			{name: "amount", values: small},
		},
	},
	logins,
	{
		name: "countries", model: m.Country{}, text: "continent",
		unique: [][]string{{"code"}}, indexes: [][]string{{"continent"}},
		columns: []column{
			{name: "code", values: texts},
			{name: "name", values: texts},
			{name: "continent", values: texts[:5]},
		},
	},
	{
		name: "memberships", model: m.Membership{}, counter: "user_id", text: "role",
		unique: [][]string{{"account_id", "user_id"}}, indexes: [][]string{{"account_id"}},
		columns: []column{
			{name: "account_id", values: small},
			{name: "user_id", values: small},
			{name: "role", values: texts},
		},
	},
	{
		name: "devices", model: m.Device{}, text: "name",
		unique: [][]string{{"id"}},
		columns: []column{
			{name: "id", values: uuids},
			{name: "name", values: texts},
		},
	},
}

var models = []any{&Item{}, &Part{}, &Login{}, &m.Country{}, &m.Membership{}, &m.Device{}}
