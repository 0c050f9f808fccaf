package difftest_test

import (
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
	eachSeed(t, (*trial).run, func(t *testing.T, total counts) {
		require.GreaterOrEqual(t, total.hits, total.reads*2/5, "too few reads hit")
		require.LessOrEqual(t, total.failedWrites, total.writes/2, "too few writes work")
	})
}

// eachSeed runs a trial for each seed on each database, and then has a database's counts checked.
func eachSeed(t *testing.T, run func(*trial), check func(*testing.T, counts)) {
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
			t.Run(fmt.Sprint(seed), func(t *testing.T) { run(newTrial(t, database, twin, seed, total)) })
		}
		t.Logf("%+v", *total)
		check(t, *total)
	})
}

type counts struct{ reads, hits, writes, failedWrites int }

// trial gives the same writes to an App and to a twin database without the
// plugin, and the same reads to the App's two handles.
type trial struct {
	t      *testing.T
	app    *apptest.App
	twin   *gorm.DB
	total  *counts
	random *rand.Rand
	now    time.Time
	// ids holds those that writes may name, and sought those that reads may.
	ids, sought map[string][]any

	lastWrite string
}

func newTrial(t *testing.T, database, twin testenv.Database, seed uint64, total *counts) *trial {
	tr := &trial{
		t:      t,
		total:  total,
		random: rand.New(rand.NewPCG(seed, 1)),
		now:    noon,
		ids:    map[string][]any{},
		sought: map[string][]any{},
	}
	config := func() *gorm.Config {
		// Even without kasket, mattn's driver leaves a prepared Exec with RETURNING unfinished, and later commits fail.
		prepares := seed&1 != 0 && testenv.SQLiteDriver != "mattn"
		return &gorm.Config{PrepareStmt: prepares, NowFunc: func() time.Time { return tr.now }}
	}
	tr.app = openApp(t, database, config())
	tr.app.Plain = database.Open(t, config())
	tr.twin = twin.Open(t, config())
	for _, db := range []*gorm.DB{tr.app.Plain, tr.twin} {
		require.NoError(t, db.Migrator().DropTable(models...))
		require.NoError(t, db.Migrator().CreateTable(models...))
	}
	tr.app.Use(kasket.Config{WriteThrough: seed&2 != 0, MaxCollectionSize: []int{100, 100, 2}[seed%3]}, models...)
	return tr
}

// openApp leaves out the Wire where it cannot wrap the driver's connections. Hits are then told by events alone.
func openApp(t *testing.T, database testenv.Database, config *gorm.Config) *apptest.App {
	if database.Kind != testenv.SQLite || testenv.SQLiteDriver == "libtnb" {
		return apptest.Open(t, database, config)
	}
	pool, err := database.Open(t, nil).DB()
	require.NoError(t, err)
	return apptest.OpenOn(t, database, pool, config)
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
				reads[i] = tr.newRead(table, read)
			}
			if table.name == "parts" && tr.random.IntN(2) == 0 {
				table = items
			}
		}
		reads[tr.random.IntN(remembered)] = tr.newRead(table, read)
		for _, o := range reads {
			tr.read(o)
		}
		tr.write(table, write)
	}
	for _, table := range tables {
		tr.compare(table)
	}
}

func (tr *trial) newRead(table *table, kind func(*dice, *gorm.DB) apptest.Answer) operation {
	return operation{tr.random.Uint64(), table, maps.Clone(tr.sought), kind}
}

func (tr *trial) read(o operation) {
	got := o.run(tr.app.DB)
	events := tr.app.Events()
	sent := tr.app.Wire.Queries()
	if want := o.run(tr.app.Plain); !assert.ObjectsAreEqual(want, got) {
		require.Equal(tr.t, want, got, "read:\n%s\nsent %q\nevents %v\nafter:\n%s",
			explain(o, tr.app.Plain), sent, events, tr.lastWrite)
	}
	tr.total.reads++
	if len(sent) == 0 && len(events) > 0 && events[0].Kind == kasket.EventHit {
		tr.total.hits++
	}
}

func (tr *trial) write(table *table, kind func(*dice, *gorm.DB) apptest.Answer) {
	o := operation{tr.random.Uint64(), table, tr.ids, kind}
	tr.now = tr.now.Add(time.Second)
	log := new(transcript)
	want := o.run(log.on(tr.twin))
	got := o.run(tr.app.DB)
	tr.lastWrite = fmt.Sprintf("%s\nsent as:\n%s", log, strings.Join(tr.app.Wire.Queries(), "\n"))
	require.Equal(tr.t, want, got, tr.lastWrite)
	require.Empty(tr.t, tr.app.Events(kasket.EventError), tr.lastWrite)
	tr.total.writes++
	if want.Err != "" {
		tr.total.failedWrites++
	}
	tr.compare(o.table)
}

// rowsOf returns the driver's own values, which no conversion can blur.
func rowsOf(t testing.TB, db *gorm.DB, query string) (all [][]any) {
	rows, err := db.Raw(query).Rows()
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	for rows.Next() {
		row := make([]any, len(columns))
		pointers := make([]any, len(columns))
		for i := range row {
			pointers[i] = &row[i]
		}
		require.NoError(t, rows.Scan(pointers...))
		all = append(all, row)
	}
	require.NoError(t, rows.Err())
	return all
}

// compare checks that the twins hold the same rows, and notes their ids.
func (tr *trial) compare(table *table) {
	query := "SELECT * FROM " + table.name + " ORDER BY " + strings.Join(table.unique[0], ", ")
	want := rowsOf(tr.t, tr.twin, query)
	require.Equal(tr.t, want, rowsOf(tr.t, tr.app.Plain, query), tr.lastWrite)

	var ids []any
	last := int64(0)
	for _, row := range want {
		if id, ok := row[0].(int64); ok && id > 0 {
			ids = append(ids, id)
			last = id
		}
	}
	tr.sought[table.name] = append(slices.Clip(ids), last+1, last+2)
	lastEven := last - last%2 // writes name even ids, for MySQL's sake
	tr.ids[table.name] = append(ids, lastEven+2, lastEven+4)
}
