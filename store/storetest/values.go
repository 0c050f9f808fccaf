package storetest

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/kasket-go/kasket/store"
)

func testGetSetDelete(s *suite) {
	k := s.key("", "k")
	s.wantAbsent(s.do(get(k))[0])
	s.do(del(k))
	for _, value := range []string{"first", "second"} {
		s.do(set(k, value, long))
		s.wantValue(s.do(get(k))[0], value)
	}
	s.do(del(k))
	// A reused op still holds its last result.
	s.wantAbsent(s.do(store.Op{Kind: store.Get, Key: k, Found: true, Value: "second"})[0])
}

func testGetOrSet(s *suite) {
	k := s.key("", "k")
	s.wantValue(s.do(getOrSet(k, "first", long))[0], "first")
	s.wantValue(s.do(getOrSet(k, "second", long))[0], "first")
	s.wantValue(s.do(get(k))[0], "first")
	s.do(del(k))
	s.wantValue(s.do(getOrSet(k, "third", long))[0], "third")
}

func testConcurrentGetOrSet(s *suite) {
	for round := range 20 {
		k := s.key("", strconv.Itoa(round))
		offers := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
		ops := make([]store.Op, len(offers))
		var wg sync.WaitGroup
		for i, offer := range offers {
			ops[i] = getOrSet(k, offer, long)
			wg.Go(func() { s.try(ops[i : i+1]) })
		}
		wg.Wait()
		winner := s.do(get(k))[0].Value
		for _, op := range ops {
			if !slices.Contains(offers, op.Value) || !slices.Contains(offers, winner) {
				s.t.Fatalf("GetOrSet left %q and the key holds %q, want both among %q", op.Value, winner, offers)
			}
			if !slices.Contains(s.options, NoAtomicAdd) {
				s.wantValue(op, winner)
			}
		}
	}
}

// everyByte returns n bytes that go through all values.
func everyByte(n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte((i + i>>8) & 0xff)
	}
	return string(b)
}

func testValues(s *suite) {
	values := []string{"", "\x00", " ", "007", "a\r\nEND\r\n", "$-1\r\n", everyByte(256), everyByte(512 << 10)}
	for i, value := range values {
		k, added := s.key("", "set"+strconv.Itoa(i)), s.key("", "added"+strconv.Itoa(i))
		s.wantValue(s.do(set(k, value, long), getOrSet(added, value, long))[1], value)
		for _, op := range s.do(get(k), get(added), getOrSet(added, "other", long)) {
			s.wantValue(op, value)
		}
	}
}

func testLargeValue(s *suite) {
	k, next := s.key("", "large"), s.key("", "next")
	value := everyByte(3 << 20)
	s.do(set(k, value, long), set(next, "small", long))
	ops := s.do(get(k), get(next))
	if ops[0].Found || !slices.Contains(s.options, DropsLargeValues) {
		s.wantValue(ops[0], value)
	}
	s.wantValue(ops[1], "small")
}

func testKeys(s *suite) {
	longest := s.key("", "")
	longest += strings.Repeat("x", 199-len(longest))
	keys := []string{
		longest + "a", longest + "b",
		s.key("", "case"), s.key("", "CASE"),
		s.key("", "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"),
		s.prefix + "untagged", s.prefix + "{}empty", s.prefix + "{open",
	}
	var sets, gets []store.Op
	for _, k := range keys {
		sets = append(sets, set(k, k, long))
		gets = append(gets, get(k))
	}
	s.do(sets...)
	for i, op := range s.do(gets...) {
		s.wantValue(op, keys[i])
	}
}
