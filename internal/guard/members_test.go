package guard

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
)

var (
	rows, lists = NewIndex("rows"), NewIndex("list")
	rowOne      = rows.Value([]byte("1"))
	items       = NewSpace("items")
)

// stepped is a store that runs operations one by one, and can lose its fences.
type stepped struct {
	*memstore.Store
	losesFences bool
	// before, if set, is called before each operation.
	before func(store.Op)
}

func (s *stepped) Do(ctx context.Context, ops []store.Op) (string, error) {
	for i := range ops {
		if before := s.before; before != nil {
			s.before = nil
			before(ops[i])
			s.before = before
		}
		if ops[i].Kind != store.Hold || !s.losesFences {
			_, _ = s.Store.Do(ctx, ops[i:i+1])
		}
	}
	return s.Store.Do(ctx, nil)
}

// table has one row, which is the only member of one list.
type table struct {
	t      *testing.T
	store  *stepped
	client *Client
	row    string
}

func newTable(t *testing.T) *table {
	s := &stepped{Store: memstore.New(memstore.Options{})}
	t.Cleanup(func() { _ = s.Close() })
	return &table{t: t, store: s, client: NewClient(s, time.Minute), row: "old"}
}

func (tb *table) get(index Index, g Guard) *Batch {
	b := NewBatch(tb.client, items, index)
	b.Need(g)
	b.Entry(question)
	_, err := b.Get(tb.t.Context(), 2)
	require.NoError(tb.t, err)
	return b
}

func (tb *table) list() *Batch { return tb.get(lists, lists.Value([]byte("a"))) }
func (tb *table) byKey() Slot  { return tb.get(rows, rowOne).Slots[0] }

// queryList takes a miss as far as the database's answer, and returns the rest of it.
func (tb *table) queryList() (fill func()) {
	b, slots := tb.list(), []int{0}
	_, err := b.Prepare(tb.t.Context(), slots, AnyKeys, time.Hour)
	require.NoError(tb.t, err)
	loaded := []Loaded{{Body: tb.row, Members: []Guard{rowOne}}}
	return func() {
		require.NoError(tb.t, b.Fill(tb.t.Context(), slots, loaded, 0, func() time.Duration { return time.Hour }))
	}
}

// update is a write of the row by its key.
type update struct {
	table *table
	fence Fence
}

func (tb *table) hold(writesThrough bool) *update {
	u := &update{table: tb}
	if writesThrough {
		u.fence.Refill = &Refill{Guard: rowOne, Index: rows, Epoch: 2, TokenTTL: time.Hour}
	}
	u.fence.Add([]Guard{rowOne})
	u.renew()
	return u
}

func (u *update) renew() {
	_, err := u.fence.Hold(u.table.t.Context(), u.table.client, items)
	require.NoError(u.table.t, err)
}

func (u *update) commit(row string) *update {
	u.table.row = row
	if u.fence.Refill.IsAllowed() {
		u.fence.Refill.Put(Row{Token: "after " + row, Digest: question, Body: row, TTL: time.Hour})
	}
	return u
}

func (u *update) release() {
	_, err := u.fence.Release(u.table.t.Context(), u.table.client)
	require.NoError(u.table.t, err)
}

func TestAListHitsAtOnceAndEndsWithItsMember(t *testing.T) {
	tb := newTable(t)
	tb.queryList()()
	require.Equal(t, "old", tb.list().Slots[0].Body)
	tb.hold(false).commit("new").release()
	slot := tb.list().Slots[0]
	require.False(t, slot.Hit)
	require.Equal(t, "old", slot.Outdated)
}

// Without the sentinel, nothing is left to show of this write when the reader takes the member's token.
func TestAListIsNotSealedAfterAWriteDuringItsQuery(t *testing.T) {
	tb := newTable(t)
	fill := tb.queryList()
	tb.hold(false).commit("new").release()
	fill()
	require.False(t, tb.list().Slots[0].Hit)
}

func TestAListIsNotSealedWhileItsMemberIsFenced(t *testing.T) {
	tb := newTable(t)
	u := tb.hold(false)
	fill := tb.queryList()
	u.commit("new") // and dies
	fill()
	require.False(t, tb.list().Slots[0].Hit)
}

// A writer that dies deletes no sentinel, and its fence can lapse during a slow query.
func TestAListIsNotSealedAfterAQueryThatOutlastsAFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tb := newTable(t)
		fill := tb.queryList()
		tb.hold(false).commit("new") // and dies
		time.Sleep(FenceTime + time.Second)
		fill()
		require.False(t, tb.list().Slots[0].Hit)
		tb.queryList()()
		require.Equal(t, "new", tb.list().Slots[0].Body)
	})
}

// With the fence lost, the sentinel must go before the token does.
func TestAListIsNotSealedAtAnyStepOfARelease(t *testing.T) {
	for _, writesThrough := range []bool{false, true} {
		for stop := range 5 {
			tb := newTable(t)
			tb.store.losesFences = true
			u := tb.hold(writesThrough)
			fill, step := tb.queryList(), 0
			tb.store.before = func(store.Op) {
				if step++; step == stop+1 {
					fill()
				}
			}
			u.commit("new").release()
			tb.store.before = nil
			require.False(t, tb.list().Slots[0].Hit, "filled before step %d", stop)
		}
	}
}

func TestAListInABusyShardIsSealedByItsSecondMiss(t *testing.T) {
	tb := newTable(t)
	for range 2 {
		require.False(t, tb.list().Slots[0].Hit)
		fill := tb.queryList()
		var neighbour Fence
		neighbour.Add([]Guard{{rowOne.id + shards, rowOne.shard}})
		_, _ = neighbour.Hold(t.Context(), tb.client, items)
		_, _ = neighbour.Release(t.Context(), tb.client)
		fill()
	}
	require.True(t, tb.list().Slots[0].Hit)
}

func TestAWriterThatIsAloneStoresItsRow(t *testing.T) {
	tb := newTable(t)
	tb.hold(true).commit("new").release()
	require.Equal(t, "new", tb.byKey().Body)
}

func TestASlowWriterDoesNotStoreItsRowOverALaterOne(t *testing.T) {
	tb := newTable(t)
	tb.store.losesFences = true
	first := tb.hold(true).commit("first")
	tb.hold(true).commit("second").release()
	first.release()
	require.NotEqual(t, "first", tb.byKey().Body)
}

func TestAWriterDoesNotStoreItsRowBesideAnEarlierHolder(t *testing.T) {
	tb := newTable(t)
	earlier := tb.hold(false)
	tb.hold(true).commit("first").release()
	earlier.commit("second") // and dies
	require.False(t, tb.byKey().Hit)
}

func TestAWriterDoesNotStoreItsRowBesideAWriterOfTheWholeTable(t *testing.T) {
	tb := newTable(t)
	var whole Fence
	whole.Add(rows.AllValues())
	_, err := whole.Hold(t.Context(), tb.client, items)
	require.NoError(t, err)
	tb.hold(true).commit("first").release()
	require.False(t, tb.byKey().Hit)
}

func TestAFollowerSparesOnlyTheTokenOfItsOwnChange(t *testing.T) {
	tb := newTable(t)
	tb.hold(true).commit("new").release()
	for _, token := range []string{"after new", "after another"} {
		follower := &update{table: tb, fence: Fence{Spared: map[Guard]string{rowOne: token}}}
		follower.fence.Add([]Guard{rowOne})
		follower.renew()
		follower.release()
		require.Equal(t, token == "after new", tb.byKey().Hit)
	}
}
