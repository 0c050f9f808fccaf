package redisstore_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/store/storetest"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestContract(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) string{
		"Single": func(t *testing.T) string { return "redis://" + testenv.StartRedis(t).Addr },
		"PasswordAndRESP2": func(t *testing.T) string {
			return "redis://:p%40ss@" + testenv.StartRedis(t, "--requirepass", "p@ss").Addr + "/3?protocol=2"
		},
		"LeastRights": func(t *testing.T) string {
			const user = "--user app on >secret ~* +info +mget +set +getex +del +eval +time" +
				" +zadd +zrem +zrange +zremrangebyscore +pttl +pexpire +xadd +xrevrange"
			return "redis://app:secret@" + testenv.StartRedis(t, strings.Fields(user)...).Addr
		},
		"TLS": func(t *testing.T) string {
			server, _ := startTLS(t)
			return "rediss://" + server.Addr + "?skip_verify"
		},
		"Sentinel": func(t *testing.T) string { return testenv.StartSentinel(t).URL },
		"Cluster":  func(t *testing.T) string { return testenv.StartCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := start(t)
			storetest.Run(t, func(t *testing.T) store.Store { return open(t, url) })
		})
	}
}

// startTLS returns a server that speaks only TLS, and a pool that trusts it.
func startTLS(t *testing.T) (*testenv.Server, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)

	both := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	both = append(both, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	path := filepath.Join(t.TempDir(), "server.pem")
	roots := x509.NewCertPool()
	require.NoError(t, os.WriteFile(path, both, 0o600))
	require.True(t, roots.AppendCertsFromPEM(both))
	return testenv.StartRedisWith(t, func(port int) []string {
		return []string{
			"--port", "0", "--tls-port", strconv.Itoa(port),
			"--tls-cert-file", path, "--tls-key-file", path, "--tls-auth-clients", "no",
		}
	}), roots
}

func TestTLSCertificateIsVerified(t *testing.T) {
	t.Parallel()
	server, roots := startTLS(t)
	_, _, err := try(open(t, "rediss://"+server.Addr), patience)
	require.ErrorContains(t, err, "certificate")

	s := openWith(t, rueidis.ClientOption{InitAddress: []string{server.Addr}, TLSConfig: &tls.Config{RootCAs: roots}})
	_, ops := do(t, s, set("k", "v"), get("k"))
	assert.Equal(t, "v", ops[1].Value)
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--unixsocket", "redis.sock")
	id, _ := await(t, open(t, "unix://"+filepath.Join(server.Dir, "redis.sock")))
	overTCP, _ := do(t, open(t, "redis://"+server.Addr))
	assert.Equal(t, overTCP, id)
}

func TestSpellingsOfAnAddressReachOneStore(t *testing.T) {
	t.Parallel()
	addr := testenv.StartRedis(t, "--requirepass", "secret").Addr
	want, _ := do(t, open(t, "redis://:secret@"+addr))
	for _, url := range []string{":secret@" + addr, " redis://:secret@" + addr + "/0\n", "REDIS://:secret@" + addr} {
		id, _ := do(t, open(t, url))
		assert.Equal(t, want, id, url)
	}
	id, _ := do(t, openWith(t, rueidis.ClientOption{InitAddress: []string{addr + "\n"}, Password: "secret"}))
	assert.Equal(t, want, id)
}

func TestAnAddressIsRequired(t *testing.T) {
	t.Parallel()
	_, err := redisstore.Open("")
	assert.ErrorContains(t, err, "no address")
	_, err = redisstore.New(rueidis.ClientOption{})
	assert.ErrorContains(t, err, "InitAddress")
}

func TestRunOfGetsIsOneCommand(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	var ops []store.Op
	for n := range 216 {
		ops = append(ops, get(tagged(n, "k")))
	}
	do(t, open(t, "redis://"+server.Addr), ops...)
	assert.Contains(t, testenv.Redis(t, server, "INFO", "commandstats"), "cmdstat_mget:calls=1,")
}

func TestNothingStaysForever(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, "redis://"+server.Addr)
	do(t, s, set("entry", "old"), store.Op{Kind: store.Set, Key: "entry", Value: "new", TTL: time.Microsecond},
		store.Op{Kind: store.GetOrSet, Key: "token", Value: "t", TTL: time.Microsecond},
		hold("idle", "crashed", time.Millisecond), hold("busy", "crashed", time.Millisecond))
	require.Eventually(t, func() bool {
		_, _, err := try(s, patience, hold("busy", "alive", time.Hour))
		return err == nil && testenv.Redis(t, server, "ZRANGE", "busy", "0", "-1") == "alive" &&
			testenv.Redis(t, server, "KEYS", "*") == "busy"
	}, patience, tick)
}

func TestGetOrSetExtendsTheKey(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	do(t, open(t, "redis://"+server.Addr), set("k", "v"), store.Op{Kind: store.GetOrSet, Key: "k", TTL: 10 * time.Hour})
	seconds, err := strconv.Atoi(testenv.Redis(t, server, "TTL", "k"))
	require.NoError(t, err)
	assert.Greater(t, seconds, 9*3600)
}

func TestNodes(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "--maxmemory", "64mb", "--requirepass", "secret")
	s := open(t, "redis://:secret@"+server.Addr)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	nodes := s.Nodes(ctx)
	require.Len(t, nodes, 1)
	require.NoError(t, nodes[0].Err)
	assert.Equal(t, server.Addr, nodes[0].Address)
	assert.Regexp(t, `^\d+\.\d+\.\d+$`, nodes[0].Version)
	assert.Positive(t, nodes[0].Bytes)
	assert.EqualValues(t, 64<<20, nodes[0].MaxBytes)

	server.Kill()
	nodes = s.Nodes(ctx)
	assert.Equal(t, server.Addr, nodes[0].Address)
	assert.Error(t, nodes[0].Err)
}
