package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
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
	identity string
	cluster  bool

	start time.Time
	// checked is when the last successful check was sent, counted from start.
	checked  atomic.Int64
	renewing atomic.Bool
}

func newSession(ctx context.Context, c *conn, cluster bool) (*session, error) {
	s := &session{conn: c, cluster: cluster, start: time.Now()}
	var err error
	if s.identity, err = parseIdentity(c.client.DoMulti(ctx, s.identityCommands()...)); err != nil {
		c.close()
		return nil, err
	}
	return s, nil
}

// send runs cmds, and returns their replies if it can vouch for who gave them.
// Without cmds it checks the identity.
func (s *session) send(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	if len(cmds) == 0 || s.sinceCheck() > lease {
		return s.sendAndCheck(ctx, cmds)
	}
	if s.sinceCheck() > lease/2 && s.renewing.CompareAndSwap(false, true) {
		defer s.renewing.Store(false)
		return s.sendAndCheck(ctx, cmds)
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
	replies := s.client.DoMulti(ctx, append(cmds, s.identityCommands()...)...)
	if err := firstError(replies); err != nil {
		return nil, err
	}
	if identity, err := parseIdentity(replies[len(cmds):]); err != nil || identity != s.identity {
		return nil, errIdentityChanged
	}
	s.checked.Store(int64(sent))
	return replies[:len(cmds)], nil
}

func (s *session) sinceCheck() time.Duration {
	return time.Since(s.start) - time.Duration(s.checked.Load())
}

func (s *session) identityCommands() []rueidis.Completed {
	b := s.client.B()
	cmds := []rueidis.Completed{b.Info().Section("server").Build(), b.Info().Section("replication").Build()}
	if s.cluster {
		cmds = append(cmds, b.ClusterInfo().Build())
	}
	return cmds
}

// parseIdentity joins what changes with a restart, with a promotion, and with
// taking over a slot.
func parseIdentity(replies []rueidis.RedisResult) (string, error) {
	var all info
	for _, reply := range replies {
		text, err := reply.ToString()
		if err != nil {
			return "", fmt.Errorf("identifying the server: %w", err)
		}
		all += "\n" + info(text)
	}
	switch {
	case all.field("redis_mode") == "sentinel" || all.field("server_mode") == "sentinel":
		return "", errors.New("the server is a sentinel, and no master set is named")
	case all.field("role") != "master":
		return "", errors.New("the server is not a master")
	case all.field("run_id") == "":
		return "", errors.New("the server has no run_id, so a restart would go unnoticed")
	}
	return all.field("run_id") + "/" + all.field("master_replid") + "/" + all.field("cluster_my_epoch"), nil
}

// firstError prefers a failure of the connection to a refusal by the server.
func firstError(replies []rueidis.RedisResult) error {
	var refusal error
	for i := range replies {
		if err := replies[i].NonRedisError(); err != nil {
			return err
		}
		if err := replies[i].Error(); refusal == nil && err != nil && !rueidis.IsRedisNil(err) {
			refusal = redact(err)
		}
	}
	return refusal
}

// info is the text that INFO returns.
type info string

func (i info) field(name string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
