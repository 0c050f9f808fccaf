package redisstore_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

var runIDLine = regexp.MustCompile(`run_id:[0-9a-f]{40}`)

// relayWithRunID passes on what server says, but for its run_id.
func relayWithRunID(client, server net.Conn, runID string) {
	defer client.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		reply := runIDLine.ReplaceAllFunc(buffer[:n], func(line []byte) []byte {
			forged := []byte("run_id:" + runID + "\r\n")
			return append(forged, bytes.Repeat([]byte("#"), len(line)-len(forged))...)
		})
		if _, err := client.Write(reply); err != nil {
			return
		}
	}
}

// openWithRunID returns a store that is told this run_id by every server.
func openWithRunID(t *testing.T, url, runID string) *redisstore.Store {
	option := rueidis.MustParseURL(url)
	option.DialCtxFn = func(ctx context.Context, addr string, dialer *net.Dialer, _ *tls.Config) (net.Conn, error) {
		server, err := dialer.DialContext(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		near, far := net.Pipe()
		go relayWithRunID(far, server, runID)
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, far)
		}()
		return near, nil
	}
	return openWith(t, option)
}

func openWith(t *testing.T, option rueidis.ClientOption) *redisstore.Store {
	s, err := redisstore.New(option)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

// use installs kasket with s on a new database.
func use(t *testing.T, s store.Store) error {
	app := apptest.Open(t, testenv.NewDatabase(t, testenv.SQLite), nil)
	cache := kasket.Plugin(kasket.Config{Store: s})
	t.Cleanup(func() { _ = cache.Close() })
	return app.DB.Use(cache)
}

func TestServerWithoutRunIDIsRefused(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"redis://" + testenv.StartRedis(t).Addr, testenv.StartCluster(t).URL} {
		for _, runID := range []string{"", "0", "00000000"} {
			s := openWithRunID(t, url, runID)
			_, _, doErr := try(s, patience, get("k"))
			for _, err := range []error{doErr, use(t, s)} {
				require.ErrorIs(t, err, store.ErrUnsuitable, runID)
				assert.ErrorContains(t, err, "run_id")
			}
		}
	}
}

func TestUseOutlivesAServerThatMayYetWork(t *testing.T) {
	t.Parallel()
	down, frozen := testenv.StartRedis(t), testenv.StartRedis(t)
	down.Kill()
	frozen.Freeze()
	locked := testenv.StartRedis(t, "--requirepass", "other")
	for _, server := range []*testenv.Server{down, frozen, locked} {
		s := open(t, "redis://"+server.Addr+neverGivesUp)
		returns(t, func() { assert.NoError(t, s.Check(context.Background())) })
		assert.NoError(t, use(t, s))
	}
	_, _, err := try(open(t, "redis://"+down.Addr), patience)
	assert.NotErrorIs(t, err, store.ErrUnsuitable)
}

func TestLastingMistakesSayWhatToChangeAndNoSecret(t *testing.T) {
	t.Parallel()
	start := func(args string) string { return testenv.StartRedis(t, strings.Fields(args)...).Addr }
	sentinel := testenv.StartSentinel(t)
	locked := start("--requirepass other" +
		" --user noinfo on >secret ~* +@all -info --user noeval on >secret ~* +@all -eval" +
		" --user nozadd on >secret ~* +@all -zadd --user nokeys on >secret ~app:* +@all")
	secure, _ := startTLS(t)
	for _, c := range []struct{ url, want string }{
		{"redis://:secret@" + locked, "user name and password"},
		{"redis://:secret@" + locked + "?protocol=2", "user name and password"},
		{"redis://" + locked, "user name and password"},
		{"redis://:secret@" + sentinel.Master.Addr + "?protocol=2", "user name and password"},
		{"redis://noinfo:secret@" + locked, "+info"},
		{"redis://noeval:secret@" + locked, "+eval"},
		{"redis://nozadd:secret@" + locked, "+zadd"},
		{"redis://nokeys:secret@" + locked, "~*"},
		{"redis://" + testenv.StartRedis(t, "--rename-command", "SET", "").Addr, "6.2 or later"},
		{"redis://" + testenv.StartRedis(t, "--rename-command", "GETEX", "").Addr, "6.2 or later"},
		{"redis://" + testenv.StartRedis(t, "--rename-command", "EVAL", "").Addr, "EVAL"},
		{"redis://" + testenv.StartRedis(t, "--rename-command", "ZADD", "").Addr, "6.2 or later"},
		{"redis://" + sentinel.Master.Addr + "/99", "database"},
		{"rediss://" + secure.Addr, "certificate"},
		{"redis://" + sentinel.Replica.Addr, "master's address"},
		{"redis://" + sentinel.Watcher.Addr, "add master_set"},
		{"redis://" + sentinel.Watcher.Addr + "?master_set=other", "no master set"},
		{"redis://" + sentinel.Master.Addr + "?addr=" + sentinel.Replica.Addr, "several addresses"},
	} {
		token := store.Op{Kind: store.GetOrSet, Key: "t", Value: "secret", TTL: time.Hour}
		_, _, err := try(open(t, c.url), patience, set("k", "secret"), token, hold("f", "secret", time.Hour))
		if assert.ErrorIs(t, err, store.ErrUnsuitable, c.url) {
			assert.ErrorContains(t, err, c.want)
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestStoreWorksOnceTheMistakeIsMended(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, "redis://app:secret@"+server.Addr)
	_, _, err := try(s, patience, get("k"))
	require.ErrorIs(t, err, store.ErrUnsuitable)
	testenv.Redis(t, server, "ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all")
	await(t, s, get("k"))
}

// A Cluster of one node, used as a single server, refuses writes across slots as a sharding proxy does.
func TestWritesStayWithinATag(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedisWith(t, func(int) []string {
		return []string{"--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(testenv.FreePort(t))}
	})
	testenv.Redis(t, server, "CLUSTER", "ADDSLOTSRANGE", "0", "16383")
	testenv.AwaitRedis(t, server, "cluster_state:ok", "CLUSTER", "INFO")
	s := openWith(t, rueidis.ClientOption{InitAddress: []string{server.Addr}, ForceSingleClient: true})

	var holds, deletes []store.Op
	for n := range 12 {
		name := strconv.Itoa(n)
		do(t, s, set(tagged(n/4, "t"+name), "token"))
		holds = append(holds, hold(tagged(n/4, "f"+name), "w", time.Hour))
		deletes = append(deletes, del(tagged(n/4, "t"+name)))
	}
	do(t, s, append(holds, deletes...)...)
	for n := range holds {
		_, ops := do(t, s, store.Op{Kind: store.Held, Key: holds[n].Key}, get(deletes[n].Key))
		assert.True(t, ops[0].Found)
		assert.False(t, ops[1].Found)
	}
	calls := testenv.Redis(t, server, "INFO", "commandstats")
	assert.Contains(t, calls, "cmdstat_eval:calls=3,")
	assert.Contains(t, calls, "cmdstat_del:calls=3,")
}
