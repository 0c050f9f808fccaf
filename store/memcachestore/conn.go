package memcachestore

import (
	"context"
	"net"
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
	if isSocketPath(addr) {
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

// borrowed is a [net.Conn] whose lifetime gomemcache has no say in.
type borrowed struct{ socket net.Conn }

func (b borrowed) Read(p []byte) (int, error)  { return b.socket.Read(p) }
func (b borrowed) Write(p []byte) (int, error) { return b.socket.Write(p) }
func (b borrowed) LocalAddr() net.Addr         { return b.socket.LocalAddr() }
func (b borrowed) RemoteAddr() net.Addr        { return b.socket.RemoteAddr() }

func (borrowed) Close() error                     { return nil }
func (borrowed) SetDeadline(time.Time) error      { return nil }
func (borrowed) SetReadDeadline(time.Time) error  { return nil }
func (borrowed) SetWriteDeadline(time.Time) error { return nil }
