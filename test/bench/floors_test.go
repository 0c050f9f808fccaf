package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/testenv"
)

// A floor does only the part of some work that kasket cannot leave out, so it shows how much there is left to gain.
const floorName = "floor"

// noOp is GORM's chain with the query left out.
func noOp(b *testing.B) app {
	db := testenv.NewDatabase(b, testenv.Postgres).Open(b, nil)
	require.NoError(b, db.Callback().Query().Replace("gorm:query", func(*gorm.DB) {}))
	return app{db: db, name: "no-op"}
}

// leavesTrace is the empty chain, but for what GORM's query leaves in a statement, which later steps and callers read.
func leavesTrace(b *testing.B) app {
	a := noOp(b)
	built := a.db.Session(&gorm.Session{DryRun: true}).First(new(User), 1)
	callbacks.BuildQuerySQL(built)
	sql, clauses := built.Statement.SQL.String(), built.Statement.Clauses
	selected, table := clauses["SELECT"], clauses["FROM"]
	require.NoError(b, a.db.Callback().Query().Replace("gorm:query", func(db *gorm.DB) {
		db.Statement.SQL.WriteString(sql)
		db.Statement.Vars = []any{1, 1}
		db.Statement.Clauses["SELECT"], db.Statement.Clauses["FROM"] = selected, table
	}))
	return a
}

// memoryFloor is the users in a map. It copies them, and checks nothing.
type memoryFloor struct {
	chain app
	users map[int64]*User
}

func newMemoryFloor(b *testing.B) memoryFloor {
	f := memoryFloor{chain: leavesTrace(b), users: map[int64]*User{}}
	for id := int64(1); id <= rows; id++ {
		f.users[id] = new(newUser(id))
	}
	return f
}

func (f memoryFloor) read(id int64, _ *mathrand.Rand) error {
	user := new(User)
	err := f.chain.db.First(user, id).Error
	*user = *f.users[id]
	return err
}

func (f memoryFloor) byKey() contender {
	return contender{floorName, func(r *mathrand.Rand) error { return f.read(anyID(r), r) }}
}

func (f memoryFloor) byIDs(n int) contender {
	return contender{floorName, func(r *mathrand.Rand) error {
		ids, users := someIDs(r, n), new([]User)
		err := f.chain.db.Find(users, ids).Error
		*users = make([]User, n)
		for i, id := range ids {
			(*users)[i] = *f.users[id]
		}
		return err
	}}
}

// finder reads the clock as a hit does, for its view's age and for its statistics.
func (f memoryFloor) finder() contender {
	var (
		user   User
		origin = time.Now()
	)
	return contender{floorName, func(r *mathrand.Rand) error {
		began := time.Since(origin)
		user = *f.users[anyID(r)]
		user.Logins += int64(time.Since(origin) - began)
		return nil
	}}
}

// shards is how many copies there are of an index's token.
const shards = 16

// storeFloor is GORM's empty chain or a plain update, with the protocol's calls of a store. It decodes nothing.
type storeFloor struct {
	ctx          context.Context
	chain, plain app
	client       *guard.Client
	space        guard.Space
	// reads holds, for each id, the Gets of its entry, its token and its index's token.
	reads [][3]store.Op
}

func newStoreFloor(b *testing.B, plain app, s store.Store) *storeFloor {
	const tokenSize, entrySize = 8, 220
	f := &storeFloor{
		ctx: context.Background(), chain: leavesTrace(b), plain: plain, client: guard.NewClient(s, time.Second),
		space: guard.NewSpace(rand.Text()), reads: make([][3]store.Op, rows+1),
	}
	var sets []store.Op
	for id := range f.reads {
		tag := fmt.Sprintf("k1:{%s%x}", f.space, id%shards)
		keys := [...]string{fmt.Sprintf("%se%022d", tag, id), fmt.Sprintf("%st%011d", tag, id), tag + "tindex"}
		for i, size := range [...]int{entrySize, tokenSize, tokenSize} {
			f.reads[id][i] = store.Op{Kind: store.Get, Key: keys[i]}
			value := strings.Repeat("x", size)
			sets = append(sets, store.Op{Kind: store.Set, Key: keys[i], Value: value, TTL: time.Hour})
		}
	}
	_, err := f.client.Do(f.ctx, sets)
	require.NoError(b, err)
	return f
}

func (f *storeFloor) read(id int64, r *mathrand.Rand) error {
	ops := f.reads[id]
	_, err := f.client.Do(f.ctx, ops[:])
	return errors.Join(err, f.chain.read(id, r))
}

func (f *storeFloor) write(id int64, r *mathrand.Rand) error {
	var fence guard.Fence
	fence.Add([]guard.Guard{guard.NewIndex("id").Value([]byte(emails[id]))})
	_, holdErr := fence.Hold(f.ctx, f.client, f.space)
	err := f.plain.write(id, r)
	_, releaseErr := fence.Release(f.ctx, f.client)
	return errors.Join(holdErr, err, releaseErr)
}

func (f *storeFloor) byKey() contender {
	return contender{floorName, func(r *mathrand.Rand) error { return f.read(anyID(r), r) }}
}

func (f *storeFloor) byIDs(n int) contender {
	return contender{floorName, func(r *mathrand.Rand) error {
		ids, ops := someIDs(r, n), make([]store.Op, 0, 2*n+shards)
		for _, id := range ids {
			ops = append(ops, f.reads[id][:2]...)
		}
		for shard := range shards {
			ops = append(ops, f.reads[shard][2])
		}
		_, err := f.client.Do(f.ctx, ops)
		return errors.Join(err, f.chain.db.Find(new([]User), ids).Error)
	}}
}

func (f *storeFloor) update() contender {
	return contender{floorName, func(r *mathrand.Rand) error { return f.write(anyID(r), r) }}
}

// mixed has two floors. One never misses, as if rows were written through at no cost. In the other
// each write costs one miss: a query, and a call of the store before it and after it.
func (f *storeFloor) mixed(read func(int64, *mathrand.Rand) error) []contender {
	writeAndMiss := func(id int64, r *mathrand.Rand) error {
		err := f.write(id, r)
		token := f.reads[id][1]
		_, takeErr := f.client.Do(f.ctx, []store.Op{token})
		queryErr := f.plain.read(id, r)
		_, fillErr := f.client.Do(f.ctx, []store.Op{token})
		return errors.Join(err, takeErr, queryErr, fillErr)
	}
	return []contender{
		{floorName, mixed(someWrites, read, f.write)},
		{floorName + ", missing", mixed(someWrites, read, writeAndMiss)},
	}
}

// twoPings adds to a plain update only the two round trips that the protocol needs.
func twoPings(b *testing.B, plain app) contender {
	client := goRedis(b)
	return contender{"two pings", func(r *mathrand.Rand) error {
		return errors.Join(client.Ping(b.Context()).Err(), update(plain.db, r), client.Ping(b.Context()).Err())
	}}
}
