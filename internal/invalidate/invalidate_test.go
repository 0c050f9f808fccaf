package invalidate_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/change"
	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/invalidate"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
	"github.com/kasket-go/kasket/store"
)

const line = `rows ["id"]`

// sharedTable is a control table that other processes may change too.
type sharedTable struct{ *control.Memory }

// conn stands for a connection, which a table in memory never uses.
type conn struct{ gorm.ConnPool }

// fleet is a writer beside a reader that has claimed the table "items". It is the writer's database and store.
type fleet struct {
	t              *testing.T
	reader, writer *control.Member
	invalidator    *invalidate.Invalidator
	// steps lists what the store and the commit have done.
	steps    []string
	stepsMu  sync.Mutex
	storeErr error
	hasSpare bool
	// open names the server's one open transaction.
	open atomic.Int32
}

func inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour - time.Duration(clock.Now())) // the fake clock starts long before the process did
		table, names := sharedTable{control.NewMemory()}, control.NewNames("", "shop", "public")
		f := &fleet{t: t, reader: control.NewMember(table), writer: control.NewMember(table), hasSpare: true}
		require.NoError(t, f.reader.Poll(t.Context(), nil))
		claim := control.Claim{Row: "items", Owner: names.Owner("store"), Indexes: []string{line}}
		require.NoError(t, f.reader.Claim(t.Context(), nil, claim))
		require.NoError(t, f.writer.Poll(t.Context(), nil))

		group, client := tasks.New(), guard.NewClient(f, time.Minute)
		t.Cleanup(group.Close)
		f.invalidator = &invalidate.Invalidator{
			Database: f, Member: f.writer, Names: &names, Shared: client, Local: client, Blocks: new(invalidate.Blocks),
			Tasks: group, Observer: monitor.New(nil), IsDeclared: func(*change.Table) bool { return true },
		}
		test(t, f)
	})
}

func (f *fleet) Do(_ context.Context, ops []store.Op) (string, error) {
	if len(ops) > 0 && f.storeErr == nil {
		f.note(map[bool]string{true: "hold", false: "release"}[ops[0].Kind == store.Hold])
	}
	return "store", f.storeErr
}

func (f *fleet) note(step string) {
	f.stepsMu.Lock()
	defer f.stepsMu.Unlock()
	f.steps = append(f.steps, step)
}

func (f *fleet) noted() []string {
	f.stepsMu.Lock()
	defer f.stepsMu.Unlock()
	return slices.Clone(f.steps)
}

func (*fleet) Close() error { return nil }

func (*fleet) TakeConn(context.Context) (gorm.ConnPool, func(), error) { return conn{}, func() {}, nil }
func (f *fleet) SpareConn(context.Context) (gorm.ConnPool, func(), bool) {
	return conn{}, func() {}, f.hasSpare
}
func (f *fleet) Poll(ctx context.Context, c gorm.ConnPool) error { return f.writer.Poll(ctx, c) }
func (*fleet) Tend(string)                                       {}
func (*fleet) FlushLater()                                       {}
func (*fleet) HasTablesElsewhere(*change.Set) bool               { return false }
func (f *fleet) OpenTransactions(context.Context) ([]string, error) {
	return []string{fmt.Sprint(f.open.Load())}, nil
}
func (*fleet) RevokeElsewhere(context.Context, gorm.ConnPool, *change.Set) (bool, error) {
	return false, nil
}

func changeOfItems() (changes change.Set) {
	changes.AddWhole(&catalog.Table{Name: sqltext.Name{Schema: "public", Table: "items"}})
	return changes
}

// commit takes a transaction through its commit, and returns how long the writer waited before and after.
func (f *fleet) commit(outcome invalidate.Outcome, ahead *invalidate.Ahead) (before, after time.Duration, err error) {
	began := time.Now()
	safeAt, err := f.invalidator.Around(f.t.Context(), invalidate.Commit{
		Changes: changeOfItems(), Kind: invalidate.Transaction, Conn: conn{}, Tx: conn{}, Ahead: ahead,
		Run: func() (invalidate.Outcome, error) {
			before = time.Since(began)
			f.note("commit")
			return outcome, nil
		},
	})
	invalidate.Wait(safeAt)
	return before, time.Since(began) - before, err
}

func (f *fleet) isClaimed() bool {
	require.NoError(f.t, f.reader.Poll(f.t.Context(), nil))
	return f.reader.View().Row("items").Owner != ""
}

func TestAWriterThatReachesTheStoreNeitherRevokesNorWaits(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		before, after, err := f.commit(invalidate.Definite, nil)
		require.NoError(t, err)
		require.Zero(t, before+after)
		require.Equal(t, []string{"hold", "commit", "release"}, f.steps)
		require.True(t, f.isClaimed())
	})
}

func TestAWriterThatMustRevokeWaitsBeforeItCommits(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.storeErr = errors.New("down")
		before, after, err := f.commit(invalidate.Definite, nil)
		require.NoError(t, err)
		require.Equal(t, []time.Duration{control.ViewTTL, 0}, []time.Duration{before, after})
		require.False(t, f.isClaimed())
	})
}

func TestWithoutASpareConnectionItWaitsAfterwards(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.storeErr = errors.New("down")
		f.hasSpare = false
		before, after, err := f.commit(invalidate.Definite, nil)
		require.NoError(t, err)
		require.Equal(t, []time.Duration{0, control.ViewTTL}, []time.Duration{before, after})
		require.False(t, f.isClaimed())
	})
}

func TestUnderStrictAFailedHoldRefusesTheCommit(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.storeErr = errors.New("down")
		f.invalidator.Strict.Store(true)
		_, _, err := f.commit(invalidate.Definite, nil)
		require.ErrorContains(t, err, "kasket: store")
		require.Empty(t, f.steps)
	})
}

func TestWhatWasHeldAheadIsNotHeldAgain(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		ahead, err := f.invalidator.HoldAhead(t.Context(), invalidate.Commit{Changes: changeOfItems(), Tx: conn{}})
		require.NoError(t, err)
		_, _, err = f.commit(invalidate.Definite, ahead)
		require.NoError(t, err)
		ahead.Drop(t.Context())
		require.Equal(t, []string{"hold", "commit", "release"}, f.steps)
	})
}

func TestACommitInDoubtStaysFencedWhileItsTransactionMayBeOpen(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		_, _, err := f.commit(invalidate.MayLand, nil)
		require.NoError(t, err)
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		require.NotContains(t, f.noted(), "release")

		f.open.Add(1)
		time.Sleep(2 * control.ViewTTL)
		synctest.Wait()
		require.Contains(t, f.noted(), "release")
		require.False(t, f.invalidator.InDoubt())
	})
}
