package redisstore

import (
	"context"
	"sync/atomic"

	"github.com/redis/rueidis"
)

// maxTimeouts is how many calls in a row may time out on a Cluster node before
// it is skipped. It is used again as soon as it passes a check.
const maxTimeouts = 3

// node keeps a link to the master at one address.
type node struct {
	addr    string
	cluster bool
	option  *rueidis.ClientOption
	pacer   *pacer
	stop    context.CancelFunc

	timeouts atomic.Int64
}

// state is the outcome of a node's last attempt to connect: a link or an error.
// It is zero before the first.
type state struct {
	link *link
	err  error
}

// watch connects, checks and reconnects until ctx ends, and reports each attempt
// to connect. Calls never dial, so none can be held up beyond its deadline.
func (n *node) watch(ctx context.Context, report func(state)) {
	var l *link
	for ctx.Err() == nil {
		if l != nil && n.check(ctx, l) != nil {
			l.close()
			l = nil
		}
		if l == nil {
			shared, err := n.connect(ctx, pipelined)
			if err == nil {
				l = newLink(shared)
				n.timeouts.Store(0)
			}
			report(state{l, err})
		}
		if l == nil {
			n.pacer.backOff(ctx)
		} else {
			n.replaceSolo(ctx, l)
			n.pacer.rest(ctx, l.shared.socket.done)
		}
	}
	if l != nil {
		l.close()
	}
}

func (n *node) check(ctx context.Context, l *link) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout(n.option))
	defer cancel()
	// A direct call heeds only its deadline, and Close must not wait for that.
	defer context.AfterFunc(ctx, func() {
		if solo := l.solo.Load(); solo != nil {
			solo.socket.Close()
		}
	})()
	err := l.check(ctx)
	if err == nil {
		n.timeouts.Store(0)
	}
	return err
}

func (n *node) connect(ctx context.Context, m mode) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout(n.option))
	defer cancel()
	c, err := dial(ctx, n.option, n.addr, m)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { c.socket.Close() })()
	return newSession(ctx, c, n.cluster)
}

// replaceSolo may fail quietly: the link works without a solo session.
func (n *node) replaceSolo(ctx context.Context, l *link) {
	if old := l.solo.Load(); old != nil {
		if !old.socket.closed() {
			return
		}
		l.solo.Store(nil)
		old.close()
	}
	if solo, err := n.connect(ctx, direct); err == nil {
		if solo.identity == l.shared.identity {
			l.solo.Store(solo)
		} else {
			solo.close()
		}
	}
}
