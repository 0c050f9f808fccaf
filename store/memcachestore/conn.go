package memcachestore

import (
	"bufio"
	"context"
	"net"
)

// bufferSize is less than any socket takes without waiting for its peer.
const bufferSize = 16 << 10

// conn is one socket, so that a call can be interrupted, and tied to the server that answered it.
type conn struct {
	socket  net.Conn
	replies *bufio.Reader
	request []byte
	server  string // the server's id, once asked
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
	replies := bufio.NewReaderSize(socket, bufferSize)
	return &conn{socket: socket, replies: replies, request: make([]byte, bufferSize)}, nil
}

func (c *conn) close() { _ = c.socket.Close() }

// exchange sends commands and reads their replies, in one round trip. After an error the conn must be closed.
func (c *conn) exchange(commands ...*command) (err error) {
	if len(commands) == 0 {
		return nil
	}
	request := c.request[:0]
	for _, cmd := range commands {
		if request, err = cmd.appendTo(request); err != nil {
			return err
		}
	}
	if len(request) > bufferSize {
		// The server stops reading while its replies are not read. If the write fails, so does the read.
		go func() { _, _ = c.socket.Write(request) }()
	} else if _, err := c.socket.Write(request); err != nil {
		return err
	}
	for _, cmd := range commands {
		if err := cmd.readReply(c.replies); err != nil {
			return err
		}
	}
	return nil
}

// get reads some keys.
func (c *conn) get(keys ...string) ([]item, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	cmd := &command{verb: gets, items: make([]item, len(keys))}
	for i, key := range keys {
		cmd.items[i].key = key
	}
	err := c.exchange(cmd)
	return cmd.items, err
}
