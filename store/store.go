// Package store defines what kasket needs from a cache server.
//
// A store is deliberately dumb: it runs batches of simple operations and says
// who it is. The protocol that keeps reads fresh is written once, above it.
// Package storetest checks an implementation against this contract.
package store

import (
	"context"
	"errors"
	"strings"
	"time"
)

// Store holds kasket's tokens, fences and entries. It is safe for concurrent use.
//
// A store may lose any key at any time. It must never show a value again after
// it acknowledged its deletion, unless its ID has changed.
type Store interface {
	// Do runs ops and fills in their results. Operations whose keys share a
	// [Tag] run on one node, in order. Each is sent at most once: a retry
	// could bring back a token that a writer has deleted since. After an error
	// any of them may have run, and the results mean nothing. Do returns by
	// the deadline of ctx, and does not keep ops.
	//
	// The id names the data that answered. It is the same in every process
	// that reaches this store, differs between stores, and changes whenever
	// deleted data could reappear, as after a failover or a restart from a
	// snapshot. It is at most 150 bytes of ASCII. An empty batch only asks for it.
	Do(ctx context.Context, ops []Op) (id string, err error)

	// Close releases the store's connections and goroutines.
	Close() error
}

// Op is one operation of a batch.
type Op struct {
	Kind Kind
	// Found is the result of Get and Held, and of Release in a store whose [Traits] have Logs.
	Found bool
	// Key is at most 200 bytes of printable ASCII, without spaces.
	Key string
	// Value is arbitrary bytes. Get and GetOrSet put their result here.
	Value string
	// TTL is positive for Set, GetOrSet, Hold, Swap and Append.
	TTL time.Duration
	// Old is the value that Swap expects, or the position of Tail.
	Old string
}

// Kind says what an [Op] does.
type Kind uint8

// The operations. Hold, Held and Release work on fences, whose keys the other
// kinds never touch.
const (
	// Get reads the key into Value and Found.
	Get Kind = iota
	// Set stores Value for at most TTL. A store may drop a value that is too
	// large for it, or whose TTL is too short for it, and report success.
	Set
	// GetOrSet stores Value if the key is absent, and leaves in Value what the
	// key then holds, or "" if it is already gone again. The key lasts about
	// TTL from now if the store can extend it without writing the value again.
	GetOrSet
	// Delete removes the key, if it is there.
	Delete
	// Hold adds the writer named by Value to the fence for at least TTL, or
	// extends its hold. A full store returns an error.
	Hold
	// Held reports in Found whether any writer holds the fence. A store whose
	// [Traits] have Swaps leaves out the writer named by Value, if there is one.
	Held
	// Release removes the writer named by Value from the fence, and no other.
	// A store that cannot do that safely does nothing and lets the hold lapse.
	Release
	// Swap stores Value for at most TTL if the key holds Old, and otherwise deletes
	// the key, in one step. It is sent only to a store whose [Traits] have Swaps.
	Swap
	// Append adds Value as a record to the end of a log, which then lasts about TTL. A log may
	// lose its oldest records, or all, but no others. It is sent only to a store whose [Traits] have Logs.
	Append
	// Tail joins into Value, oldest first, a log's records from the one at the position Old, or from
	// the first if Old is empty. It may leave out the oldest of them. It sets Old to the position of the
	// last. It is sent only to a store whose [Traits] have Logs.
	Tail
)

// Tag returns the part of key between its first pair of braces, which decides
// the key's node, or the whole key if it has none.
func Tag(key string) string {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			return tag
		}
	}
	return key
}

// ErrNodeDown is wrapped by the errors of a store that has lost some nodes and
// skips them by itself. kasket keeps using such a store for its other nodes,
// whereas any other run of errors makes it skip the whole store for a while.
var ErrNodeDown = errors.New("store node is down")

// Traits is what a store says about itself. The zero value suits any remote store.
type Traits struct {
	// InProcess is set if the data is in this process's memory. No other process
	// can reach such a store, and its calls need no deadline.
	InProcess bool
	// Swaps is set if the store has [Swap]. Updates can then store their rows.
	Swaps bool
	// HoldsLapse is set if [Release] does nothing. Writers then keep their holds short.
	HoldsLapse bool
	// Logs is set if the store has [Append] and [Tail]. Processes can then keep copies of its entries.
	// Its [Release] must report in Found that the writer was still in the fence, and only if
	// no [Held] since the writer's last [Hold] can have overlooked it.
	Logs bool
}

// Describer is a [Store] that declares its traits. A wrapper should pass on those of the store inside.
type Describer interface {
	Traits() Traits
}

// TraitsOf returns the traits that s declares, or else the zero value.
func TraitsOf(s Store) Traits {
	if describer, ok := s.(Describer); ok {
		return describer.Traits()
	}
	return Traits{}
}

// Checker is a [Store] that can tell at db.Use that it will never work as configured.
// A server that is merely down is no error.
type Checker interface {
	Check(ctx context.Context) error
}

// ErrUnsuitable is wrapped by the errors of a store whose server cannot keep
// this contract until someone changes it. kasket logs such an error once.
var ErrUnsuitable = errors.New("the server is unsuitable")

// RemovalCounter is a [Store] that counts the entries it has dropped, for Cache.Stats.
type RemovalCounter interface {
	// Removed returns the counts for one table. The [Tag] of each of its keys is
	// space and one more character. Its entries are the keys that [Set] wrote.
	Removed(space string) (evictions, expirations int64)
}

// Inspector is a [Store] that can describe its nodes, for Cache.Status.
type Inspector interface {
	Nodes(ctx context.Context) []Node
}

// Node describes one server of a store. Figures that it does not tell are zero.
type Node struct {
	// Address never holds credentials.
	Address string
	Version string
	// Err is nil if the node answered.
	Err error
	// Bytes is the memory in use, and MaxBytes its limit.
	Bytes, MaxBytes int64
	// Evictions and Expirations count keys since the node started.
	Evictions, Expirations int64
}
