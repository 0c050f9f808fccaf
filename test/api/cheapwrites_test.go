package api_test

import (
	"context"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/redisstore"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// meter counts what the holder of a secret may still use.
type meter struct {
	ID      int64
	Secret  string `gorm:"size:20;uniqueIndex"`
	OwnerID int64  `gorm:"index"`
	Quota   int64
}

func withMeters(t *testing.T, d database, cfg kasket.Config) *app {
	a := apptest.Open(t, d, nil).Migrate(&meter{})
	a.Must(a.Plain.Create([]meter{
		{Secret: "a", OwnerID: 1, Quota: 100}, {Secret: "b", OwnerID: 1}, {Secret: "c", OwnerID: 2},
	}))
	return a.Use(cfg, &meter{})
}

func meterByKey(id int) read           { return apptest.First[meter](id) }
func meterBySecret(secret string) read { return apptest.First[meter]("secret = ?", secret) }
func metersOf(owner int) read          { return apptest.Find[meter]("owner_id = ?", owner) }

func spend(db *gorm.DB) *gorm.DB {
	return db.Model(&meter{ID: 1}).Update("quota", gorm.Expr("quota - ?", 1))
}

func spendByExec(db *gorm.DB) *gorm.DB {
	return db.Exec("UPDATE meters SET quota = quota - ? WHERE id = ?", 1, 1)
}

func onRedis(t *testing.T, server *testenv.Server) kasket.Config {
	s, err := redisstore.Open("redis://" + server.Addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return kasket.Config{Store: s}
}

// statedWrites are writes by key and plain inserts, to be run in this order.
var statedWrites = []func(*gorm.DB) *gorm.DB{
	spend,
	spendByExec,
	func(db *gorm.DB) *gorm.DB { return db.Save(&meter{ID: 2, Secret: "x", OwnerID: 2}) },
	func(db *gorm.DB) *gorm.DB {
		return db.Exec("UPDATE meters SET owner_id = 1, secret = 'b' WHERE id = 2")
	},
	func(db *gorm.DB) *gorm.DB { return db.Model(&meter{}).Where([]int{2, 3}).Update("quota", 5) },
	func(db *gorm.DB) *gorm.DB { return db.Create(&meter{ID: 900, Secret: "y", OwnerID: 1}) },
	func(db *gorm.DB) *gorm.DB { return db.Delete(&meter{}, 900) },
	func(db *gorm.DB) *gorm.DB {
		return db.Exec("INSERT INTO meters (id, secret, owner_id) VALUES (900, 'y', 1)")
	},
	func(db *gorm.DB) *gorm.DB { return db.Exec("DELETE FROM meters WHERE id = ?", 900) },
	func(db *gorm.DB) *gorm.DB { return db.Create(&[]meter{{Secret: "y", OwnerID: 2}, {Secret: "z"}}) },
}

var (
	isHousekeeping = regexp.MustCompile(`kasket_control|information_schema|pg_(class|proc|backend_pid)|` +
		`sqlite_master|pragma_|CONNECTION_ID|WEIGHT_STRING`).MatchString
	addedReturning = regexp.MustCompile(` RETURNING .*txid_current\(\)$`)
)

// sentBy returns the statements of a write, each COMMIT included, without the clause that write-through adds.
func sentBy(a *app, write func(*gorm.DB) *gorm.DB) []string {
	a.T.Helper()
	sent := slices.DeleteFunc(a.Wire.During(func() { a.Must(write(a.DB)) }), isHousekeeping)
	for i := range sent {
		sent[i] = addedReturning.ReplaceAllString(sent[i], "")
	}
	return sent
}

// sendsWhatPlainGORMDoes runs each write in writer, and checks what it sends and what the readers then see.
func sendsWhatPlainGORMDoes(t *testing.T, writer *app, readers ...*app) {
	t.Helper()
	plain := apptest.Open(t, testenv.NewDatabase(t, writer.Database.Kind), nil).Migrate(&meter{})
	plain.Must(plain.Plain.Create([]meter{{Secret: "a"}, {Secret: "b"}, {Secret: "c"}}))
	reads := []read{
		meterByKey(1), meterByKey(2), meterByKey(900), meterBySecret("b"), meterBySecret("y"), metersOf(1), metersOf(2),
	}
	for _, r := range reads {
		r(writer.DB) // the claims settle together
	}
	for _, a := range readers {
		for _, r := range reads {
			hitsSoon(a, r)
		}
	}
	for i, write := range statedWrites {
		assert.Equal(t, sentBy(plain, write), sentBy(writer, write), "write %d", i)
		for _, a := range readers {
			a.Warm(reads...)
		}
	}
}

func TestAWriteByKeyOrAPlainInsertAddsNoStatement(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		sendsWhatPlainGORMDoes(t, a, a)
	})
}

