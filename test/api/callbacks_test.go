package api_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/plugin/dbresolver"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
	m "github.com/kasket-go/kasket/testmodels"
)

// callbackChain is the part of GORM's unexported processor that the tests need.
type callbackChain interface {
	Register(name string, fn func(*gorm.DB)) error
	Replace(name string, fn func(*gorm.DB)) error
	Remove(name string) error
}

// gormCallback is one of GORM's callbacks, as another plugin would write it, and a write that runs it.
type gormCallback struct {
	name  string
	chain callbackChain
	plain func(*gorm.DB)
	write func(db *gorm.DB, id int64) error
}

func gormCallbacks(db *gorm.DB) []gormCallback {
	chains := db.Callback()
	cfg := &callbacks.Config{
		CreateClauses: chains.Create().Clauses,
		UpdateClauses: chains.Update().Clauses,
		DeleteClauses: chains.Delete().Clauses,
	}
	const raw = "UPDATE posts SET title = 'new' WHERE id = ?"
	update := func(db *gorm.DB, id int64) error { return retitle(db, int(id), "new").Error }
	return []gormCallback{
		{"gorm:create", chains.Create(), callbacks.Create(cfg), func(db *gorm.DB, _ int64) error {
			return db.Create(&m.Post{BlogID: 1}).Error
		}},
		{"gorm:update", chains.Update(), callbacks.Update(cfg), update},
		{"gorm:delete", chains.Delete(), callbacks.Delete(cfg), func(db *gorm.DB, id int64) error {
			return db.Delete(&m.Post{ID: id}).Error
		}},
		{"gorm:raw", chains.Raw(), callbacks.RawExec, func(db *gorm.DB, id int64) error {
			return db.Exec(raw, id).Error
		}},
		{"gorm:row", chains.Row(), callbacks.RowQuery, func(db *gorm.DB, id int64) error {
			return drainRows(db.Raw(raw, id).Rows())
		}},
		{"gorm:begin_transaction", chains.Update(), callbacks.BeginTransaction, update},
		{"gorm:commit_or_rollback_transaction", chains.Update(), callbacks.CommitOrRollbackTransaction, update},
	}
}

// callbackChanges are the ways to take a callback over.
var callbackChanges = map[string]func(gormCallback) error{
	"replaced": func(c gormCallback) error { return c.chain.Replace(c.name, c.plain) },
	"removed": func(c gormCallback) error {
		if c.name == "gorm:begin_transaction" {
			return c.chain.Remove(c.name) // the write does without
		}
		return errors.Join(c.chain.Remove(c.name), c.chain.Register("app:instead", c.plain))
	},
}

// writingHandles each run a write on another kind of handle.
var writingHandles = map[string]func(a *app, write func(*gorm.DB) error) error{
	"the pool":      func(a *app, write func(*gorm.DB) error) error { return write(a.DB) },
	"a transaction": func(a *app, write func(*gorm.DB) error) error { return a.DB.Transaction(write) },
	"db.Connection": func(a *app, write func(*gorm.DB) error) error { return a.DB.Connection(write) },
	"a transaction on db.Connection": func(a *app, write func(*gorm.DB) error) error {
		return unseenTransactions["on db.Connection"](a, nil, write)
	},
	"the user's sql.Tx": func(a *app, write func(*gorm.DB) error) error {
		return unseenTransactions["the user's own"](a, nil, write)
	},
}

// openWithResolver returns an app that has dbresolver "before" or "after" the plugin, or else not at all.
func openWithResolver(t *testing.T, d database, order string) *app {
	a := apptest.Open(t, d, nil)
	source, _ := apptest.OpenWired(t, d)
	resolver := dbresolver.Register(dbresolver.Config{Sources: []gorm.Dialector{d.DialectorOn(source)}})
	if order == "before" {
		require.NoError(t, a.DB.Use(resolver))
	}
	a.Use(kasket.Config{})
	if order == "after" {
		require.NoError(t, a.DB.Use(resolver))
	}
	return a
}

