package faulttest

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/test/apptest"
)

// firstVersions tells the tenants' items apart.
var firstVersions = map[string]int64{"a": 100, "b": 200}

// addTenants copies the items into schemas a and b.
func (s *scene) addTenants() {
	for tenant, version := range firstVersions {
		s.migrate(fmt.Sprintf(`CREATE SCHEMA %[1]s; CREATE TABLE %[1]s.items (LIKE public.items INCLUDING INDEXES);
			INSERT INTO %[1]s.items SELECT id, %[2]d, shelf, label FROM public.items`, tenant, version))
	}
}

func TestTenantsKeepApartWhenAFunctionSetsTheSearchPath(t *testing.T) {
	t.Parallel()
	for name, enter := range map[string]string{
		"set_config":          "SELECT set_config('search_path', '%s', false)",
		"an SQL function":     "SELECT public.enter('%s')",
		"a STABLE function":   "SELECT public.enter_stably('%s')",
		"a function's callee": "SELECT public.log_in('%s')",
		"dynamic SQL":         "SELECT public.enter_dynamically('%s')",
		"a procedure":         "CALL public.move_to('%s')",
		"a DO block":          "DO $$ BEGIN PERFORM public.enter('%s'); END $$",
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				s.addTenants()
				s.migrate(`CREATE FUNCTION enter(t text) RETURNS text LANGUAGE sql
						AS $$ SELECT set_config('search_path', t, false) $$;
					CREATE FUNCTION enter_stably(t text) RETURNS text LANGUAGE sql STABLE
						AS $$ SELECT set_config('search_path', t, false) $$;
					CREATE FUNCTION log_in(t text) RETURNS void LANGUAGE plpgsql
						AS $$ BEGIN PERFORM public.enter(t); END $$;
					CREATE FUNCTION enter_dynamically(t text) RETURNS void LANGUAGE plpgsql
						AS $$ BEGIN EXECUTE 'SET search_path = ' || quote_ident(t); END $$;
					CREATE PROCEDURE move_to(t text) LANGUAGE sql AS $$ SELECT public.enter(t) $$`)
				p := s.joinPrivately()
				p.Pool.SetMaxOpenConns(1)
				s.settle(item(1), p)
				for _, tenant := range []string{"a", "b", "a", "b"} {
					p.run(fmt.Sprintf(enter, tenant))
					for range 3 {
						require.Equal(s, Item{ID: 1, Version: firstVersions[tenant]}, item(1)(p.DB).Value)
					}
					rest(viewTTL)
				}
			})
		})
	}
}

type tenantKey struct{}

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func forTenant(db *gorm.DB, tenant string) *gorm.DB {
	return db.WithContext(context.WithValue(context.Background(), tenantKey{}, tenant))
}

func asTenant(tenant string, read apptest.Read) apptest.Read {
	return func(db *gorm.DB) apptest.Answer { return read(forTenant(db, tenant)) }
}

// fetchedVersion is item 1's version through Fetch, under one key for all tenants.
func fetchedVersion(db *gorm.DB) apptest.Answer {
	version, err := kasket.Fetch(db, "version", func(db *gorm.DB) (int64, error) {
		var found Item
		err := db.First(&found, 1).Error
		return found.Version, err
	})
	return apptest.Answer{Value: version, Err: fmt.Sprint(err)}
}

// openTenantPool returns a pool whose connections take their search path from the context.
func (s *scene) openTenantPool() *sql.DB {
	cfg, err := pgx.ParseConfig(s.database.DSN)
	require.NoError(s, err)
	setPath := func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SET search_path = "+cmp.Or(tenantOf(ctx), "DEFAULT"))
		return err
	}
	pool := stdlib.OpenDB(*cfg, stdlib.OptionAfterConnect(setPath), stdlib.OptionResetSession(setPath))
	s.Cleanup(func() { _ = pool.Close() })
	return pool
}

