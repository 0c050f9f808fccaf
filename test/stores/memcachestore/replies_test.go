package memcachestore_test

import (
	"bufio"
	"io"
	"net"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

// mock starts a server that tells its id, and answers any other command by its verb.
func mock(t *testing.T, replies map[string]string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	serve := func(c net.Conn) {
		defer c.Close()
		for r := bufio.NewReader(c); ; {
			line, err := r.ReadString('\n')
			if err != nil {
				return
			}
			words := strings.Fields(line)
			reply := replies[words[0]]
			if len(words) >= 5 && words[0] != "gets" {
				size, _ := strconv.Atoi(words[4])
				_, _ = r.Discard(size + 2)
			} else if words[1] == "kasket:server" {
				reply = "VALUE kasket:server 0 2 1\r\nid\r\nEND\r\n"
			}
			_, _ = io.WriteString(c, reply)
		}
	}
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go serve(c)
		}
	}()
	return l.Addr().String()
}

func TestAClaimedSizeIsNotAllocated(t *testing.T) {
	s := open(t, mock(t, map[string]string{"gets": "VALUE k 0 2147483647 1\r\nv"}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := try(s, time.Second, store.Op{Kind: store.Get, Key: "k"})
	runtime.ReadMemStats(&after)
	require.Error(t, err)
	require.Less(t, (after.TotalAlloc-before.TotalAlloc)>>20, uint64(64), "MiB allocated")
}

func TestOddRepliesAreErrors(t *testing.T) {
	const fence = "VALUE k 0 20 1\r\n" + `[{"w":"dw==","t":1}]` + "\r\nEND\r\n"
	type replies = map[string]string
	for name, c := range map[string]struct {
		kind    store.Kind
		replies replies
	}{
		"value without its CRLF": {store.Get, replies{"gets": "VALUE k 0 2 1\r\nabcdEND\r\n"}},
		"delete not stored":      {store.Delete, replies{"delete": "NOT_STORED\r\n"}},
		"delete stored":          {store.Delete, replies{"delete": "STORED\r\n"}},
		"delete server error":    {store.Delete, replies{"delete": "SERVER_ERROR object too large for cache\r\n"}},
		"set deleted":            {store.Set, replies{"set": "DELETED\r\n"}},
		"negative size":          {store.Get, replies{"gets": "VALUE k 0 -1 1\r\n\r\nEND\r\n"}},
		"size over 31 bits":      {store.Get, replies{"gets": "VALUE k 0 99999999999 1\r\n"}},
		"another key":            {store.Get, replies{"gets": "VALUE x 0 1 1\r\nv\r\nEND\r\n"}},
		"a key twice":            {store.Get, replies{"gets": "VALUE k 0 1 1\r\nv\r\nVALUE k 0 1 1\r\nv\r\nEND\r\n"}},
		"endless line":           {store.Get, replies{"gets": strings.Repeat("x", 1<<16)}},
		"empty line":             {store.Get, replies{"gets": "\n"}},
		"silence":                {store.Get, replies{}},
		"hold never stored":      {store.Hold, replies{"add": "NOT_STORED\r\n", "gets": "END\r\n"}},
		"release never stored":   {store.Release, replies{"gets": fence, "cas": "EXISTS\r\n"}},
		"fence of rubbish":       {store.Held, replies{"gets": "VALUE k 0 1 1\r\nv\r\nEND\r\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			op := store.Op{Kind: c.kind, Key: "k", Value: "w", TTL: time.Minute}
			_, err := try(open(t, mock(t, c.replies)), 300*time.Millisecond, op)
			assert.Error(t, err)
		})
	}
}

// The server refuses such a value before it has all been sent.
func TestAConnectionServesOnAfterARefusedValue(t *testing.T) {
	s := open(t, testenv.StartMemcached(t).Addr)
	large := strings.Repeat("delete kept\r\n", 600_000)
	do(t, s, store.Op{Kind: store.Set, Key: "kept", Value: "v", TTL: time.Minute})
	for range 10 {
		do(t, s, store.Op{Kind: store.Set, Key: "large", Value: "old", TTL: time.Minute})
		do(t, s, store.Op{Kind: store.Set, Key: "large", Value: large, TTL: time.Minute})
		require.True(t, found(t, s, store.Get, "kept"))
		require.False(t, found(t, s, store.Get, "large"))
	}
}
