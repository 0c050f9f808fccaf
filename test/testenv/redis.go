package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"
)

// StartRedis starts a private Redis that saves only when told to. The variable
// KASKET_REDIS_SERVER names another program to run, such as valkey-server.
func StartRedis(t testing.TB, extraArgs ...string) *Server {
	t.Helper()
	return StartRedisWith(t, func(int) []string { return extraArgs })
}

// StartRedisWith is StartRedis for arguments that depend on the port.
func StartRedisWith(t testing.TB, extraArgs func(port int) []string) *Server {
	t.Helper()
	return Start(t, redisProgram(), func(port int, dir string) []string {
		return append([]string{
			"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", dir,
			"--save", "", "--repl-diskless-sync-delay", "0", "--hz", "50",
		}, extraArgs(port)...)
	})
}

func redisProgram() string {
	if program := os.Getenv("KASKET_REDIS_SERVER"); program != "" {
		return program
	}
	return "redis-server"
}

// Redis runs a command on a server that needs no password, and returns the
// reply as text. An error ends the test.
func Redis(t testing.TB, s *Server, command ...string) string {
	t.Helper()
	reply, err := tryRedis(s, command...)
	if err != nil {
		t.Fatalf("%v on %s: %v", command, s.Addr, err)
	}
	return reply
}

// tryRedis puts the elements of an array on lines of their own.
func tryRedis(s *Server, command ...string) (string, error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{s.Addr}, ForceSingleClient: true, AlwaysRESP2: true,
		DisableCache: true, DisableRetry: true, PipelineMultiplex: -1, Dialer: net.Dialer{Timeout: 2 * time.Second},
		RingScaleEachConn: 1, ReadBufferEachConn: 4096, WriteBufferEachConn: 4096,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	reply, err := client.Do(ctx, client.B().Arbitrary(command...).Build()).ToMessage()
	if err != nil && !errors.Is(err, rueidis.Nil) {
		return "", err
	}
	return redisText(reply), nil
}

func redisText(m rueidis.RedisMessage) string {
	if m.IsArray() {
		elements, _ := m.ToArray()
		lines := make([]string, len(elements))
		for i, e := range elements {
			lines[i] = redisText(e)
		}
		return strings.Join(lines, "\n")
	}
	if n, err := m.ToInt64(); err == nil {
		return strconv.FormatInt(n, 10)
	}
	text, _ := m.ToString() // empty for nil
	return text
}

// AwaitRedis repeats a command until its reply contains want.
func AwaitRedis(t testing.TB, s *Server, want string, command ...string) {
	t.Helper()
	awaitThat(t, fmt.Sprintf("%v on %s says %q", command, s.Addr, want), func() bool {
		return redisSays(s, want, command...)
	})
}

func redisSays(s *Server, want string, command ...string) bool {
	reply, err := tryRedis(s, command...)
	return err == nil && strings.Contains(reply, want)
}

func awaitThat(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(startTimeout); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func redisPort(s *Server) string { return strings.TrimPrefix(s.Addr, "127.0.0.1:") }

// awaitReplica waits until replica follows master and has its data.
func awaitReplica(t testing.TB, replica, master *Server) {
	t.Helper()
	AwaitRedis(t, replica, "master_port:"+redisPort(master)+"\r\nmaster_link_status:up", "INFO", "replication")
}

// Sentinel is a Redis master and its replica, watched by one sentinel.
type Sentinel struct {
	// URL is for redisstore.Open.
	URL string
	// Master and Replica change places in a failover.
	Master, Replica *Server
	// Watcher is the sentinel.
	Watcher *Server

	t testing.TB
}

const masterSet = "kasket"

// sentinelConfig takes the sentinel's port, the name of the master set and the master's port.
const sentinelConfig = `bind 127.0.0.1
port %d
sentinel monitor %s 127.0.0.1 %s 1
sentinel down-after-milliseconds %[2]s 3600000
`

// StartSentinel starts a Sentinel deployment. It fails over only when told to,
// so a busy machine cannot set it off.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s := &Sentinel{t: t, Master: StartRedis(t)}
	s.Replica = StartRedis(t, "--replicaof", "127.0.0.1", redisPort(s.Master))
	awaitReplica(t, s.Replica, s.Master)
	s.Watcher = Start(t, redisProgram(), func(port int, dir string) []string {
		path := filepath.Join(dir, "sentinel.conf")
		config := fmt.Sprintf(sentinelConfig, port, masterSet, redisPort(s.Master))
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		return []string{path, "--sentinel"}
	})
	// The default periods make each failover take ten seconds or more.
	Redis(t, s.Watcher, "SENTINEL", "DEBUG", "INFO-PERIOD", "200", "PING-PERIOD", "200", "PUBLISH-PERIOD", "100")
	s.URL = "redis://" + s.Watcher.Addr + "?master_set=" + masterSet
	return s
}

// Failover has the sentinel promote the replica, and waits until it names the
// new master. The old master may be running, killed or frozen.
func (s *Sentinel) Failover() {
	s.t.Helper()
	s.Master, s.Replica = s.Replica, s.Master
	awaitThat(s.t, "the sentinel has promoted "+s.Master.Addr, func() bool {
		state := Redis(s.t, s.Watcher, "SENTINEL", "MASTER", masterSet)
		if strings.Contains(state, "\nport\n"+redisPort(s.Master)+"\n") {
			return true
		}
		// The sentinel refuses, or accepts and then gives up, while it is out of
		// touch with the replica.
		if !strings.Contains(state, "failover_in_progress") {
			_, _ = tryRedis(s.Watcher, "SENTINEL", "FAILOVER", masterSet)
		}
		return false
	})
}

// AwaitReplica waits until the old master, which must be running, has become a
// replica. Another Failover then goes back to it.
func (s *Sentinel) AwaitReplica() {
	s.t.Helper()
	awaitReplica(s.t, s.Replica, s.Master)
}
