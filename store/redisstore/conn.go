package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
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
		return nil, explain(err)
	}
	c := &conn{socket: &socket{raw: raw, mode: m, done: make(chan struct{})}}
	// NewClient takes no context.
	stop := context.AfterFunc(ctx, func() { c.socket.Close() })
	defer stop()

	var used atomic.Bool
	c.client, err = rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{addr},
		DialCtxFn: func(context.Context, string, *net.Dialer, *tls.Config) (net.Conn, error) {
			reconnecting := used.Swap(true)
			if reconnecting {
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
		return nil, cmp.Or(ctx.Err(), explain(err))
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
