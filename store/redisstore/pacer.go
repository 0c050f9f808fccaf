package redisstore

import (
	"context"
	"time"
)

const (
	// period separates the rounds of a background loop while all is well.
	period = time.Second
	// minPause separates them however many calls fail.
	minPause = 20 * time.Millisecond
	// maxBackOff bounds how long a server that is back goes unnoticed.
	maxBackOff = 250 * time.Millisecond
)

// pacer spaces the rounds of one background loop.
type pacer struct {
	hurried chan struct{}
	delay   time.Duration
}

func newPacer() *pacer { return &pacer{hurried: make(chan struct{}, 1)} }

// hurry asks for the next round soon. Any goroutine may call it.
func (p *pacer) hurry() {
	select {
	case p.hurried <- struct{}{}:
	default:
	}
}

// rest waits after a round that succeeded, or until broken is closed.
func (p *pacer) rest(ctx context.Context, broken <-chan struct{}) {
	p.delay = 0
	sleep(ctx, minPause)
	select {
	case <-ctx.Done():
	case <-broken:
	case <-p.hurried:
	case <-time.After(period):
	}
}

// backOff waits after a round that failed.
func (p *pacer) backOff(ctx context.Context) {
	p.delay = min(max(2*p.delay, minPause), maxBackOff)
	sleep(ctx, p.delay)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
