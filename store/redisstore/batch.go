package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store"
)

// A fence is a sorted set of writers, each scored with the millisecond of the
// server's clock at which its hold lapses. The key outlasts them all. A hold
// counts until the key expires or the next Hold removes it, so whatever that clock
// does, Release finds its writer only if no reader has overlooked it.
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

// The key then lasts only as long as the holds that are left.
const releaseScript = `local found = {}
for i, k in ipairs(KEYS) do
found[i] = redis.call('ZREM', k, ARGV[1])
local last = redis.call('ZRANGE', k, -1, -1, 'WITHSCORES')[2]
if last then
local t = redis.call('TIME')
redis.call('PEXPIRE', k, string.format('%d', last - t[1]*1000 - math.floor(t[2]/1000)))
end
end
return found`

// The key is deleted first, because that must happen even if the server is full.
const swapScript = `local old = redis.call('MGET', KEYS[1])[1]
redis.call('DEL', KEYS[1])
if old == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end`

var errMalformedReply = errors.New("malformed reply")

// batch turns the ops for one master into commands, and their replies into results.
type batch struct {
	ops []store.Op
	// cluster is set if even MGET must stay within a slot.
	cluster bool
}

// group returns the ops from i on that one command serves.
func (b batch) group(i int) []store.Op {
	end := i + 1
	for end < len(b.ops) && b.shareCommand(&b.ops[i], &b.ops[end]) {
		end++
	}
	return b.ops[i:end]
}

// shareCommand keeps writes within a tag even on what looks like one server. It
// may be a proxy for several shards, and Redis Enterprise's lets MGET cross
// slots, but never a script, nor DEL in an Active-Active database.
func (b batch) shareCommand(first, next *store.Op) bool {
	if first.Kind != next.Kind {
		return false
	}
	switch first.Kind {
	case store.Get:
		return !b.cluster || sameTag(first, next)
	case store.Delete:
		return sameTag(first, next)
	case store.Hold, store.Release:
		return sameTag(first, next) && first.Value == next.Value && first.TTL == next.TTL
	}
	return false
}

func sameTag(a, b *store.Op) bool { return store.Tag(a.Key) == store.Tag(b.Key) }

// command returns the words before, the keys of group, and the words after.
func command(build rueidis.Builder, before []string, group []store.Op, after ...string) rueidis.Completed {
	cmd := build.Arbitrary(before...)
	for i := range group {
		cmd = cmd.Args(group[i].Key)
	}
	return cmd.Args(after...).Build()
}

func (b batch) commands(build rueidis.Builder) ([]rueidis.Completed, error) {
	var cmds []rueidis.Completed
	for i := 0; i < len(b.ops); {
		group := b.group(i)
		i += len(group)
		if cmds == nil && len(group) < len(b.ops) {
			cmds = make([]rueidis.Completed, 0, len(b.ops))
		}
		switch op := &group[0]; op.Kind {
		case store.Get:
			cmds = append(cmds, command(build, []string{"MGET"}, group))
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
			cmds = append(cmds, command(build, []string{"DEL"}, group))
		case store.Hold:
			// One millisecond for rounding the TTL, and one for the server's clock.
			ttl := strconv.FormatInt(op.TTL.Milliseconds()+2, 10)
			// EVALSHA would save little, and fail whenever the server forgot the script.
			eval := []string{"EVAL", holdScript, strconv.Itoa(len(group))}
			cmds = append(cmds, command(build, eval, group, op.Value, ttl))
		case store.Held:
			// Of the last two holds, at most one is left out.
			cmds = append(cmds, build.Arbitrary("ZRANGE", op.Key, "-2", "-1").Build())
		case store.Release:
			eval := []string{"EVAL", releaseScript, strconv.Itoa(len(group))}
			cmds = append(cmds, command(build, eval, group, op.Value))
		case store.Swap:
			ttl := strconv.FormatInt(max(op.TTL.Milliseconds(), 1), 10)
			cmds = append(cmds, command(build, []string{"EVAL", swapScript, "1"}, group, op.Old, op.Value, ttl))
		case store.Append:
			cmds = append(cmds, appendCommands(build, op)...)
		case store.Tail:
			cmds = append(cmds, tailCommand(build, op))
		default:
			return nil, fmt.Errorf("unknown operation %d", op.Kind)
		}
	}
	return cmds, nil
}

// read mirrors commands. None of the replies is an error.
func (b batch) read(replies []rueidis.RedisResult) error {
	r := replyReader{replies: replies}
	for i := 0; i < len(b.ops); {
		group := b.group(i)
		i += len(group)
		var err error
		switch op := &group[0]; op.Kind {
		case store.Get:
			err = r.readGets(group)
		case store.GetOrSet:
			err = r.readGetOrSet(op)
		case store.Held:
			err = r.readHeld(op)
		case store.Release:
			err = r.readReleases(group)
		case store.Append:
			r.next()
			r.next()
		case store.Tail:
			err = r.readTail(op)
		default:
			r.next()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replyReader goes through the replies to one batch.
type replyReader struct {
	replies []rueidis.RedisResult
}

func (r *replyReader) next() *rueidis.RedisResult {
	reply := &r.replies[0]
	r.replies = r.replies[1:]
	return reply
}

func (r *replyReader) readGets(gets []store.Op) error {
	values, err := r.next().ToArray()
	if err != nil || len(values) != len(gets) {
		return errMalformedReply
	}
	for i := range values {
		value, err := values[i].ToString()
		gets[i].Value = value
		gets[i].Found = err == nil
	}
	return nil
}

func (r *replyReader) readGetOrSet(op *store.Op) error {
	r.next() // whether SET stored the value does not matter
	value, err := r.next().ToString()
	if err != nil && !rueidis.IsRedisNil(err) {
		return errMalformedReply
	}
	op.Value = value
	return nil
}

func (r *replyReader) readHeld(op *store.Op) error {
	writers, err := r.next().AsStrSlice()
	if err != nil {
		return errMalformedReply
	}
	op.Found = slices.ContainsFunc(writers, func(writer string) bool { return writer != op.Value })
	return nil
}

func (r *replyReader) readReleases(releases []store.Op) error {
	removed, err := r.next().AsIntSlice()
	if err != nil || len(removed) != len(releases) {
		return errMalformedReply
	}
	for i := range releases {
		releases[i].Found = removed[i] > 0
	}
	return nil
}