// joinWithTenantPool starts a process on such a pool. Its oracle has one too.
func (s *scene) joinWithTenantPool(cfg kasket.Config) *process {
	a := apptest.OpenOn(s, s.database, s.openTenantPool(), nil)
	a.Plain = apptest.OpenOn(s, s.database, s.openTenantPool(), nil).DB
	cfg.Store = s.store.Another()
	return &process{App: a.Use(cfg, byShelf())}
}

// playWithTenants plays a script with the items in the default schema too, and without.
func playWithTenants(t *testing.T, script func(*scene)) {
	t.Parallel()
	for name, shared := range map[string]bool{"public has the table": true, "only tenants have it": false} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				s.addTenants()
				if !shared {
					s.migrate("DROP TABLE public.items CASCADE")
				}
				script(s)
			})
		})
	}
}

var tenantReads = []apptest.Read{item(1), shelf(0), fetchedVersion}

func TestTenantsKeepApartWhenAHookSetsTheSearchPath(t *testing.T) {
	playWithTenants(t, func(s *scene) {
		p := s.joinWithTenantPool(kasket.Config{})
		for round, writer := range []string{"a", "b", "a", "b"} {
			for _, tenant := range []string{"a", "a", "b", "b"} {
				for _, read := range tenantReads {
					p.Same(asTenant(tenant, read))
				}
			}
			require.NoError(s, bump(forTenant(p.DB, writer), 1))
			want := Item{ID: 1, Version: firstVersions[writer] + int64(round/2+1)}
			require.Equal(s, want, asTenant(writer, item(1))(p.DB).Value)
			rest(viewTTL)
		}
		p.WarnedOnce("SearchPath")
	})
}

func TestWithSearchPathEachTenantHitsAndIsInvalidatedAlone(t *testing.T) {
	playWithTenants(t, func(s *scene) {
		p := s.joinWithTenantPool(kasket.Config{SearchPath: tenantOf})
		for _, write := range []func(*gorm.DB) error{
			func(db *gorm.DB) error { return bump(db, 1) },
			func(db *gorm.DB) error { return db.Exec("UPDATE items SET version = version + 1").Error },
			func(db *gorm.DB) error { return db.Transaction(func(tx *gorm.DB) error { return bump(tx, 1) }) },
		} {
			for writer, other := range map[string]string{"a": "b", "b": "a"} {
				for _, read := range tenantReads {
					s.settle(asTenant(writer, read), p)
					s.settle(asTenant(other, read), p)
				}
				require.NoError(s, write(forTenant(p.DB, writer)))
				for _, read := range tenantReads {
					p.Same(asTenant(writer, read))
					p.Hit(asTenant(other, read))
				}
			}
		}
		p.run("UPDATE a.items SET version = 7") // by its full name, for no tenant
		p.Same(asTenant("a", item(1)))
		p.Hit(asTenant("b", item(1)))
		require.Empty(s, p.Warnings())
	})
}

func TestTablesThatMerelyShareANameKeepHitting(t *testing.T) {
	play(t, func(s *scene) {
		s.migrate("CREATE SCHEMA auth", "CREATE TABLE auth.items (id bigint PRIMARY KEY, secret text)")
		p := s.joinPrivately()
		require.LessOrEqual(s, s.settle(item(1), p), viewTTL)
		p.run("INSERT INTO auth.items VALUES (1, 'x')")
		p.Hit(item(1))
		require.Empty(s, p.Warnings())
	})
}

func TestTenantsWithTheirPathInTheDSNKeepHitting(t *testing.T) {
	play(t, func(s *scene) {
		s.addTenants()
		dsn := s.database.DSN
		s.database.DSN = dsn + "&search_path=a"
		a := s.join()
		s.database.DSN = dsn + "&options=-csearch_path%3Db"
		b := s.join()
		s.settle(item(1), a, b)
		a.bump(1)
		require.Zero(s, s.settle(item(1), a, b))
		require.Equal(s, Item{ID: 1, Version: firstVersions["b"]}, item(1)(b.DB).Value)
		require.Empty(s, append(a.Warnings(), b.Warnings()...))
	})
}
