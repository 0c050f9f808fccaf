package faulttest

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// newUser returns the database as a user who may use the items and create nothing.
func newUser(t *testing.T, admin *gorm.DB, database testenv.Database) (name string, limited testenv.Database) {
	name, limited = "kasket_"+strings.ToLower(rand.Text()[:12]), database
	_, place, _ := strings.Cut(database.DSN, "@")
	setup, cleanup := []string{"CREATE USER " + name}, []string{"DROP USER " + name}
	limited.DSN = name + ":" + name + "@" + place
	if database.Kind == testenv.Postgres {
		setup = append(setup, "ALTER USER "+name+" PASSWORD '"+name+"'", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		cleanup = append([]string{"DROP OWNED BY " + name}, cleanup...)
		limited.DSN = "postgres://" + limited.DSN
	} else {
		setup[0] += " IDENTIFIED BY '" + name + "'"
	}
	run := func(statements ...string) {
		for _, statement := range statements {
			require.NoError(t, admin.Exec(statement).Error)
		}
	}
	run(append(setup, "GRANT SELECT, INSERT, UPDATE, DELETE ON items TO "+name)...)
	t.Cleanup(func() { run(cleanup...) })
	return name, limited
}

func TestWithoutTheRightToCreateTheControlTable(t *testing.T) {
	each(t, servers, func(t *testing.T, kind string) {
		playOn(t, kind, func(s *scene) {
			t, admin := s.T, s.database.Open(s, nil)
			user, limited := newUser(t, admin, s.database)
			works := func(a *apptest.App) {
				a.Warm(item(1), shelf(0))
				require.NoError(t, bump(a.DB, 1))
				a.Warm(item(1), shelf(0))
				require.NoError(t, a.Cache.Flush(t.Context()))
				require.Empty(t, a.Events(kasket.EventError))
				require.NoError(t, a.Cache.Close())
			}

			a := apptest.Open(t, limited, nil)
			err := a.DB.Use(kasket.Plugin(kasket.Config{}, byShelf()))
			require.ErrorContains(t, err, "SingleProcess")
			_, ddl, found := strings.Cut(err.Error(), "CREATE TABLE")
			require.True(t, found, err)

			works(apptest.Open(t, limited, nil).Use(kasket.Config{SingleProcess: true}, byShelf()))
			require.False(t, admin.Migrator().HasTable("kasket_control"))

			require.NoError(t, admin.Exec("CREATE TABLE"+ddl).Error)
			require.NoError(t, admin.Exec("GRANT SELECT, INSERT, UPDATE ON kasket_control TO "+user).Error)
			works(a.Use(kasket.Config{}, byShelf()))
		})
	})
}
