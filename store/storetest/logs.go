package storetest

import "github.com/kasket-go/kasket/store"

func testLogs(s *suite) {
	if !store.TraitsOf(s.store).Logs {
		s.t.Skip("the store has no logs")
	}
	log, f := s.key("", "log"), s.key("", "f")
	add := func(record string) store.Op { return store.Op{Kind: store.Append, Key: log, Value: record, TTL: long} }
	wantTail := func(from, want string) (last string) {
		s.t.Helper()
		tail := s.do(store.Op{Kind: store.Tail, Key: log, Old: from})[0]
		if tail.Value != want {
			s.t.Errorf("Tail from %q gave %q, want %q", from, tail.Value, want)
		}
		return tail.Old
	}
	wantTail("", "")
	s.do(add("a\x00"), add("b\xff"))
	second := wantTail("", "a\x00b\xff")
	wantTail(second, "b\xff")
	s.do(add("c"), add("d"))
	wantTail(wantTail(second, "b\xffcd"), "d")

	ops := s.do(hold(f, "w", long), release(f, "other"), release(f, "w"), release(f, "w"))
	if ops[1].Found || !ops[2].Found || ops[3].Found {
		s.t.Errorf("Release must find only a writer that holds the fence: %+v", ops[1:])
	}
}
