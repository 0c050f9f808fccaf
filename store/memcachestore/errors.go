package memcachestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/kasket-go/kasket/store"
)

var (
	errClosed  = errors.New("memcachestore: closed")
	errChanged = errors.New("the server was restarted or replaced")
	errNoCAS   = unsuitable("it runs with CAS disabled; start it without -C")
)

// lastingRefusals are the replies that come again until someone changes the
// server. gomemcache has no types for them, but quotes them in its errors.
var lastingRefusals = []struct{ quote, advice string }{
	{`"ERROR\r\n"`, "it lacks a command; use memcached 1.5.3 or later, without a proxy"},
	{`"CLIENT_ERROR unauthenticated`, "it wants a password, which memcachestore cannot send; start it without -Y"},
	{`"-ERR `, notMemcached},
	{`"-NOAUTH `, notMemcached},
	{`"-DENIED `, notMemcached},
}

const notMemcached = "it answers like Redis; use redisstore, or the address of a memcached"

func unsuitable(advice string) error { return fmt.Errorf("%w: %s", store.ErrUnsuitable, advice) }

// describe names the server in err, which may be nil, and marks what kind of failure it is.
func describe(addr string, err error) error {
	if err == nil {
		return nil
	}
	if unanswered(err) {
		return fmt.Errorf("memcachestore: %s: %w: %w", addr, store.ErrNodeDown, err)
	}
	for _, refusal := range lastingRefusals {
		if strings.Contains(err.Error(), refusal.quote) {
			return fmt.Errorf("memcachestore: %s: %w", addr, unsuitable(refusal.advice))
		}
	}
	return fmt.Errorf("memcachestore: %s: %w", addr, err)
}

func unanswered(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	_, network := errors.AsType[net.Error](err) // deadlines too
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
