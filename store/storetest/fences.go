package storetest

import (
	"slices"
	"strconv"
	"sync"

	"github.com/kasket-go/kasket/store"
)

// wantReleased checks a fence whose writers have all released it.
func (s *suite) wantReleased(op store.Op, when string) {
	s.t.Helper()
	if !slices.Contains(s.options, FencesLapse) {
		s.wantHeld(op, false, when)
	}
}

func testHoldAndRelease(s *suite) {
	f, other := s.key("", "f"), s.key("", "other")
	s.wantHeld(s.do(store.Op{Kind: store.Held, Key: f, Found: true})[0], false, "at first")
	s.do(release(f, "w"))
	s.wantHeld(s.do(held(f))[0], false, "after a Release without a Hold")

	s.do(hold(f, "w", long))
	s.wantHeld(s.do(held(f))[0], true, "after Hold")
	s.wantHeld(s.do(held(other))[0], false, "after a Hold of another fence")

	s.do(hold(f, "w", long))
	s.do(release(f, "w"))
	s.wantReleased(s.do(held(f))[0], "after one writer held twice and released once")
}

func testOverlappingHolders(s *suite) {
	for i, order := range [][2]string{{"w1", "w12"}, {"w12", "w1"}} {
		f := s.key("", strconv.Itoa(i))
		s.do(hold(f, "w1", long))
		s.do(hold(f, "w12", long))
		s.do(release(f, "w"))
		s.do(release(f, order[0]))
		s.do(release(f, order[0]))
		s.wantHeld(s.do(held(f))[0], true, "after a stranger released, and one of two writers twice")
		s.do(release(f, order[1]))
		s.wantReleased(s.do(held(f))[0], "after both writers released")
	}
}

// testRuns sends what a store may merge, as a writer does, and what it must not.
func testRuns(s *suite) {
	f, g, h := s.key("", "f"), s.key("", "g"), s.key("other", "h")
	a, b, c := s.key("", "a"), s.key("", "b"), s.key("other", "c")
	s.do(set(a, "v", long), set(b, "v", long), set(c, "v", long))
	s.do(hold(f, "w1", long), hold(g, "w1", long), hold(h, "w1", long), hold(h, "w2", long), del(a), del(b), del(c))
	for _, op := range s.do(get(a), get(b), get(c)) {
		s.wantAbsent(op)
	}
	for _, op := range s.do(held(f), held(g), held(h)) {
		s.wantHeld(op, true, "after a run of Holds")
	}
	ops := s.do(release(f, "w1"), release(g, "w1"), release(h, "w1"), held(f), held(g), held(h))
	s.wantReleased(ops[3], "after a run of Releases")
	s.wantReleased(ops[4], "after a run of Releases")
	s.wantHeld(ops[5], true, "after one of two writers released")
}

func testConcurrentHolders(s *suite) {
	f := s.key("", "f")
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			for round := 0; round < 20 && !s.t.Failed(); round++ {
				writer := strconv.Itoa(i) + "-" + strconv.Itoa(round)
				ops := []store.Op{hold(f, writer, long), held(f), release(f, writer)}
				for i := range ops {
					if _, ok := s.try(ops[i : i+1]); !ok {
						return
					}
				}
				s.wantHeld(ops[1], true, "between a writer's Hold and its Release")
			}
		})
	}
	wg.Wait()
	s.wantReleased(s.do(held(f))[0], "after every writer released")
}
