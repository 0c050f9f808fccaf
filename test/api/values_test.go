package api_test

import (
	"database/sql"
	"database/sql/driver"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

var awkwardTime = time.Date(2024, 2, 29, 23, 59, 58, 123_654_789, time.FixedZone("", 5*3600+45*60))

func fullSpecimen() m.Specimen {
	return m.Specimen{
		Number: new(int64(-1 << 63)), Flag: new(true), Label: new("é 😀"), Digest: []byte{0, 255}, Day: &awkwardTime,
		Small: -128, Unsigned: 1<<32 - 1, Ratio: 0.1, Single: 1.2345678, Money: "12.30", Done: true, Text: "a'\"\\\n",
		Blob: []byte{1, 0},
		At:   awkwardTime, Note: sql.NullString{Valid: true}, Level: 3, Words: m.Words{"a", "b"},
		Settings: map[string]string{"k": "v"}, Hidden: "kept",
	}
}

// seedSpecimens creates a full row, one of zeros and empty values, and one of NULLs.
func seedSpecimens(a *app) *app {
	a.T.Helper()
	a.Must(a.Plain.Create(new(fullSpecimen())))
	a.Must(a.Plain.Create(&m.Specimen{
		Number: new(int64(0)), Flag: new(false), Label: new(""), Blob: []byte{}, At: awkwardTime.UTC(),
	}))
	a.Must(a.Plain.Table("specimens").Create(map[string]any{"money": nil}))
	return a
}

func TestAHitEqualsAMiss(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedSpecimens(apptest.New(t, d, &m.Specimen{}, &m.Shipment{}))
		a.Must(a.DB.Create([]m.Shipment{{Address: &m.Address{City: "Pokhara"}}, {}}))
		a.Warm(apptest.Find[m.Specimen]([]int{1, 2, 3}), apptest.Find[m.Shipment]([]int{1, 2}))
		for id := 1; id <= 4; id++ {
			a.Warm(
				apptest.First[m.Specimen](id),
				apptest.First[*m.Specimen](id),
				apptest.Into(func(db *gorm.DB, s *m.Specimen) *gorm.DB { *s = fullSpecimen(); return db.First(s, id) }),
				apptest.Into(func(db *gorm.DB, s *[]m.Specimen) *gorm.DB {
					*s = []m.Specimen{fullSpecimen(), {}}
					return db.Find(s, id)
				}),
				apptest.Into(func(db *gorm.DB, s *[2]m.Specimen) *gorm.DB { return db.Find(s, id) }),
				apptest.Into(func(db *gorm.DB, s *m.Specimen) *gorm.DB {
					return db.Model(s).Where("id = ?", id).Scan(s)
				}),
				apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB {
					return db.Table("specimens").Take(row, "id = ?", id)
				}),
				apptest.Into(func(db *gorm.DB, times *[]sql.NullTime) *gorm.DB {
					return db.Model(&m.Specimen{}).Where(id).Pluck("day", times)
				}),
				// The wrong type gives plain GORM's error.
				apptest.Into(func(db *gorm.DB, n *[]int8) *gorm.DB {
					return db.Model(&m.Specimen{}).Where(id).Pluck("unsigned", n)
				}),
			)
		}
	})
}

func TestTimesKeepTheZoneThatTheDriverGives(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		d.DSN += map[bool]string{
			true: "&loc=Asia%2FKathmandu", false: "&default_query_exec_mode=simple_protocol&timezone=Asia/Kathmandu",
		}[isMySQL(d)]
		seedSpecimens(apptest.New(t, d, &m.Specimen{})).Miss(apptest.First[m.Specimen](1))
	}, testenv.Postgres, testenv.MySQL)
}

func TestCallersShareNoMemoryWithTheCache(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedSpecimens(apptest.New(t, d, &m.Specimen{}))
		for range 2 {
			var s m.Specimen
			var row map[string]any
			a.Must(a.DB.First(&s, 1))
			a.Must(a.DB.Model(&s).Select("digest").First(&row, 1))
			s.Blob[0], *s.Label, s.Words[0], s.Settings["k"], row["digest"].([]byte)[0] = 9, "x", "x", "x", 9
		}
		a.Hit(apptest.First[m.Specimen](1), apptest.Into(func(db *gorm.DB, row *map[string]any) *gorm.DB {
			return db.Model(&m.Specimen{}).Select("digest").First(row, 1)
		}))
	})
}

func TestAfterFindRunsOnceForEachRead(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &m.Document{})
		a.Must(a.DB.Create(&m.Document{Title: "a"}))
		a.Miss(apptest.First[m.Document](1))
		var doc m.Document
		a.Must(a.DB.First(&doc, 1))
		require.Equal(t, m.Document{ID: 1, Title: "a!", Finds: 1}, doc)
	})
}

func TestZeroFalseEmptyAndNullAreDifferentQuestions(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := seedSpecimens(apptest.New(t, d, &m.Specimen{}))
		var reads []read
		for column, zero := range map[string]any{
			"number": 0, "flag": false, "label": "", "digest": []byte{0, 255}, "day": awkwardTime,
		} {
			reads = append(reads, apptest.Find[m.Specimen](column+" = ?", zero),
				apptest.Find[m.Specimen](map[string]any{column: nil}),
				apptest.Find[m.Specimen](column+" = ?", sql.NullString{}))
		}
		a.Miss(reads...)
		stays(a, func() {
			a.Must(a.DB.Model(&m.Specimen{ID: 3}).
				Updates(map[string]any{
					"number": 0, "flag": false, "label": "", "digest": []byte{0, 255}, "day": awkwardTime,
				}))
		}, reads, []read{apptest.First[m.Specimen](1)})
	})
}

