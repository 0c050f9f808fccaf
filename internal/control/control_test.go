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

const items = "items"

// table is a control table that several processes share.
type table struct {
	*control.Memory
	// delay is how long the answer to the next Load takes to arrive.
	delay time.Duration
}

func (t *table) Load(ctx context.Context, conn gorm.ConnPool, known int64) ([]*control.Row, int64, error) {
	rows, checksum, err := t.Memory.Load(ctx, conn, known)
	delay := t.delay
	t.delay = 0
	time.Sleep(delay)
	return rows, checksum, err
}

type process struct {
	*control.Member
	t *testing.T
}

// run gives a test a fake clock, a table, and a way to start processes on it.
func run(t *testing.T, test func(t *testing.T, shared *table, join func() process)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour - time.Duration(clock.Now())) // the fake clock starts long before the process did
		shared := &table{Memory: control.NewMemory()}
		test(t, shared, func() process {
			p := process{control.NewMember(shared), t}
			p.poll()
			return p
		})
	})
}

func (p process) poll() *control.View {
	require.NoError(p.t, p.Poll(p.t.Context(), nil))
	return p.View()
}

// tendAfter waits, and then does a round of housekeeping.
func (p process) tendAfter(d time.Duration) *control.View {
	time.Sleep(d)
	p.poll()
	require.NoError(p.t, p.TendProcessRow(p.t.Context(), nil))
	require.NoError(p.t, p.Settle(p.t.Context(), nil, items))
	return p.poll()
}

func (p process) claim(owner string, indexes ...string) *control.Row {
	require.NoError(p.t, p.Claim(p.t.Context(), nil, control.Claim{Row: items, Owner: owner, Indexes: indexes}))
	return p.View().Row(items)
}

func (p process) revoke(strikes int) *control.View {
	_, err := p.Table.Revoke(p.t.Context(), nil, items, strikes)
	require.NoError(p.t, err)
	return p.poll()
}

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
		other := join()
		other.claim("store")
		p := join()
		other.revoke(0)
		shared.delay = control.SettleTime
		safeAt := p.poll().SafeAt(items)
		require.Equal(t, clock.Now().Add(control.ViewTTL), safeAt)
	})
}

func TestASlowPollNeverReplacesANewerView(t *testing.T) {
	run(t, func(t *testing.T, shared *table, join func() process) {
		p := join()
		p.claim("store")
		shared.delay = time.Millisecond
		go p.poll()
		synctest.Wait()
		p.revoke(0)
		time.Sleep(control.ViewTTL)
		require.Empty(t, p.View().Row(items).Owner)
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

// The first wait only shows that nobody new has come. The second lets those who are there object.
func TestAProcessIsAloneOnlyAfterTwoSettleTimesWithoutObjection(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		other, p := join(), join()
		require.False(t, p.tendAfter(control.SettleTime).Alone)
		other.tendAfter(0)
		require.False(t, p.tendAfter(control.SettleTime).Alone)
		require.False(t, p.tendAfter(control.SettleTime).Alone)
		require.True(t, p.tendAfter(control.SettleTime).Alone)
	})
}

func TestAProcessThatLeavesLetsTheNextBeAlone(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		p := join()
		require.NoError(t, p.Leave(t.Context(), nil, func() bool { return true }))
		require.True(t, p.View().Expired(clock.Now()), "its later writes must poll first")
		require.True(t, join().View().Alone)
	})
}

func TestAProcessWithAWriteUnderWayDoesNotLeave(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		require.NoError(t, join().Leave(t.Context(), nil, func() bool { return false }))
		require.False(t, join().View().Alone)
	})
}

func TestAClaimOpensASettleTimeAfterItsLastChange(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		_, p := join(), join()
		p.claim("store", "a")
		time.Sleep(control.SettleTime / 2)
		p.claim("store", "b")
		require.False(t, p.tendAfter(control.SettleTime-time.Millisecond).Row(items).Open())
		require.True(t, p.tendAfter(time.Millisecond).Row(items).Open())
	})
}

func TestAnotherIndexSettlesWithoutPausingThoseListed(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		before := join().claim("store", "a")
		p := join()
		row := p.claim("store", "b")
		require.Equal(t, before.Epoch, row.Epoch)
		require.True(t, row.Settled(row.Line("a")))
		require.False(t, row.Settled(row.Line("b")))
		require.False(t, row.Covered("store", before.Lines), "writers must invalidate it at once")
		require.True(t, p.tendAfter(control.SettleTime).Row(items).Settled(row.Line("b")))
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
		_, p, other := join(), join(), join()
		p.claim("one", "b")
		require.Equal(t, "one", other.claim("another", "a").Owner, "a claim from an outdated view loses")
		row := other.claim("another", "a")
		require.Equal(t, control.Several, row.Owner)
		require.Equal(t, []string{"a", "b"}, row.Lines)
	})
}

func TestAFleetLeavesARevokedRowAloneUntilItsReadersHaveGone(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		_, p := join(), join()
		p.claim("store")
		require.False(t, p.revoke(0).MayClaim(items))
		require.False(t, p.tendAfter(control.ViewTTL).MayClaim(items))
		require.True(t, p.tendAfter(control.ViewTTL).MayClaim(items))
	})
}

// A writer that slept through an open epoch must not count its wait from the closed one before.
func TestAWriterWaitsFromFirstSeeingTheExactEpoch(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		reader := join()
		reader.claim("store")
		writer := join()
		safeAt := writer.revoke(0).SafeAt(items)
		require.Equal(t, safeAt, writer.revoke(0).SafeAt(items), "no reader has used this epoch")
		reader.poll()
		reader.tendAfter(2 * control.ViewTTL)
		reader.claim("store")
		require.True(t, reader.tendAfter(control.SettleTime).Row(items).Open())
		safeAt = writer.revoke(0).SafeAt(items)
		require.Equal(t, clock.Now().Add(control.ViewTTL), safeAt)
	})
}

func TestEachStrikeHoldsPrivateStoresBackForLonger(t *testing.T) {
	run(t, func(t *testing.T, _ *table, join func() process) {
		_, p := join(), join()
		for _, penalty := range []time.Duration{10 * time.Minute, 20 * time.Minute} {
			require.NoError(t, p.Claim(t.Context(), nil, control.Claim{Row: items, Owner: "mine", Private: true}))
			view := p.revoke(p.View().NextStrike(items))
			time.Sleep(penalty - time.Second)
			require.True(t, view.HeldBack(items))
			time.Sleep(time.Second)
			require.False(t, view.HeldBack(items))
		}
	})
}

func TestAWriteIsCoveredOnlyIfTheOwnerInvalidatedEveryListedIndex(t *testing.T) {
	both := []string{"a", "b"}
	require.True(t, (&control.Row{}).Covered("", nil))
	row := &control.Row{Owner: "store", Lines: both}
	require.True(t, row.Covered("store", both))
	require.False(t, row.Covered("store", both[:1]))
	require.False(t, row.Covered("another", both))
	require.False(t, row.Covered("", both))
	require.False(t, (&control.Row{Owner: control.Several, Lines: both}).Covered("store", both))
}
