package gormx

import (
	"database/sql"
	"database/sql/driver"
	"reflect"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/callbacks"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/kasket-go/kasket/internal/rowset"
)

// Shortcuts says which of the read side's assumptions hold for the GORM that is
// linked. The zero value assumes nothing.
type Shortcuts struct {
	// Build lets a [BuildCache] remember SQL. Otherwise GORM builds every query.
	Build bool
	// Scan lets rows be decoded straight into their destination. Otherwise gorm.Scan does it.
	Scan bool
	// RowChain lets Scan and Row be told from Rows. Otherwise all three go to the database.
	RowChain bool
	// Options is set if [Carry] works. Otherwise Bypass and Fetch would miss queries, so nothing may be cached.
	Options bool
}

// Warnings returns a message for each shortcut that is off.
func (s Shortcuts) Warnings() (messages []string) {
	note := func(on bool, effect string) {
		if !on {
			messages = append(messages, "this version of GORM or its dialector does not work as expected, so "+
				effect+"; upgrade kasket")
		}
	}
	note(s.Build, "the SQL of each hit is built anew, which is slower")
	note(s.Scan, "hits are scanned by GORM, which is slower")
	note(s.RowChain, "Scan and Row are not cached")
	note(s.Options, "nothing is cached")
	return messages
}

// CheckReads tries each shortcut on samples. It runs none of db's callbacks, and does not reach its database.
func CheckReads(db *gorm.DB, player *rowset.Player) Shortcuts {
	trusting := NewDeliverer(Shortcuts{Build: true, Scan: true, RowChain: true, Options: true}, player)
	passes := func(check func(probe *gorm.DB, d *Deliverer) bool) (ok bool) {
		defer func() { _ = recover() }() // a check that panics has failed
		probe, err := gorm.Open(nil, &gorm.Config{Logger: logger.Discard, DisableAutomaticPing: true})
		if err != nil {
			return false
		}
		probe.Dialector, probe.ClauseBuilders = db.Dialector, db.ClauseBuilders
		callbacks.RegisterDefaultCallbacks(probe, &callbacks.Config{})
		return check(probe, trusting)
	}
	return Shortcuts{
		Build:    hasFields(mirroredFields) && passes(buildsAlike),
		Scan:     passes(scansAlike),
		RowChain: passes(tellsRowCallers),
		Options:  passes(carriesOptions),
	}
}

// mirroredFields lists the fields that a BuildCache knows. Another one could change the SQL unnoticed.
var mirroredFields = map[reflect.Type]string{
	reflect.TypeFor[clause.Clause](): "Name BeforeExpression AfterNameExpression AfterExpression Expression Builder",

	reflect.TypeFor[clause.Where]():         "Exprs",
	reflect.TypeFor[clause.AndConditions](): "Exprs",
	reflect.TypeFor[clause.OrderBy]():       "Columns Expression",
	reflect.TypeFor[clause.OrderByColumn](): "Column Desc Reorder",
	reflect.TypeFor[clause.Limit]():         "Limit Offset",
	reflect.TypeFor[clause.IN]():            "Column Values",
	reflect.TypeFor[clause.Eq]():            "Column Value",
	reflect.TypeFor[clause.Expr]():          "SQL Vars WithoutParentheses",
	reflect.TypeFor[clause.Column]():        "Table Name Alias Raw",
}

func hasFields(expected map[reflect.Type]string) bool {
	for t, names := range expected {
		var actual []string
		for i := range t.NumField() {
			actual = append(actual, t.Field(i).Name)
		}
		if strings.Join(actual, " ") != names {
			return false
		}
	}
	return true
}

type sampleRow struct {
	ID        int64
	Name      string
	Note      *string
	Score     sql.NullInt64
	CreatedAt time.Time
	DeletedAt gorm.DeletedAt
}

