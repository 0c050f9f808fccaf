// Package yield lets a goroutine that sends requests step aside, so that
// callers who are ready to run can add theirs to the next.
package yield

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// A slower turn has waited for busy goroutines, which have nothing to add.
	slowTurn = 5 * time.Millisecond
	// After one, there is none for this many times as long.
	restFactor = 20
)

// Yielder yields while that is cheap. Its zero value is ready to use.
type Yielder struct{ restUntil atomic.Pointer[time.Time] }

// Yield never waits for a caller to come.
func (y *Yielder) Yield() {
	began := time.Now()
	if until := y.restUntil.Load(); until != nil && began.Before(*until) {
		return
	}
	runtime.Gosched()
	if took := time.Since(began); took > slowTurn {
		y.restUntil.Store(new(began.Add(restFactor * took)))
	}
}