// names is a table whose indexed column has the given type.
func newNames(t *testing.T, d database, columnType string) (_ *app, named func(string) read) {
	a := apptest.Open(t, d, nil)
	if d.Kind == testenv.Postgres {
		a.Must(a.Plain.Exec("CREATE EXTENSION citext"))
		a.Must(a.Plain.Exec("CREATE COLLATION loose " +
			"(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"))
	}
	a.Must(a.Plain.Exec("CREATE TABLE tags (id integer PRIMARY KEY, name " + columnType + ")"))
	return a.Use(kasket.Config{}, kasket.Model(&m.Tag{}).HasKasketOn("name")), func(name string) read {
		return apptest.Find[m.Tag]("name = ?", name)
	}
}

func TestValuesThatTheDatabaseTakesAsEqualInvalidateEachOther(t *testing.T) {
	types := map[string][]string{
		testenv.SQLite:   {"text", "text COLLATE NOCASE", "text COLLATE RTRIM", "string"},
		testenv.Postgres: {"text", "char(20)", "citext", "text COLLATE loose"},
		testenv.MariaDB: {
			"varchar(20)", "char(20) COLLATE utf8mb4_bin", "varchar(20) COLLATE utf8mb4_unicode_ci",
			"varchar(20) COLLATE utf8mb4_uca1400_ai_ci", "text CHARSET latin1",
		},
		testenv.MySQL: {
			"varchar(20)", "varchar(20) COLLATE utf8mb4_0900_as_cs", "varchar(20) COLLATE utf8mb4_general_ci",
			"varchar(20) COLLATE utf8mb4_german2_ci", "binary(20)",
		},
	}
	spellings := []string{
		"abc", "ABC", "abc ", "ábc", "a\u0301bc", "a\u200bbc", "ａｂｃ", "abc\u00a0", "straße", "strasse", "strase", "æ",
		"ae", "ä",
		"😀", "😁", "й", "и\u0306", "и", "ΟΣ", "ος", "İ", "i", "か", "カ", "1", "01", "", " ",
	}
	t.Parallel()
	for kind, columnTypes := range types {
		for _, columnType := range columnTypes {
			t.Run(kind+" "+columnType, func(t *testing.T) {
				t.Parallel()
				a, named := newNames(t, testenv.NewDatabase(t, kind), columnType)
				for _, stored := range append(spellings, "") {
					for _, asked := range spellings {
						a.Same(named(asked))
					}
					// latin1 refuses some of them.
					_ = a.DB.Save(&m.Tag{ID: 1, Name: stored})
				}
				a.Warm(named("abc"))
				a.Same(apptest.Find[m.Tag]("name IN ?", []string{"", " ", "abc", "ABC"}))
			})
		}
	}
}

func TestNonASCIINamesKeepTheirHitRate(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, named := newNames(t, d, "varchar(20)")
		a.Must(a.DB.Create([]m.Tag{
			{ID: 1, Name: "José"}, {ID: 2, Name: "李明"}, {ID: 3, Name: "Müller"}, {ID: 4, Name: "Иван"},
		}))
		stays(a, func() { a.Must(a.DB.Save(&m.Tag{ID: 1, Name: "王芳"})) },
			[]read{named("José"), named("jose"), named("王芳")},
			[]read{named("李明"), named("Müller"), named("Иван"), named("smith")})
	})
}

func TestAnotherSpellingOfAUUIDStaysFresh(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a, id := apptest.New(t, d, &m.Device{}), m.UUID{UUID: uuid.MustParse("abcdef01-2345-4789-8bcd-ef0123456789")}
		a.Must(a.DB.Create(&m.Device{ID: id}))
		spelled := func(s string) read { return apptest.First[m.Device]("id = ?", s) }
		braced := spelled("{" + id.String() + "}")
		a.Same(braced)
		stays(a, func() { a.Must(a.DB.Save(&m.Device{ID: id, Name: "new"})) },
			[]read{spelled(strings.ToUpper(id.String())), spelled(strings.ReplaceAll(id.String(), "-", ""))}, nil)
		a.Same(braced)
	})
}

func TestAPartialUniqueIndexMayHoldSeveralRows(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		a.Must(a.DB.Exec("CREATE UNIQUE INDEX live_slugs ON posts (slug) WHERE state = 'live'"))
		a.Must(a.DB.Create([]m.Post{{Slug: "p1"}, {Slug: "p1"}}))
		a.Miss(apptest.Find[m.Post]("slug = ?", "p1"))
		require.EqualValues(t, 3, a.DB.Find(&[]m.Post{}, "slug = ?", "p1").RowsAffected)
	}, testenv.SQLite, testenv.Postgres)
}

// snowflake has a Value that database/sql itself would refuse.
type snowflake uint64

func (s snowflake) Value() (driver.Value, error) { return uint64(s), nil }

func TestKeysWhoseValueIsUnsigned(t *testing.T) {
	type Crate struct {
		ID    snowflake
		Shelf int64 `kasket:"index"`
	}
	on(t, func(t *testing.T, d database) {
		a := apptest.New(t, d, &Crate{})
		a.Must(a.Plain.Create(&Crate{3, 9}))
		shelf, third := apptest.Find[Crate]("shelf = ?", 1), apptest.First[Crate]("id = ?", snowflake(3))
		stays(a, func() { a.Must(a.DB.Create(&[]Crate{{1, 1}, {2, 2}})) }, []read{shelf}, []read{third})
		stays(a, func() { a.Must(a.DB.Save(&[]Crate{{1, 2}})) }, []read{shelf}, []read{third})
	}, testenv.Postgres, testenv.MySQL, testenv.MariaDB)
}
