package read_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/read/readtest"
	"github.com/kasket-go/kasket/internal/reason"
)

const (
	lookup = "SELECT * FROM posts WHERE id = ?"
	exact  = "SELECT * FROM posts WHERE id = ? ORDER BY lower(title)"
)

type fixture struct {
	t         *testing.T
	db        *readtest.Database
	reader    *read.Reader
	statement *read.Statement
	catalog   *catalog.Catalog
}

func newFixture(t *testing.T, sql string) *fixture {
	db := readtest.New(t)
	return &fixture{t, db, read.NewReader(db.Config, db, db), db.Statement(sql), readtest.Catalog("main")}
}

func bothForms(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("lookup", func(t *testing.T) { test(t, newFixture(t, lookup)) })
	t.Run("exact", func(t *testing.T) { test(t, newFixture(t, exact)) })
}

func (f *fixture) read() read.Outcome {
	q := f.db.Query(f.statement, f.catalog)
	q.Depend = true
	f.reader.Read(f.t.Context(), q)
	return q.Outcome
}

func (f *fixture) expect(state read.State, title string) read.Outcome {
	f.t.Helper()
	out := f.read()
	require.Equal(f.t, state, out.State, "%v", out.Reason)
	values, err := out.Result.Decode([]string{"id", "title"})
	require.NoError(f.t, err)
	require.Equal(f.t, title, values.Rows[0][1])
	return out
}

func (f *fixture) expectBypass(why *reason.Reason) {
	f.t.Helper()
	out := f.read()
	require.Equal(f.t, read.Declined, out.State)
	require.Same(f.t, why, out.Reason)
}

func TestAnEntryHitsUntilAWriteOrANewEpoch(t *testing.T) {
	bothForms(t, func(t *testing.T, f *fixture) {
		filled := f.expect(read.Miss, "old")
		require.Equal(t, filled.Expiry, f.expect(read.Hit, "old").Expiry)
		f.db.Write("new")()
		f.expect(read.Miss, "new")
		f.expect(read.Hit, "new")
		f.db.TableEpoch += 2
		f.expect(read.Miss, "new")
		require.Equal(t, 3, f.db.Queries)
	})
}

func TestARowThatWasReadJustBeforeAWriteNeverHits(t *testing.T) {
	bothForms(t, func(_ *testing.T, f *fixture) {
		f.db.OnQuery = func() error {
			f.db.Write("new")()
			return nil
		}
		f.expect(read.Miss, "old")
		f.db.OnQuery = nil
		f.expect(read.Miss, "new")
	})
}

func TestNothingIsFilledOrDependedOnBehindAFenceOrAfterASessionChanged(t *testing.T) {
	bothForms(t, func(t *testing.T, f *fixture) {
		unfilled := func(title string) {
			for range 2 {
				out := f.expect(read.Miss, title)
				require.Nil(t, out.Dependency)
				require.Zero(t, out.Filled.Entries)
			}
		}
		commit := f.db.Write("new")
		unfilled("old")
		commit()
		f.db.Diverged = true
		unfilled("new")
	})
}

func TestAnEntryIsNotUsedWithoutTheControlTablesConsent(t *testing.T) {
	bothForms(t, func(_ *testing.T, f *fixture) {
		f.expect(read.Miss, "old")
		f.db.OtherOwner = true
		f.expectBypass(reason.Settling)
		f.db.Refusal = reason.Paused
		f.expectBypass(reason.Paused)
	})
}

func TestAStoresErrorReachesTheCallerOnlyUnderStrict(t *testing.T) {
	bothForms(t, func(t *testing.T, f *fixture) {
		f.db.StoreErr = errors.New("down")
		f.expectBypass(reason.Unavailable)
		f.db.Config.Strict = true
		out := f.read()
		require.Equal(t, read.StoreDown, out.State)
		require.ErrorIs(t, out.Err, f.db.StoreErr)
		require.EqualValues(t, 2, f.db.Config.Monitor.Counts()["main.posts"].Errors.Count)
	})
}

func TestOnlyTheErrorOfTheCallersOwnTextIsPassedOn(t *testing.T) {
	failure := errors.New("syntax error")
	rewritten, own := newFixture(t, lookup), newFixture(t, exact)
	rewritten.db.OnQuery = func() error { return failure }
	own.db.OnQuery = rewritten.db.OnQuery
	rewritten.expectBypass(reason.Refused)
	out := own.read()
	require.Equal(t, read.Failed, out.State)
	require.Same(t, failure, out.Err)
}

func TestAThousandTenantsKeepTheirPlansAndTheirRows(t *testing.T) {
	f := newFixture(t, lookup)
	catalogs := make([]*catalog.Catalog, 1000)
	for i := range catalogs {
		catalogs[i] = readtest.Catalog(fmt.Sprint("tenant", i))
	}
	for _, state := range []read.State{read.Miss, read.Hit, read.Hit} {
		for _, cat := range catalogs {
			f.catalog, f.db.Title = cat, cat.Path
			f.expect(state, cat.Path)
		}
	}
	require.Equal(t, len(catalogs), f.db.Binds)
	require.LessOrEqual(t, f.db.Resolves, len(catalogs)+1)
}

func TestANewCatalogWithTheSameTableOnlyResolvesItsName(t *testing.T) {
	f := newFixture(t, lookup)
	f.expect(read.Miss, "old")
	f.catalog = readtest.Catalog("main")
	f.expect(read.Hit, "old")
	f.expect(read.Hit, "old")
	require.Equal(t, 2, f.db.Resolves)
	require.Equal(t, 1, f.db.Binds)
}

func TestOnlyALastingReasonIsRememberedInThePlan(t *testing.T) {
	f := newFixture(t, lookup)
	f.db.Unresolved = reason.Unavailable
	f.expectBypass(reason.Unavailable)
	f.db.Unresolved = reason.NoTable
	f.expectBypass(reason.NoTable)
	f.db.Unresolved = nil
	f.expectBypass(reason.NoTable)
	f.catalog = readtest.Catalog("main")
	f.expect(read.Miss, "old")
}

func TestAnotherProcessLearnsTheColumnTypesByOneMiss(t *testing.T) {
	bothForms(t, func(t *testing.T, f *fixture) {
		f.expect(read.Miss, "old")
		other := read.NewReader(f.db.Config, f.db, f.db)
		for _, state := range []read.State{read.Miss, read.Hit} {
			q := f.db.Query(f.statement, f.catalog)
			q.Describe = true
			other.Read(t.Context(), q)
			require.Equal(t, state, q.Outcome.State)
			require.Len(t, q.Outcome.Result.Described, 2)
		}
	})
}

func TestAKnownTextIsParsedWithoutAllocating(t *testing.T) {
	statements := read.NewStatements(readtest.New(t).Config, readtest.Catalog("").Dialect)
	require.Same(t, statements.Parse(lookup), statements.Parse(lookup))
	require.Zero(t, testing.AllocsPerRun(1000, func() { statements.Parse(lookup) }))
}
