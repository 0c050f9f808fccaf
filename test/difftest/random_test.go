package difftest_test

import (
	"database/sql/driver"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
	"github.com/kasket-go/kasket/internal/rowset"
	"github.com/kasket-go/kasket/test/apptest"
	"github.com/kasket-go/kasket/test/testenv"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed")
	seeds     = flag.Uint64("seeds", 4, "seeds for each database; four cover the configurations")
	steps     = flag.Int("steps", 30, "writes for each seed")

	databaseName = regexp.MustCompile(`kasket_\w+`)
)

// remembered is how many reads are repeated after each write. Only a read that is cached can be stale.
const remembered = 12

func TestRandomWorkMatchesPlainGORM(t *testing.T) {
	testenv.EachDatabase(t, func(t *testing.T, database testenv.Database) {
		twin := testenv.NewDatabase(t, database.Kind)
		if database.Kind == testenv.MySQL {
			// After a failed insert of its very next id, MySQL may or may not
			// skip that id. So it generates odd ones, and writes name even ones.
			database.DSN += "&auto_increment_increment=2"
			twin.DSN += "&auto_increment_increment=2"
		}
		total := new(counts)
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) { newTrial(t, database, twin, seed, total).run() })
		}
		t.Logf("%+v", *total)
		require.GreaterOrEqual(t, total.hits, total.reads*2/5, "too few reads hit")
		require.LessOrEqual(t, total.failedWrites, total.writes/2, "too few writes work")
	})
}

type counts struct{ reads, hits, writes, failedWrites int }

// trial gives the same writes to an App and to a twin database without the
// plugin, and the same reads to the App's two handles.
type trial struct {
	*apptest.App
	*counts
	twin   *gorm.DB
	random *rand.Rand
	now    time.Time
	// ids holds those that writes may name, and sought those that reads may.
	ids, sought map[string][]any

	lastWrite string
}

func newTrial(t *testing.T, database, twin testenv.Database, seed uint64, total *counts) *trial {
	tr := &trial{counts: total, random: rand.New(rand.NewPCG(seed, 1)), now: noon, ids: map[string][]any{}, sought: map[string][]any{}}
	config := func() *gorm.Config {
		return &gorm.Config{PrepareStmt: seed&1 != 0, NowFunc: func() time.Time { return tr.now }}
	}
	tr.App, tr.twin = apptest.Open(t, database, config()), twin.Open(t, config())
	tr.Plain = database.Open(t, config())
	for _, db := range []*gorm.DB{tr.Plain, tr.twin} {
		require.NoError(t, db.Migrator().DropTable(models...))
		require.NoError(t, db.Migrator().CreateTable(models...))
	}
	tr.Use(kasket.Config{WriteThrough: seed&2 != 0, MaxCollectionSize: []int{100, 100, 2}[seed%3]}, models...)
	return tr
}

func (tr *trial) run() {
	for _, table := range slices.Compact(slices.Clone(tables)) {
		tr.compare(table)
		for range 3 {
			tr.write(table, create)
		}
	}
	var (
		table *table
		reads [remembered]operation
	)
	for step := range *steps {
		// Staying with a table makes writes meet the remembered reads.
		if step%10 == 0 {
			table = tables[tr.random.IntN(len(tables))]
			for i := range reads {
				reads[i] = tr.newRead(table)
			}
			if table.name == "parts" && tr.random.IntN(2) == 0 {
				table = items
			}
		}
		reads[tr.random.IntN(remembered)] = tr.newRead(table)
		for _, o := range reads {
			tr.read(o)
		}
		tr.write(table, write)
	}
	for _, table := range tables {
		tr.compare(table)
	}
}

func (tr *trial) newRead(table *table) operation {
	return operation{tr.random.Uint64(), table, maps.Clone(tr.sought), read}
}

func (tr *trial) read(o operation) {
	got := o.run(tr.DB)
	events, sent := tr.Events(), tr.Wire.Queries()
	if want := o.run(tr.Plain); !assert.ObjectsAreEqual(want, got) {
		require.Equal(tr.T, want, got, "read:\n%s\nsent %q\nevents %v\nafter:\n%s", explain(o, tr.Plain), sent, events, tr.lastWrite)
	}
	if tr.reads++; len(sent) == 0 && len(events) > 0 && events[0].Kind == kasket.EventHit {
		tr.hits++
	}
}

func (tr *trial) write(table *table, kind func(*dice, *gorm.DB) apptest.Answer) {
	o := operation{tr.random.Uint64(), table, tr.ids, kind}
	tr.now = tr.now.Add(time.Second)
	log := new(transcript)
	want, got := o.run(log.on(tr.twin)), o.run(tr.DB)
	tr.lastWrite = fmt.Sprintf("%s\nsent as:\n%s", log, strings.Join(tr.Wire.Queries(), "\n"))
	require.Equal(tr.T, want, got, tr.lastWrite)
	require.Empty(tr.T, tr.Events(kasket.EventError), tr.lastWrite)
	if tr.writes++; want.Err != "" {
		tr.failedWrites++
	}
	tr.compare(o.table)
}

// rowsOf returns the driver's own values, which no conversion can blur.
func rowsOf(t testing.TB, db *gorm.DB, query string) [][]driver.Value {
	rows, err := db.Raw(query).Rows()
	require.NoError(t, err)
	values, err := rowset.Capture(rows)
	require.NoError(t, err)
	return values.Rows
}

// compare checks that the twins hold the same rows, and notes their ids.
func (tr *trial) compare(table *table) {
	query := "SELECT * FROM " + table.name + " ORDER BY " + strings.Join(table.unique[0], ", ")
	want := rowsOf(tr.T, tr.twin, query)
	require.Equal(tr.T, want, rowsOf(tr.T, tr.Plain, query), tr.lastWrite)

	var ids []any
	last := int64(0)
	for _, row := range want {
		if id, ok := row[0].(int64); ok && id > 0 {
			ids, last = append(ids, id), id
		}
	}
	tr.sought[table.name] = append(slices.Clip(ids), last+1, last+2)
	tr.ids[table.name] = append(ids, last&^1+2, last&^1+4)
}
