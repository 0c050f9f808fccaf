package redisstore

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/rueidis"
)

// maxQueued leaves room in rueidis's queue for checks and for closing.
const maxQueued = 1<<queueScale - 16

// link is two sessions with one identity. Concurrent calls share one, which
// saves system calls. A call that is alone takes the other, which saves handing
// over to rueidis's goroutines and back.
type link struct {
	shared *session
	// solo is nil or closed while it is being replaced.
	solo atomic.Pointer[session]
	// callers counts the calls in progress. Whoever raises it to 1 owns solo.
	callers atomic.Int64

	// queued has an element for each call in shared's queue. When that queue is
	// full rueidis waits without regard to the deadline, so calls wait here.
	queued chan struct{}
	// abandoned counts the calls that gave up and may still be in the queue.
	abandoned atomic.Int64
}

func newLink(shared *session) *link {
	return &link{shared: shared, queued: make(chan struct{}, maxQueued)}
}

func (l *link) broken() bool { return l.shared.socket.closed() }

// send is [session.send] on the better session.
func (l *link) send(ctx context.Context, cmds []rueidis.Completed) (replies []rueidis.RedisResult, err error) {
	alone := l.callers.Add(1) == 1
	defer l.callers.Add(-1)
	// Without a deadline, only a pipelined call can be interrupted.
	_, bounded := ctx.Deadline()
	if solo := l.solo.Load(); alone && bounded && solo != nil && !solo.socket.closed() {
		replies, err = solo.send(ctx, cmds)
		if err != nil && !refused(err) {
			solo.socket.Close()
		}
	} else {
		replies, err = l.sendShared(ctx, cmds)
	}
	if errors.Is(err, errIdentityChanged) {
		l.shared.socket.Close()
	}
	return replies, err
}

func (l *link) sendShared(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	select {
	case l.queued <- struct{}{}: // the usual case, at a fraction of the cost
	default:
		select {
		case l.queued <- struct{}{}:
		case <-l.shared.socket.done:
			return nil, errConnClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	replies, err := l.shared.send(ctx, cmds)
	if err != nil && ctx.Err() != nil {
		l.abandoned.Add(1)
	} else {
		<-l.queued
	}
	return replies, err
}

// check confirms the identity, and keeps idle sessions open. After an error the
// link must be closed.
func (l *link) check(ctx context.Context) error {
	abandoned := l.abandoned.Swap(0)
	if _, err := l.shared.send(ctx, nil); err != nil {
		return err
	}
	// Replies come in order, so the calls abandoned earlier have left the queue.
	for range abandoned {
		<-l.queued
	}
	alone := l.callers.Add(1) == 1
	defer l.callers.Add(-1)
	if solo := l.solo.Load(); alone && solo != nil {
		if _, err := solo.send(ctx, nil); err != nil {
			solo.socket.Close()
		}
	}
	return nil
}

func (l *link) close() {
	l.shared.close()
	solo := l.solo.Swap(nil)
	if solo != nil {
		solo.close()
	}
}
