package redisstore

import (
	"context"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store/internal/health"
)

// node keeps a link to the master at one address.
type node struct {
	addr       string
	deployment deployment
	option     *rueidis.ClientOption
	pacer      *pacer
	stop       context.CancelFunc

	// health counts the calls that time out. Only a Cluster skips a node for them.
	health health.Tracker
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
		if l != nil {
			if err := n.check(ctx, l); err != nil {
				l.close()
				l = nil
			}
		}
		if l == nil {
			shared, err := n.connect(ctx, pipelined)
			if err == nil {
				l = newLink(shared)
				n.health.Answered()
			}
			report(state{link: l, err: err})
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
	stop := context.AfterFunc(ctx, func() {
		if solo := l.solo.Load(); solo != nil {
			solo.socket.Close()
		}
	})
	defer stop()
	err := l.check(ctx)
	if err == nil {
		n.health.Answered()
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
	stop := context.AfterFunc(ctx, func() { c.socket.Close() })
	defer stop()
	return newSession(ctx, c, n.deployment)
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
	solo, err := n.connect(ctx, direct)
	if err != nil {
		return
	}
	if solo.identity != l.shared.identity {
		solo.close()
		return
	}
	l.solo.Store(solo)
}
