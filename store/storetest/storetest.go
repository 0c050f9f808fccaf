// Package storetest checks an implementation of [store.Store] against its contract.
package storetest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/kasket-go/kasket/store"
)

const (
	// long outlasts any test.
	long = 5 * time.Minute
	// short is waited out. Some stores count in whole seconds, and drop less than two.
	short = 2 * time.Second
	// patience bounds each call, and each wait for something that must happen.
	patience = 20 * time.Second
	// pause separates two looks at something that only time changes.
	pause = 20 * time.Millisecond
)

// Option declares a weakness that the contract permits, so that the suite does
// not ask for more.
type Option uint8

const (
	// FencesLapse says that Release may do nothing, and that a fence may stay
	// held for as long as any of its holds would have.
	FencesLapse Option = iota + 1
	// NoAtomicAdd says that concurrent GetOrSets of an absent key may each
	// store their own value.
	NoAtomicAdd
	// DropsLargeValues says that a Set of more than 512 KiB may be dropped.
	DropsLargeValues
)

// Run checks a store in parallel subtests, which take a few seconds and have
// ended when it returns. Each subtest calls open once and closes the store.
// The stores may share a server, which need not be empty but must not evict.
func Run(t *testing.T, open func(t *testing.T) store.Store, options ...Option) {
	t.Helper()
	tests := []struct {
		name string
		run  func(*suite)
	}{
		// First, so that its waiting overlaps with the rest.
		{"TimePasses", testTimePasses},
		{"GetSetDelete", testGetSetDelete},
		{"GetOrSet", testGetOrSet},
		{"ConcurrentGetOrSetsAgree", testConcurrentGetOrSet},
		{"ValuesAreArbitraryBytes", testValues},
		{"LargeValue", testLargeValue},
		{"KeysAreDistinct", testKeys},
		{"BatchRunsInOrder", testOrder},
		{"LargeBatchOverManyTags", testLargeBatch},
		{"OpsAreNotKept", testOpsAreNotKept},
		{"CallersGetTheirOwnAnswers", testConcurrentCallers},
		{"HoldAndRelease", testHoldAndRelease},
		{"OverlappingHolders", testOverlappingHolders},
		{"RunsOfOneKind", testRuns},
		{"ConcurrentHolders", testConcurrentHolders},
		{"Swap", testSwap},
		{"Logs", testLogs},
		{"IDIsStable", testID},
		{"Deadline", testDeadline},
	}
	t.Run("Contract", func(t *testing.T) {
		for _, test := range tests {
			t.Run(test.name, func(t *testing.T) {
				t.Parallel()
				s := &suite{t: t, store: open(t), options: options, prefix: rand.Text()[:12]}
				t.Cleanup(func() {
					if err := s.store.Close(); err != nil {
						t.Errorf("Close: %v", err)
					}
				})
				test.run(s)
			})
		}
	})
}

// suite is one subtest and its store.
type suite struct {
	t       *testing.T
	store   store.Store
	options []Option
	prefix  string
}

// subtest runs test on the same store, with keys of its own.
func (s *suite) subtest(name string, test func(*suite)) {
	s.t.Run(name, func(t *testing.T) {
		test(&suite{t: t, store: s.store, options: s.options, prefix: rand.Text()[:12]})
	})
}

// key returns a key that no other test uses.
func (s *suite) key(tag, name string) string {
	return "storetest:{" + s.prefix + tag + "}" + name
}

// try runs a batch, and fails the test on an error. Any goroutine may call it.
func (s *suite) try(ops []store.Op) (id string, ok bool) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	id, err := s.store.Do(ctx, ops)
	if err != nil {
		s.t.Errorf("Do: %v", err)
	}
	return id, err == nil
}

// do runs a batch and returns it, or ends the test.
func (s *suite) do(ops ...store.Op) []store.Op {
	s.t.Helper()
	if _, ok := s.try(ops); !ok {
		s.t.FailNow()
	}
	return ops
}

func (s *suite) wantValue(op store.Op, want string) {
	s.t.Helper()
	switch {
	case op.Kind == store.Get && !op.Found:
		s.t.Errorf("%s is absent, want %.40q", op.Key, want)
	case op.Value != want:
		s.t.Errorf("%s is %.40q (%d bytes), want %.40q (%d bytes)", op.Key, op.Value, len(op.Value), want, len(want))
	}
}

func (s *suite) wantAbsent(op store.Op) {
	s.t.Helper()
	if op.Found || op.Value != "" {
		s.t.Errorf("%s has Found %t and Value %.40q, want it absent", op.Key, op.Found, op.Value)
	}
}

func (s *suite) wantHeld(op store.Op, want bool, when string) {
	s.t.Helper()
	if op.Found != want {
		s.t.Errorf("%s: Held is %t, want %t", when, op.Found, want)
	}
}

func get(key string) store.Op  { return store.Op{Kind: store.Get, Key: key} }
func del(key string) store.Op  { return store.Op{Kind: store.Delete, Key: key} }
func held(key string) store.Op { return store.Op{Kind: store.Held, Key: key} }

func set(key, value string, ttl time.Duration) store.Op {
	return store.Op{Kind: store.Set, Key: key, Value: value, TTL: ttl}
}

func getOrSet(key, value string, ttl time.Duration) store.Op {
	return store.Op{Kind: store.GetOrSet, Key: key, Value: value, TTL: ttl}
}

func hold(key, writer string, ttl time.Duration) store.Op {
	return store.Op{Kind: store.Hold, Key: key, Value: writer, TTL: ttl}
}

func release(key, writer string) store.Op {
	return store.Op{Kind: store.Release, Key: key, Value: writer}
}
