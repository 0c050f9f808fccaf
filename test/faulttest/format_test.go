package faulttest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Builds find each other's guards and claims by these forms in a rolling deploy.
// A change that fails this test serves stale rows until the old build is gone.
func TestGuardKeysAndControlRowsKeepTheirForm(t *testing.T) {
	type Tag struct {
		ID   int64
		Name string `kasket:"index"`
		Zone int64  `kasket:"index:place"`
		Area string `kasket:"index:place"`
	}
	bytewise := []string{"5}fqO7vbV5wHtU", "8}f76eYao38qZg", "e}f8L27QKHmqa4"}
	golden := map[string]struct {
		text string
		// fences holds what follows the table's space in each key.
		fences []string
	}{
		testenv.SQLite:   {"TEXT", bytewise},
		testenv.Postgres: {"TEXT", bytewise},
		testenv.MariaDB: {"VARCHAR(20) COLLATE utf8mb4_general_ci",
			[]string{"2}f9fjEenwHfKI", "8}f76eYao38qZg", "e}frb0AxoDeKV4"}},
		testenv.MySQL: {"VARCHAR(20) COLLATE utf8mb4_0900_ai_ci",
			[]string{"4}fPD6ztrG-A8Q", "8}f76eYao38qZg", "d}f9udMBkKzIe0"}},
	}
	each(t, slices.Sorted(maps.Keys(golden)), func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			t, database, want, shared := s.T, s.database, golden[kind], s.store
			a := apptest.Open(t, database, nil)
			a.Must(a.Plain.Exec("CREATE TABLE tags (id BIGINT PRIMARY KEY, " +
				"name " + want.text + ", zone BIGINT, area " + want.text + ")"))
			a.Use(kasket.Config{Store: shared, Namespace: "shop"}, &Tag{})
			a.Warm(apptest.First[Tag](7), apptest.First[Tag]("name = ?", "x"))
			var lines string
			a.Must(a.Plain.Raw("SELECT indexes FROM kasket_control WHERE name = 'tags'").Scan(&lines))
			require.Equal(t, `rows ["id"]`+"\n"+`late list ["name"]`, lines)
			// These are the lines of values, which every release knows.
			const valueLines = `["area","zone"]` + "\n" + `["id"]` + "\n" + `["name"]`
			a.Must(a.Plain.Exec("UPDATE kasket_control SET rev = rev + 1, indexes = ? WHERE name = 'tags'", valueLines))
			(&process{App: a}).status() // polls

			name := a.Plain.Migrator().CurrentDatabase()
			if database.Kind == testenv.SQLite {
				a.Must(a.Plain.Raw("SELECT file FROM pragma_database_list WHERE name = 'main'").Scan(&name))
			}
			space := string(guard.NewSpace("shop", name, "tags"))
			var fences []string
			shared.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
				for _, op := range ops {
					if op.Kind == store.Hold {
						fences = append(fences, strings.TrimPrefix(op.Key, "k1:{"+space))
					}
				}
				return next(ctx, ops)
			})
			a.Must(a.DB.Create(&Tag{ID: 7, Name: "Café ", Zone: -3, Area: "North"}))
			slices.Sort(fences)
			require.Equal(t, want.fences, fences)

			var rows []struct {
				Name, Owner, Indexes string
				Epoch                int64
				Paused               bool
			}
			a.Must(a.Plain.Table("kasket_control").Order("name").Find(&rows))
			id, err := shared.Do(t.Context(), nil)
			require.NoError(t, err)
			require.Len(t, rows, 2)
			require.Empty(t, rows[0].Name)
			require.Regexp(t, "^process [A-Z2-7]{26}$", rows[0].Owner)
			require.Equal(t, "tags", rows[1].Name)
			require.Equal(t, string(guard.NewSpace("shop", name, ""))+" "+id, rows[1].Owner)
			require.Equal(t, valueLines, rows[1].Indexes)
			require.Zero(t, rows[1].Epoch%2)
			require.False(t, rows[0].Paused)
		})
	})
}
