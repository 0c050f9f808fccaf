package api_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

func TestEachSpellingOfAnUpdateWritesItsRowThrough(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		a.Warm(meterByKey(1), meterBySecret("a"))
		for _, write := range []string{
			"UPDATE METERS SET QUOTA = QUOTA + 1 WHERE ID = 1",
			`UPDATE public."meters" SET quota = quota + 1 WHERE id = '1'; -- spend`,
			"UPDATE meters AS M SET quota = M.quota + 1 WHERE m.id = 1 -- spend",
			`UPDATE meters "M m" SET quota = quota + 1 WHERE id IN (1) AND quota > 0`,
			"UPDATE meters SET quota = quota + 1 WHERE id = 1 RETURNING quota",
		} {
			require.EqualValues(t, 1, a.Must(a.DB.Exec(write)).RowsAffected, write)
			a.Hit(meterByKey(1), meterBySecret("a"))
		}
		require.Zero(t, a.Must(a.DB.Exec("UPDATE meters SET quota = 0 WHERE id = 1 AND quota < 0")).RowsAffected)
		a.Warm(meterByKey(1))
	}, testenv.Postgres)
}

func TestAJobThatOnlyWritesStopsReturningRows(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		returnsItsRow := func() bool {
			const spend = "UPDATE meters SET quota = quota + 1 WHERE id = 1"
			statements := a.Wire.During(func() { a.Must(a.DB.Exec(spend)) })
			return strings.Contains(strings.Join(statements, " "), "RETURNING")
		}
		for range 2 {
			a.Warm(meterByKey(1))
			for range 16 {
				require.True(t, returnsItsRow())
			}
			require.False(t, returnsItsRow())
			a.Miss(meterByKey(1))
		}
	}, testenv.Postgres)
}

func TestWriteThroughLeavesTheApplicationItsOwnReturning(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		const update = "UPDATE meters SET quota = 7 WHERE id = 1"
		returning := func(columns ...clause.Column) read {
			return apptest.Into(func(db *gorm.DB, dest *meter) *gorm.DB {
				return db.Model(dest).Clauses(clause.Returning{Columns: columns}).Where(1).Update("quota", 7)
			})
		}
		scanned := func(sql string) read {
			return apptest.Into(func(db *gorm.DB, dest *[]map[string]any) *gorm.DB { return db.Raw(sql).Scan(dest) })
		}
		for _, write := range []read{
			returning(), returning(clause.Column{Name: "secret"}),
			scanned(update), scanned(update + " RETURNING *"), scanned(update + " RETURNING quota + 1 id, 1"),
			scanned(update + " RETURNING nonsense"), scanned(update + " RETURNING"), scanned(update + " AND"),
			scanned("UPDATE meters SET secret = 'b' WHERE id = 1"),
		} {
			a.Warm(meterByKey(1))
			assert.Equal(t, write(a.Plain), write(a.DB))
		}
		a.Warm(meterByKey(1))
	}, testenv.Postgres)
}

func TestRowsWithCompositeAndTextKeysAreWrittenThrough(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withCodes(t, d, "CREATE EXTENSION citext",
			"CREATE TABLE codes (z citext, a citext, code text UNIQUE, n bigint, PRIMARY KEY (z, a))",
			"INSERT INTO codes VALUES ('x', 'y', 'one', 0), ('y', 'x', 'two', 0), ('x ', 'y', 'three', 0)")
		written := []read{codesWhere("z = 'x' AND a = 'y'"), codesWhere("code = 'one'")}
		others := []read{
			codesWhere("z = 'X' AND a = 'Y'"), codesWhere("z = 'y' AND a = 'x'"), codesWhere("z = 'x ' AND a = 'y'"),
			codesWhere("code = 'two'"), codesWhere("code = 'three'"), codesWhere("z = 'y'"),
		}
		for _, where := range []string{"z = 'x' AND a = 'y'", "(a, z) IN (('y', 'x'))"} {
			stays(a, func() { run(a, "UPDATE codes SET n = n + 1 WHERE "+where) }, others, written)
		}
		stays(a, func() { run(a, "UPDATE codes SET n = 9 WHERE z = 'X' AND a = 'Y'") }, append(written, others...), nil)
	}, testenv.Postgres)
}

