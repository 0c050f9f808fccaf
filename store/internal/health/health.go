// Package health decides when a store stops sending calls to one of its servers.
package health

import "sync/atomic"

// maxFailures in a row make calls skip a server.
const maxFailures = 3

// Tracker follows one server. A skipped server gets no calls, so the store must
// probe it in the background and report the answer here. The zero value is a
// healthy server. It is safe for concurrent use.
type Tracker struct{ failures atomic.Int64 }

// Failed records a request that the server did not answer.
func (t *Tracker) Failed() { t.failures.Add(1) }

// Answered records an answer, which ends the skipping.
func (t *Tracker) Answered() {
	// Every call comes here, and a write would make all cores compete for the counter.
	if t.failures.Load() != 0 {
		t.failures.Store(0)
	}
}

// Skipped reports whether calls should fail without trying the server.
func (t *Tracker) Skipped() bool { return t.failures.Load() >= maxFailures }
