package memcachestore_test

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

// transcript holds the verbs of each request that names a tagged key.
type transcript struct {
	mu       sync.Mutex
	requests []string
}

var taggedCommand = regexp.MustCompile(`(?m)^([a-z]+) (\d+ )?\{`)

func (tr *transcript) Write(p []byte) (int, error) {
	var verbs []string
	for _, match := range taggedCommand.FindAllStringSubmatch(string(p), -1) {
		verbs = append(verbs, match[1])
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if verbs != nil {
		tr.requests = append(tr.requests, strings.Join(verbs, " "))
	}
	return len(p), nil
}

func (tr *transcript) take() (requests []string) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	requests, tr.requests = tr.requests, nil
	return requests
}

func TestRoundTripsOfTheProtocol(t *testing.T) {
	t.Parallel()
	tr := new(transcript)
	wrap := func(server io.Writer) io.Writer { return io.MultiWriter(tr, server) }
	s := open(t, relay(t, testenv.StartMemcached(t).Addr, wrap))
	op := func(kind store.Kind, key, value string) store.Op {
		return store.Op{Kind: kind, Key: "{a}" + key, Value: value, TTL: time.Minute}
	}
	remove := op(store.Delete, "token", "")

	do(t, s, op(store.GetOrSet, "index", "i"), op(store.GetOrSet, "token", "t"), op(store.Held, "fence", ""))
	require.Equal(t, []string{"add gat add gat gets"}, tr.take())

	do(t, s, op(store.Hold, "fence", "first"), op(store.Hold, "other", "first"), remove)
	require.Equal(t, []string{"add add delete"}, tr.take())

	// The first holder may leave before the second has joined, and a reader may then take a token.
	do(t, s, op(store.Hold, "fence", "second"), remove)
	require.Equal(t, []string{"add delete", "gets", "cas", "delete"}, tr.take())

	// A token that is set twice could come back after its deletion.
	do(t, s, op(store.Hold, "fence", "third"), op(store.Set, "token", "t"))
	require.Equal(t, []string{"add", "gets", "cas", "set"}, tr.take())

	do(t, s, remove, op(store.Release, "fence", "first"), op(store.Release, "other", "first"))
	require.Equal(t, []string{"delete gets", "cas cas"}, tr.take())
	require.True(t, found(t, s, store.Held, "{a}fence"))
	require.False(t, found(t, s, store.Held, "{a}other"))
}

func TestLargeRepliesDoNotHoldUpALargeRequest(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.StartMemcached(t).Addr)
	set := store.Op{Kind: store.Set, Key: "large", Value: strings.Repeat("v\r\nEND\r\n", 100_000), TTL: time.Minute}
	ops := slices.Repeat([]store.Op{set, {Kind: store.Get, Key: set.Key}}, 40)
	do(t, s, ops...)
	require.True(t, ops[len(ops)-1].Value == set.Value)
}

func TestAKeyIsNeverACommand(t *testing.T) {
	t.Parallel()
	s := open(t, testenv.StartMemcached(t).Addr)
	do(t, s, store.Op{Kind: store.Set, Key: "kept", Value: "v", TTL: time.Minute})
	_, err := try(s, patience, store.Op{Kind: store.Delete, Key: "a\r\ndelete kept"})
	require.ErrorContains(t, err, "control characters")
	require.True(t, found(t, s, store.Get, "kept"))
}
