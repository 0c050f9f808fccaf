package testenv_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/test/testenv"
)

type note struct {
	ID        int64
	Text      string
	CreatedAt time.Time
}

func TestDatabasesAreEmptyAndSeparate(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, d testenv.Database) {
		db := d.Open(t, nil)
		require.NoError(t, db.AutoMigrate(&note{}))
		require.NoError(t, db.Create(&note{Text: "🧢"}).Error)

		pool, err := sql.Open(d.DriverName(), d.DSN)
		require.NoError(t, err)
		defer pool.Close()
		same, err := gorm.Open(d.DialectorOn(pool))
		require.NoError(t, err)
		var got note
		require.NoError(t, same.First(&got).Error)
		require.Equal(t, "🧢", got.Text)

		other := testenv.NewDatabase(t, d.Kind).Open(t, nil)
		require.False(t, other.Migrator().HasTable(&note{}))

		// An open transaction must not block the cleanup.
		require.NoError(t, db.Begin().Create(&note{}).Error)
	})
}

func TestProxyCutsOneClientOff(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{testenv.Postgres, testenv.MariaDB} {
		t.Run(kind, func(t *testing.T) {
			d := testenv.NewDatabase(t, kind)
			proxy := testenv.NewProxy(t, d.Addr())
			direct, proxied := d.Open(t, nil), d.Via(proxy.Addr).Open(t, nil)

			proxy.Cut()
			require.Error(t, proxied.Exec("SELECT 1").Error)
			require.NoError(t, direct.Exec("SELECT 1").Error)
			proxy.Restore()
			require.NoError(t, proxied.Exec("SELECT 1").Error)

			proxy.Stall()
			done := make(chan error, 1)
			go func() { done <- proxied.Exec("SELECT 1").Error }()
			select {
			case err := <-done:
				t.Fatalf("a query through a stalled proxy ended with %v", err)
			case <-time.After(100 * time.Millisecond):
			}
			proxy.Restore()
			require.NoError(t, <-done)
		})
	}
}

func TestPostgresKeepsCommitsAcrossACrash(t *testing.T) {
	t.Parallel()
	server, d := testenv.StartPostgres(t)
	db := d.Open(t, nil)
	require.NoError(t, db.AutoMigrate(&note{}))
	require.NoError(t, db.Create(&note{}).Error)

	server.Kill()
	require.Error(t, db.First(&note{}).Error)
	server.Restart()
	require.NoError(t, d.Open(t, nil).First(&note{}).Error)
}
