package storetest

import (
	"slices"
	"sync"
	"time"

	"github.com/kasket-go/kasket/store"
)

// testTimePasses runs the tests that wait side by side. As parallel subtests
// they would queue for the few slots that -parallel allows.
func testTimePasses(s *suite) {
	var wg sync.WaitGroup
	for name, test := range map[string]func(*suite){
		"SetExpires":                        testSetExpires,
		"GetOrSetExpires":                   testGetOrSetExpires,
		"HoldLastsItsTTLThenLapses":         testHoldLapses,
		"HoldIsExtended":                    testHoldIsExtended,
		"ShortHoldDoesNotCutLongOne":        testShortHoldAfterLong,
		"CrashedHolderLapsesOnABusyFence":   testCrashedHolder,
		"CrashedHolderLapsesBeforeALongOne": testCrashedHolderBesideLong,
	} {
		wg.Go(func() { s.subtest(name, test) })
	}
	wg.Wait()
}

// untilGone repeats a batch until its last op finds nothing.
func (s *suite) untilGone(ops ...store.Op) {
	s.t.Helper()
	for start := time.Now(); s.do(slices.Clone(ops)...)[len(ops)-1].Found; time.Sleep(pause) {
		if time.Since(start) > patience {
			s.t.Fatalf("%s is still there %v after a TTL of %v", ops[len(ops)-1].Key, patience, short)
		}
	}
}

// lapse holds a fence briefly, and waits until that has lapsed.
func (s *suite) lapse() {
	s.t.Helper()
	timer := s.key("", "timer")
	s.do(hold(timer, "w", short))
	s.untilGone(held(timer))
}

func testSetExpires(s *suite) {
	k, kept := s.key("", "k"), s.key("", "kept")
	s.do(set(kept, "v", short), set(kept, "v", long), set(k, "v", short))
	// The server started counting before now. Its clock may be coarse.
	time.Sleep(short + 500*time.Millisecond)
	s.wantAbsent(s.do(get(k))[0])
	s.wantValue(s.do(get(kept))[0], "v")
}

func testGetOrSetExpires(s *suite) {
	k := s.key("", "k")
	s.do(getOrSet(k, "old", short))
	s.untilGone(get(k))
	s.wantValue(s.do(getOrSet(k, "new", long))[0], "new")
}

func testHoldLapses(s *suite) {
	f := s.key("", "f")
	start := time.Now()
	s.do(hold(f, "w", short))
	s.untilGone(held(f))
	s.wantLasted(start)
}

// wantLasted checks a hold that was sent after start and has lapsed by now.
func (s *suite) wantLasted(start time.Time) {
	s.t.Helper()
	if lasted := time.Since(start); lasted < short {
		s.t.Errorf("a hold of %v lapsed within %v", short, lasted)
	}
}

func testHoldIsExtended(s *suite) {
	f := s.key("", "f")
	s.do(hold(f, "w", short))
	s.do(hold(f, "w", long))
	s.lapse()
	s.wantHeld(s.do(held(f))[0], true, "after the first TTL of an extended hold")
}

func testShortHoldAfterLong(s *suite) {
	if slices.Contains(s.options, FencesLapse) {
		s.t.Skip("a fence that only lapses need not tell its writers apart")
	}
	own, shared := s.key("", "own"), s.key("", "shared")
	s.do(hold(own, "w", long), hold(shared, "w", long))
	s.do(hold(own, "w", short), hold(shared, "other", short))
	s.lapse()
	s.wantHeld(s.do(held(own))[0], true, "after the same writer's shorter hold lapsed")
	s.wantHeld(s.do(held(shared))[0], true, "after another writer's shorter hold lapsed")
}

func testCrashedHolder(s *suite) {
	if slices.Contains(s.options, FencesLapse) {
		s.t.Skip("a fence that only lapses stays held while it is used")
	}
	f := s.key("", "f")
	start := time.Now()
	s.do(hold(f, "crashed", short))
	s.untilGone(hold(f, "busy", short), release(f, "busy"), held(f))
	s.wantLasted(start)
}

func testCrashedHolderBesideLong(s *suite) {
	f := s.key("", "f")
	s.do(hold(f, "crashed", short), hold(f, "slow", long))
	s.lapse()
	s.wantHeld(s.do(held(f))[0], true, "after one of two holds lapsed")
	s.do(release(f, "slow"))
	s.wantReleased(s.do(held(f))[0], "after one hold lapsed and the other was released")
}
