package redisstore_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/test/testenv"
)

func TestIDNamesTheDataAndNotTheAddress(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	idOf := func(url string) string {
		id, _ := do(t, open(t, "redis://"+url))
		return id
	}
	id := idOf(server.Addr)
	assert.Equal(t, id, idOf(testenv.NewProxy(t, server.Addr).Addr))
	assert.NotEqual(t, id, idOf(server.Addr+"/1"))
	assert.NotEqual(t, id, idOf(testenv.StartRedis(t).Addr))
}

func TestIDSurvivesReconnecting(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.StartRedis(t).Addr)
	s := open(t, "redis://"+proxy.Addr)
	before, _ := do(t, s)
	proxy.Cut()
	_, _, err := try(s, patience)
	require.Error(t, err)
	proxy.Restore()
	after, _ := await(t, s)
	assert.Equal(t, before, after)
}

func TestIDChangesAfterARestartFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	url := "redis://" + server.Addr
	s := open(t, url)
	do(t, s, set("token", "old"))
	testenv.Redis(t, server, "SAVE")
	before, _ := do(t, s, del("token"))

	server.Restart()
	after, ops := await(t, s, get("token"))
	require.True(t, ops[0].Found)
	assert.NotEqual(t, before, after)
	assert.Equal(t, after, awaitNewID(t, s, url, "token", before))
}

// The interleaving is the one in the comment on lease.
func TestIDChangesWhenDataRollsBackUnderAnOpenConnection(t *testing.T) {
	t.Parallel()
	a, b := testenv.StartRedis(t), testenv.StartRedis(t)
	testenv.Redis(t, b, "SET", "token", "old")
	s := open(t, "redis://"+a.Addr)
	before, _ := do(t, s, del("token"))

	host, port, err := net.SplitHostPort(b.Addr)
	require.NoError(t, err)
	testenv.Redis(t, a, "REPLICAOF", host, port)
	testenv.AwaitRedis(t, a, "old", "GET", "token")
	testenv.Redis(t, a, "REPLICAOF", "NO", "ONE")
	time.Sleep(250 * time.Millisecond) // the lease

	after, ops := await(t, s, get("token"))
	require.True(t, ops[0].Found)
	assert.NotEqual(t, before, after)
}

func TestIDChangesWithEachSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t)
	s, idle := open(t, sentinel.URL), open(t, sentinel.URL)
	first, _ := do(t, s)
	do(t, idle)

	sentinel.Failover()
	second := awaitNewID(t, s, sentinel.URL, "k", first)
	sentinel.AwaitReplica()
	sentinel.Failover()
	third := awaitNewID(t, s, sentinel.URL, "k", first, second)
	assert.Equal(t, third, awaitNewID(t, idle, sentinel.URL, "k", first, second))

	sentinel.AwaitReplica()
	sentinel.Master.Kill()
	sentinel.Failover()
	awaitNewID(t, s, sentinel.URL, "k", first, second, third)
}

func TestSentinelsMayBeDownOrHaveAPassword(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t)
	testenv.Redis(t, sentinel.Watcher, "ACL", "SETUSER", "default", "resetpass", ">secret")
	dead := testenv.StartRedis(t)
	dead.Kill()
	s := open(t, "redis://"+dead.Addr+"/2?master_set=kasket&sentinel_password=secret&addr="+sentinel.Watcher.Addr)
	before, _ := do(t, s, set("k", "v"))

	sentinel.Watcher.Kill()
	after, ops := do(t, s, get("k"))
	assert.Equal(t, before, after)
	assert.Equal(t, "v", ops[0].Value)
}
