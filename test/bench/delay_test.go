package bench

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// delay makes a round trip of about 0.4 ms, with the proxy's own time and the kernel's slack.
const delay = 250 * time.Microsecond

// packet is some bytes on their way to a server. Without any, it ends the connection.
type packet struct {
	to   net.Conn
	data []byte
	due  time.Time
}

// newDelay starts a proxy that holds back what is sent to a server, and returns its address.
func newDelay(b *testing.B, server string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	line, stopped := make(chan packet, 1<<12), make(chan struct{})
	b.Cleanup(func() {
		_ = listener.Close()
		close(stopped)
	})
	go deliver(line, stopped)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, server, line)
		}
	}()
	return listener.Addr().String()
}

func relay(client net.Conn, address string, line chan<- packet) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}()
	buffer := make([]byte, 64<<10)
	for {
		n, _ := client.Read(buffer)
		line <- packet{server, bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		if n == 0 {
			return
		}
	}
}

func deliver(line <-chan packet, stopped <-chan struct{}) {
	for {
		select {
		case <-stopped:
			return
		case p := <-line:
			// In an idle process time.Sleep takes at least a millisecond.
			for left := time.Until(p.due); left > 0; left = time.Until(p.due) {
				_, _ = unix.Select(0, nil, nil, nil, new(unix.NsecToTimeval(int64(left))))
			}
			if _, err := p.to.Write(p.data); err != nil || len(p.data) == 0 {
				_ = p.to.Close()
			}
		}
	}
}