func TestAWriteByKeyOrAPlainInsertAddsNoStatementInAFleet(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		shared := apptest.NewStore(t)
		a := withMeters(t, d, kasket.Config{Store: shared})
		b := apptest.Open(t, d, nil).Use(kasket.Config{Store: shared.Another()}, &meter{})
		sendsWhatPlainGORMDoes(t, a, a, b)
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestNoRowIsLockedWhileTheStoreAnswers(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		a := withMeters(t, d, kasket.Config{Store: s, Timeout: time.Minute})
		a.Warm(meterByKey(1), meterBySecret("a"), metersOf(1))
		for i, write := range statedWrites {
			calls := 0
			// Each call waits here, while another connection asks for the lock of every row.
			s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
				if apptest.Has(ops, store.Hold) || apptest.Has(ops, store.Release) {
					calls++
					locking := a.Plain.Clauses(clause.Locking{Strength: "UPDATE", Options: "NOWAIT"})
					assert.NoError(t, locking.Find(&[]meter{}).Error, "write %d, call %d", i, calls)
				}
				return next(ctx, ops)
			})
			a.Must(write(a.DB))
			require.GreaterOrEqual(t, calls, 2, "write %d", i)
		}
	}, testenv.Postgres, testenv.MariaDB, testenv.MySQL)
}

func TestAWriterThatWaitsForTheStoreHoldsUpNoOther(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		a := withMeters(t, d, kasket.Config{Store: s, Timeout: time.Minute})
		for _, write := range []func(*gorm.DB) *gorm.DB{spend, spendByExec} {
			for _, kind := range []store.Kind{store.Hold, store.Release} {
				for _, afterTheCall := range []bool{false, true} {
					a.Warm(meterByKey(1), meterBySecret("a"))
					gate := apptest.NewGate(t)
					s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
						switch {
						case !apptest.Has(ops, kind):
						case afterTheCall:
							defer gate.Pass()
						default:
							gate.Pass()
						}
						return next(ctx, ops)
					})
					slow := apptest.Go(func() error { return write(a.DB).Error })
					gate.Await()
					a.Must(write(a.DB))
					a.Same(meterBySecret("a"))
					gate.Open()
					require.NoError(t, slow())
				}
			}
		}
		a.Warm(meterByKey(1), meterBySecret("a"))
	}, testenv.Postgres, testenv.MariaDB)
}

func TestReadersOfACounterKeepHitting(t *testing.T) {
	column := func(name string) read {
		return apptest.Into(func(db *gorm.DB, dest *[]int64) *gorm.DB {
			return db.Model(&meter{}).Where("id = ?", 1).Select(name).Find(dest)
		})
	}
	reads := []read{meterBySecret("a"), meterByKey(1), column("quota"), column("owner_id")}
	for name, config := range map[string]func(*testing.T) kasket.Config{
		"in process": func(*testing.T) kasket.Config { return kasket.Config{} },
		"redis": func(t *testing.T) kasket.Config {
			cfg := onRedis(t, testenv.StartRedis(t))
			cfg.Timeout = time.Minute
			return cfg
		},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				a := withMeters(t, d, config(t))
				for _, r := range reads {
					hitsSoon(a, r)
				}
				for _, session := range []*gorm.Session{{}, {PrepareStmt: true}, {SkipDefaultTransaction: true}} {
					for _, write := range []func(*gorm.DB) *gorm.DB{spend, spendByExec} {
						require.EqualValues(t, 1, a.Must(write(a.DB.Session(session))).RowsAffected)
						a.Hit(reads...)
					}
				}
			}, testenv.Postgres)
		})
	}
}

func TestAnIndexThatNobodyReadsByIsNotClaimed(t *testing.T) {
	everywhere(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		a := withMeters(t, d, kasket.Config{Store: s, Timeout: time.Minute})
		fencesOfAMove := func(owner int) int {
			var mu sync.Mutex
			fences := map[string]bool{}
			s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
				mu.Lock()
				defer mu.Unlock()
				for _, op := range ops {
					if op.Kind == store.Hold {
						fences[op.Key] = true
					}
				}
				return next(ctx, ops)
			})
			defer s.Around(nil)
			a.Must(a.DB.Save(&meter{ID: 1, Secret: "a", OwnerID: int64(owner)}))
			return len(fences)
		}
		a.Warm(meterByKey(1))
		require.Equal(t, []string{"id"}, tableStatus(a, "meters").Indexes)
		require.Equal(t, 1, fencesOfAMove(2))

		a.Warm(metersOf(1))
		require.ElementsMatch(t, []string{"id", "owner_id"}, tableStatus(a, "meters").Indexes)
		require.Equal(t, 2, fencesOfAMove(1))
	})
}

func TestAColdListHitsOnItsSecondRead(t *testing.T) {
	for name, config := range map[string]func(*testing.T) kasket.Config{
		"in process": func(*testing.T) kasket.Config { return kasket.Config{} },
		"remote":     func(t *testing.T) kasket.Config { return kasket.Config{Store: apptest.NewStore(t)} },
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, d database) {
				a := withMeters(t, d, config(t))
				a.Miss(metersOf(1), metersOf(2), meterBySecret("c"))
				a.Must(a.DB.Create(&meter{Secret: "d", OwnerID: 1}))
				a.Miss(metersOf(1), meterBySecret("d"))
			})
		})
	}
}