// hookedMeter runs a function in the transaction that GORM begins for its update.
type hookedMeter struct {
	ID, Quota int64
	After     func(*gorm.DB) error `gorm:"-"`
}

func (hookedMeter) TableName() string                { return "meters" }
func (h *hookedMeter) AfterUpdate(tx *gorm.DB) error { return h.After(tx) }

func TestWhatAHookDoesAfterAnUpdateIsNotLost(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		failure := errors.New("no")
		for i, hook := range []func(*gorm.DB) error{
			func(tx *gorm.DB) error { return spend(tx).Error },
			func(tx *gorm.DB) error { return tx.Exec("UPDATE meters SET owner_id = owner_id + 1").Error },
			func(*gorm.DB) error { return failure },
			func(tx *gorm.DB) error {
				_ = tx.Transaction(func(tx *gorm.DB) error { return errors.Join(spend(tx).Error, failure) })
				return nil
			},
			func(tx *gorm.DB) error {
				tx.Raw("SELECT nonsense").Scan(new(int)) // PostgreSQL will not commit now
				return nil
			},
			func(*gorm.DB) error {
				a.Same(meterByKey(1))
				a.Same(meterBySecret("a"))
				return nil
			},
			func(tx *gorm.DB) error { return tx.Delete(&meter{}, 1).Error },
		} {
			reads := []read{meterByKey(1), meterBySecret("a"), metersOf(1), metersOf(2)}
			stays(a, func() { a.DB.Model(&hookedMeter{ID: 1, After: hook}).Update("quota", 10*i) }, reads, nil)
		}
	}, testenv.Postgres, testenv.MariaDB)
}

func TestAnUpdateOutlastsAMigrationByAnotherTool(t *testing.T) {
	for name, migration := range map[string]string{
		"dropped": "ALTER TABLE meters DROP owner_id",
		"retyped": "ALTER TABLE meters ALTER owner_id TYPE int",
	} {
		t.Run(name, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				writers := []*app{withMeters(t, d, kasket.Config{})}
				writers = append(writers, withMeters(t, testenv.NewDatabase(t, d.Kind), kasket.Config{}))
				for i, write := range []func(*gorm.DB) *gorm.DB{spend, spendByExec} {
					a, quota := writers[i], rawRows("SELECT quota FROM meters WHERE id = 1")
					a.Warm(quota)
					a.Must(write(a.DB))
					a.Must(a.Plain.Exec(migration))
					require.EqualValues(t, 1, a.Must(write(a.DB)).RowsAffected)
					a.Same(quota)
					require.Equal(t, []map[string]any{{"quota": int64(98)}}, quota(a.Plain).Value)
				}
			}, testenv.Postgres)
		})
	}
}

func TestAVetoedRowIsNotWrittenThrough(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := newLeague(t, d, &memo{})
		a.Warm(apptest.First[memo](1))
		run(a, "UPDATE memos SET secret = true WHERE id = 1")
		for range 2 {
			a.Wire.Queries()
			a.Same(apptest.First[memo](1))
			require.NotEmpty(t, a.Wire.Queries())
		}
	}, testenv.Postgres)
}

