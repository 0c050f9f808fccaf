package api_test

import (
	"database/sql/driver"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// These tests drive the observer itself, to put it in states that a real server cannot be made to show.

// observerOfPlans returns a function that runs and commits a write, by the catalog as it is now.
func observerOfPlans(a *app, adjust func(*change.Observer)) func(write string) *change.Table {
	ctx := a.T.Context()
	cat, err := catalog.Load(ctx, a.Pool, sqltext.Postgres)
	require.NoError(a.T, err)
	table, err := cat.Resolve(ctx, a.Pool, sqltext.Name{Table: "plans"})
	require.NoError(a.T, err)
	names := []string{`["id"]`, `["tier"]`}
	return func(write string) *change.Table {
		tx, err := a.Pool.BeginTx(ctx, nil)
		require.NoError(a.T, err)
		defer func() { _ = tx.Rollback() }()
		observer := change.Observer{
			Call:    &change.Call{Statement: sqltext.Parse(cat.Dialect, write), SQL: write},
			Session: new(cat.Session), Table: table, Indexes: change.Indexes(table, names), Declared: names,
			Pool: tx, Tx: tx, CanReturn: true,
		}
		adjust(&observer)
		_, changed, err := observer.Run(ctx)
		require.NoError(a.T, err)
		require.NoError(a.T, tx.Commit())
		return changed
	}
}

func TestAServerWithoutSystemColumnsIsNotAskedForThem(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Plan{})
		a.Must(a.Plain.Create(&m.Plan{Code: "a", Tier: 1}))
		observe := observerOfPlans(a, func(o *change.Observer) { o.Session.SystemColumns = false })
		for _, write := range []string{
			"UPDATE plans SET code = 'b', tier = 2 WHERE id = 1",
			"INSERT INTO plans (id, tier) VALUES (1, 3) ON CONFLICT (id) DO UPDATE SET tier = 3",
			"UPDATE plans SET tier = 4 WHERE tier > 0",
		} {
			a.Wire.Queries()
			changed := observe(write)
			require.NotRegexp(t, `xmax|xmin|FOR NO KEY`, a.Wire.Queries())
			require.Equal(t, []driver.Value{"1"}, changed.Indexes[`["id"]`].Saved)
			require.NotContains(t, changed.Indexes, `["tier"]`)
		}
		require.Len(t, observe("UPDATE plans SET tier = 5 WHERE id = 1").Indexes[`["tier"]`].Guards, 2)
	}, testenv.Postgres)
}

func TestAWriteOnItsOwnOutlivesAColumnThatHasJustGone(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := apptest.Open(t, d, nil).Migrate(&m.Plan{})
		observe := observerOfPlans(a, func(o *change.Observer) { o.OwnsTransaction = true })
		a.Must(a.Plain.Exec("ALTER TABLE plans DROP COLUMN tier"))
		require.Empty(t, observe("INSERT INTO plans (code) VALUES ('a')").Indexes)
		var ids []int
		a.Must(a.Plain.Table("plans").Pluck("id", &ids))
		require.Equal(t, []int{1}, ids)
	}, testenv.Postgres)
}
