package redisstore

import (
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/kasket-go/kasket/store/internal/yield"
)

// socket is a [net.Conn] that tells when it was closed, by rueidis or by the store.
type socket struct {
	raw  net.Conn
	mode mode
	turn yield.Yielder
	once sync.Once
	done chan struct{}
}

// Write then lets the callers that are ready to run queue their commands, so
// that they share the next system call. rueidis alone sends them almost one by one.
func (s *socket) Write(p []byte) (int, error) {
	n, err := s.raw.Write(p)
	if s.mode == pipelined {
		s.turn.Yield()
	}
	return n, err
}

func (s *socket) Close() error {
	s.once.Do(func() {
		close(s.done)
		raw := s.raw
		if secure, ok := raw.(*tls.Conn); ok {
			raw = secure.NetConn() // saying goodbye to a frozen server can take seconds
		}
		raw.Close()
	})
	return nil
}

func (s *socket) closed() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *socket) Read(p []byte) (int, error)         { return s.raw.Read(p) }
func (s *socket) LocalAddr() net.Addr                { return s.raw.LocalAddr() }
func (s *socket) RemoteAddr() net.Addr               { return s.raw.RemoteAddr() }
func (s *socket) SetDeadline(t time.Time) error      { return s.raw.SetDeadline(t) }
func (s *socket) SetReadDeadline(t time.Time) error  { return s.raw.SetReadDeadline(t) }
func (s *socket) SetWriteDeadline(t time.Time) error { return s.raw.SetWriteDeadline(t) }
