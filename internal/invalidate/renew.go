package invalidate

import (
	"context"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/tasks"
)

// renewInterval is far less than a fence lasts or a claim settles, so neither gets the chance.
const renewInterval = control.ViewTTL

// keepRenewing renews the fences while a statement runs, until the returned
// function is called. A statement that is quick starts no goroutine.
func (w *writer) keepRenewing() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	timer := time.AfterFunc(renewInterval, func() {
		defer close(stopped)
		for {
			w.renew(ctx)
			if !tasks.Sleep(ctx, renewInterval) {
				return
			}
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-stopped
		}
	}
}

// renew holds the fences again, and revokes what they do not cover. What it
// cannot do is left to the next renewal, or to the end.
func (w *writer) renew(ctx context.Context) {
	view := w.view()
	_ = w.fence(context.WithoutCancel(ctx), view)
	if len(w.uncovered(view)) == 0 && view.Age(clock.Now()) < 2*control.ViewTTL {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, revokeTime)
	defer cancel()
	conn, release := w.freeConn(ctx, duringCommit)
	defer release()
	if conn == nil {
		return
	}
	if rows := w.uncovered(view); len(rows) > 0 {
		_ = w.revoke(ctx, conn, view, rows)
	} else {
		_ = w.iv.Database.Poll(ctx, conn)
	}
}
