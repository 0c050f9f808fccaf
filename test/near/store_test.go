package near

import (
	"context"
	"strconv"
	"strings"
	"sync"

	"github.com/kasket-go/kasket/store"
)

// logged gives the in-process store one log, which a fake clock can be used with.
type logged struct {
	store.Store

	mu      sync.Mutex
	records []string
	holds   map[hold]bool
}

type hold struct{ fence, writer string }

func (*logged) Traits() store.Traits { return store.Traits{Swaps: true, Logs: true} }

func (s *logged) Do(ctx context.Context, ops []store.Op) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range ops {
		if err := s.run(ctx, ops[i:i+1]); err != nil {
			return "", err
		}
	}
	return s.Store.Do(ctx, nil)
}

func (s *logged) run(ctx context.Context, only []store.Op) error {
	op := &only[0]
	switch op.Kind {
	case store.Append:
		s.records = append(s.records, op.Value)
		return nil
	case store.Tail:
		from, _ := strconv.Atoi(op.Old)
		from = min(max(from, len(s.records)-256), len(s.records))
		op.Value = strings.Join(s.records[from:], "")
		op.Old = strconv.Itoa(len(s.records) - 1)
		return nil
	}
	_, err := s.Store.Do(ctx, only)
	switch h := (hold{op.Key, op.Value}); op.Kind {
	case store.Hold:
		s.holds[h] = true
	case store.Release:
		op.Found = s.holds[h]
		delete(s.holds, h)
	}
	return err
}

func (s *logged) loseLog() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = nil
}

func (s *logged) loseFences() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.holds {
		release := store.Op{Kind: store.Release, Key: h.fence, Value: h.writer}
		_, _ = s.Store.Do(context.Background(), []store.Op{release})
	}
	clear(s.holds)
}

// withoutLogs is the same store as a build that knows nothing of logs has it.
type withoutLogs struct{ store.Store }
