package testenv

import (
	"net"
	"sync"
	"testing"
)

// Proxy is a loopback TCP proxy that cuts one client off from a server which
// others still reach. Its methods are safe for concurrent use.
type Proxy struct {
	// Addr is the host:port to use in place of the server's.
	Addr string

	t      testing.TB
	target string
	wg     sync.WaitGroup

	mu       sync.Mutex
	resumed  *sync.Cond
	stalled  bool
	listener net.Listener // nil while cut
	conns    map[net.Conn]struct{}
}

// NewProxy starts a proxy to addr, and stops it at cleanup.
func NewProxy(t testing.TB, addr string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: loopback(FreePort(t)), t: t, target: addr, conns: map[net.Conn]struct{}{}}
	p.resumed = sync.NewCond(&p.mu)
	p.Restore()
	t.Cleanup(func() {
		p.Cut()
		p.wg.Wait()
	})
	return p
}

// Cut drops every connection, with the bytes held by Stall, and refuses new ones.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	for conn := range p.conns {
		_ = conn.Close()
	}
	p.stalled = false
	p.resumed.Broadcast()
}

// Stall accepts connections but passes nothing. As on a congested network,
// what was sent meanwhile arrives after Restore.
func (p *Proxy) Stall() { p.listen(true) }

// Restore ends a Cut or a Stall.
func (p *Proxy) Restore() { p.listen(false) }

func (p *Proxy) listen(stalled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled = stalled
	p.resumed.Broadcast()
	if p.listener != nil {
		return
	}
	l, err := net.Listen("tcp", p.Addr)
	if err != nil {
		p.t.Errorf("proxy: %v", err)
		return
	}
	p.listener = l
	p.wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(l, client) })
		}
	})
}

func (p *Proxy) serve(l net.Listener, client net.Conn) {
	defer p.drop(client)
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer p.drop(server)
	if !p.track(l, client, server) {
		return
	}
	p.wg.Go(func() {
		p.pass(client, server)
		p.drop(client)
	})
	p.pass(server, client)
}

// track reports false if the proxy was cut since l accepted the connection.
func (p *Proxy) track(l net.Listener, client, server net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[client], p.conns[server] = struct{}{}, struct{}{}
	return p.listener == l
}

func (p *Proxy) drop(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
	_ = conn.Close()
}

func (p *Proxy) pass(to, from net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		p.mu.Lock()
		for p.stalled {
			p.resumed.Wait()
		}
		p.mu.Unlock()
		if err != nil {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
