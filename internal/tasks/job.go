package tasks

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
)

// Job is housekeeping that runs when it is asked for, one round at a time.
// Whoever asks decides how long to wait, so a round that hangs stalls nobody.
type Job struct {
	Group *Group
	Work  func(context.Context) error
	// Timeout bounds one round, and Rest is the time without rounds after one has failed.
	Timeout, Rest time.Duration
	// Moment is how long the caller waits for a round that runs Briefly.
	Moment time.Duration

	took atomic.Int64

	mu sync.Mutex
	// current is the round under way, and next the one that has been asked for after it.
	current, next *Round
	restUntil     clock.Instant
}

// Round is one run of a [Job]. A nil Round is one that will not happen.
type Round struct {
	asked clock.Instant
	done  chan struct{}
}

// Place is where a new round runs.
type Place uint8

// The places.
const (
	// Background is a goroutine of the job's Group.
	Background Place = iota
	// Briefly is the background too, but the call returns only when the round ends, or after a moment.
	Briefly
	// Here is the goroutine that asks, before the call returns.
	Here
	// Nowhere starts no round.
	Nowhere
)

// Ask returns the round under way, or starts one.
func (j *Job) Ask(ctx context.Context, place Place) *Round { return j.ask(ctx, place, false) }

// AskAnew returns a round that begins after this call.
func (j *Job) AskAnew(ctx context.Context, place Place) *Round { return j.ask(ctx, place, true) }

func (j *Job) ask(ctx context.Context, place Place, anew bool) *Round {
	round, isNew := j.enqueue(place, anew)
	switch {
	case !isNew:
	case place == Here:
		j.run(ctx)
	case !j.Group.Go(j.run):
		for j.advance(nil) {
			continue // the group is closed, so nobody must wait for these rounds
		}
	case place == Briefly:
		round.Wait(ctx, j.Moment)
	}
	return round
}

// enqueue returns the round to wait for, and whether the caller must start it.
func (j *Job) enqueue(place Place, anew bool) (round *Round, isNew bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	now := clock.Now()
	switch {
	case j.current != nil && !anew:
		return j.current, false
	case j.current != nil:
		if j.next == nil {
			j.next = &Round{now, make(chan struct{})}
		}
		return j.next, false
	case place == Nowhere || j.restUntil != 0 && now < j.restUntil:
		return nil, false
	}
	j.current = &Round{now, make(chan struct{})}
	return j.current, true
}

func (j *Job) run(ctx context.Context) {
	for j.runRound(ctx) {
		continue
	}
}

func (j *Job) runRound(ctx context.Context) (another bool) {
	limited, cancel := context.WithTimeout(ctx, j.Timeout)
	defer cancel()
	began := clock.Now()
	var err error
	defer func() { // after a panic in the caller's goroutine too
		j.took.Store(int64(clock.Since(began)))
		another = j.advance(err)
	}()
	if err = j.Work(limited); ctx.Err() != nil {
		err = nil // a caller that has given up says nothing of the next round's chances
	}
	return
}

// advance ends the current round, and reports whether another has become current.
func (j *Job) advance(err error) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.restUntil = clock.Now().Add(j.Rest)
	}
	close(j.current.done)
	j.current, j.next = j.next, nil
	return j.current != nil
}

// Took returns how long the last round took.
func (j *Job) Took() time.Duration { return time.Duration(j.took.Load()) }

// Wait returns when the round is over, or at the latest patience after it was
// first asked for. So however long a round hangs, only its first callers wait.
func (r *Round) Wait(ctx context.Context, patience time.Duration) {
	if r == nil {
		return
	}
	left := patience - clock.Since(r.asked)
	if left <= 0 {
		return
	}
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case <-r.done:
	case <-timer.C:
	case <-ctx.Done():
	}
}
