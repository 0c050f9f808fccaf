package faulttest

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

func TestHistoriesOfHotRowsAndShelvesAreFresh(t *testing.T) {
	t.Parallel()
	redis := func(t *testing.T) string { return redisURL(testenv.StartRedis(t)) }
	memcached := func(t *testing.T) string {
		return "memcached://" + testenv.StartMemcached(t).Addr + "," + testenv.StartMemcached(t).Addr
	}
	gocache := func(t *testing.T) string { return "gocache://" + testenv.StartMemcached(t).Addr }
	private := func(*testing.T) string { return "" }
	for _, c := range []struct {
		name, kind string
		store      func(*testing.T) string
	}{
		{"redis", testenv.Postgres, redis},
		{"redis", testenv.MySQL, redis},
		{"memcached", testenv.MariaDB, memcached},
		{"gocache", testenv.MySQL, gocache},
		{"in-process", testenv.Postgres, private},
		{"in-process", testenv.MariaDB, private},
	} {
		t.Run(c.name+" on "+c.kind, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, testenv.NewDatabase(t, c.kind), c.store(t))
			f.usual.Record = true
			if c.name == "redis" || c.name == "memcached" { // the others do not cache rows this hot
				f.usual.ReadPause, f.usual.WritePause = 20*time.Millisecond, 120*time.Millisecond
			}
			f.start()
			f.awaitHits()
			f.start(func(s *spec) { s.WriteThrough = true })
			f.start()
			f.awaitHits()
			for range 2 {
				f.setWriting(true, f.members...)
				f.run(faultTime)
				f.setWriting(false, f.members...)
				if c.name != "in-process" { // there a written table stays uncached for minutes
					f.awaitHits()
				}
			}
			f.finish()
			require.Equal(t, porcupine.Ok, checkHistory(f.history))
			t.Logf("%d reads, %d hits, %d writes", f.total.Reads, f.total.Hits, f.total.Writes)
		})
	}
}

func TestTheChecksRejectAStaleRead(t *testing.T) {
	t.Parallel()
	writes := []Op{{Call: 1, Return: 2, ID: 1, Wrote: 1}, {Call: 3, Return: 6, ID: 1, Wrote: 2}}
	for name, read := range map[string]Op{
		"an old row":               {ID: 1, Found: []Item{{ID: 1, Version: 1}}},
		"a row that has left":      {Shelf: 0, Found: []Item{{ID: 1, Version: 1}, {ID: 2}, {ID: 3}, {ID: 4}}},
		"a shelf without new rows": {Shelf: 1},
	} {
		read.Call, read.Return = 4, 5
		require.Equal(t, porcupine.Ok, checkHistory(append(writes, read)), "%s, during the write", name)
		require.NoError(t, read.check(versions{1}, versions{2}), name)
		read.Call, read.Return = 7, 8
		require.Equal(t, porcupine.Illegal, checkHistory(append(writes, read)), "%s, after the write", name)
		require.Error(t, read.check(versions{2}, versions{2}), name)
	}
}

// The promise lets reads differ while a write has not returned, as they do when
// it waits out a lease. So a write is two steps: it commits, which allows its
// version, and it returns, which forbids older ones.
type (
	commits struct{ *Op }
	returns struct{ *Op }
	group   struct{ least, greatest versions }
)

var promise = porcupine.Model{
	Init: func() any { return group{} },
	Step: func(state, input, _ any) (bool, any) {
		g := state.(group)
		switch op := input.(type) {
		case commits:
			g.greatest[place(op.ID)]++
			return g.greatest[place(op.ID)] == op.Wrote, g
		case returns:
			g.least[place(op.ID)] = max(g.least[place(op.ID)], op.Wrote)
			return g.greatest[place(op.ID)] >= op.Wrote, g
		}
		return input.(*Op).check(g.least, g.greatest) == nil, g
	},
}

func checkHistory(history []Op) porcupine.CheckResult {
	groups := map[int64][]porcupine.Operation{}
	for _, op := range history {
		steps := []porcupine.Operation{{Input: &op, Call: op.Call, Return: op.Return}}
		if op.Wrote != 0 {
			steps[0].Input = commits{&op}
			steps = append(steps, porcupine.Operation{Input: returns{&op}, Call: op.Return, Return: op.Return})
		}
		groups[op.Group] = append(groups[op.Group], steps...)
	}
	model := promise
	model.Partition = func([]porcupine.Operation) [][]porcupine.Operation { return slices.Collect(maps.Values(groups)) }
	return porcupine.CheckOperationsTimeout(model, nil, time.Minute)
}
