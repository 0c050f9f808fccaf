package gocachestore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/kasket-go/kasket/store"
)

const (
	trialRounds  = 16
	trialTimeout = 10 * time.Second
	// forgiven is how many rounds may lose a write, as any store can by
	// evicting or restarting.
	forgiven = 1
)

// refusal is the reason why a backend can never keep reads fresh.
type refusal string

func (r refusal) Error() string { return "this store cannot be used: " + string(r) }

func (refusal) Unwrap() error { return store.ErrUnsuitable }

func refused(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// refuseKind knows the faults that a trial in one process would not show.
func refuseKind(kind string) error {
	switch kind {
	case "chain":
		return refusal("a chain refills its layers later and hides failed deletes; pass its shared layer")
	case "loadable":
		return refusal("a loadable cache fills missing keys by itself; pass the cache that it wraps")
	case "metric":
		return refusal("a metric cache hides what it wraps, which may be a chain; pass the cache that it wraps")
	case "rueidis", "valkey":
		return refusal("it reads from a client-side cache, which hears of deletes late; use redisstore")
	}
	return nil
}

// Check returns the reason if the backend can never keep reads fresh: it
// drops, delays or chains writes, or cannot hold bytes. It finds out by the
// backend's type, and by writing a few short-lived keys. A backend that does
// not answer is not refused, and is tried again by the next call.
//
// kasket calls Check when the plugin is installed.
func (s *Store) Check(ctx context.Context) error {
	if err := s.verdict(ctx); refused(err) {
		return fmt.Errorf("gocachestore: %w", err)
	}
	return nil
}

// trial is one examination of the backend. err is set before done is closed.
type trial struct {
	done chan struct{}
	err  error
}

// verdict returns nil once the backend has passed its trial.
func (s *Store) verdict(ctx context.Context) error {
	t, err := s.startTrial(ctx)
	if err != nil {
		return err
	}
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startTrial gives the trial a deadline of its own, since on a distant server
// it takes longer than any one caller waits.
func (s *Store) startTrial(ctx context.Context) (*trial, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trial != nil {
		return s.trial, nil
	}
	t := &trial{done: make(chan struct{})}
	err := s.spawn(ctx, func() {
		defer close(t.done)
		ctx, cancel := context.WithTimeout(s.life, trialTimeout)
		defer cancel()
		t.err = s.examine(ctx)
		if t.err != nil && !refused(t.err) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.trial = nil
		}
	})
	if err != nil {
		return nil, err
	}
	s.trial = t
	return t, nil
}

func (s *Store) examine(ctx context.Context) error {
	if err := call(ctx, func() error { return refuseKind(s.backend.kind()) }); err != nil {
		return err
	}
	lost := 0
	for range trialRounds {
		switch err := s.round(ctx, "kasket:gocache:check:"+rand.Text()); {
		case errors.Is(err, errDropped):
			lost++
		case err != nil:
			return err
		}
	}
	if lost > forgiven {
		return refusal("it drops or delays writes; Ristretto needs store.WithSynchronousSet() and room to spare")
	}
	_, err := s.identify(ctx, nil)
	return err
}

// round checks that the last of two writes, and then a delete, show at once.
func (s *Store) round(ctx context.Context, key string) error {
	const first, second = "first", "second \x00\xff\r\n"
	for _, value := range []string{first, second} {
		if err := s.set(ctx, key, value, time.Minute); err != nil {
			return err
		}
	}
	value, _, err := s.get(ctx, key)
	if err != nil {
		return err
	}
	if err := s.backend.delete(ctx, key); err != nil {
		return err
	}
	if value != second {
		return errDropped
	}
	_, found, err := s.get(ctx, key)
	if found {
		return refusal("it drops or delays deletes")
	}
	return err
}
