package redisstore

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

// lease is how long after a check answers are still credited to the identity
// that it found. Checking once for each connection is not enough:
//
//  1. Master A acknowledges a Delete that its replica B never gets.
//  2. B is promoted, and A copies B's data, the deleted key included.
//  3. A is promoted again. Its connections have stayed open all along.
//
// That takes longer than a lease, and leaves A with a new replication id.
const lease = 200 * time.Millisecond

var errIdentityChanged = errors.New("the server's identity changed")

// session is a connection to a master of known identity. It ends when the
// identity changes.
type session struct {
	*conn
	identity   string
	deployment deployment

	start time.Time
	// checked is when the last successful check was sent, counted from start.
	checked  atomic.Int64
	renewing atomic.Bool
}

func newSession(ctx context.Context, c *conn, d deployment) (*session, error) {
	start := time.Now()
	replies := c.client.DoMulti(ctx, identityCommands(c.client.B(), d)...)
	identity, err := parseIdentity(replies, d)
	if err != nil {
		c.close()
		return nil, err
	}
	return &session{conn: c, identity: identity, deployment: d, start: start}, nil
}

// send runs cmds, and returns their replies if it can vouch for who gave them.
// Without cmds it checks the identity.
func (s *session) send(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	if len(cmds) == 0 || s.sinceCheck() > lease {
		return s.sendAndCheck(ctx, cmds)
	}
	if s.sinceCheck() > lease/2 {
		// One caller renews the lease early, so that the others need not.
		chosen := s.renewing.CompareAndSwap(false, true)
		if chosen {
			defer s.renewing.Store(false)
			return s.sendAndCheck(ctx, cmds)
		}
	}
	var replies []rueidis.RedisResult
	if len(cmds) == 1 {
		replies = []rueidis.RedisResult{s.client.Do(ctx, cmds[0])}
	} else {
		replies = s.client.DoMulti(ctx, cmds...)
	}
	err := firstError(replies)
	if err == nil && s.sinceCheck() > lease {
		_, err = s.sendAndCheck(ctx, nil)
	}
	return replies, err
}

// sendAndCheck asks for the identity last. No identity ever comes back, so one
// that is unchanged then was the same for cmds.
func (s *session) sendAndCheck(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	sent := time.Since(s.start)
	replies := s.client.DoMulti(ctx, append(cmds, identityCommands(s.client.B(), s.deployment)...)...)
	if err := firstError(replies); err != nil {
		return nil, err
	}
	if identity, err := parseIdentity(replies[len(cmds):], s.deployment); err != nil || identity != s.identity {
		return nil, errIdentityChanged
	}
	s.checked.Store(int64(sent))
	return replies[:len(cmds)], nil
}

func (s *session) sinceCheck() time.Duration {
	return time.Since(s.start) - time.Duration(s.checked.Load())
}
