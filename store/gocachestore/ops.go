package gocachestore

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/kasket-go/kasket/store"
)

const (
	idKey = "kasket:gocache:id"
	// maxExpiration is the longest that memcached does not take for a date.
	maxExpiration = 30 * 24 * time.Hour
	// clockLag is how far the whole-second clock of a backend can be behind.
	clockLag = 2 * time.Second
	// headerSize is that of the deadline before each value.
	headerSize = 8
)

var (
	errChanged = errors.New("the store was emptied or replaced")
	errForeign = errors.New("one of kasket's keys holds something else")
)

func (s *Store) apply(ctx context.Context, op *store.Op) (err error) {
	switch op.Kind {
	case store.Get:
		op.Value, op.Found, err = s.get(ctx, op.Key)
	case store.Set:
		err = s.set(ctx, op.Key, op.Value, op.TTL)
		if errors.Is(err, errTooLarge) {
			err = s.backend.delete(ctx, op.Key)
		}
	case store.GetOrSet:
		op.Value, err = s.getOrSet(ctx, op.Key, op.Value, op.TTL)
	case store.Delete:
		err = s.backend.delete(ctx, op.Key)
	case store.Hold:
		err = s.hold(ctx, op.Key, op.TTL)
	case store.Held:
		_, op.Found, err = s.fence(ctx, op.Key)
	case store.Release:
		// Without compare-and-swap this could remove another writer's hold.
	default:
		err = fmt.Errorf("unknown operation %d", op.Kind)
	}
	return err
}

func (s *Store) get(ctx context.Context, key string) (value string, found bool, err error) {
	raw, found, err := s.backend.get(ctx, key)
	if !found {
		return "", false, err
	}
	if len(raw) < headerSize {
		return "", false, errForeign
	}
	if deadline := int64(binary.BigEndian.Uint64(raw)); time.Now().UnixMilli() >= deadline {
		return "", false, nil
	}
	return string(raw[headerSize:]), true, nil
}

func (s *Store) set(ctx context.Context, key, value string, ttl time.Duration) error {
	return s.setUntil(ctx, key, value, ttl, time.Now().Add(ttl))
}

// setUntil puts a deadline before the value, because backends ignore or round
// an expiration. Theirs is at least ttl, and never 0, which would mean forever.
func (s *Store) setUntil(ctx context.Context, key, value string, ttl time.Duration, deadline time.Time) error {
	raw := binary.BigEndian.AppendUint64(make([]byte, 0, headerSize+len(value)), uint64(deadline.UnixMilli()))
	expiration := (min(ttl, maxExpiration-clockLag) + clockLag + time.Second - 1).Truncate(time.Second)
	return s.backend.set(ctx, key, append(raw, value...), expiration)
}

// getOrSet may overwrite a token that was set meanwhile, which only costs a miss.
func (s *Store) getOrSet(ctx context.Context, key, offer string, ttl time.Duration) (string, error) {
	value, found, err := s.get(ctx, key)
	if found || err != nil {
		return value, err
	}
	if err := s.set(ctx, key, offer, ttl); err != nil && !errors.Is(err, errTooLarge) {
		return "", err
	}
	value, _, err = s.get(ctx, key)
	return value, err
}

// identify returns the id of the data that a batch has just run on, given the
// last id seen before it.
func (s *Store) identify(ctx context.Context, before *string) (string, error) {
	offer := "gocache1-" + rand.Text()
	id, err := s.getOrSet(ctx, idKey, offer, maxExpiration)
	if err != nil {
		return "", err
	}
	if id == "" {
		return "", errDropped
	}
	s.lastID.Store(&id)
	// Another id may be that of another server, which missed part of the batch.
	// Nobody can have cached anything under the one just made.
	if before != nil && id != *before && id != offer {
		return "", errChanged
	}
	return id, nil
}
