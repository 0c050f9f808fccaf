package storetest

import "github.com/kasket-go/kasket/store"

func testSwap(s *suite) {
	if !store.TraitsOf(s.store).Swaps {
		s.t.Skip("the store has no Swap")
	}
	key, f := s.key("", "k"), s.key("", "f")
	swap := func(old, value string) store.Op {
		return store.Op{Kind: store.Swap, Key: key, Old: old, Value: value, TTL: long}
	}
	s.wantAbsent(s.do(swap("", "new"), get(key))[1])
	s.wantValue(s.do(set(key, "mine", long), swap("mine", "new"), get(key))[2], "new")
	s.wantAbsent(s.do(swap("mine", "newer"), get(key))[1])

	heldByOthers := store.Op{Kind: store.Held, Key: f, Value: "w1"}
	s.wantHeld(s.do(hold(f, "w1", long), heldByOthers)[1], false, "leaving out the only writer")
	s.wantHeld(s.do(hold(f, "w2", short), heldByOthers)[1], true, "leaving out one of two writers")
}
