package gocachestore

import (
	"context"
	"encoding/json"
	"time"
)

const (
	// overlap covers a hold that overwrites a later one, having been slower
	// on its way to the backend.
	overlap = 2 * time.Second
	// maxSkew is added before one machine's clock may end another's hold. That
	// is only needed where a shared backend ignores expirations.
	maxSkew = time.Minute
)

// fence stands for all its writers at once: each hold replaces it with one
// that lasts at least as long.
type fence struct {
	TTL time.Duration `json:"t"`
	// Until is on the monotonic clock of the Store named by Origin.
	Origin string        `json:"o"`
	Until  time.Duration `json:"u"`
}

func (s *Store) hold(ctx context.Context, key string, ttl time.Duration) error {
	old, held, err := s.fence(ctx, key)
	if err != nil {
		return err
	}
	if held {
		ttl = max(ttl, old.TTL)
	}
	value, err := json.Marshal(fence{TTL: ttl, Origin: s.origin, Until: time.Since(s.started) + ttl + overlap})
	if err != nil {
		return err
	}
	if err := s.setUntil(ctx, key, string(value), ttl, time.Now().Add(ttl+maxSkew)); err != nil {
		return err
	}
	// A full backend may turn a write away and report success.
	if _, held, err = s.fence(ctx, key); err == nil && !held {
		return errDropped
	}
	return err
}

func (s *Store) fence(ctx context.Context, key string) (f fence, held bool, err error) {
	value, found, err := s.get(ctx, key)
	if !found {
		return f, false, err
	}
	if json.Unmarshal([]byte(value), &f) != nil {
		return f, false, errForeign
	}
	return f, f.Origin != s.origin || time.Since(s.started) < f.Until, nil
}
