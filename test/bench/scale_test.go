package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

// Note is the row of every table in a large schema.
type Note struct {
	ID    int64 `kasket:"index"`
	Views int64
}

const noteColumns = "(id bigint PRIMARY KEY, views bigint DEFAULT 0)"

// BenchmarkScale shows whether the cost follows the work or the size of the schema, on PostgreSQL.
func BenchmarkScale(b *testing.B) {
	for _, size := range []struct {
		name  string
		parts int
	}{{"tenth", 10}, {"full", 1}} {
		b.Run(size.name, func(b *testing.B) {
			b.Run("tables", func(b *testing.B) { manyTables(b, 5000/size.parts) })
			b.Run("tenants", func(b *testing.B) { manyTenants(b, 1000/size.parts) })
			b.Run("partitions", func(b *testing.B) { manyPartitions(b, 1000/size.parts) })
		})
	}
}

func manyTables(b *testing.B, n int) {
	database := largeSchema(b, "", "CREATE TABLE t%d "+noteColumns, n)
	compare(b, database, func(m *meter) {
		m.warm("notes")
		m.measure("nothing changes", func() { m.traffic(3*time.Second, "notes") })
		m.measure("a temporary table", func() {
			m.exec("CREATE TEMPORARY TABLE scratch (id bigint)")
			m.traffic(3*time.Second, "notes")
		})
	})
}

func manyTenants(b *testing.B, n int) {
	const tenant = "CREATE SCHEMA t%[1]d; CREATE TABLE t%[1]d.notes " + noteColumns +
		"; INSERT INTO t%[1]d.notes VALUES (1)"
	database := largeSchema(b, "", tenant, n)
	const procedure = "CREATE PROCEDURE tidy() LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'SELECT 1'; END $$"
	require.NoError(b, database.Open(b, nil).Exec(procedure).Error)
	compare(b, database, func(m *meter) {
		m.measure("warming", func() {
			for i := range n {
				m.warm(fmt.Sprintf("t%d.notes", i))
			}
		})
		m.measure("one CALL", func() { m.exec("CALL tidy()") })
		m.measure("one CREATE TABLE", func() {
			m.exec("CREATE TABLE by_" + m.name + " (id bigint)")
			m.traffic(3*time.Second, "t0.notes")
		})
		other := m.another()
		m.measure("two processes", func() {
			wait := apptest.Go(func() (err error) {
				for began := time.Now(); time.Since(began) < 12*time.Second && err == nil; time.Sleep(pace) {
					err = other.Table("t0.notes").Take(&Note{}, 1).Error
				}
				return err
			})
			m.traffic(12*time.Second, "t0.notes")
			require.NoError(b, wait())
		})
	})
}

func manyPartitions(b *testing.B, n int) {
	const partition = "CREATE TABLE p%[1]d PARTITION OF notes FOR VALUES IN (%[1]d)"
	database := largeSchema(b, "PARTITION BY LIST (id)", partition, n)
	compare(b, database, func(m *meter) {
		m.warm("notes")
		m.measure("100 updates", func() {
			for range 100 {
				m.time(func() *gorm.DB { return addView(m.DB, "notes") })
			}
		})
		tx := m.Must(m.DB.Begin())
		m.Must(addView(tx, "notes"))
		time.Sleep(5500 * time.Millisecond)
		m.measure("a commit after 5.5 s", func() { m.time(tx.Commit) })
	})
}

// largeSchema returns a database with the table notes, and what format creates for each number below n.
func largeSchema(b *testing.B, options, format string, n int) testenv.Database {
	database := testenv.NewDatabase(b, testenv.Postgres)
	db := database.Open(b, nil)
	require.NoError(b, db.Exec("CREATE TABLE notes "+noteColumns+options).Error)
	const batchSize = 50 // a transaction can lock only so many tables
	for first := 0; first < n; first += batchSize {
		var batch []string
		for i := first; i < min(first+batchSize, n); i++ {
			batch = append(batch, fmt.Sprintf(format, i))
		}
		require.NoError(b, db.Exec(strings.Join(batch, ";")).Error)
	}
	require.NoError(b, db.Exec("INSERT INTO notes VALUES (1); ANALYZE pg_class, pg_attribute, pg_namespace").Error)
	return database
}

func addView(db *gorm.DB, table string) *gorm.DB {
	return db.Table(table).Model(&Note{ID: 1}).Update("views", gorm.Expr("views + 1"))
}

// pace is the time between two requests.
const pace = 10 * time.Millisecond

// meter is an app whose requests are timed, and whose traffic is counted.
type meter struct {
	*apptest.App
	name string
	// store is nil for plain GORM.
	store      *apptest.Store
	roundTrips atomic.Int64
	times      []time.Duration
}

// compare runs the same work on plain GORM and with the plugin.
func compare(b *testing.B, database testenv.Database, work func(*meter)) {
	work(&meter{App: apptest.Open(b, database, nil), name: "plain"})

	m := &meter{App: apptest.Open(b, database, nil), name: "kasket", store: apptest.NewStore(b)}
	m.store.Around(func(ctx context.Context, ops []store.Op, next apptest.Do) (string, error) {
		m.roundTrips.Add(1)
		return next(ctx, ops)
	})
	m.Use(kasket.Config{Store: m.store})
	work(m)
}

// another returns the handle of a second process of the same kind.
func (m *meter) another() *gorm.DB {
	a := apptest.Open(m.T, m.Database, nil)
	if m.store != nil {
		a.Use(kasket.Config{Store: m.store.Another()})
	}
	return a.DB
}

// measure prints what the requests of work came to.
func (m *meter) measure(what string, work func()) {
	m.times = nil
	m.roundTrips.Store(0)
	before := m.Wire.Count()
	work()
	slices.Sort(m.times)
	fmt.Printf("%-24s %-22s %-7s %5d requests  median %8.2f ms  slowest %8.2f ms %6d statements %6d store calls\n",
		strings.TrimPrefix(m.T.Name(), "Benchmark"), what, m.name, len(m.times), micros(m.times[len(m.times)/2])/1000,
		micros(slices.Max(m.times))/1000, m.Wire.Count()-before, m.roundTrips.Load())
}

func (m *meter) time(request func() *gorm.DB) {
	began := time.Now()
	result := request()
	m.times = append(m.times, time.Since(began))
	m.Must(result)
}

func (m *meter) exec(statement string) { m.time(func() *gorm.DB { return m.DB.Exec(statement) }) }

func (m *meter) read(table string) {
	m.time(func() *gorm.DB { return m.DB.Table(table).Take(&Note{}, 1) })
}

// warm reads a row twice, and with the plugin until it hits.
func (m *meter) warm(table string) {
	m.read(table)
	m.Events()
	m.read(table)
	for began := time.Now(); m.store != nil && len(m.Events(kasket.EventHit)) == 0; m.read(table) {
		require.Less(m.T, time.Since(began), time.Minute, "no hit on %s", table)
		time.Sleep(time.Millisecond)
	}
}

// traffic reads a row, and updates it after every tenth read.
func (m *meter) traffic(d time.Duration, table string) {
	for i, began := 1, time.Now(); time.Since(began) < d; i++ {
		m.read(table)
		if i%10 == 0 {
			m.time(func() *gorm.DB { return addView(m.DB, table) })
		}
		time.Sleep(pace)
	}
}
