package storetest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kasket-go/kasket/store"
)

func testOrder(s *suite) {
	k, f := s.key("", "k"), s.key("", "f")
	ops := s.do(
		get(k), set(k, "a", long), get(k), get(k), // 0-3
		getOrSet(k, "b", long), del(k), get(k), // 4-6
		getOrSet(k, "c", long), getOrSet(k, "d", long), set(k, "e", long), get(k), // 7-10
		held(f), hold(f, "w", long), del(k), held(f), get(k), // 11-15
		release(f, "w"), held(f), hold(f, "w", long), held(f), // 16-19
	)
	for _, i := range []int{0, 6, 15} {
		s.wantAbsent(ops[i])
	}
	for i, want := range map[int]string{2: "a", 3: "a", 4: "a", 7: "c", 8: "c", 10: "e"} {
		s.wantValue(ops[i], want)
	}
	s.wantHeld(ops[11], false, "before Hold")
	s.wantHeld(ops[14], true, "after Hold")
	s.wantReleased(ops[17], "after Release")
	s.wantHeld(ops[19], true, "after a second Hold")
}

func testLargeBatch(s *suite) {
	const keys = 1500
	const tags = 97
	var writes, reads, mixed []store.Op
	for i := range keys {
		n := strconv.Itoa(i)
		k, f := s.key(strconv.Itoa(i%tags), "k"+n), s.key(strconv.Itoa(i%tags), "f"+n)
		if i%3 != 0 {
			writes = append(writes, set(k, n, long))
		}
		reads = append(reads, get(k))
		mixed = append(mixed, hold(f, "w", long), del(k), getOrSet(k, "new"+n, long), held(f))
	}
	s.do(writes...)
	s.do(reads...)
	s.do(mixed...)
	for i := 0; i < keys && !s.t.Failed(); i++ {
		if i%3 != 0 {
			s.wantValue(reads[i], strconv.Itoa(i))
		} else {
			s.wantAbsent(reads[i])
		}
		s.wantValue(mixed[4*i+2], "new"+strconv.Itoa(i))
		s.wantHeld(mixed[4*i+3], true, "after Hold")
	}
}

func testOpsAreNotKept(s *suite) {
	k, f := s.key("", "k"), s.key("", "f")
	ops := s.do(set(k, "value", long), hold(f, "w", long))
	ops[0], ops[1] = get(k), held(f)
	s.do(ops...)
	s.wantValue(ops[0], "value")
	s.wantHeld(ops[1], true, "after the batch was reused")
}

func testConcurrentCallers(s *suite) {
	var wg sync.WaitGroup
	for caller := range 16 {
		wg.Go(func() {
			k := s.key(strconv.Itoa(caller), "k")
			for round := 0; round < 25 && !s.t.Failed(); round++ {
				value := k + strconv.Itoa(round)
				ops := []store.Op{set(k, value, long), get(k), del(k), get(k)}
				for i := range ops {
					if _, ok := s.try(ops[i : i+1]); !ok {
						return
					}
				}
				s.wantValue(ops[1], value)
				s.wantAbsent(ops[3])
			}
		})
	}
	wg.Wait()
}

func testID(s *suite) {
	want, _ := s.try(nil)
	if want == "" {
		s.t.Fatal("an empty batch gave no id")
	}
	batches := [][]store.Op{{}}
	for i := range 20 {
		k := s.key(strconv.Itoa(i), "k")
		batches = append(batches, []store.Op{set(k, "v", long)}, []store.Op{get(k)}, []store.Op{del(k)})
	}
	for _, ops := range append(batches, slices.Concat(batches...)) {
		if id, _ := s.try(ops); id != want {
			s.t.Fatalf("the id changed from %q to %q", want, id)
		}
	}
}

// testDeadline lets calls run out of time at every stage. Each may succeed or
// fail, but must return, and must not leave its answer for the next call.
func testDeadline(s *suite) {
	a, b := s.key("", "a"), s.key("", "b")
	s.do(set(a, "a", long), set(b, "b", long))
	timeouts := []time.Duration{-time.Second, 10 * time.Microsecond, 100 * time.Microsecond, time.Millisecond}
	for _, timeout := range timeouts {
		ctx, cancel := context.WithTimeout(s.t.Context(), timeout)
		ops := []store.Op{get(a)}
		done := make(chan error, 1)
		go func() {
			defer cancel()
			_, err := s.store.Do(ctx, ops)
			done <- err
		}()
		select {
		case err := <-done:
			if err == nil {
				s.wantValue(ops[0], "a")
			}
		case <-time.After(patience):
			s.t.Fatalf("Do with a timeout of %v did not return", timeout)
		}
		s.wantValue(s.do(get(b))[0], "b")
	}
}