func TestAUniqueValueFollowsItsRow(t *testing.T) {
	for name, declaration := range map[string]any{
		"all columns":  &meter{},
		"some columns": kasket.Model(&meter{}).Columns("quota").HasKasketOn("secret"),
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(t *testing.T, d database) {
				a := apptest.Open(t, d, nil).Migrate(&meter{}).Use(kasket.Config{}, declaration)
				run(a, "INSERT INTO meters (id, secret, quota) VALUES (1, 'a', 1), (2, 'b', 2)")
				quotaOf := func(s string) read { return rawRows("SELECT quota FROM meters WHERE secret = ?", s) }
				for _, write := range []string{
					"UPDATE meters SET quota = 5 WHERE id = 1",
					"UPDATE meters SET secret = 'c' WHERE id = 1",
					"UPDATE meters SET secret = 'a' WHERE id = 2",
					"UPDATE meters SET secret = 'A' WHERE id = 2",
					"UPDATE meters SET secret = NULL WHERE id = 2",
					"DELETE FROM meters WHERE id = 1",
					"INSERT INTO meters (id, secret, quota) VALUES (1, 'd', 9)",
				} {
					stays(a, func() { run(a, write) }, []read{quotaOf("a"), quotaOf("b"), quotaOf("c")}, nil)
				}
			})
		})
	}
}

func TestAFetchOverAUniqueValueEndsWithEachWriteOfItsRow(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		a := withMeters(t, d, kasket.Config{})
		quota := func(db *gorm.DB) apptest.Answer {
			found, err := kasket.Fetch(db, "quota", func(db *gorm.DB) (found meter, err error) {
				err = db.First(&found, "secret = ?", "a").Error
				return found, err
			})
			assert.NoError(t, err)
			return apptest.Answer{Value: found}
		}
		for _, write := range []func(){
			func() { a.Must(spend(a.DB)) },
			func() { a.Must(spendByExec(a.DB)) },
			func() {
				outside := func() error { return spend(a.Plain).Error }
				require.NoError(t, a.Cache.Dirty(a.DB.Model(&meter{ID: 1}), outside))
			},
			func() {
				a.Must(spend(a.Plain))
				require.NoError(t, a.Cache.Invalidate(a.DB.Model(&meter{}).Where("owner_id = ?", 1)))
			},
		} {
			follows(a, write, meterBySecret("a"), quota, metersOf(1), meterByKey(1))
		}
	}, testenv.Postgres, testenv.SQLite)
}

// modestStore has fewer abilities than the store inside.
type modestStore struct {
	*apptest.Store
	traits store.Traits
}

func (s modestStore) Traits() store.Traits { return s.traits }

func TestAStoreWithoutSwapIsNeverAskedForIt(t *testing.T) {
	for name, traits := range map[string]store.Traits{"with Release": {}, "without Release": {HoldsLapse: true}} {
		t.Run(name, func(t *testing.T) {
			on(t, func(t *testing.T, d database) {
				s := apptest.NewStore(t)
				s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
					assert.False(t, apptest.Has(ops, store.Swap))
					return next(ctx, ops)
				})
				a := withMeters(t, d, kasket.Config{Store: modestStore{s, traits}})
				for _, write := range statedWrites {
					reads := []read{meterByKey(1), meterBySecret("b"), metersOf(1), metersOf(2)}
					stays(a, func() { a.Must(write(a.DB)) }, reads, nil)
				}
			}, testenv.Postgres)
		})
	}
}

func TestAnUpdateThatIsCancelledBeforeItIsSentLeavesItsTableCached(t *testing.T) {
	on(t, func(t *testing.T, d database) {
		s := apptest.NewStore(t)
		a := withMeters(t, d, kasket.Config{Store: s})
		for _, write := range []func(*gorm.DB) *gorm.DB{spend, spendByExec} {
			a.Warm(meterByKey(1), meterByKey(2))
			request, cancel := context.WithCancel(t.Context())
			s.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
				if apptest.Has(ops, store.Hold) {
					cancel()
				}
				return next(ctx, ops)
			})
			require.Error(t, write(a.DB.WithContext(request)).Error)
			a.Hit(meterByKey(2))
			hitsSoon(a, meterByKey(1))
		}
	}, testenv.Postgres, testenv.MariaDB)
}
