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
const holdScript = `local t, ttl = redis.call('TIME'), ARGV[2]
local now = t[1]*1000 + math.floor(t[2]/1000)
local lapse = string.format('%d', now+ttl)
for _, k in ipairs(KEYS) do
redis.call('ZADD', k, 'GT', lapse, ARGV[1])
local left = redis.call('PTTL', k)
if left < ttl+0 then redis.call('PEXPIRE', k, ttl) end
if left > 0 then redis.call('ZREMRANGEBYSCORE', k, 0, now-1) end
end`

var errMalformedReply = errors.New("malformed reply")

// batch turns the ops for one master into commands, and their replies into results.
type batch struct {
	ops []store.Op
	// cluster keeps each command within a slot.
	cluster bool
}

// run returns the ops from i on that one command serves.
func (b batch) run(i int) []store.Op {
	first, end := &b.ops[i], i+1
	alike := func(op *store.Op) bool {
		return op.Kind == first.Kind && (!b.cluster || store.Tag(op.Key) == store.Tag(first.Key)) &&
			(op.Kind == store.Get || op.Kind == store.Delete || op.Kind == store.Hold && op.Value == first.Value && op.TTL == first.TTL)
	}
	for end < len(b.ops) && alike(&b.ops[end]) {
		end++
	}
	return b.ops[i:end]
}

// command returns the words before, the keys of run, and the words after.
func command(build rueidis.Builder, before []string, run []store.Op, after ...string) rueidis.Completed {
	cmd := build.Arbitrary(before...)
	for i := range run {
		cmd = cmd.Args(run[i].Key)
	}
	return cmd.Args(after...).Build()
}

func (b batch) commands(build rueidis.Builder) ([]rueidis.Completed, error) {
	var (
		cmds  []rueidis.Completed
		run   []store.Op
		timed bool
	)
	for i := 0; i < len(b.ops); i += len(run) {
		if run = b.run(i); cmds == nil && len(run) < len(b.ops) {
			cmds = make([]rueidis.Completed, 0, len(b.ops))
		}
		switch op := &run[0]; op.Kind {
		case store.Get:
			cmds = append(cmds, command(build, []string{"MGET"}, run))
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
			cmds = append(cmds, command(build, []string{"DEL"}, run))
		case store.Hold:
			// One millisecond for rounding the TTL, and one for the server's clock.
			ttl := strconv.FormatInt(op.TTL.Milliseconds()+2, 10)
			// EVALSHA would save little, and fail whenever the server forgot the script.
			cmds = append(cmds, command(build, []string{"EVAL", holdScript, strconv.Itoa(len(run))}, run, op.Value, ttl))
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
	for i := 0; i < len(b.ops); {
		run, ok := b.run(i), true
		i += len(run)
		switch op := &run[0]; op.Kind {
		case store.Get:
			ok = readValues(run, next())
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
