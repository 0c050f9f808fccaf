package control_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
)

// table is a control table that several processes share.
type table struct {
	*control.Memory
	// delay is how long the answer to the next Load takes to arrive.
	delay time.Duration
}

func (t *table) Load(ctx context.Context, conn gorm.ConnPool) ([]*control.Row, error) {
	rows, err := t.Memory.Load(ctx, conn)
	delay := t.delay
	t.delay = 0
	time.Sleep(delay)
	return rows, err
}

type process struct {
	*control.Control
	t *testing.T
}

// run gives a test a fake clock, a table, and a way to start processes on it.
func run(t *testing.T, test func(t *testing.T, shared *table, join func() process)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour - time.Duration(clock.Now())) // the fake clock starts long before the process did
		shared := &table{Memory: control.NewMemory()}
		test(t, shared, func() process {
			p := process{control.New(shared), t}
			p.poll()
			return p
		})
	})
}

func (p process) poll() *control.View {
	require.NoError(p.t, p.Poll(p.t.Context(), nil, clock.Now()))
	return p.View()
}

func (p process) pollAfter(d time.Duration) *control.View {
	time.Sleep(d)
	return p.poll()
}

func (p process) claim(owner string, indexes ...string) *control.Row {
	require.NoError(p.t, p.Claim(p.t.Context(), nil, "items", owner, indexes))
	return p.View().Row("items")
}

func (p process) revoke() { require.NoError(p.t, p.Revoke(p.t.Context(), nil, "items")) }

// A revoke may come just after the rows were read, however late they arrive.
func TestAViewAgesFromTheStartOfItsPoll(t *testing.T) {
	run(t, func(t *testing.T, shared *table, join func() process) {
		p := join()
		shared.delay = control.ViewTTL
		require.False(t, p.poll().Fresh(clock.Now()))
		require.True(t, p.poll().Fresh(clock.Now()))
	})
}

// The row may have closed just before it was read, however early the poll began.
func TestAClosedRowIsFirstSeenAtTheEndOfThePoll(t *testing.T) {
	run(t, func(t *testing.T, shared *table, join func() process) {
		p, other := join(), join()
		other.claim("store")
		shared.delay = control.SettleTime
		safeAt := p.poll().SafeAt("items")
		require.Equal(t, clock.Now().Add(control.ViewTTL), safeAt)
		require.False(t, p.poll().Row("items").Open())
	})
}

func TestASlowPollNeverReplacesANewerView(t *testing.T) {
	run(t, func(t *testing.T, shared *table, join func() process) {
		p := join()
		p.claim("store")
		shared.delay = time.Millisecond
		go p.poll()
		synctest.Wait()
		p.revoke()
		p.poll()
		time.Sleep(control.ViewTTL)
		require.Empty(t, p.View().Row("items").Owner)
	})
}

func TestNobodyIsAloneOnceASecondProcessHasPolled(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		first := join()
		require.True(t, first.View().Alone)
		require.False(t, join().View().Alone)
		require.False(t, first.poll().Alone)
	})
}

// The first quiet time only shows that nobody new has come. The second lets those who are there object.
func TestAProcessIsAloneOnlyAfterTwoQuietTimesWithoutObjection(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		other, p := join(), join()
		require.False(t, p.pollAfter(control.SettleTime).Alone)
		other.poll()
		require.False(t, p.pollAfter(control.SettleTime).Alone)
		require.False(t, p.pollAfter(control.SettleTime).Alone)
		require.True(t, p.pollAfter(control.SettleTime).Alone)
	})
}

func TestAClaimOpensAQuietTimeAfterItsLastChange(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		p, _ := join(), join()
		p.claim("store", "a")
		time.Sleep(control.SettleTime / 2)
		p.claim("store", "b")
		require.False(t, p.pollAfter(control.SettleTime-time.Millisecond).Row("items").Open())
		require.True(t, p.pollAfter(time.Millisecond).Row("items").Open())
	})
}

func TestALoneProcessOpensItsClaimAtOnceInANewEpoch(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		p := join()
		first, second := p.claim("one"), p.claim("another")
		require.True(t, first.Open() && second.Open())
		require.Greater(t, second.Epoch, first.Epoch)
		require.Equal(t, "another", second.Owner)
	})
}

func TestClaimsInAFleetAddUp(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		p, other := join(), join()
		p.claim("one", "b")
		require.Equal(t, "one", other.claim("another", "a").Owner, "a claim from an outdated view loses")
		row := other.claim("another", "a")
		require.Equal(t, control.Several, row.Owner)
		require.Equal(t, []string{"a", "b"}, row.Indexes)
	})
}

func TestAFleetLeavesARevokedRowAloneForTwoLeases(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		p, _ := join(), join()
		p.claim("store")
		p.revoke()
		require.False(t, p.poll().MayClaim("items"))
		require.False(t, p.pollAfter(control.ViewTTL).MayClaim("items"))
		require.True(t, p.pollAfter(control.ViewTTL).MayClaim("items"))
	})
}

// A writer that slept through an open epoch must not count its wait from the closed one before.
func TestAWriterWaitsFromFirstSeeingTheExactEpoch(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		reader, writer := join(), join()
		reader.claim("store")
		safeAt := writer.poll().SafeAt("items")
		writer.revoke()
		require.Equal(t, safeAt, writer.pollAfter(control.ViewTTL).SafeAt("items"), "no reader has used this epoch")
		reader.poll()
		require.True(t, reader.pollAfter(control.SettleTime).Row("items").Open())
		writer.revoke()
		require.Equal(t, clock.Now().Add(control.ViewTTL), writer.poll().SafeAt("items"))
	})
}

func TestAWriteIsCoveredOnlyIfTheOwnerInvalidatedEveryListedIndex(t *testing.T) {
	both := []string{"a", "b"}
	require.True(t, (&control.Row{}).Covered("", nil))
	row := &control.Row{Owner: "store", Indexes: both}
	require.True(t, row.Covered("store", both))
	require.False(t, row.Covered("store", both[:1]))
	require.False(t, row.Covered("another", both))
	require.False(t, row.Covered("", both))
	require.False(t, (&control.Row{Owner: control.Several, Indexes: both}).Covered("store", both))
}
