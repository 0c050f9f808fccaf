package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store/internal/yield"
)

const (
	defaultDialTimeout = 2 * time.Second
	defaultBufferSize  = 128 << 10
	// queueScale is the log2 of how many calls rueidis can queue on a connection.
	queueScale = 10
)

var errConnClosed = errors.New("connection closed")

// conn is a rueidis client confined to one socket. It never reconnects, so all
// its answers come from the same process.
type conn struct {
	client rueidis.Client
	socket *socket
}

// mode says how calls use a connection.
type mode bool

const (
	// direct is for one caller at a time, who writes and reads the socket
	// itself. A call that runs out of time closes the connection.
	direct mode = false
	// pipelined is for many callers, and notices at once when the server hangs up.
	pipelined mode = true
)

// dial connects and logs in.
func dial(ctx context.Context, option *rueidis.ClientOption, addr string, m mode) (*conn, error) {
	raw, err := dialSocket(ctx, option, addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: &socket{Conn: raw, mode: m, done: make(chan struct{})}}
	// NewClient takes no context.
	defer context.AfterFunc(ctx, func() { c.socket.Close() })()

	var used atomic.Bool
	c.client, err = rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{addr},
		DialCtxFn: func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errConnClosed
			}
			return c.socket, nil
		},
		ForceSingleClient: true,
		DisableRetry:      true,
		DisableCache:      true,
		AlwaysPipelining:  m == pipelined,
		RingScaleEachConn: queueScale,
		PipelineMultiplex: -1, // one connection,
		BlockingPipeline:  -1, // even for huge batches
		// No background pings: one that met a call would turn a direct connection
		// into a pipelined one for good.
		Dialer: net.Dialer{Timeout: dialTimeout(option), KeepAlive: -1},

		Username:            option.Username,
		Password:            option.Password,
		AuthCredentialsFn:   option.AuthCredentialsFn,
		SelectDB:            option.SelectDB,
		ClientName:          option.ClientName,
		ClientSetInfo:       option.ClientSetInfo,
		ClientNoEvict:       option.ClientNoEvict,
		AlwaysRESP2:         option.AlwaysRESP2,
		ConnWriteTimeout:    option.ConnWriteTimeout,
		MaxFlushDelay:       option.MaxFlushDelay,
		ReadBufferEachConn:  cmp.Or(option.ReadBufferEachConn, defaultBufferSize),
		WriteBufferEachConn: cmp.Or(option.WriteBufferEachConn, defaultBufferSize),
	})
	if err != nil {
		c.close()
		return nil, cmp.Or(ctx.Err(), redact(err))
	}
	return c, nil
}

func dialTimeout(option *rueidis.ClientOption) time.Duration {
	return cmp.Or(option.Dialer.Timeout, defaultDialTimeout)
}

func dialSocket(ctx context.Context, option *rueidis.ClientOption, addr string) (net.Conn, error) {
	dialer := option.Dialer
	dialer.Timeout = dialTimeout(option)
	switch {
	case option.DialCtxFn != nil:
		return option.DialCtxFn(ctx, addr, &dialer, option.TLSConfig)
	case option.DialFn != nil:
		return option.DialFn(addr, &dialer, option.TLSConfig)
	case option.TLSConfig != nil:
		return (&tls.Dialer{NetDialer: &dialer, Config: option.TLSConfig}).DialContext(ctx, "tcp", addr)
	}
	return dialer.DialContext(ctx, "tcp", addr)
}

// ask sends one command that is not on a hot path.
func (c *conn) ask(ctx context.Context, words ...string) rueidis.RedisResult {
	return c.client.Do(ctx, c.client.B().Arbitrary(words...).Build())
}

// close takes the socket away first, or rueidis would wait for a last reply.
func (c *conn) close() {
	c.socket.Close()
	if c.client != nil {
		c.client.Close()
	}
}

// socket tells when it was closed, by rueidis or by the store.
type socket struct {
	net.Conn
	mode mode
	turn yield.Yielder
	once sync.Once
	done chan struct{}
}

// Write first lets the callers that are ready to run queue their commands, so
// that they share the next system call. rueidis alone sends them almost one by one.
func (s *socket) Write(p []byte) (int, error) {
	if s.mode == pipelined {
		s.turn.Yield()
	}
	return s.Conn.Write(p)
}

func (s *socket) Close() error {
	s.once.Do(func() {
		close(s.done)
		raw := s.Conn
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

// redact drops the arguments that Redis echoes when it does not know a command.
// They can be rows or a password.
func redact(err error) error {
	if text, _, echoed := strings.Cut(err.Error(), ", with args"); echoed {
		return errors.New(text)
	}
	return err
}
