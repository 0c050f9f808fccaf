package redisstore

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

// A fence is a sorted set of writers, each scored with the millisecond of the
// server's clock at which its hold lapses. The key outlasts them all.
//
// ZADD must be the first write: Redis lets a script that has written go on
// beyond its memory limit.
const holdScript = `local k, t = KEYS[1], redis.call('TIME')
local now = t[1]*1000 + math.floor(t[2]/1000)
redis.call('ZADD', k, 'GT', string.format('%d', now+ARGV[2]), ARGV[1])
local left = redis.call('PTTL', k)
if left < ARGV[2]+0 then redis.call('PEXPIRE', k, ARGV[2]) end
if left > 0 then redis.call('ZREMRANGEBYSCORE', k, 0, now-1) end`

var errMalformedReply = errors.New("malformed reply")

// batch turns the ops for one master into commands, and their replies into results.
type batch struct {
	ops []store.Op
	// cluster keeps each MGET within a slot.
	cluster bool
}

// gets returns the run of Gets that starts at i.
func (b batch) gets(i int) []store.Op {
	end := i + 1
	for end < len(b.ops) && b.ops[end].Kind == store.Get &&
		(!b.cluster || store.Tag(b.ops[end].Key) == store.Tag(b.ops[i].Key)) {
		end++
	}
	return b.ops[i:end]
}

func (b batch) commands(build rueidis.Builder) ([]rueidis.Completed, error) {
	var cmds []rueidis.Completed
	timed := false
	for i := 0; i < len(b.ops); i++ {
		if cmds == nil && b.ops[i].Kind != store.Get {
			cmds = make([]rueidis.Completed, 0, len(b.ops)+3)
		}
		switch op := &b.ops[i]; op.Kind {
		case store.Get:
			mget, run := build.Arbitrary("MGET"), b.gets(i)
			for j := range run {
				mget = mget.Args(run[j].Key)
			}
			cmds = append(cmds, mget.Build())
			i += len(run) - 1
		case store.Set:
			if op.TTL < time.Millisecond {
				cmds = append(cmds, build.Del().Key(op.Key).Build())
			} else {
				cmds = append(cmds, build.Set().Key(op.Key).Value(op.Value).Px(op.TTL).Build())
			}
		case store.GetOrSet:
			ttl := max(op.TTL, time.Millisecond)
			cmds = append(cmds,
				build.Set().Key(op.Key).Value(op.Value).Nx().Px(ttl).Build(),
				build.Getex().Key(op.Key).Px(ttl).Build())
		case store.Delete:
			cmds = append(cmds, build.Del().Key(op.Key).Build())
		case store.Hold:
			// One millisecond for rounding the TTL, and one for the server's clock.
			ttl := strconv.FormatInt(op.TTL.Milliseconds()+2, 10)
			// EVALSHA would save little, and fail whenever the server forgot the script.
			cmds = append(cmds, build.Arbitrary("EVAL", holdScript, "1", op.Key, op.Value, ttl).Build())
		case store.Held:
			// A time taken earlier can only make a hold seem to last longer.
			if !timed {
				cmds, timed = append(cmds, build.Time().Build()), true
			}
			cmds = append(cmds, build.Arbitrary("ZRANGE", op.Key, "-1", "-1", "WITHSCORES").Build())
		case store.Release:
			cmds = append(cmds, build.Zrem().Key(op.Key).Member(op.Value).Build())
		default:
			return nil, fmt.Errorf("unknown operation %d", op.Kind)
		}
	}
	return cmds, nil
}

// read mirrors commands. None of the replies is an error.
func (b batch) read(replies []rueidis.RedisResult) error {
	next := func() *rueidis.RedisResult {
		reply := &replies[0]
		replies = replies[1:]
		return reply
	}
	var now int64
	for i := 0; i < len(b.ops); i++ {
		ok := true
		switch op := &b.ops[i]; op.Kind {
		case store.Get:
			run := b.gets(i)
			ok = readValues(run, next())
			i += len(run) - 1
		case store.GetOrSet:
			next()
			value, err := next().ToString()
			op.Value, ok = value, err == nil || rueidis.IsRedisNil(err)
		case store.Held:
			if now == 0 {
				now, ok = readTime(next())
			}
			latest, err := next().AsZScores()
			op.Found, ok = len(latest) > 0 && latest[0].Score >= float64(now), ok && err == nil
		default:
			next()
		}
		if !ok {
			return errMalformedReply
		}
	}
	return nil
}

func readValues(gets []store.Op, reply *rueidis.RedisResult) bool {
	values, err := reply.ToArray()
	if err != nil || len(values) != len(gets) {
		return false
	}
	for i := range values {
		value, err := values[i].ToString()
		gets[i].Value, gets[i].Found = value, err == nil
	}
	return true
}

// readTime returns milliseconds, which are positive if ok.
func readTime(reply *rueidis.RedisResult) (now int64, ok bool) {
	t, err := reply.AsIntSlice()
	if err != nil || len(t) != 2 {
		return 0, false
	}
	now = t[0]*1000 + t[1]/1000
	return now, now > 0
}