// buildsAlike compares remembered statements with those that GORM builds.
func buildsAlike(probe *gorm.DB, _ *Deliverer) bool {
	dry := probe.Session(&gorm.Session{DryRun: true})
	build := func(n int) []*gorm.Statement {
		return []*gorm.Statement{
			dry.First(&sampleRow{}, n).Statement,
			dry.Where("name = ?", n).Order("name").Limit(5).Offset(2).Find(&[]sampleRow{}, []int{n, 9}).Statement,
			dry.Unscoped().Where(map[string]any{"name": n}).Take(&sampleRow{}).Statement,
		}
	}
	want := build(2)
	cache := &BuildCache[string]{Remember: true, Lookup: func(_ *gorm.Statement, sql string) string { return sql }}
	if err := probe.Callback().Query().Replace("gorm:query", func(db *gorm.DB) { cache.Build(db) }); err != nil {
		return false
	}
	build(1)
	return slices.EqualFunc(want, build(2), func(a, b *gorm.Statement) bool {
		return a.SQL.Len() > 0 && a.SQL.String() == b.SQL.String() && reflect.DeepEqual(a.Vars, b.Vars)
	})
}

func sampleValues(columns []string, rows ...[]driver.Value) *rowset.Values {
	types := slices.Repeat([]reflect.Type{reflect.TypeFor[any]()}, len(columns))
	return &rowset.Values{Columns: columns, Types: types, Rows: rows, Count: len(rows)}
}

// scansAlike compares the scanner with gorm.Scan, on new destinations and on used ones.
func scansAlike(probe *gorm.DB, d *Deliverer) bool {
	moment := time.Date(2000, 7, 1, 12, 0, 0, 0, time.UTC)
	layout := rowset.NewLayout([]string{"id", "name", "note", "score", "created_at", "deleted_at", "unknown"})
	result, err := rowset.Encode(sampleValues(layout.Columns,
		[]driver.Value{int64(1), nil, nil, nil, nil, nil, nil},
		[]driver.Value{int64(2), []byte("b"), "note", int64(7), moment, moment, "x"},
	), layout.Columns)
	if err != nil {
		return false
	}
	used := func() sampleRow {
		return sampleRow{Name: "old", Note: new(string), Score: sql.NullInt64{Int64: 1, Valid: true}, CreatedAt: moment}
	}
	find := func(dest any, fill func(*gorm.DB)) *gorm.DB {
		_ = probe.Callback().Query().Replace("gorm:query", fill) // without it the two differ
		return probe.Find(dest)
	}
	for _, destination := range []func() any{
		func() any { return new(sampleRow) },
		func() any { row := used(); return &row },
		func() any { return &[]sampleRow{used(), used(), used()} },
		func() any { return new([]*sampleRow) },
	} {
		want, got := destination(), destination()
		slow := find(want, func(db *gorm.DB) { d.replay(db, result, layout.Columns) })
		fast := find(got, func(db *gorm.DB) { d.Deliver(db, Delivery{}, &result, &layout) })
		if slow.RowsAffected == 0 || slow.RowsAffected != fast.RowsAffected || !reflect.DeepEqual(want, got) {
			return false
		}
	}
	return true
}

// tellsRowCallers answers Scan, Row and Rows, and checks that only the last is taken to stream.
func tellsRowCallers(probe *gorm.DB, d *Deliverer) bool {
	var streaming []bool
	err := probe.Callback().Row().Replace("gorm:row", func(db *gorm.DB) {
		how := d.DeliveryOf(db, true)
		streaming = append(streaming, how.Streaming)
		d.deliverRows(db, how, sampleValues([]string{"n"}, []driver.Value{int64(1)}), nil)
	})
	if err != nil {
		return false
	}
	var byScan, byRow int64
	probe.Raw("SELECT 1").Scan(&byScan)
	if err := probe.Raw("SELECT 1").Row().Scan(&byRow); err != nil {
		return false
	}
	rows, err := probe.Raw("SELECT 1").Rows()
	if err != nil {
		return false
	}
	_ = rows.Close()
	return byScan == 1 && byRow == 1 && slices.Equal(streaming, []bool{false, false, true})
}

// carriesOptions derives a handle in the way that a preload does.
func carriesOptions(probe *gorm.DB, _ *Deliverer) bool {
	probe.Plugins["kasket"] = &carrier[bool]{} // stands in for the cache
	db := probe.Session(&gorm.Session{})
	Carry(db, true)
	derived := db.WithContext(db.Statement.Context).Where("id = 1").Session(&gorm.Session{NewDB: true}).Table("t")
	return Carried[bool](derived) && !Carried[bool](probe)
}
