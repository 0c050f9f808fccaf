package memcachestore

import (
	"context"
	"net"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// conn is a gomemcache client confined to one socket. With gomemcache's own
// pool a call could not be interrupted, nor tied to the server that answered it.
type conn struct {
	socket net.Conn
	client *memcache.Client
	server string // the server's id, once asked
}

func dial(ctx context.Context, addr string) (*conn, error) {
	network := "tcp"
	if strings.HasPrefix(addr, "/") {
		network = "unix"
	}
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	client := memcache.New("/unused") // a path, so that it resolves no name
	client.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return borrowed{socket}, nil
	}
	return &conn{socket: socket, client: client}, nil
}

func (c *conn) close() { _ = c.socket.Close() }

// borrowed is a socket whose lifetime gomemcache has no say in.
type borrowed struct{ net.Conn }

func (borrowed) Close() error                { return nil }
func (borrowed) SetDeadline(time.Time) error { return nil }
