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

	errMalformedReply = errors.New("malformed reply")
)

// lastingRefusals begin the replies that come again until someone changes the server.
var lastingRefusals = []struct{ start, advice string }{
	{"ERROR\r\n", "it lacks a command; use memcached 1.5.3 or later, without a proxy"},
	{"CLIENT_ERROR unauthenticated", "it wants a password, which memcachestore cannot send; start it without -Y"},
	{"-ERR ", notMemcached},
	{"-NOAUTH ", notMemcached},
	{"-DENIED ", notMemcached},
}

const notMemcached = "it answers like Redis; use redisstore, or the address of a memcached"

func unsuitable(advice string) error { return fmt.Errorf("%w: %s", store.ErrUnsuitable, advice) }

// unexpected returns the error for a line of a reply. Any but a refusal might be a part of a row.
func unexpected(reply []byte) error {
	line := string(reply)
	for _, refusal := range lastingRefusals {
		if strings.HasPrefix(line, refusal.start) {
			return unsuitable(refusal.advice)
		}
	}
	if strings.HasPrefix(line, "SERVER_ERROR ") || strings.HasPrefix(line, "CLIENT_ERROR ") {
		return errors.New(strings.TrimSpace(line))
	}
	return errMalformedReply
}

// describe names the server in err, which may be nil, and marks what kind of failure it is.
func describe(addr string, err error) error {
	if err == nil {
		return nil
	}
	if unanswered(err) {
		return fmt.Errorf("memcachestore: %s: %w: %w", addr, store.ErrNodeDown, err)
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
