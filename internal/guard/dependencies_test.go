package guard

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/memstore"
)

type epochs map[string]int64

func (e epochs) Epoch(table, _ string) (int64, bool) {
	epoch, ok := e[table]
	return epoch, ok
}

// remote is a store that does not say it is in this process, and counts its round trips.
type remote struct {
	store.Store
	calls int
}

func (r *remote) Do(ctx context.Context, ops []store.Op) (string, error) {
	r.calls++
	return r.Store.Do(ctx, ops)
}

type world struct {
	t       *testing.T
	epochs  epochs
	shared  *remote
	checker Checker
}

func newWorld(t *testing.T) *world {
	local, shared := memstore.New(memstore.Options{}), memstore.New(memstore.Options{})
	t.Cleanup(func() { _, _ = local.Close(), shared.Close() })
	w := &world{t: t, epochs: epochs{"values": 2, "posts": 4, "plans": 6}, shared: &remote{Store: shared}}
	stores := Stores{Shared: NewClient(w.shared, time.Minute), Local: NewClient(local, time.Minute)}
	w.checker = Checker{Stores: stores, Epochs: w.epochs}
	return w
}

var (
	byID     = NewIndex("id")
	question = NewDigest([]byte("question"))
)

func (w *world) isLocal(table string) bool { return table == "plans" }

// get looks up the entry of row 1 of a table.
func (w *world) get(table string) *Batch {
	b := NewBatch(w.checker.Stores.Of(w.isLocal(table)), NewSpace(table), byID)
	b.Need(byID.Value([]byte("1")))
	b.Entry(question)
	_, err := b.Get(w.t.Context(), w.epochs[table])
	require.NoError(w.t, err)
	return b
}

// fill stores that entry, and returns what it depends on.
func (w *world) fill(table string) Dependency {
	b, slots := w.get(table), []int{0}
	_, err := b.Prepare(w.t.Context(), slots, NoMembers, time.Hour)
	require.NoError(w.t, err)
	loaded := []Loaded{{Body: "row"}}
	require.NoError(w.t, b.Fill(w.t.Context(), slots, loaded, 7, func() time.Duration { return time.Hour }))
	tokens, ok := b.Tokens(slots)
	require.True(w.t, ok)
	d := Dependency{Table: table, Epoch: w.epochs[table], Local: w.isLocal(table), Tokens: tokens}
	require.Equal(w.t, b.Slots[0].seal, Dependencies{d}.seal(newSeal(question)), "one seal for both kinds of entry")
	return d
}

func (w *world) hold(table string, guards ...Guard) (release func()) {
	var f Fence
	f.Add(guards)
	client := w.checker.Stores.Of(w.isLocal(table))
	_, err := f.Hold(w.t.Context(), client, NewSpace(table))
	require.NoError(w.t, err)
	return func() {
		_, err := f.Release(w.t.Context(), client)
		require.NoError(w.t, err)
	}
}

func (w *world) listed() *Listed {
	return &Listed{Checker: w.checker, Table: "values", Space: NewSpace("values"), Epoch: 2, Digest: question}
}

func TestBothKindsOfEntryEndWithWhatTheyDependOn(t *testing.T) {
	for _, table := range []string{"posts", "plans"} {
		for name, c := range map[string]struct {
			change func(*world)
			hit    bool
		}{
			"another row":     {func(w *world) { w.hold(table, byID.Value([]byte("2")))() }, true},
			"the row":         {func(w *world) { w.hold(table, byID.Value([]byte("1")))() }, false},
			"the whole index": {func(w *world) { w.hold(table, byID.AllValues()...)() }, false},
			"the epoch":       {func(w *world) { w.epochs[table] += 2 }, false},
		} {
			t.Run(table+"/"+name, func(t *testing.T) {
				w := newWorld(t)
				entry := Entry{Dependencies: Dependencies{w.fill("posts"), w.fill("plans")}, Expiry: 9, Body: "value"}
				require.NoError(t, w.listed().Put(t.Context(), entry, time.Hour))
				c.change(w)
				require.Equal(t, c.hit, w.get(table).Slots[0].Hit)
				w.fill(table) // new tokens must not bring the value back
				unchanged, err := w.checker.Unchanged(t.Context(), entry.Dependencies)
				require.NoError(t, err)
				require.Equal(t, c.hit, unchanged)
				got, hit, err := w.listed().Get(t.Context())
				require.NoError(t, err)
				require.Equal(t, c.hit, hit)
				if hit {
					require.Equal(t, entry, got)
				}
			})
		}
	}
}

func TestAListedEntryTakesOneRoundTripOnceItsListIsKnown(t *testing.T) {
	w := newWorld(t)
	entry := Entry{Dependencies: Dependencies{w.fill("posts")}, Body: "value"}
	require.NoError(t, w.listed().Put(t.Context(), entry, time.Hour))
	w.checker.Stores.Local = newWorld(t).checker.Stores.Local // another process
	for _, trips := range []int{2, 1} {
		w.shared.calls = 0
		_, hit, err := w.listed().Get(t.Context())
		require.NoError(t, err)
		require.True(t, hit)
		require.Equal(t, trips, w.shared.calls)
	}
}

func TestAFencedSlotHasNoTokensToDependOn(t *testing.T) {
	w := newWorld(t)
	defer w.hold("posts", byID.Value([]byte("1")))()
	b := w.get("posts")
	_, err := b.Prepare(t.Context(), []int{0}, NoMembers, time.Hour)
	require.NoError(t, err)
	require.False(t, b.Slots[0].Fillable)
	_, ok := b.Tokens([]int{0})
	require.False(t, ok)
}

func TestADamagedEntryDoesNotOpen(t *testing.T) {
	s := newSeal(question).withEpoch(2)
	entry := s.close("body", 7)
	body, expiry, ok := s.open(entry)
	require.Equal(t, []any{"body", Expiry(7), true}, []any{body, expiry, ok})
	for i := range entry {
		flipped := []byte(entry)
		flipped[i] ^= 1
		for _, damaged := range []string{entry[:i], string(flipped)} {
			_, _, ok := s.open(damaged)
			require.False(t, ok, "byte %d", i)
		}
	}
}
