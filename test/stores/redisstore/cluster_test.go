package redisstore_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

// keyOn returns a key that lives on master.
func keyOn(c *testenv.Cluster, master *testenv.Server) string {
	for n := 0; ; n++ {
		if key := tagged(n, "k"); c.Owner(c.Slot(key)) == master {
			return key
		}
	}
}

func TestIDChangesWithEachClusterFailover(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t)
	original := c.Masters[1]
	replica, key := c.AddReplica(original), keyOn(c, original)
	url := "redis://" + replica.Addr // so the store is connected to it before it is promoted
	s, idle := open(t, url), open(t, url)
	first, _ := await(t, s, set(key, "v"))
	await(t, idle, get(key))

	c.Failover(original)
	c.AwaitReplica(replica)
	id, _ := await(t, s, get(key))
	require.NotEqual(t, first, id, "the promoted replica answered under the old ID")
	second := awaitNewID(t, s, c.URL, key, first)

	c.Failover(replica)
	c.AwaitReplica(original)
	third := awaitNewID(t, s, c.URL, key, first, second)
	id, _ = await(t, idle, get(key))
	assert.NotEqual(t, first, id)

	original.Kill()
	c.Failover(original)
	awaitNewID(t, s, c.URL, key, first, second, third)
}

func TestClusterLosesANode(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t)
	victim := c.Masters[0]
	lost, kept := keyOn(c, victim), keyOn(c, c.Masters[1])
	s := open(t, c.URL)
	do(t, s, set(lost, "old"), set(kept, "v"))
	testenv.Redis(t, victim, "SAVE")
	whole, _ := do(t, s, del(lost))

	victim.Freeze()
	for range 3 {
		_, _, err := try(s, brief, get(lost))
		require.ErrorIs(t, err, store.ErrNodeDown)
	}
	_, _, err := try(s, patience, get(lost))
	require.ErrorIs(t, err, store.ErrNodeDown)
	require.ErrorContains(t, err, "skipped")
	_, ops := do(t, s, get(kept))
	assert.Equal(t, "v", ops[0].Value)
	victim.Thaw()
	await(t, s, get(lost))

	victim.Kill()
	partial := awaitNewID(t, s, c.URL, kept, whole)
	_, _, err = try(s, patience, del(lost), del(kept))
	require.ErrorIs(t, err, store.ErrNodeDown)
	_, ops = do(t, s, get(kept))
	assert.False(t, ops[0].Found, "the other nodes run their part")
	do(t, s)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	nodes := s.Nodes(ctx)
	require.Len(t, nodes, 3)
	require.Error(t, nodes[0].Err)
	require.NoError(t, errors.Join(nodes[1].Err, nodes[2].Err))

	victim.Restart()
	id, ops := await(t, s, get(lost))
	require.True(t, ops[0].Found)
	assert.NotContains(t, []string{whole, partial}, id)
}

func TestSlotMoves(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t)
	home, key := c.Masters[0], keyOn(c, c.Masters[0])
	slot, s := c.Slot(key), open(t, c.URL)
	first, _ := do(t, s, set(key, "v"))
	require.Equal(t, []int{slot}, c.UsedSlots())

	c.MoveSlot(slot, c.Masters[1], func() {
		// The key is on the other node, so success here would be a lie.
		for _, op := range []store.Op{del(key), get(key), hold(key+"f", "w", patience)} {
			_, _, err := try(s, patience, op)
			require.ErrorIs(t, err, store.ErrNodeDown)
		}
	})
	id, ops := await(t, s, get(key))
	assert.Equal(t, "v", ops[0].Value)
	await(t, s, del(key)) // apart, since an attempt that fails may have run
	assert.NotEqual(t, first, id)
	second := awaitNewID(t, s, c.URL, key, first)

	c.MoveSlot(slot, home, nil)
	awaitNewID(t, s, c.URL, key, first, second)
	_, ops = do(t, s, get(key))
	assert.False(t, ops[0].Found)
}