func TestAWriteIsSeenWhateverBecomesOfGORMsCallbacks(t *testing.T) {
	t.Parallel()
	for order, kinds := range map[string][]string{
		"none":   {testenv.SQLite, testenv.Postgres, testenv.MySQL},
		"before": {testenv.SQLite},
		"after":  {testenv.SQLite},
	} {
		t.Run("dbresolver "+order, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				setup := seedPosts(apptest.Open(t, d, nil).Migrate(&m.Post{}))
				for i, named := range gormCallbacks(setup.DB) {
					for how, change := range callbackChanges {
						t.Run(named.name+" "+how, func(t *testing.T) {
							a := openWithResolver(t, d, order)
							callback := gormCallbacks(a.DB)[i]
							require.NoError(t, change(callback))
							isSeenOnEachHandle(t, a, callback.write)
						})
					}
				}
			}, kinds...)
		})
	}
}

func isSeenOnEachHandle(t *testing.T, a *app, write func(db *gorm.DB, id int64) error) {
	for name, handle := range writingHandles {
		subtest(t, a, name, func() {
			target := m.Post{BlogID: 1}
			a.Must(a.Plain.Create(&target))
			isSeen(a, func() error { return handle(a, func(db *gorm.DB) error { return write(db, target.ID) }) })
		})
	}
}

func TestReplacingTheQueryCallbackIsLoggedAndHidesNoWrite(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newBlog(t, d)
		views := apptest.Into(func(db *gorm.DB, n *int64) *gorm.DB {
			return db.Model(&m.Post{}).Where("id = ?", 1).Select("views").Scan(n)
		})
		hitsSoon(a, views)
		require.NoError(t, a.DB.Callback().Query().Replace("gorm:query", callbacks.Query))
		for range 3 {
			a.Must(a.DB.Raw(addView(d)).Find(new([]int64)))
			a.Same(views)
			a.Same(post(1))
		}
		a.WarnedOnce("gorm:query")
	}, testenv.SQLite, testenv.Postgres)
}

// shardingStandIn has the name of gorm.io/sharding. Like it, it puts a new pool
// around that of each statement, which claims to be a transaction.
type shardingStandIn struct{}

func (shardingStandIn) Name() string { return "gorm:sharding" }

func (s shardingStandIn) Initialize(db *gorm.DB) error {
	wrap := func(db *gorm.DB) { db.Statement.ConnPool = &shardedPool{db.Statement.ConnPool} }
	chains := db.Callback()
	return errors.Join(
		chains.Create().Before("*").Register(s.Name(), wrap), chains.Query().Before("*").Register(s.Name(), wrap),
		chains.Update().Before("*").Register(s.Name(), wrap), chains.Delete().Before("*").Register(s.Name(), wrap),
		chains.Row().Before("*").Register(s.Name(), wrap), chains.Raw().Before("*").Register(s.Name(), wrap))
}

type shardedPool struct{ gorm.ConnPool }

func (p *shardedPool) BeginTx(ctx context.Context, options *sql.TxOptions) (gorm.ConnPool, error) {
	if inner, ok := p.ConnPool.(gorm.ConnPoolBeginner); ok {
		return inner.BeginTx(ctx, options)
	}
	return p, nil
}

func (*shardedPool) Commit() error   { return nil }
func (*shardedPool) Rollback() error { return nil }

func TestShardingIsRefusedByName(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		t.Run("before kasket", func(t *testing.T) {
			a := apptest.Open(t, d, nil)
			require.NoError(t, a.DB.Use(shardingStandIn{}))
			cache := kasket.Plugin(kasket.Config{})
			defer cache.Close()
			require.ErrorContains(t, a.DB.Use(cache), "sharding")
		})
		// GORM tells no plugin of a later one, so it is the writes that are refused.
		t.Run("after kasket", func(t *testing.T) {
			a := newBlog(t, d)
			hitsSoon(a, post(1))
			require.NoError(t, a.DB.Use(shardingStandIn{}))
			require.ErrorContains(t, a.DB.Exec(addView(d)).Error, "sharding")
			require.ErrorContains(t, retitle(a.DB, 1, "new").Error, "sharding")
			require.Equal(t, "Post 1", titleOf(t, a.Plain, 1))
		})
	}, testenv.SQLite)
}
